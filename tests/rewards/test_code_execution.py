import json
import pickle
from pathlib import Path

import pytest
import tiny_model
import yaml
from code_grading import TRIPLE, TRIPLE_ROW, fenced, grade, grade_answers, require_sandbox, stdio
from run_folders import rollouts

from rewardsmith import load_signal
from rewardsmith.episodes import Problem
from rewardsmith.rewards import programs
from rewardsmith.rewards.modules.code_execution import CodeExecution

THREE_TESTS = stdio(("4", "12"), ("7", "21"), ("4", "12"))


def test_the_score_is_the_share_passed_and_why_names_the_first_failure():
    result = grade("print(12)", THREE_TESTS)
    assert (result.score, result.why) == (2 / 3, "passed 2 of 3 tests; test 2: line 1 is '12', expected '21'")


def test_all_or_nothing_stops_at_the_first_failure(jobs):
    result = grade("print(12)", THREE_TESTS, scoring="all_or_nothing", workers=1)
    assert (result.score, result.why[:7], len(jobs)) == (0, "test 2:", 2)
    assert grade(TRIPLE, THREE_TESTS, scoring="all_or_nothing").score == 1


def test_identical_programs_with_identical_tests_are_judged_once(score, jobs):
    rows = [{"completion": f"Try {n}.\n{fenced('print(12)')}", **TRIPLE_ROW} for n in range(4)]
    results = score({"code_execution": 1}, *rows, rows[0] | stdio(("7", "21")))
    assert ([result.reward for result in results], len(jobs)) == ([1, 1, 1, 1, 0], 2)


def test_the_right_output_does_not_excuse_a_crash():
    assert grade(f"{TRIPLE}\n1 / 0").why.endswith("test 1: ZeroDivisionError: division by zero")


def test_the_output_limit_never_fails_a_right_answer():
    assert grade("print('x' * 3_000_000)", stdio(("", "x" * 3_000_000)), output_mb=1).score == 1


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (fenced(TRIPLE, "Python3"), 1),
        (fenced(TRIPLE, ""), 1),
        (fenced(TRIPLE).replace("\n", "\r\n"), 1),
        (fenced(f"{TRIPLE}  # 🙂 \ud800"), 1),
        (f"{fenced('print(0)')}\nOr rather:\n{fenced(TRIPLE)}", 1),
        (f"{fenced(TRIPLE)}\nOr rather:\n{fenced('print(0)')}", 0),
        (f"{fenced(TRIPLE)}\nIt prints:\n{fenced('12', '')}", 1),
        (f"<think>{fenced(TRIPLE)}\n</think><answer>See above.</answer>", 0),
        (f"<answer>{fenced(TRIPLE)}</answer>", 1),
        (fenced(TRIPLE, "cobol"), 0),
        (fenced(f"{TRIPLE}\0"), 0),
        (TRIPLE, 0),
    ],
    ids=range(12),
)
def test_the_program_is_the_answers_last_fence(answer, expected):
    assert grade_answers([answer])[0].score == expected


def test_tests_in_a_column_of_another_name():
    assert grade("f = abs", {"cases": ["assert f(-1) == 1"]}, column="cases").score == 1


def test_code_format_asks_for_the_language_of_the_tests(score):
    answer = f"<think>Triple it.</think><answer>\n{fenced('int main() {}', 'cpp')}\n</answer>"
    assert score({"code_format": 1}, {"completion": answer, **stdio(("4", "12"), language="cpp")})[0].reward == 1


def test_a_signal_that_has_run_can_be_pickled(write):
    require_sandbox()
    signal, batch = load_signal(write("r.yaml", {"rewards": {"code_execution": 1}})), {"test_list": [["assert f(1)"]]}
    assert (
        signal([fenced("f = abs")], **batch) == pickle.loads(pickle.dumps(signal))([fenced("f = abs")], **batch) == [1]
    )


def test_an_unknown_language_is_refused_before_any_grading(cli, write):
    require_sandbox()
    recipe = write("r.yaml", {"rewards": {"code_execution": {"language": "cobol"}}})
    code, _, error = cli("score", "--config", recipe, write("s.jsonl", [{"completion": "", **TRIPLE_ROW}]))
    assert (code, "rewards.code_execution: programs in 'cobol' cannot be run" in error) == (1, True)


def test_training_with_the_code_recipes_rewards_learns_the_right_program(cli, write, tiny_recipe, tmp_path):
    require_sandbox()
    # Each of these is one token of the model's.
    tiny_model.save_model(tmp_path / "coder", [f"{fenced(code)}\n" for code in (TRIPLE, "print(12)", "1 / 0")])
    rows = [{"prompt": f"What is {a} + {b} ?", **THREE_TESTS} for a in range(4) for b in range(4)]
    write("code.jsonl", rows)
    rewards = yaml.safe_load((Path(__file__).parents[2] / "recipes/code.yaml").read_text())["rewards"]
    keys = {"model_name_or_path": str(tmp_path / "coder"), "dataset_name": "code.jsonl", "rewards": rewards}
    # With longer completions, it is a matter of luck whether the model settles for the partial credit.
    keys |= {"max_completion_length": 2, "generation_kwargs": {"forced_eos_token_id": 1}, "num_generations": 16}
    recipe = tiny_recipe(**keys, gradient_accumulation_steps=8, max_steps=20, save_steps=20, eval_samples=16)
    assert cli("train", "--config", recipe)[0] == 0
    assert {row["parts"]["code_execution"] for row in rollouts(tmp_path / "run")} == {0, 2 / 3, 1}
    evaluation = json.loads((tmp_path / "run/eval.json").read_text())
    before, after = (evaluation[moment]["figures"]["accuracy"]["mean"] for moment in ("before", "after"))
    assert after > before + 0.2


@pytest.mark.parametrize(("bytes_kept", "readings"), [(programs._BYTES_KEPT, 1), (10, 2)])
def test_a_rows_tests_are_read_once_for_its_group_unless_they_are_too_large_to_keep(monkeypatch, bytes_kept, readings):
    require_sandbox()
    read, seen = CodeExecution.read, []
    monkeypatch.setattr(CodeExecution, "read", lambda reward, cells: seen.append(cells) or read(reward, cells))
    monkeypatch.setattr(programs, "_BYTES_KEPT", bytes_kept)
    reward, problem = CodeExecution(), Problem("row", "Triple it.", dict(TRIPLE_ROW))
    assert [reward.row_faults([problem]) for _ in range(2)] == [[None], [None]]
    assert len(seen) == readings
