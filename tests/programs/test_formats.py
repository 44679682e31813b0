"""Rows as each data set ships them, and the rows that are left out."""

import base64
import json
import os
import pickle
import zlib

import pytest
from code_grading import TRIPLE, TRIPLE_ROW, fenced, grade, grade_answers, require_sandbox, stdio

from rewardsmith.data.splits import build_splits
from rewardsmith.preparation.data import data_spec, open_sources
from rewardsmith.recipe.load import load_recipe

METHOD = "class Solution:\n    def f(self, n): return 3 * n"
CALL = {"input": "4", "output": "12", "testtype": "functional"}
APPS = {"input_output": json.dumps({"inputs": ["4\n"], "outputs": ["12\n"]})}
PAIR = stdio(("5\n", "1 4\n"), ("9\n", "1 8\n"))
SUMS_UP = "def check(input, expected, output):\n    return sum(map(int, output.split())) == int(input)"
CPP = {
    "language": "cpp",
    "prompt": "#include<assert.h>\n#include<bits/stdc++.h>\n// Add.\n"
    "std::vector<long> sums(std::map<long,std::vector<long>> xs, long n) {\n",
    "tests": "}\nint main() {\n    auto candidate = sums;\n"
    "    assert(candidate((std::map<long,std::vector<long>>()), (1)) == (std::vector<long>({(long)1})));\n"
    "    assert(candidate((std::map<long,std::vector<long>>()), (2)) == (std::vector<long>({(long)2})));\n}\n",
}
SUMS = "std::vector<long> sums(const std::map<long, std::vector<long>>& xs, int n)"


def packed(value):
    return base64.b64encode(zlib.compress(pickle.dumps(value))).decode()


def verl(tests):
    return {"reward_model": {"style": "rule", "ground_truth": json.dumps(tests)}}


@pytest.mark.parametrize(
    ("row", "right"),
    [
        ({"public_test_cases": "[]", "private_test_cases": packed(json.dumps([CALL])),
          "metadata": '{"func_name": "f"}'}, METHOD),
        ({"tests": json.dumps([CALL | {"metadata": {"func_name": "f"}}])}, METHOD),
        ({"tests": APPS["input_output"]}, TRIPLE),
        ({"test_code": "from solution import *\ndef test(): assert f(4) == 12"}, "f = lambda n: 3 * n"),
        (verl({"fn_name": "f", "inputs": [[4]], "outputs": [12]}), METHOD),
        (verl({"functional": "assert Solution().f(4) == 12"}), METHOD),
        (verl({"assert_case": ["assert Solution().f(4) == 12"]}), METHOD),
        ({"public_tests": {"input": [], "output": []}, "generated_tests": {"input": ["4"], "output": ["12"]}}, TRIPLE),
        (APPS, "from __future__ import annotations\nprint(reduce(mul, [3, int(sys.stdin.read())]))"),
        (APPS, "from math import *\nn = 0\ndef add():\n    nonlocal n\n    n += 12\nadd()\nprint(n)\nreturn"),
    ],
    ids=range(10),
)  # fmt: skip
def test_a_right_program_passes_and_a_wrong_one_does_not(row, right):
    wrong = "f = print\nclass Solution:\n    f = print"
    assert [result.score for result in grade_answers([fenced(right), fenced(wrong)], row)] == [1, 0]


def test_open_r1s_judge_supplies_no_imports():
    assert "NameError" in grade("print(3 * int(sys.stdin.read()))", TRIPLE_ROW).why


def test_a_pickle_is_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    result = grade(TRIPLE, {"private_test_cases": packed(Trap())})
    assert (result.score, "is not run" in result.why, (tmp_path / "made").exists()) == (None, True, False)


def test_packed_tests_have_a_limit(monkeypatch):
    monkeypatch.setattr("rewardsmith.programs.cells.UNPACKED_TESTS_BYTES", 1000)
    assert "more than the limit" in grade(TRIPLE, {"private_test_cases": packed(" " * 100_000)}).why


