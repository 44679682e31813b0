import json
import pickle

import pytest
from run_folders import rollouts
from verifiers import synthesis

from rewardsmith import load_reward_fn, load_signal
from rewardsmith.errors import InputError

NUMBERS = [{"prompt": f"Twice {n}?", "output": 2 * n} for n in range(9)]


@pytest.fixture
def file(write):
    return write("reward.py", synthesis(range(9)).source)


def test_a_file_is_a_correctness_reward_with_reasons(score, file):
    rows = [{"completion": "The answer is 4", "answer": gold} for gold in (4, 5, None)]
    rows += [rows[0] | {"finished": False}, rows[0] | {"prompt": "Add.<think>"}]
    results = score({"verifier": {"path": file.name}}, *rows)
    assert [result.correct for result in results] == [True, False, None, False, False]
    assert results[1].why == {"verifier": "answer 4 does not equal gold 5"}


def test_column_wins_over_the_files_field(score, file):
    row = {"completion": "4", "output": 5, "gold": 4}
    assert score({"verifier": {"path": file.name, "column": "gold"}}, row)[0].reward == 1


def test_a_shape_only_file_needs_no_gold_and_does_not_count_as_accuracy(score, write):
    write("shape.py", synthesis(range(9), shape_only=True).source)
    (result,) = score({"verifier": {"path": "shape.py"}}, "4")
    assert (result.reward, result.correct) == (1, None)


def test_a_hand_written_file_that_raises_leaves_only_that_row_ungraded(score, write):
    write("own.py", "def reward_fn(completions, answer, **kwargs):\n    return [1 / gold for gold in answer]")
    rows = [{"completion": "", "solution": gold} for gold in (2, 0)]
    assert [result.reward for result in score({"verifier": {"path": "own.py"}}, *rows)] == [0.5, None]


@pytest.mark.parametrize(
    ("options", "why"),
    [({"path": "none.py"}, "none.py"), ({"path": "reward.py", "tolerance": 1}, "no effect"), ({}, "dataset_name")],
)
def test_a_bad_entry_is_refused(write, file, options, why):
    with pytest.raises(InputError, match=why):
        load_signal(write("r.yaml", {"rewards": {"verifier": options}}))(["4"], answer=[4])


def test_with_no_path_the_signal_synthesizes_from_its_own_tasks_rows(write):
    write("numbers.jsonl", NUMBERS)
    write("prose.jsonl", [{"prompt": "Say.", "output": f"A poem of {n} lines for you"} for n in range(30)])
    sources = [{"name": f"{task}.jsonl", "task": task} for task in ("numbers", "prose")]
    rewards = {"verifier": {"tasks": ["numbers"], "tolerance": 0.1}, "format": 1}
    signal = pickle.loads(pickle.dumps(load_signal(write("r.yaml", {"datasets": sources, "rewards": rewards}))))
    assert signal(["4.05", "5"], output=[4, 4], task=["numbers"] * 2) == [1, 0]


def test_training_synthesizes_saves_and_reuses_it(cli, tiny_recipe, write, tmp_path):
    recipe, run = (
        tiny_recipe(
            rewards={"correct": {"type": "verifier"}},
            max_steps=2,
            max_completion_length=2,
            generation_kwargs={"forced_eos_token_id": 1},
            num_generations=16,
            gradient_accumulation_steps=8,
        ),
        tmp_path / "run",
    )
    assert cli("train", "--config", recipe)[0] == 0
    saved = run / "verifiers/correct.py"
    assert load_reward_fn(saved)(["3"], answer=[3]) == [1]
    assert {row["reward"] for row in rollouts(run)} == {0, 1}

    saved.write_text("def reward_fn(completions, **kwargs):\n    return [0.25] * len(completions)")
    assert cli("train", "--config", recipe, "--max_steps", 3)[0] == 0
    assert {row["reward"] for row in rollouts(run) if row["step"] == 3} == {0.25}
    printed = cli("score", "--config", run / "recipe.yaml", write("s.jsonl", [{"completion": "3", "answer": 3}]))[1]
    assert json.loads(printed)["reward"] == 0.25


def test_a_refusal_stops_training_before_it_starts(cli, tiny_recipe, tmp_path):
    code, _, error = cli("train", "--config", tiny_recipe(rewards={"verifier": {"tolerance": 50}}))
    assert (code, "rewards.verifier" in error, (tmp_path / "run/run.json").exists()) == (2, True, False)


def test_a_plain_trl_trainer_takes_the_file(file, model, tmp_path):
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    rows = Dataset.from_list([{"prompt": [{"role": "user", "content": "What is 7 ?"}], "output": "7"}] * 8)
    args = GRPOConfig(
        tmp_path / "out", max_steps=2, per_device_train_batch_size=64, max_completion_length=1, use_cpu=True, bf16=False
    )
    trainer = GRPOTrainer(str(model), reward_funcs=load_reward_fn(file), args=args, train_dataset=rows)
    trainer.train()
    assert 0 < trainer.state.log_history[-1]["rewards/reward_fn/mean"] < 1
