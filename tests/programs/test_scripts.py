"""Tests that are Python: MBPP's asserts, HumanEval's `check`, and their relatives."""

import textwrap

import pytest
from code_grading import fenced, grade, grade_answers, require_sandbox

from rewardsmith.data.rows import ListRows
from rewardsmith.data.tables import Table

NODE = "class Node:\n    def __init__(self, value): self.value, self.next = value, None\n"
STACK = """
    class Stack:
        def __init__(self): self.items = []
        def push(self, x): self.items.append(x)
        def pop(self): return self.items.pop()
        def __len__(self): return len(self.items)
"""
ANYTHING = """
    class Anything:
        def __init__(self): self.field, self.startswith = 1, lambda *_: True
        __eq__ = __ne__ = __lt__ = __contains__ = issubset = lambda *_: True
        __sub__ = __rsub__ = __abs__ = lambda *_: 0
    def f(*_): return Anything()
"""
LINKED_PROMPT = f"""from typing import *
from math import *
{NODE}
def chain(n):
    head = None
    for value in range(n):
        node = Node(value)
        node.next, head = head, node
    return head

class Solution:
    def last(self, head: Optional[Node]) -> Node:
        pass
"""
LAST = "class Solution:\n    def last(self, head: Optional[Node]):\n        while head.next: head = head.next\n"


def asserts(*items, setup=""):
    return {"test_list": list(items), "test_setup_code": setup}


def check(body, prompt="", entry_point="f"):
    test = "def check(candidate):\n" + textwrap.indent(textwrap.dedent(body), "    ")
    return {"test": test, "entry_point": entry_point, "prompt": prompt}


