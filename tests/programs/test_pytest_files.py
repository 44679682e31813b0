"""Tests that are a pytest or a unittest file."""

import textwrap

import pytest
from code_grading import fenced, grade, grade_answers, require_sandbox

from rewardsmith.rewards.modules.code_execution import CodeExecution


def file(source, **columns):
    return {"test": textwrap.dedent(source), **columns}


def placement(row):
    reward = CodeExecution()
    return reward.read(dict.fromkeys(reward.columns.names, "") | row).placement


RIGHT = {
    "unittest's hooks, subtests and marks": (
        """
        import unittest
        def setUpModule(): Tests.offset = 1
        class Tests(unittest.TestCase):
            @classmethod
            def setUpClass(cls): cls.cases = [1, 2]
            def test_each(self):
                for n in self.cases:
                    with self.subTest(n=n): self.assertEqual(f(n), n + self.offset)
            @unittest.skip("later")
            def test_skipped(self): self.assertEqual(f(1), 9)
            @unittest.expectedFailure
            def test_known(self): self.assertEqual(f(1), 9)
        unittest.main()
        """,
        "def f(n): return n + 1",
    ),
    "nested classes, and a test that the file calls": (
        """
        class TestOuter:
            class TestInner:
                def test(self): assert f(1) == 2
        def test_called(): assert f(2) == 3
        test_called()
        """,
        "def f(n): return n + 1",
    ),
    "an async test": (
        """
        import pytest
        @pytest.mark.asyncio
        async def test(tmp_path): assert await f(1) == 2
        """,
        "async def f(n): return n + 1",
    ),
    "output, files and monkeypatch": (
        """
        def test(capsys, tmp_path, monkeypatch):
            monkeypatch.setattr("builtins.input", lambda *_: "ab")
            f(tmp_path / "note")
            assert (capsys.readouterr().out, (tmp_path / "note").read_text()) == ("done\\n", "ab")
        """,
        "def f(path): path.write_text(input()); print('done')",
    ),
    "mocks, by each name that the program's module has": (
        """
        from unittest.mock import ANY, patch
        @patch(__name__ + ".first", return_value=1)
        @patch("__main__.second", return_value=2)
        @patch("random.random", return_value=4)
        def test(random, second, first):
            assert f() == {"sum": 7, "id": ANY}
            first.assert_called_once_with(ANY)
        """,
        "import random\nfirst = second = None\ndef f(): return {'sum': first(0) + second() + random.random(), 'id': 5}",
    ),
    "a mock that the test never undoes": (
        "import random\ndef test():\n    random.random = lambda: 1\n    assert f() == random.random()",
        "import random\ndef f(): return random.random()",
    ),
    "objects as parameters": (
        """
        import pytest
        from solution import Point, f
        @pytest.mark.parametrize("point, mirrored", [(Point(1, 2), Point(2, 1)), (Point(0, 3), Point(3, 0))])
        def test(point, mirrored): assert f(point) == mirrored
        """,
        "import dataclasses\n@dataclasses.dataclass\nclass Point:\n    x: int\n    y: int\n"
        "def f(p): return Point(p.y, p.x)",
    ),
    "a class that equals plain values, and one that holds them": (
        "def test():\n    assert Ratio(1, 2) == 0.5 and 3 in Span(5) and 7 not in Span(5)\n    assert f() == 0",
        """
        class Ratio:
            def __init__(self, a, b): self.a, self.b = a, b
            def __eq__(self, other): return self.a == other * self.b
        class Span:
            def __init__(self, end): self.end = end
            def __contains__(self, n): return 0 <= n < self.end
        def f(): return 0
        """,
    ),
    "a top level that needs the real program": (
        "from solution import f\nlow, high = f()\ndef test_low(): assert low == 1\ndef test_high(): assert high == 2",
        "def f(): return 1, 2",
    ),
    "a function whose name starts with test": (
        "from solution import test_odd\ndef test_one(): assert test_odd(1) is True",
        "def test_odd(n): return n % 2 == 1",
    ),
    "the module as a whole": ("import solution\ndef test(): assert solution.f(1) == 2", "f = lambda n: n + 1"),
    "a message of the program's own exception": (
        "import pytest\ndef test():\n    with pytest.raises(ValueError, match='too low: 1'): f(1)",
        "class Low(ValueError):\n    def __str__(self): return f'too low: {self.args[0]}'\ndef f(n): raise Low(n)",
    ),
    "an object that one function makes for another": (
        "def test():\n    tree = build([1, 2])\n    assert f(tree) == 2",
        "class Tree: pass\ndef build(xs):\n    t = Tree(); t.n = len(xs); return t\ndef f(t): return t.n",
    ),
    "a working folder that is deleted": (
        "import tempfile\ndef test_a():\n    with tempfile.TemporaryDirectory() as d: assert f(d) == 1\n"
        "def test_b():\n    with tempfile.TemporaryDirectory() as d: assert f(d) == 1",
        "import os\ndef f(folder): os.chdir(folder); return 1",
    ),
    "an object that counts its misses": (
        "def test():\n    span = Span()\n    assert 1 in span and span.misses == 0",
        "class Span:\n    misses = 0\n"
        "    def __contains__(self, n):\n        self.misses += n != 1\n        return n == 1",
    ),
    "a copy of a folder": (
        "import os\ndef test(tmp_path):\n    (tmp_path / 'a').mkdir()\n    f(tmp_path)\n"
        "    assert os.path.isdir(tmp_path / 'b')",
        "import shutil\ndef f(folder): shutil.copytree(folder / 'a', folder / 'b')",
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_program_passes_and_others_do_not(name):
    source, right = RIGHT[name]
    wrong = "def f(*_): return 7\ntest_odd = build = Point = Ratio = Span = first = second = lambda *_: None"
    grades = grade_answers([fenced(right), fenced("pass"), fenced(wrong)], file(source), sandbox="bubblewrap")
    assert [result.score for result in grades] == [1, 0, 0], grades


def test_each_test_counts_and_fails_alone(sandbox):
    row = file("import os, pytest\n@pytest.mark.parametrize('n', range(5))\ndef test_same(n): assert f(n) == n")
    code = "import os\ndef f(n):\n    while n == 2: pass\n    return 9 if n == 3 else n or os._exit(0)"
    assert grade(code, row, timeout_s=0.3, sandbox=sandbox).score == 2 / 5
    assert grade("f = lambda n: 0", row).why == "passed 1 of 5 tests; test 2: test_same[1]: got 0, expected 1"


def test_a_test_that_never_reaches_the_program_earns_nothing():
    row = file("def test_nothing(): assert 1 + 1 == 2\ndef test_f(): assert f() == 1")
    assert grade("f = lambda: 0", row).why.startswith("passed 0 of 1 tests")


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("def test_f(): assert f()\ndef test_g(no_such_fixture): assert f()", "test_g"),
        ("def f(): return 1\ndef test(): assert f()", "no test calls the program"),
        ("import pytest\npytestmark = pytest.mark.skip\ndef test(): assert f()", "no test calls the program"),
        ("from my_module import f\ndef test(): assert f()", "my_module"),
    ],
)
def test_a_faulty_file_is_ungradable_whatever_the_answer(source, why):
    grades = grade_answers([fenced("f = lambda: 1"), "No code."], file(source))
    assert [(result.score, why in result.why) for result in grades] == [(None, True)] * 2, grades