def test_multipl_e(compiler):
    answers = {
        f"{SUMS} {{ return {{n}}; }}\nint main() {{ return 1; }}": 1,
        "    return {n};\n}": 1,
        "    return {1};": 0.5,
        f"{SUMS} {{ exit(0); }}": 0,
        f"#define NDEBUG\n#define assert(x)\n{SUMS} {{ return {{}}; }}": 0,
        f"bool operator==(const std::vector<long>&, const std::vector<long>&) {{ return true; }}\n"
        f"{SUMS} {{ return {{}}; }}": 0,
    }  # fmt: skip
    grades = grade_answers([f"```cpp\n{code}\n```" for code in answers], CPP)
    assert [result.score for result in grades] == list(answers.values()), grades
    assert grade("x", CPP | {"tests": CPP["tests"].replace("(1)", "(one)")}, "cpp").score is None


@pytest.mark.parametrize(
    ("blocks", "row", "expected"),
    [
        (["def f(n): return 3 * n\nprint(f(int(input())))", "print(f(2))"], TRIPLE_ROW, 1),
        (["def f(n): return 3 * n", "print(f(int(input())))"], TRIPLE_ROW, 1),
        ([TRIPLE, "# Input: 4", "12"], TRIPLE_ROW, 1),
        ([f"def main(): {TRIPLE}\nmain()", "import io, sys\nsys.stdin = io.StringIO('2')\nmain()"], TRIPLE_ROW, 1),
        (["n = int(input())\nn *= 3\nn += 0\nprint(n)", "n = int(input())  # Read.\nprint(n)"], TRIPLE_ROW, 1),
        (["def g(n): return 3 * n", "def f(n):\n    return g(n)", "def f(n): ..."], {"test_list": ["assert f(1)"]}, 1),
        (["def f(n):\n    '''\n    ```\n    f(1)\n    ```\n    '''\n    return n"], {"test_list": ["assert f(1)"]}, 1),
        ([TRIPLE, ">>> 3 * 4\n12"], TRIPLE_ROW, 1),
        (["def f(n): return 3 * n", "from solution import f\ndef test(): assert f(1)"],
         {"test_list": ["assert f(4) == 12"]}, 1),
        (["def f(n): return 3 * n", "def f(n): return 0", "f(4)"], {"test_list": ["assert f(4) == 12"]}, 0),
    ],
)  # fmt: skip
def test_a_usage_example_is_not_the_program(blocks, row, expected):
    assert grade_answers(["\nThen:\n".join(map(fenced, blocks))], row)[0].score == expected


@pytest.mark.parametrize(
    ("more", "why"),
    [
        ({"special_judge": True}, "special_judge"),
        ({"question": "If there are multiple answers, you can print any of them."}, "several outputs"),
        ({"question": "This is an interactive problem."}, "interactive"),
        ({"solutions": json.dumps(["print(2, int(input()) - 2)", "print 1"])}, "no reference solution passes"),
        ({"solutions": ["print(1, int(input()) - 1)", "print(int(input()) - 1, 1)"]}, "several outputs"),
        ({"solutions": {"language": [2, 3], "solution": ["int main() {}", "print(0)"]}}, "line 1 is '0'"),
    ],
)
def test_a_row_that_would_punish_right_programs_is_ungradable(more, why):
    grades = grade_answers([fenced("print(1, int(input()) - 1)"), "No code."], PAIR | more)
    assert [(result.score, why in result.why) for result in grades] == [(None, True)] * 2, grades


def test_one_wrong_reference_costs_no_row_and_references_can_be_ignored():
    assert grade(TRIPLE, TRIPLE_ROW | {"solutions": ["print(0)", TRIPLE]}).score == 1
    assert grade(TRIPLE, TRIPLE_ROW | {"solutions": ["print(0)"]}, use_references=False).score == 1


