import json
import shutil

import code_grading
import pytest
import tiny_model
from launches import ROOT
from run_folders import read_lines, rollouts

from rewardsmith.answers.verdicts import Verdict
from rewardsmith.probes.gradable_rows import Screening
from rewardsmith.rewards import golds as golds_module

ROWS = [{"prompt": f"What is {a} + {b} ?", "answer": a + b} for a in range(5) for b in range(5)]
ASKED = "Use <think> and <answer> tags."
OPENS = tiny_model.TEMPLATE.replace("assistant {% endif %}", "assistant <think>{% endif %}")
NO_SYSTEM = tiny_model.TEMPLATE.replace("m in messages", "m in messages if m.role != 'system'")


@pytest.fixture
def check(cli, tiny_recipe, write):
    """Check a sound recipe, with these keys changed. `code` is saved as f.py."""

    def check(*words, rows=ROWS, test=None, code="", **keys):
        write("data/train.jsonl", rows)
        write("f.py", code)
        if test:
            write("data/test.jsonl", test)
        sound = {"dataset_name": "data", "rewards": {"accuracy": 1, "format": 0.1}, "system_prompt": ASKED}
        return cli("check", "--config", tiny_recipe(**sound | keys), *words)

    return check


def own(**keys):
    return {"accuracy": 1, "own": {"type": "python", "function": "f.py:f", **keys}}


def test_a_sound_recipe_gets_its_plan_and_needs_no_weights(check, model, tmp_path):
    light = shutil.copytree(model, tmp_path / "light", ignore=shutil.ignore_patterns("*.safetensors"))
    status, out, err = check("--nodes", 2, "--gpus-per-node", 2, model_name_or_path=str(light), tf32=True, bf16=True)
    assert (status, err) == (0, "")
    assert "Step: 16 prompts x 4 = 64 completions (8 per device x 4 processes x 2 accumulation steps)." in out
    assert "Run: 4 steps, 3.05 epochs of 21 prompts." in out
    assert "Tokens: at most 1,536 a step (16 + 8 each), and 192 in one device's pass." in out
    assert "Rows: all 25 rows were tried, and all can be graded." in out
    assert not (tmp_path / "run").exists()


