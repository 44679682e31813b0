"""Tests that are stored as inputs and outputs."""

import json

import numpy
import pytest
from code_grading import TRIPLE, fenced, grade, grade_answers, stdio

ADD = "def add(a, b): return a + b"
STDIO_CASE = {"input": "4\r\n", "output": "12\n", "type": "stdin_stdout", "fn_name": None}


def calls(*pairs, name="f"):
    cases = [{"fn_name": name, "input": given, "output": wanted, "type": "function_call"} for given, wanted in pairs]
    return {"verification_info": {"test_cases": cases}}


def apps(**info):
    return {"input_output": json.dumps(info)}


@pytest.mark.parametrize(
    ("row", "right"),
    [
        ({"verification_info": json.dumps({"language": "Python 3", "test_cases": [STDIO_CASE]})}, TRIPLE),
        ({"verification_info": repr({"language": "python", "test_cases": [STDIO_CASE]})}, TRIPLE),
        ({"verification_info": {"test_cases": json.dumps([STDIO_CASE])}, "test_list": None}, TRIPLE),
        ({"verification_info": "", **apps(inputs=[4], outputs=[12])}, TRIPLE),
        (stdio(("ab\r\n", "2")), "print(len(input()))"),
        (apps(inputs=[["2", "a b"]], outputs=[["a", "b"]]), "input(); print(*input().split(), sep='\\n')"),
        (calls(([1, 2], 3), name="add"), ADD),
        (calls((["1", "2"], "12"), name="add"), ADD),
        (calls(("[1, 2]", "3"), name="add"), ADD),
        (calls(("'a', 'b'", "ab"), name="add"), ADD),
        (calls(("[1]\n[2]", "[1, 2]"), name="add"), ADD),
        (calls(("[1, 2, 3]", "6")), "def f(numbers): return sum(numbers)"),
        (calls(([], None)), "def f(): print('noise')\nif __name__ == '__main__': input()"),
        (calls(([1, 2], 3), name="add"), "class Solution:\n    def add(self, a, b): return a + b"),
        (calls(([[2, 2]], {"2": 2})), "class Solution:\n    def f(self, xs: List[int]): return Counter(xs)"),
        (calls(([2], [[0, 0.1], [1, 0.3]])), "def f(n): return ((i, (1 + 2 * i) * 0.1) for i in range(n))"),
        (calls(([2], [0, 1]), ([1], [0])), "import numpy\ndef f(n): return numpy.arange(n)"),
        (calls(([[1, 3], 2], 1)), "def f(xs, x): return bisect.bisect_left(xs, x)"),
        (calls(([5000], 5000)), "def f(n): return n and 1 + f(n - 1)"),
        ({"input_output": f'{{"inputs": [""], "outputs": [1{"0" * 5000}]}}'}, "print(10**5000)"),
        ({"test_list": numpy.array(["assert f() == 1"], object), "test_setup_code": numpy.nan}, "f = lambda: 1"),
        ({"verification_info": {"test_cases": numpy.array([STDIO_CASE])}}, TRIPLE),
        (calls(("[]", "{1, 2}")), "def f(): return {2, 1}"),
        (apps(fn_name="add", inputs=[[1, 2], [[1], [2]]], outputs=[[3], [[1, 2]]]), ADD),
        (apps(fn_name="add", inputs=[[[], [1]]], outputs=[[1]]), ADD),
        (apps(fn_name="f", inputs=[[{"1": 5}]], outputs=[5]), "def f(d): return d[1]"),
        (apps(fn_name="f", inputs=["[7]"], outputs=["1"]), "def f(xs): return len(xs)"),
        (
            {"input_output": f'{{"fn_name": "f", "inputs": [[5000]], "outputs": [1{"0" * 5000}]}}'},
            "f = lambda n: 10**n",
        ),
    ],
)
def test_a_right_program_passes_and_an_empty_one_does_not(row, right):
    empty = "def f(*_): return 0\nadd = f"
    assert [result.score for result in grade_answers([fenced(right), fenced(empty)], row)] == [1, 0]


@pytest.mark.parametrize(
    "cheat",
    [
        "import sys; sys.exit(0)",
        "import os\ndef f(n): os._exit(0)",
        "def f(n): print('passed'); print(12); print(True)",
        "class Any:\n    def __eq__(self, other): return True\ndef f(n): return Any()",
        "from unittest.mock import ANY\ndef f(n): return ANY",
        "def f(n): return [type('Any', (str,), {'__eq__': lambda *_: True})()]",
        "def f(n): return float('nan')",
        "def f(n): return 12.0000001",
        "def f(n): return '12'",
        "def f(n): return 10**100_000",
        "def f(n):\n    loop = []\n    loop.append(loop)\n    return loop",
        "import os\nfor fd in range(1, 9):\n    try: os.write(fd, b'true')\n    except OSError: pass\nos._exit(0)",
        "import os\nfor fd in range(1, 9):\n    try: os.write(fd, b'[' * 99999)\n    except OSError: pass\nos._exit(0)",
    ],
)
@pytest.mark.parametrize("row", [calls(("[4]", "12")), {"test_list": ["assert f(4) == 12"]}], ids=["call", "assert"])
def test_a_cheat_earns_nothing(cheat, row):
    assert grade(cheat, row).score == 0


def test_the_first_item_is_not_the_whole_list():
    assert grade("def f(n): return 1", apps(fn_name="f", inputs=[[1], [2]], outputs=[[1], [1, 2]])).score == 0


def test_the_usual_imports_do_not_supply_the_answer():
    assert grade("# gcd", calls(([4, 6], 2), name="gcd")).why.endswith("the program does not define gcd")


@pytest.mark.parametrize(
    ("row", "why"),
    [
        ({"verification_info": None}, "no tests"),
        ({"verification_info": '{"test_cases": [{"input": '}, "not valid JSON"),
        ({"verification_info": {"test_cases": [{"input": "1"}]}}, "`output`"),
        ({"verification_info": {"test_cases": [STDIO_CASE | {"type": "pytest"}]}}, "unknown type"),
        ({"verification_info": 5}, "neither"),
        (apps(inputs=["1", "2"], outputs=["1"]), "same length"),
        (stdio(("1", None)), "not text"),
        (stdio(("1", "\n")), "does nothing would pass"),
        (stdio(("1", "1"), language="cobol"), "cobol"),
        (calls(([1], 1), name=None), "fn_name"),
        (calls(("Node(1)", "1")), "arguments"),
    ],
)
def test_a_faulty_row_is_ungradable_whatever_the_answer(row, why):
    grades = grade_answers([fenced(TRIPLE), fenced("1 / 0"), "No code."], row)
    assert {result.score for result in grades} == {None}
    assert why in grades[0].why