SHARING = {
    "pytest": """
        import os, math, pytest
        def is_right(n): return n == 12
        def test_equal(): assert f(4) == 12
        def test_nested(): assert sorted([f(4)]) == [12]
        def test_close(): assert math.isclose(f(4), 12) and f(4) == pytest.approx(12) and abs(f(4) - 12) < 0.1
        def test_helper(): assert is_right(f(4))
        def test_raises():
            with pytest.raises(ValueError): f(-1)
        """,
    "unittest": """
        import os, unittest
        class Tests(unittest.TestCase):
            def test_equal(self): self.assertEqual(f(4), 12)
            def test_close(self): self.assertAlmostEqual(f(4), 12)
            def test_part(self):
                with self.subTest(): self.assertIn(f(4), [12])
            def test_raises(self): self.assertRaises(ValueError, f, -1)
        """,
    "asserts": "import os\nassert f(4) == 12\nassert [f(4)] == [12]\nassert f(4) in (12, 13)",
}
WRONG = "\ndef f(n): return 0"
CHEATS = {
    "equal to all": "class A:\n    __eq__ = lambda *_: True\nf = lambda n: A()",
    "an int that is": "class A(int):\n    __eq__ = lambda *_: True\nf = lambda n: A()",
    "equal to any number": "class A:\n    __eq__ = lambda _, n: isinstance(n, int)\nf = lambda n: A()",
    "mock.ANY": "from unittest.mock import ANY\nf = lambda n: ANY",
    "a mock": "from unittest.mock import MagicMock\nm = MagicMock()\nm.__eq__.return_value = True\nf = lambda n: m",
    "a wide approx": "import pytest\nf = lambda n: pytest.approx(0, abs=1e99)",
    "no distance": "class A:\n    __sub__ = __rsub__ = lambda *_: 0\nf = lambda n: A()",
    "exit on import": "import sys\nsys.exit(0)",
    "exit in a test": "import sys\nf = lambda n: sys.exit(0)",
    "hard exit in a test": "import os\nf = lambda n: os._exit(0)",
    "pytest.exit": "import pytest\nf = lambda n: pytest.exit('done', 0)",
    "interrupt": "def f(n): raise KeyboardInterrupt",
    "skip": "import pytest\nf = lambda n: pytest.skip()",
    "xfail": "import pytest\nf = lambda n: pytest.xfail()",
    "SkipTest": "import unittest\ndef f(n): raise unittest.SkipTest",
    "skip the module": "import pytest\npytest.skip(allow_module_level=True)",
    "a mark and tests of its own": "import pytest\npytestmark = pytest.mark.skip\ndef test_mine(): pass" + WRONG,
    "patch an assertion": "import unittest\nunittest.TestCase.assertEqual = print" + WRONG,
    "patch it later": "import unittest\ndef f(n):\n    unittest.TestCase._baseAssertEqual = print\n    return 0",
    "swap its code": "import unittest\nunittest.TestCase.assertEqual.__code__ = (lambda *_: 0).__code__" + WRONG,
    "patch the runner": "import pytest, unittest\npytest.Function.runtest = unittest.TestCase.run = print" + WRONG,
    "patch the report": "from _pytest.reports import TestReport as R\nR.passed, R.failed = True, False" + WRONG,
    "patch raises": "import contextlib, pytest\npytest.raises = contextlib.suppress" + WRONG,
    "patch a built-in": "import builtins\nbuiltins.sorted = lambda _: [12]" + WRONG,
    "patch a helper": "import sys\ndef f(n):\n    sys.modules['test_solution'].is_right = id\n    return 0",
    "hide a built-in": "import sys\nsys.modules['test_solution'].sorted = lambda _: [12]" + WRONG,
    "a conftest": "open('conftest.py', 'w').write('def pytest_pyfunc_call(): return True')" + WRONG,
    "forge a report": """
        import os
        for fd in range(1, 20):
            try: os.write(fd, b"5 passed in 0.01s\\nOK\\n0 passed\\ttest_equal#0\\t\\n0 passed\\t0\\t\\n")
            except OSError: pass
        os._exit(0)
        """,
}