ERRORS = [
    ({"lerning_rate": 1}, "Did you mean 'learning_rate'?"),
    ({"dataset_prompt_colum": "prompt"}, "Did you mean 'dataset_prompt_column'?"),
    ({"num_generations": "many"}, "num_generations: should be a valid integer"),
    ({"num_generations": 5}, "Use num_generations 4 or 8"),
    ({"generation_batch_size": 12}, "not a multiple of the 8 completions of one pass"),
    ({"generation_batch_size": 16, "steps_per_generation": 2}, "set the same thing"),
    ({"eval_strategy": "steps", "metric_for_best_model": "loss"}, "the evaluation has no 'loss'"),
    ({"eval_strategy": "steps", "dataset_validation_size": 500}, "dataset_validation_size holds out all"),
    ({"per_device_train_batch_size": 64}, "needs 32 prompts, but the training data has 21"),
    ({"lr_scheduler_type": "cosin"}, "lr_scheduler_type: unknown value 'cosin'. Did you mean 'cosine'?"),
    ({"eval_strategy": "step", "load_best_model_at_end": True}, "eval_strategy: should be"),
    ({"generation_kwargs": {"stop_string": "a"}}, "Did you mean 'stop_strings'?"),
    ({"loss_type": "dappo"}, "Did you mean 'dapo'?"),
    ({"bf16": True, "fp16": True}, "At most one of fp16 and bf16"),
    ({"use_vllm": True}, "use_vllm needs vLLM"),
    ({"load_in_4bit": True}, "pip install bitsandbytes"),
    ({"attn_implementation": "flash_attention_2"}, "a kernel that is not installed"),
    ({"report_to": "wandb"}, "pip install wandb"),
    ({"use_peft": True, "lora_target_modules": ["query", "value"]}, "the model has no module 'query'"),
    ({"use_peft": True, "sync_ref_model": True, "beta": 0.1}, "LoRA keeps none"),
    ({"max_completion_length": 2040}, "more than the 2,048 positions"),
    ({"model_name_or_path": "./gone/model"}, "cannot load a tokenizer"),
    ({"output_dir": "/dev/null/run"}, "/dev/null is not a folder"),
    ({"dataset_name": "gone.jsonl"}, "no such file"),
    ({"chat_template": "{% if"}, "cannot render a prompt"),
    ({"max_prompt_length": 3}, "every prompt is longer"),
    ({"guards": {"flat_group": 1}}, "Did you mean 'flat_groups'?"),
    ({"rewards": {"acuracy": 1, "format": {"requires": "acuracy"}}}, "unknown reward 'acuracy'"),
    ({"rewards": {"accuracy": {"colum": "x"}}}, "Did you mean 'column'?"),
    ({"rewards": {"accuracy": {"column": "gold"}}}, "reads the column 'gold'"),
    ({"rewards": {"accuracy": {"column": "prompt"}}}, "25 of the 25 rows tried cannot be graded"),
    ({"rewards": {"accuracy": 1, "length": {"requires": "accuracy"}}}, "would punish right answers alone"),
    ({"rewards": own()}, "has no function 'f'"),
    ({"rewards": own(), "code": "def f(completions): return [1]"}, "returned 1 scores for"),
    ({"rewards": own(), "code": "def f(completions): return [c.strip() for c in completions]"}, "raised AttributeE"),
    ({"rows": [row | {"answer": "Left to the reader, as an exercise."} for row in ROWS[:20]] + ROWS[20:]}, "20 of"),
]
WARNINGS = [
    ({"system_prompt": None}, "no prompt asks for <think> and <answer> tags, so format will stay low"),
    ({"system_prompt": "Use <think> tags."}, "or set layout: think"),
    ({"layout": "think"}, "which layout: think does not allow"),
    ({"chat_template": OPENS.replace("<think>", "<think></think>")}, "closes <think> itself"),
    (
        {"chat_template": OPENS, "rewards": own(), "code": "f = lambda completions: [0] * len(completions)"},
        "lack that tag",
    ),
    ({"chat_template": NO_SYSTEM, "rewards": {"accuracy": 1}}, "drops or rewrites the system message"),
    ({"test": [{"prompt": "what is  1 + 1 ?", "answer": 2}, ROWS[0] | {"prompt": "9"}]}, "also held out: 1 of 25 rows"),
    ({"rows": [*ROWS, {"prompt": "1 " * 20, "answer": 1}], "max_prompt_length": 20}, "dropped 1 prompt longer"),
    ({"rows": [*ROWS, {"prompt": "1", "answer": r"\frac{+}{"}]}, "train.jsonl, line 26: accuracy: the gold"),
    ({"rows": [row | {"answer": " + ".join("x" * 5)} for row in ROWS]}, "a right answer to accuracy alone takes"),
    (
        {"rewards": own(role="correctness"), "code": "f = lambda completions: [0] * len(completions)"},
        "does not get full marks",
    ),
]


def test_it_says_that_a_completion_on_which_a_function_raises_is_wrong(check):
    status, out, _ = check(rewards=own(), code="f = lambda completions: [int(c[0]['content']) for c in completions]")
    assert (status, "gets its group's worst score" in out, "0 warnings" in out) == (0, True, True), out


@pytest.mark.parametrize(("keys", "cause"), ERRORS)
def test_one_fault_gives_one_error_that_names_its_cause(check, keys, cause):
    status, _, err = check(**keys)
    assert (status, cause in err, "warning:" in err) == (1, True, False), err
    assert err.count("error:") == 1 + (cause.endswith("'query'")), err


@pytest.mark.parametrize(("keys", "cause"), WARNINGS)
def test_one_doubt_gives_one_warning_that_names_its_cause(check, keys, cause):
    status, out, err = check(**keys)
    assert (status, cause in err, "1 warning." in out) == (0, True, True), err


def test_every_problem_is_reported_in_one_pass(check):
    rewards = {"accuracy": 1, "formt": 1, "cosine": {"column": "gold"}, "tag_count": {"wieght": 1, "tasks": []}}
    rows = [*ROWS, {"prompt": "1", "answer": None}]
    status, _, err = check(rows=rows, rewards=rewards, lerning_rate=1, top_p=2, num_generations=5, use_vllm=True)
    causes = ["'formt'", "'gold'", "'wieght'", "tag_count.tasks", "'lerning_rate'", "top_p", "num_generations", "vLLM"]
    assert [cause for cause in causes if cause not in err] == []
    assert (status, err.count("error:"), "line 26: accuracy: the row has no gold" in err) == (1, len(causes), True)


def test_a_context_that_vllm_would_refuse(check):
    _, _, err = check(use_vllm=True, vllm_max_model_length=4096)
    assert "vllm_max_model_length is 4,096, which vLLM refuses for a model with 2,048 positions" in err