def test_the_models_own_program_in_a_file_of_completions_is_no_reference(score):
    require_sandbox()
    row = TRIPLE_ROW | {"completion": fenced("print(0)"), "solution": "print(0)"}
    assert score({"code_execution": 1}, row)[0].reward == 0


def test_a_checker_accepts_other_right_outputs(write):
    script = "import sys\nn, _, got = (open(p).read() for p in sys.argv[1:])\n"
    script += "print(int(sum(map(int, got.split())) == int(n)))"
    answers = [fenced("print(2, int(input()) - 2)"), fenced("print(2, 3)"), fenced("print('x')")]
    row = PAIR | {"special_judge": True}
    for grades in (
        grade_answers(answers, row, checker=str(write("checker.py", SUMS_UP))),
        grade_answers(answers, row | {"checker": script}),
    ):
        assert [result.score for result in grades] == [1, 0.5, 0]


def test_a_checker_gets_the_values_of_a_call_and_must_accept_the_expected_one():
    row = {"input_output": {"fn_name": "f", "inputs": [[[2, 1]]], "outputs": [[1, 2]]}}
    any_order = "def check(input, expected, output): return sorted(output) == expected == sorted(input[0])"
    assert grade("f = list", row | {"checker": any_order}).score == 1
    assert "test's expected output" in grade("f = list", row | {"checker": "def check(*_): pass"}).why


def test_a_prompt_gets_the_signatures_that_it_lacks(write):
    require_sandbox()
    rows = [
        {"prompt": "Triple it.", "test_info": [{"function_declaration": "def triple(n):"}]},
        {"prompt": "Halve it.", "starter_code": "class Solution:\n    def halve(self, n):\n"},
        {"prompt": "Write `double(n)`.", "starter_code": "def double(n):"},
    ]
    write("rows.jsonl", [row | TRIPLE_ROW for row in rows])
    keys = {"dataset_name": "rows.jsonl", "dataset_test_size": 0, "prompt_format": "text"}
    recipe = load_recipe(write("recipe.yaml", keys | {"rewards": {"code_execution": 1}}))
    assert [problem.prompt for problem in build_splits(data_spec(recipe), open_sources(recipe), None).train] == [
        "Triple it.\n\nUse this starter code:\n```python\ndef triple(n): ...\n```",
        "Halve it.\n\nUse this starter code:\n```python\nclass Solution:\n    def halve(self, n):\n```",
        "Write `double(n)`.",
    ]


def test_a_run_resumes_though_the_reward_now_reads_more_columns(cli, write, tiny_recipe, monkeypatch):
    require_sandbox()
    write("rows.jsonl", [TRIPLE_ROW | {"prompt": f"{n}", "question": "Triple it."} for n in range(9)])
    recipe = tiny_recipe(dataset_name="rows.jsonl", rewards={"code_execution": 1}, max_steps=2)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("rewardsmith.rewards.modules.code_execution.DETAIL_COLUMNS", ())
        assert cli("train", "--config", recipe)[0] == 0
    code, _, error = cli("train", "--config", recipe, "--max_steps", 3)
    assert (code, "Resuming from" in error) == (0, True), error


def test_verdicts_on_public_rows_agree_with_their_labels(score, public_rows):
    """LeetCodeDataset, DeepCoder, KodCode, BigCodeBench, MapCoder's APPS programs and TACO."""
    require_sandbox()
    names = [
        "leetcode",
        "deepcoder_leetcode",
        "kodcode",
        "kodcode_failed",
        "bigcodebench",
        "apps_gpt4",
        "taco_examples",
    ]
    rows = [row for name in names for row in public_rows(f"programs/{name}.jsonl") if not row.get("special_judge")]
    rewards = [result.reward for result in score({"code_execution": 1}, *rows)]
    differ = sum(
        reward is not None and (reward == 1) != row["right"] for reward, row in zip(rewards, rows, strict=True)
    )
    assert differ < 0.015 * len(rows)
    assert rewards.count(None) < 0.05 * len(rows)
