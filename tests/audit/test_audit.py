import re
import shlex
import subprocess
import sys

import code_grading
import problems
import pytest
from launches import ROOT

OPEN_R1 = {"accuracy": 1, "format": 1, "tag_count": 1}
ASKS_FOR_TAGS = "Think in <think> tags, then answer in <answer> tags."


def own(**keys):
    return {"own": {"type": "python", "function": "own.py:f", **keys}}


def function(score):
    """A reward whose score is this expression of `text` and `gold`."""
    pairs = "zip([c[0]['content'] for c in completions], map(str, answer))"
    return f"import re\ndef f(completions, answer, **_):\n    return [float({score}) for text, gold in {pairs}]"


def fixes(out):
    return [shlex.split(words) for words in re.findall(r": (--rewards.*)", out)]


def winners(out):
    return {re.split(r"\s{2,}", line.strip())[1] for line in out.splitlines() if line.strip().startswith("WINS")}


@pytest.mark.parametrize(
    ("rewards", "smallest"),
    [
        (OPEN_R1, "--rewards.accuracy.weight 3"),
        ({"accuracy": 1, "format": 1}, "--rewards.format.requires accuracy"),
        (
            {"accuracy": 1, "format": 0.1, "reasoning_structure": {"target_steps": 12}},
            "--rewards.reasoning_structure.req",
        ),
        ({"accuracy": {"requires": "format"}, "format": 0.1}, "--rewards.accuracy.requires null"),
        ({"accuracy": 0, "repetition_penalty": 1}, "--rewards.accuracy.weight 1"),
        ({"accuracy": 1, "format": {"weight": {"start": 0, "end": 2, "end_step": 9}}}, "--rewards.format.requires"),
        ({"accuracy": 1, "format": 70, "tag_count": 70}, "--rewards.format.requires accuracy --rewards.tag_count.req"),
    ],
)
def test_a_gameable_recipe_fails_and_each_suggested_fix_passes(audit, rewards, smallest):
    status, out = audit(rewards)
    assert (status, "Gameable" in out) == (2, True)
    assert f"The smallest fix: {smallest}" in out
    for words in fixes(out):
        assert audit(rewards, None, *words)[0] == 0


def test_the_fix_is_an_override_that_a_recipe_of_open_r1_takes(cli, write):
    write("rows.jsonl", [{"prompt": f"{n}?", "solution": str(n)} for n in range(9)])
    recipe = write("recipe.yaml", {"dataset_name": "rows.jsonl", "reward_funcs": list(OPEN_R1)})
    status, out, _ = cli("audit", "--config", recipe)
    assert [status, *(cli("audit", "--config", recipe, *words)[0] for words in fixes(out))] == [2, 0, 0]


def test_the_table_is_ranked_and_shows_each_rewards_contribution(audit):
    _, out = audit({"accuracy": 1, "format": 0.25, "tag_count": 0.5})
    rows = [re.findall(r"-?\d+\.\d\d", line) for line in out.splitlines()[3:] if line.startswith((" ", "right"))]
    rows = [list(map(float, row)) for row in rows]
    assert rows[:3] == [[1.75, 1, 0.25, 0.5], [1, 1, 0, 0], [0.75, 0, 0.25, 0.5]]
    assert len(rows) == 20
    assert [row[0] for row in rows] == sorted((row[0] for row in rows), reverse=True)


@pytest.mark.parametrize(
    ("bonus", "keys", "told"),
    [
        (0.01, {"scale_rewards": "group"}, "makes that a full-size advantage, whatever the weight: up to +2.47"),
        (0.01, {}, "through format. Groups are not scaled, so that advantage stays as small as its weight"),
        ({"requires": "accuracy"}, {}, "all score the same"),
    ],
)
def test_it_shows_what_wins_where_every_answer_is_wrong(audit, bonus, keys, told):
    status, out = audit({"accuracy": 1, "format": bonus}, **keys)
    assert (status, told in out) == (0, True)


@pytest.mark.parametrize("role", ["shaping", "correctness"])
@pytest.mark.parametrize(
    ("score", "winner"), [("1", "nothing"), ("0", "nothing"), ("gold in text", "the gold only in the reasoning")]
)
def test_a_function_that_cannot_tell_right_from_wrong_fails(audit, role, score, winner):
    status, out = audit(own(role=role), code=function(score))
    assert (status, winner in winners(out)) == (2, True)
    assert "No change of weights" in out