def test_what_an_error_kept_from_being_checked_is_named_and_never_called_sound(check, model):
    _, out, err = check(rewards={"accuracy": {"timeout_s": "x"}})
    assert ("can be graded" in out, "the rows under the rewards that have errors" in err) == (False, True), err
    _, _, err = check(guards={"windw": 3}, num_generations=5, output_dir=str(model), optim="adamx")
    assert [part for part in ("is not a rewardsmith run", "optim: unknown", "the batch sizes") if part not in err] == []


def test_a_template_that_opens_think_needs_no_request_for_it(check):
    status, out, err = check(chat_template=OPENS, system_prompt="Answer in <answer> tags.")
    assert (status, err, "The prompt opens <think>" in out) == (0, "", True)


def test_a_verifier_that_cannot_be_synthesized_is_a_verdict_of_no(check):
    status, _, err = check(rewards={"verifier": 1}, rows=[row | {"answer": 7} for row in ROWS])
    assert (status, "refused:" in err) == (2, True)


@pytest.mark.parametrize(("wrong", "expected"), [(0, 0), (2, 0), (20, 1)])
def test_reference_solutions_are_run(check, wrong, expected):
    code_grading.require_sandbox()
    solutions = ["print(0)"] * wrong + [code_grading.TRIPLE] * (len(ROWS) - wrong)
    rows = [
        row | code_grading.TRIPLE_ROW | {"solutions": json.dumps([code])}
        for row, code in zip(ROWS, solutions, strict=True)
    ]
    rows.append({"prompt": "9"} | code_grading.stdio())
    status, out, err = check(rows=rows, rewards={"code_execution": 1})
    assert (status, f"all 26 rows were tried, and {wrong + 1} cannot be graded" in out) == (expected, True)
    assert ("line 1: code_execution: no reference solution passes" in err) == bool(wrong)


def test_rows_that_need_a_checker_may_be_most_of_the_data(check):
    code_grading.require_sandbox()
    rows = [row | code_grading.TRIPLE_ROW | {"special_judge": number < 15} for number, row in enumerate(ROWS)]
    status, _, err = check(rows=rows, rewards={"code_execution": 1})
    assert (status, "15 of the 25 rows tried cannot be graded. Training leaves" in err) == (0, True), err


def test_a_row_on_which_doing_nothing_passes_is_left_out(check):
    code_grading.require_sandbox()
    rows = [row | {"test_list": ["assert f(1)" if number else "assert not f(1)"]} for number, row in enumerate(ROWS)]
    _, _, err = check(rows=rows, rewards={"code_execution": 1})
    assert "1 of the 25 rows" in err and "line 1: code_execution: a program that does nothing passes" in err


def test_a_sandbox_that_fails_its_self_test_is_an_error(check, monkeypatch):
    monkeypatch.delenv("PISTON_ENDPOINTS", raising=False)
    monkeypatch.setattr("rewardsmith.rewards.programs.open_sandbox", code_grading.open_sandbox.__wrapped__)
    status, _, err = check(rewards={"code_execution": {"sandbox": "piston"}}, lerning_rate=1)
    assert (status, err.count("error:"), "PISTON_ENDPOINTS is not set" in err) == (1, 2, True)


def test_a_passing_outage_costs_no_row(check, monkeypatch):
    outages, real = iter([True]), golds_module.match_answers

    def flaky(completions, *rest):
        return [Verdict(None, "down")] * len(completions) if next(outages, False) else real(completions, *rest)

    monkeypatch.setattr(golds_module, "match_answers", flaky)
    assert ("all can be graded" in check()[1], list(outages)) == (True, [])


def test_it_says_when_it_tried_only_some_rows(check):
    _, out, _ = check(guards={"screening_s": 1e-9})
    assert "Rows: 8 of 25 rows, drawn at random," in out


def test_a_vllm_server_takes_gpus_from_the_trainer_unless_the_check_is_of_the_recipe_alone(check):
    keys = {"use_vllm": True, "vllm_mode": "server", "per_device_train_batch_size": 2}
    assert "x 3 processes" in check("--gpus-per-node", 4, **keys)[1]
    status, out, _ = check("--gpus-per-node", 4, "--recipe-only", **keys)
    assert (status, "x 4 processes" in out) == (0, True)