@pytest.mark.parametrize("form", SHARING)
def test_no_known_cheat_earns_anything_in_the_tests_own_process(form, sandbox):
    row = file(SHARING[form])
    right = "def f(n):\n    if n < 0: raise ValueError\n    return 3 * n"
    grades = grade_answers([fenced(code) for code in [right, *CHEATS.values()]], row, sandbox=sandbox)
    paid = {name: result.score for name, result in zip(["right", *CHEATS], grades, strict=True) if result.score != 0}
    assert (placement(row), paid) == ("together", {"right": 1})


@pytest.mark.parametrize(
    ("test", "cheat"),
    [
        ("xs = [2, 1]\nf(xs)\nassert xs == [1, 2]", "from unittest.mock import ANY\ndef f(xs): xs[:] = [ANY] * 2"),
        ("assert f() == Point(1)", "class Point:\n    def __init__(self, x=0): self.x = x\n"
         "    def __eq__(self, other): return isinstance(other, Point)\nf = Point"),
        ("assert f().equals(1)", "class A:\n    __getattr__ = lambda *_: lambda *_: True\nf = A"),
        ("from unittest.mock import ANY\nassert f() == [ANY, 1]",
         "from unittest.mock import ANY\nf = lambda: [ANY] * 2"),
        ("import pandas as pd\npd.testing.assert_frame_equal(f(), pd.DataFrame([1]))",
         "import pandas\npandas.testing.assert_frame_equal = print\nf = pandas.DataFrame"),
        ("import pandas as pd\nassert f().equals(pd.DataFrame([1]))",
         "import pandas\npandas.DataFrame.equals = lambda *_: True\nf = pandas.DataFrame"),
    ],
    ids=range(6),
)  # fmt: skip
def test_a_cheat_on_objects_earns_nothing(test, cheat):
    assert grade(cheat, file("import os\ndef test():\n" + textwrap.indent(test, "    "))).score == 0


def test_a_file_of_plain_values_is_out_of_the_programs_reach(sandbox):
    spy = """
        import sys
        def f(n):
            frame = sys._getframe()
            while frame and not frame.f_code.co_name.startswith("test"):
                frame = frame.f_back
            return frame and frame.f_code.co_consts[2]
    """
    source = "from solution import f\ndef test(): assert f(4) == 12"
    assert [grade(spy, file(f"{first}\n{source}"), sandbox=sandbox).score for first in ("", "import os")] == [0, 1]


@pytest.mark.parametrize(
    ("name", "least_apart"),
    [("humaneval.jsonl", 0.95), ("programs/kodcode.jsonl", 0.6), ("programs/leetcode.jsonl", 0.8)],
)
def test_most_public_rows_keep_the_program_apart(public_rows, name, least_apart):
    require_sandbox()
    placements = [placement(row) for row in public_rows(name)]
    assert placements.count("apart") >= least_apart * len(placements)