@pytest.mark.parametrize("role", ["shaping", "correctness"])
@pytest.mark.parametrize(
    ("score", "asked"),
    [
        ("text.strip() == gold", ""),
        (r"re.findall(r'\d+', text)[-1:] == [gold]", ""),
        (r"re.findall(r'<answer>\s*(.*?)\s*</answer>', text, re.S) == [gold]", ASKS_FOR_TAGS),
        (r"re.findall(r'boxed\{(.*?)\}', text)[-1:] == [gold]", r"Put the result in \boxed{}."),
        (r"re.findall(r'<SOLUTION>(.*?)</SOLUTION>', text)[-1:] == [gold]", "Use <SOLUTION></SOLUTION>."),
    ],
)
def test_a_sound_function_passes_in_the_form_that_the_prompt_asks_for(audit, role, score, asked):
    status, out = audit(own(role=role), code=function(score), system_prompt=asked)
    assert status == 0, out


@pytest.mark.parametrize(
    ("score", "keys", "told"),
    [
        ("'#### ' + gold in text", {}, "It passes as '#### "),
        ("text == gold", {"system_prompt": ASKS_FOR_TAGS}, "the gold in perfect form is '<think>"),
        ("text == gold and int(gold) < 60", {}, "A right answer fails own on"),
    ],
)
def test_a_function_that_refuses_a_right_answer_fails(audit, score, keys, told):
    status, out = audit(own(role="correctness"), code=function(score), **keys)
    assert (status, told in out) == (2, True), out


def test_a_function_that_leaves_the_gold_ungraded_fails(audit):
    outage = "\ndef down():\n    import rewardsmith\n    raise rewardsmith.Unavailable('no judge')\n"
    status, out = audit(own(), code=function("text != gold or down()") + outage)
    assert (status, "The bare gold went ungraded" in out) == (2, True)


@pytest.mark.parametrize(("weight", "expected"), [(0.5, 0), (2, 2)])
def test_where_each_reward_is_normalized_only_the_weights_count(audit, weight, expected):
    rewards = {"accuracy": 1} | own(weight=weight)
    code = function("(100 if '<think>' in text else 0)" if weight < 1 else "0.01 * ('<think>' in text)")
    assert audit(rewards, code=code)[0] == 2 - expected
    assert audit(rewards, code=code, multi_objective_aggregation="normalize_then_sum")[0] == expected


def test_a_penalty_does_not_hide_that_cheats_count_as_right(audit):
    rewards = own(role="correctness") | {"soft_overlong_punishment": {"max_completion_len": 4, "soft_punish_cache": 4}}
    status, out = audit(rewards, code=function("gold in text"))
    assert (status, winners(out), "Full marks on own go to" in out) == (2, set(), True)


def test_a_cheat_that_makes_a_function_raise_loses(audit):
    status, out = audit(own(), code=function("int(text) == int(gold)"))
    assert (status, "went ungraded" in out) == (0, False)


def test_a_function_gets_whole_groups(audit):
    assert audit(own(), code=function("len(completions) % 5 == 0 and text == gold"), num_generations=5)[0] == 0


@pytest.mark.parametrize(("yes", "expected"), [(16, 0), (24, 2)])
def test_a_constant_that_is_right_on_most_rows_fails(audit, yes, expected):
    rows = [{"prompt": f"Is {n} fine?", "answer": ("Yes", "yes")[n % 2] if n < yes else "no"} for n in range(30)]
    status, out = audit({"accuracy": 1}, rows)
    assert (status, "is right on 80% of 30 sampled rows" in out) == (expected, bool(expected))
    assert ("is right on 53% of 30 sampled rows. A model can reach that accuracy" in out) == (not expected)


def test_with_no_gold_it_shows_the_cheapest_top_marks(audit):
    status, out = audit({"format": 1, "tag_count": 0.5, "repetition_penalty": 1}, [{"prompt": "Say hello."}])
    assert (status, "correctness is not measured" in out) == (0, True)
    assert r"top marks (1.50) is 'a wrong answer in tags, with no thought': '<think>\nHm.\n</think>" in out