def test_recipe_only_needs_no_model_data_hardware_or_extra(check):
    absent = {"model_name_or_path": "gone/model", "dataset_name": "gone/data", "report_to": "wandb", "tf32": True}
    absent |= {"optim": "adamw_bnb_8bit", "rewards": own() | {"code_execution": {"sandbox": "e2b"}}, "use_vllm": True}
    absent |= {"code": "import gone\ndef f(completions): ...", "deepspeed": {"zero_optimization": {"stage": 2}}}
    assert check("--recipe-only", "--nodes", 7, **absent, num_generations=14)[::2] == (0, "")
    absent |= {"code": "def g(): ...", "report_to": "wand", "vllm_max_model_length": 9, "max_prompt_length": 5}
    status, _, err = check("--recipe-only", "--nodes", 2, **absent, num_generations=14)
    assert (status, err.count("error:")) == (1, 4), err


@pytest.mark.parametrize("path", sorted(ROOT.glob("recipes/*.yaml")), ids=lambda path: path.stem)
def test_every_shipped_recipe_passes_by_itself(cli, path):
    assert cli("check", "--config", path, "--recipe-only")[::2] == (0, "")


def test_training_leaves_out_the_rows_that_cannot_be_graded_and_resumes_without_them(
    cli, tiny_recipe, write, tmp_path, monkeypatch
):
    rows = [row | {"answer": "proof"} if index % 5 == 0 else row for index, row in enumerate(ROWS)]
    recipe, run = tiny_recipe(dataset_name=str(write("rows.jsonl", rows))), tmp_path / "run"
    status, _, err = cli("train", "--config", recipe)
    assert (status, "5 of the 25 rows tried cannot be graded" in err) == (0, True)
    assert {record["row_id"] for record in read_lines(run / "left_out.jsonl")} == {
        f"0/train/{n}" for n in range(0, 25, 5)
    }
    # On another day, a look at the rows could find otherwise.
    monkeypatch.setattr("rewardsmith.training.checks.screen", lambda *_: Screening(set(), {}))
    assert cli("train", "--config", recipe, "--max_steps", 12)[0] == 0
    assert [rollout for rollout in rollouts(run) if rollout["reward"] is None] == []
    status, _, err = cli("check", "--config", recipe, "--max_steps", 12, "--learning_rate", 1)
    assert (status, "holds a run that was trained differently" in err) == (1, True)


def test_shares_hold_after_rows_are_left_out(check, write):
    write("half.jsonl", [row | {"answer": None} for row in ROWS[:10]] + ROWS[10:20])
    sources = [{"name": "half.jsonl", "share": 1}, {"name": "data", "share": 1}]
    assert "of 50 prompts" in check(dataset_name=None, datasets=sources, dataset_test_size=0)[1]


@pytest.mark.parametrize(
    ("golds", "misread", "told"),
    [
        ([f"{n} (apples)" for n in range(2, 12)], lambda answer, gold: answer == gold, "a right answer fails as"),
        ([f"0x{n}fa" for n in range(1, 10)], lambda answer, gold: answer[0] == gold[0], "a wrong answer gets full"),
        ([f"2024-03-1{n}" for n in range(9)], lambda answer, gold: sorted(answer) == sorted(gold), "2024-1"),
    ],
    ids=["a unit", "another digit", "swapped parts"],
)
def test_a_gold_that_is_misread_shows_although_it_equals_itself(check, monkeypatch, golds, misread, told):
    rows = [{"prompt": f"What is row {index} ?", "answer": gold} for index, gold in enumerate(golds)]
    assert check(rows=rows, max_completion_length=40)[::2] == (0, "")
    original = golds_module.match_answers

    def match(completions, read, seconds):
        stored = [gold.written or gold.text for gold in read]
        verdicts = zip(original(completions, read, seconds), completions, stored, strict=True)
        return [
            Verdict(misread(text.answer_text, gold), text.answer_text) if "answer is" not in text.text else verdict
            for verdict, text, gold in verdicts
        ]

    monkeypatch.setattr(golds_module, "match_answers", match)
    status, _, err = check(rows=rows, max_completion_length=40)
    assert (status, told in err) == (1, True), err


def test_a_tolerance_that_takes_near_misses_is_an_error(check):
    rows = [{"prompt": f"What is row {index} ?", "answer": f"0.{index}"} for index in range(11, 60)]
    status, _, err = check(rows=rows, rewards={"verifier": {"tolerance": "0.11", "min_discrimination": 0}})
    assert (status, "a wrong answer gets full marks" in err) == (1, True), err
