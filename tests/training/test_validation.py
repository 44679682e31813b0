import json

import pytest
from run_folders import read_lines, rollouts, weight_distance
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

PEAKS = """
def f(completions, prompts, trainer_state, completion_ids):
    with open(__file__ + ".seen", "a") as seen:
        seen.writelines(f"{trainer_state.global_step} {prompt[0]['content']}\\n" for prompt in prompts)
    return [100 * (trainer_state.global_step == 2) + ids[0] % 2 for ids in completion_ids]
"""


@pytest.fixture
def peaking(write):
    """Keys under which the evaluation after step 2 is the best."""
    write("peaks.py", PEAKS)
    rewards = {"peaks": {"type": "python", "function": "peaks.py:f"}}
    return {"rewards": rewards, "eval_strategy": "steps", "eval_steps": 1, "dataset_validation_size": 3}


def test_the_best_checkpoint_is_chosen_on_rows_of_its_own_and_kept(trained, peaking, tmp_path):
    run = trained(**peaking, save_steps=100, save_total_limit=1)
    assert [record["step"] for record in read_lines(run / "eval_metrics.jsonl")] == [1, 2, 3, 4]
    assert sorted(path.name for path in run.glob("checkpoint-*")) == ["checkpoint-2", "checkpoint-4"]
    assert json.loads((run / "eval.json").read_text())["best"]["checkpoint"] == "checkpoint-2"
    assert weight_distance(run, run / "checkpoint-4") == 0
    seen = [line.split(" ", 1) for line in (tmp_path / "peaks.py.seen").read_text().splitlines()]
    training = {rollout["prompt"][0]["content"] for rollout in rollouts(run)}
    validation = {prompt for step, prompt in seen if step == "2"} - training
    final = {prompt for _, prompt in seen[-4:]}
    assert (len(validation), len(final), final & (training | validation)) == (3, 4, set())


def test_the_best_can_be_the_final_model(trained, peaking):
    run = trained(**peaking, load_best_model_at_end=True, num_generations_eval=3)
    assert weight_distance(run, run / "checkpoint-2") == 0


def test_evaluating_changes_no_update_and_waits_for_a_batch_to_be_used_up(trained, peaking):
    often = trained("often", **peaking, num_iterations=2)
    seldom = trained("seldom", **peaking | {"eval_steps": 4}, num_iterations=2)
    assert weight_distance(often, seldom) == 0
    assert [record["step"] for record in read_lines(often / "eval_metrics.jsonl")] == [2, 4]


def test_a_validation_split_is_used_without_the_held_out_prompts(trained, write):
    rows = [{"prompt": f"What is {number} ?", "answer": number} for number in range(20)]
    for split, own in {"train": rows[:10], "validation": rows[10:16], "test": rows[15:]}.items():
        write(f"data/{split}.jsonl", own)
    info = json.loads((trained(dataset_name="data", eval_strategy="epoch") / "run.json").read_text())
    assert [info[f"{split}_prompts"] for split in ("train", "validation", "held_out")] == [10, 5, 5]


def test_turning_it_on_in_a_run_is_refused_by_name(trained, cli, tiny_recipe):
    trained()
    assert "eval_strategy ('no' -> 'epoch')" in cli("train", "--config", tiny_recipe(eval_strategy="epoch"))[2]


def test_a_tracker_receives_each_rewards_metrics(trained):
    run = trained(report_to="tensorboard", eval_strategy="steps", eval_steps=2, metric_for_best_model="pass@4")
    events = EventAccumulator(str(next(run.rglob("events.out.*")).parent)).Reload()
    for name in ("rewards/sevens/mean", "rewards/tag_count/advantage_share", "accuracy", "seconds/grading"):
        logged = [record[name] for record in read_lines(run / "metrics.jsonl")]
        assert [event.value for event in events.Scalars(f"train/{name}")] == pytest.approx(logged)
    assert [event.step for event in events.Scalars("eval/pass_at_4")] == [2, 4]