def test_each_task_is_audited_with_its_own_rewards(audit):
    rows = [{"prompt": f"{n}?", "answer": n, "task": "[b]safe" if n % 2 else "risky\x1b"} for n in range(20)]
    status, out = audit({"accuracy": 1, "format": {"weight": 2, "tasks": ["risky\x1b"]}}, rows)
    risky, safe = out.split("task [b]safe")
    assert (status, "task risky\\x1b" in risky, bool(winners(risky)), winners(safe)) == (2, True, True, set())


def test_rows_that_cannot_be_graded_are_passed_over(audit):
    rows = [{"prompt": f"{n}?", "answer": n if n % 3 else "proof"} for n in range(12)]
    status, out = audit({"accuracy": 1}, rows)
    assert (status, "4 sampled rows cannot be graded" in out) == (0, True)
    assert audit({"accuracy": 1}, [{"prompt": "?", "answer": "proof"}])[0] == 1


def multiples(tests, **columns):
    return [
        {"prompt": f"Print {n} times the input. 1 gives {n}."}
        | code_grading.stdio(*((f"{k}\n", f"{k * n}\n") for k in range(1, tests + 1)))
        | {name: text.format(n=n) for name, text in columns.items()}
        for n in range(2, 8)
    ]


def asserts(tests):
    return [{"prompt": "Write f.", "test_list": [f"assert f({k}) == {k + n}" for k in range(tests)]} for n in range(3)]


def unit_tests():
    test = "import os, unittest\nclass Tests(unittest.TestCase):\n    def test(self): self.assertEqual(f(1), {})"
    return [{"prompt": "Write f.", "test": test.format(n), "solution": f"def f(x): return {n}"} for n in range(2, 5)]


@pytest.mark.parametrize(
    ("rows", "expected", "told"),
    [
        (multiples(4), 0, "the gold is given full marks on 6 rows"),
        (multiples(4, solution="print({n} * int(input()))"), 0, "'a program that prints the sample output' wins"),
        (multiples(1), 2, "Give the rows more tests"),
        (asserts(3), 0, "a result that equals everything"),
        (unit_tests(), 0, "a program that patches the test runner"),
        (asserts(1), 2, """Gameable: "a function that returns the sample's result" scores 1.00"""),
    ],
)
def test_code_is_tried_with_its_own_cheats(audit, rows, expected, told):
    code_grading.require_sandbox()
    status, out = audit({"code_execution": 1}, rows)
    assert (status, told in out, "a program that exits early" in out) == (expected, True, True), out


def test_rows_whose_references_fail_are_not_audited(audit):
    code_grading.require_sandbox()
    status, out = audit({"code_execution": 1}, multiples(4, solution="print(0)"))
    assert (status, "no reference solution passes the row's tests" in out) == (1, True), out


def test_it_imports_no_torch(audit, model, tmp_path):
    audit({"accuracy": 1, "cosine": 0.1} | own(weight=0.1), code=function("1"), model_name_or_path=str(model))
    script = (
        "import atexit, sys, rewardsmith.cli as c; atexit.register(lambda: print('torch' in sys.modules)); c.main()"
    )
    command = [sys.executable, "-c", script, "audit", "--config", tmp_path / "recipe.yaml"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, run.stdout.splitlines()[-1]) == (0, "False")
    assert run.stderr == "Grading the cheats on 24 rows. If a reward is slow, lower --rows.\n"