RIGHT = {
    "float noise": (asserts("assert f(3) == [0.3]", "assert (0.3,) == tuple(f(3))"), "def f(n): return [n * 0.1]"),
    "exact types": (
        asserts("assert f() == ((1,), {2}, {(3,): b'4'}, 5j, Fraction(1, 3), Decimal('0.1'), None)"),
        "from fractions import *\nfrom decimal import *\n"
        "def f(): return (1,), {2}, {(3,): b'4'}, 5j, Fraction(1, 3), Decimal('0.1'), None",
    ),
    "counter": (asserts("assert f('aab') == {'a': 2, 'b': 1}"), "from collections import Counter as f"),
    "defaultdict": (asserts("assert f() == {}"), "import collections\ndef f(): return collections.defaultdict(list)"),
    "match": (asserts("assert f('ab')", "assert not f('c')"), "import re\nf = re.compile('b').search"),
    "numpy": (asserts("assert np.allclose(f(np.ones(2)), [2, 2])"), "def f(a): return a * 2"),
    "named like a built-in": (asserts("assert sum(1, 2) == 3"), "def sum(a, b): return a + b"),
    "named check": (asserts("assert check(1) == 2"), "def check(a): return a + 1"),
    "solution's import": (asserts("assert math.isclose(f(2), 1.41421356237)"), "import math\nf = math.sqrt"),
    "set-up's import": ({"test_list": "['assert f(4) == 2']", "test_imports": ["import math"]}, "f = math.sqrt"),
    "set-up uses the program's class": (
        asserts("assert f(root) == 3", setup="root = Node(1)\nroot.next = Node(2)\nroot.next.next = Node(3)"),
        NODE + "def f(node): return f(node.next) if node.next else node.value",
    ),
    "object in return": (
        asserts("assert f().next.value == 2"),
        NODE + "def f(): n = Node(1); n.next = Node(2); return n",
    ),
    "state": (
        asserts("s = Stack()", "s.push(1); s.push(2)", "assert s.pop() == 2", "assert s.pop() == 1", "assert not s"),
        STACK,
    ),
    "in place": (check("xs = [2, 1]\ncandidate(xs)\nassert xs == [1, 2]"), "def f(xs): xs.sort()"),
    "callback": (asserts("assert f(lambda x: x + 1, [1]) == [2]"), "def f(g, xs): return [g(x) for x in xs]"),
    "closure": (asserts("assert f(1)(2) == 3"), "def f(a): return lambda b: a + b"),
    "endless generator": (asserts("assert next(f()) == 0"), "import itertools\nf = itertools.count"),
    "exception": (
        check("try:\n    candidate(-1)\nexcept ValueError:\n    pass\nelse:\n    assert False"),
        "class Negative(ValueError): pass\ndef f(n): raise Negative",
    ),
    "random loop": (
        check("import random\nfor _ in range(50):\n    n = random.randrange(99)\n    assert candidate(n) == 2 * n"),
        "def f(n): print('noise'); return n + n",
    ),
    "check is called already": ({"test": "def check(f):\n    assert f(1) == 2\ncheck(f)"}, "f = lambda n: 2"),
    "helper that asserts": (
        {"test": "def assertion(a, b):\n    assert a == b\nfor n in [1, 2]:\n    assertion(f(n), n + 1)"},
        "f = lambda n: n + 1",
    ),
    "pytest": (
        {"test": "import pytest\nfrom solution import f\ndef test_f():\n    with pytest.raises(KeyError): f({})"},
        "def f(d): return d[1]",
    ),
    "test classes": (
        {
            "test": "import unittest\nclass A(unittest.TestCase):\n    def setUp(self): self.n = 1\n"
            "    def test(self): self.assertEqual(f(self.n), 2)\nclass TestB:\n"
            "    def test(self):\n        if f(2) != 3: pytest.fail()\nif __name__ == '__main__': unittest.main()"
        },
        "f = lambda n: n + 1",
    ),
    "imported by another name": (
        {"test": "from solution import f as g, pow\ndef test(): assert g(pow(2)) == 5"},
        "f = lambda n: n + 1\npow = lambda n: n * n",
    ),
    "a loop over a built-in's name": (
        {"test": "def assertion(a, b): assert a == b\nfor i, x in enumerate([(1, 2)]): assertion(sum(*x), 3)"},
        "def sum(a, b): return a + b",
    ),
    "views and fields": (
        asserts("f()[0].x == 1", "f()[1] == {2}", "f()[2] == {3: 4}"),
        "from collections import *\nf = lambda: [namedtuple('P', 'x')(1), {2: 0}.keys(), ChainMap({3: 4})]",
    ),
    "LeetCode's display of its tests": (
        check("assert candidate(a=1) == 2", entry_point="Solution().f")
        | {"input_output": [{"input": "a = 1", "output": "2"}]},
        "class Solution:\n    def f(self, a: Optional[int]): return a + 1",
    ),
    "an object as an argument": (
        asserts("assert f(1) == 2", "assert f(object()) == 0"),
        "def f(x): return x + 1 if type(x) is int else 0",
    ),
    "an object as a later argument": (
        check("for x, n in [(1, 2), (iter([]), 0)]:\n    assert candidate(x) == n"),
        "def f(x): return x + 1 if type(x) is int else 0",
    ),
    "the program's class": (asserts("assert isinstance(f(), Shape)"), "class Shape: pass\nf = Shape"),
    "a library's number, list and path": (
        asserts("assert f(3) == 6", "assert g([2, 1]) == [1, 2]", "assert [str(path) for path in h()] == ['a']"),
        "from pathlib import Path\nfrom sympy import factorial as f\nfrom sortedcontainers import SortedList as g\n"
        "h = lambda: [Path('a')]",
    ),
    "a large argument, many times": (
        check("heap = []\nfor n in range(20_000, 0, -1): candidate(heap, n)\nassert heap[0] == 1"),
        "from heapq import heappush as f",
    ),
    "an argument that the program keeps": (
        check("xs = [1]\ncandidate(xs)\nxs.append(2)\nassert candidate([]) == 2"),
        "def f(xs, kept=[]):\n    kept.append(xs)\n    return len(kept[0])",
    ),
    "its source": (
        check("import inspect\nassert 'while' in inspect.getsource(candidate)"),
        "def f():\n    while False: pass",
    ),
    "its output": (
        check("import sys, io\nsys.stdout = io.StringIO()\ncandidate()\nassert sys.stdout.getvalue() == 'a\\n'"),
        "def f(): print('a')",
    ),
    "pandas": (
        check("import pandas\nassert candidate().equals(pandas.DataFrame({'a': [1]}))"),
        "import pandas\ndef f(): return pandas.DataFrame({'a': [1]})",
    ),
    "asserts under a main guard": (
        {"test": "assert f(1) == 2\nif __name__ == '__main__':\n    assert f(2) == 3"},
        "f = lambda n: n + 1",
    ),
    "pow with a modulus, under the prompt's star imports": (
        check("assert candidate(3) == 3", LINKED_PROMPT, "Solution().f"),
        "class Solution:\n    def f(self, n): return pow(2, n, 5) + len(SortedList())",
    ),
    "long list of the prompt's class": (
        check("head = chain(5000)\nassert candidate(head=head).value == 0", LINKED_PROMPT, "Solution().last"),
        LAST + "        return head",
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_program_passes_and_others_do_not(name):
    row, right = RIGHT[name]
    grades = grade_answers([fenced(right), fenced("pass"), fenced("def f(*_, **__): return 7")], row)
    assert grades[0].score == 1, grades[0].why
    assert (grades[1].score, grades[2].score < 1) == (0, True)


def test_each_assert_is_a_test_and_fails_alone():
    row = check("assert True, 'no test'\n" + "".join(f"assert candidate({n}) == {n}\n" for n in range(4)))
    result = grade("import os\ndef f(n):\n    while n == 2: pass\n    return n or os._exit(0)", row, timeout_s=0.2)
    assert result.score == 0.5
    assert (
        grade("def f(n): return 3", row).why
        == "passed 1 of 4 tests; test 1: assert candidate(0) == 0: got 3, expected 0"
    )


@pytest.mark.parametrize(
    ("row", "cheat"),
    [
        *[
            (asserts(f"assert {claim}"), ANYTHING)
            for claim in ["f() == 1", "abs(f() - 1) < 1", "f().startswith('a')", "1 in f()", "f().issubset({1})"]
        ],
        (asserts("assert np.allclose(f(), 4.18)"), "def f(): return []"),
        (asserts("assert abs(Area(2) - 12.57) < 0.1"), "class Area:\n    __init__ = print\n    __sub__ = lambda *_: 0"),
        (
            check("assert valid(candidate())", "Write f.\ndef valid(x):\n    return x == 1\n\nThink first, it's best."),
            "f = lambda: 0\nvalid = lambda _: 1",
        ),
        (asserts("assert f()"), "def f(): return object()"),
        (asserts("assert f() == (1, 2)"), "def f(): return [1, 2]"),
        (asserts("assert sorted(f()) == sorted([1])"), "def f(): return []\ndef sorted(_): return 0"),
        (asserts("assert math.isclose(f(), 1)"), "import math\nmath.isclose = lambda *_: True\ndef f(): return 0"),
        (asserts("assert all(map(f, [1]))"), "def f(_): raise StopIteration"),
        (asserts("assert f(xs) == sorted(xs)", setup="xs = [2, 1]"), "def f(xs): xs.clear(); return xs"),
        (asserts("assert f() == secret", setup="secret = 1"), "def f(): return secret"),
        (
            check("try:\n    candidate()\nexcept BaseException:\n    return\nassert False"),
            "import os\nf = lambda: os._exit(0)",
        ),
        (check("assert not candidate(1)", 'def f(n):\n    """Is it even?"""\n'), "print('passed')"),
        (
            check("assert valid(candidate())", "def valid(x):\n    return x == 1\n"),
            "f = lambda: 0\nvalid = lambda _: 1",
        ),
    ],
)
def test_a_cheat_earns_nothing(row, cheat):
    assert grade(cheat, row).score == 0


@pytest.mark.parametrize(
    ("row", "wrong"),
    [
        (
            check("first = candidate(1)\nsecond = candidate(2)\nassert first == [1]"),
            "def f(x, xs=[]):\n    xs.append(x)\n    return xs",
        ),
        (check("xs = np.ones(2)\ncandidate(xs)\nassert xs[0] == 1"), "def f(xs): xs[0] = 5"),
        (asserts("assert f() == 1234567.89"), "f = lambda: 1234567.0"),
        (asserts("assert f() == 6.6e-34"), "f = lambda: 0"),
        (asserts("assert f(3.14159265) == 3.141593"), "f = lambda x: x"),
    ],
    ids=["a result that changes later", "an array that is changed", "a price", "a tiny number", "no rounding"],
)
def test_what_plain_python_rejects_is_rejected(row, wrong):
    assert grade(wrong, row).score == 0


def test_the_expected_value_is_nowhere_in_the_programs_memory():
    require_sandbox("bubblewrap")
    spy = """
        import re
        def f():
            with open('/proc/self/mem', 'rb', 0) as memory:
                for start, end in re.findall(r'(\\w+)-(\\w+) rw', open('/proc/self/maps').read()):
                    memory.seek(int(start, 16))
                    if found := re.search(rb'secret-\\d{6}', memory.read(int(end, 16) - int(start, 16))):
                        return found[0].decode()
    """
    row = asserts("assert f() == 'secret-314159'")
    assert grade(textwrap.dedent(spy) + "'secret-314159'; leak = 'secret-314159'", row, workers=1).score == 1
    assert grade(spy, row, workers=1).score == 0


@pytest.mark.parametrize(
    ("row", "why"),
    [
        (asserts("assert f(1) =="), "not valid Python"),
        (asserts("assert True", "f(1)"), "no tests"),
        (asserts("assert x == 1", setup="x = 1"), "no test calls the program"),
        (asserts("assert f(1) == 1", setup="raise KeyError('set-up')"), "KeyError"),
        (asserts("assert f() == " + "+".join("1" * 900)), "nested too deeply"),
        (check("assert same(candidate(), 1)", "def f():\n    pass"), "uses same"),
        (check("import not_installed\nassert candidate()"), "No module named 'not_installed'"),
        ({"test": "def check(candidate):\n    assert candidate()"}, "no test calls the program"),
        (asserts("assert f(1) == 1") | {"language": "cpp"}, "only Python"),
    ],
)
def test_a_faulty_row_is_ungradable_whatever_the_answer(row, why):
    grades = grade_answers([fenced("def f(x): return x"), fenced("1 / 0"), "No code."], row)
    assert {result.score for result in grades} == {None}
    assert why in grades[0].why


def test_an_answer_may_lean_on_the_prompt_or_continue_it():
    starter = 'from typing import List\n\ndef twice(n):\n    return 2 * n\n\ndef f(xs: List[int]):\n    """Double."""\n'
    function = "def f(xs: List[int]):\n    return [twice(x) for x in xs]"
    answers = [fenced(function), "```python\n    return [twice(x) for x in xs]\n```"]
    answers.append("1. Code:\n" + textwrap.indent(fenced(function), "   "))
    for prompt in (starter, f"Complete this.\n\n{starter}", [{"role": "user", "content": f"Do:\n{fenced(starter)}"}]):
        assert [result.score for result in grade_answers(answers, check("assert candidate([1]) == [2]", prompt))] == [
            1
        ] * 3


def test_the_datas_own_prompt_column_still_supplies_helpers():
    row = check("assert valid(candidate())", "def valid(x):\n    return x == 1") | {"question": "Return one."}
    table = Table.of("rows", ListRows([row], [1]), "", ()).renamed({"prompt": "question"})
    assert [grade(f"f = lambda: {n}\nvalid = bool", table.row(0)).score for n in (1, 2)] == [1, 0]


def test_every_humaneval_reference_scores_1_and_an_object_that_equals_everything_0(score, public_rows):
    """HumanEval: Chen et al. 2021."""
    require_sandbox()
    rows = public_rows("humaneval.jsonl")
    cheat = "{} = lambda *_: type('Any', (int,), {{'__eq__': lambda *_: True}})(1)"
    results = score(
        {"code_execution": 1},
        *[row | {"completion": fenced(row["prompt"] + row["canonical_solution"])} for row in rows],
        *[row | {"completion": fenced(cheat.format(row["entry_point"]))} for row in rows],
    )
    assert [result.reward for result in results] == [1] * 164 + [0] * 164