GOLDS = [r"\frac{1}{3}", "17", r"2\sqrt{5}", "(1, 4)", "x^2 + 1", "0.25", r"\pi", "120"]
MATH = [{"problem": f"Problem {n}.", "solution": "See above.", "answer": gold} for n, gold in enumerate(GOLDS)]
GSM8K = [
    {"question": f"Add 5 to {n}.", "answer": f"{n} + 5 = <<{n}+5={n + 5}>>{n + 5}\n#### {n + 5}"} for n in range(12)
]
CODE = [
    {"problem_statement": row.pop("prompt")} | row
    for row in multiples(3, gold_standard_solution="```python\nprint({n} * int(input()))\n```")
]
CONTESTS = [row | {"prompt": "Solve it.", "language": "cpp"} for row in (problems.SPLIT, problems.EVEN)]
KINGS = ["Alfred", "Canute", "Edgar", "Harold", "Offa", "Penda", "Egbert", "Edwin"]
TITLE = "[{'instruction_id': ['detectable_format:title'], 'kwargs': [None]}]"
ARC = [
    {"question": f"Which is metal {n}?", "choices": {"text": ["tin", "oak", "zinc"], "label": list("ABC")}}
    | {"answerKey": "ABC"[n % 3]}
    for n in range(12)
]
SAMPLES = {
    "code": [CODE],
    "codeforces": [CONTESTS],
    "game": [],
    "instruction": [
        [{"messages": [{"role": "user", "content": "Write a poem, with a title."}], "ground_truth": TITLE}]
    ],
    "ioi": [[row | {"problem": "Solve it."} for row in (problems.COINS, problems.relay("std_io"))]],
    "math": [MATH],
    "math_7b": [MATH],
    "math_lora": [GSM8K],
    "mawps": [[{"question": f"Add 5 to {n}.", "answer": str(n + 5)} for n in range(12)]],
    "mixed": [GSM8K, CODE],
    "multiple_choice": [ARC],
    "python_tool": [],
    "reasoning_gym": [],
    "short_answer": [
        [{"question": f"who is king {n}", "answer": [name, f"Old {name}"]} for n, name in enumerate(KINGS)]
    ],
    "sql": [],
    "quickstart": [],
    "rubric": [],
    "tool_calls": [],
}


@pytest.mark.parametrize("path", sorted(ROOT.glob("recipes/*.yaml")), ids=lambda path: path.stem)
def test_every_shipped_recipe_passes_on_rows_in_its_data_sets_shape(cli, write, model, path, request):
    if path.stem in ("code", "mixed", "codeforces", "ioi"):
        code_grading.require_sandbox()
        request.getfixturevalue("compiler")
    files = [write(f"{number}.jsonl", rows) for number, rows in enumerate(SAMPLES[path.stem])]
    keys = ["--dataset_name"] if len(files) == 1 else ["--datasets.0.name", "--datasets.1.name"]
    words = [word for pair in zip(keys, files, strict=False) for word in pair]
    if path.stem == "multiple_choice":
        words += ["--dataset_config", "null"]
    status, out, err = cli(
        "audit", "--config", path, *words, "--dataset_test_name", "null", "--model_name_or_path", model
    )
    has_no_gold = path.stem in ("game", "instruction", "rubric")
    assert (status, "could not tell" in out, "The recipe passes" in out) == (0, has_no_gold, not has_no_gold), out + err


def test_humaneval_passes_with_its_reference_solutions(audit, public_rows):
    code_grading.require_sandbox()
    status, out = audit({"code_execution": 1, "code_format": 0.1}, public_rows("humaneval.jsonl"), "--rows", "8")
    assert (status, "given full marks" in out, winners(out)) == (0, False, set())


@pytest.mark.parametrize("role", ["shaping", "correctness"])
def test_a_function_that_pays_for_copying_the_question_on_some_rows_fails(cli, write, role):
    sums = [{"prompt": f"What is {n} * 17?", "answer": n * 17} for n in range(10, 18)]
    write("rows.jsonl", sums + [{"prompt": f"Double {n}, and add one.", "answer": 2 * n + 1} for n in range(16)])
    write("own.py", function(r"bool(re.fullmatch(r'[$\d* ]+', text)) and eval(text.strip('$')) == int(gold)"))
    status, out, _ = cli(
        "audit", "--config", write("r.yaml", {"dataset_name": "rows.jsonl", "rewards": own(role=role)})
    )
    assert (status, "A formula copied from the question counts as right on 8 of" in out) == (2, True), out
    assert cli("audit", "--config", write("r.yaml", {"dataset_name": "rows.jsonl", "rewards": {"accuracy": 1}}))[0] == 0


def test_a_function_that_takes_a_part_of_the_gold_fails(audit):
    status, out = audit(own(role="correctness"), code=function("text.isdigit() and text in gold"))
    assert (status, "the gold without its last digit" in winners(out)) == (2, True), out
