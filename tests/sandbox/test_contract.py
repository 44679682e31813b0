"""What holds on every back end. Piston and E2B are stand-ins: see services.py."""

import pytest
from code_grading import TRIPLE, fenced, grade, grade_answers, require_sandbox, stdio
from problems import COINS, EVEN, SPLIT

from rewardsmith.rewards.modules.codeforces import Codeforces
from rewardsmith.rewards.modules.ioi import Ioi
from rewardsmith.sandbox.jobs import MB, Job, Limits


@pytest.fixture
def run(any_sandbox):
    def run(source, files=None, **job):
        return require_sandbox(any_sandbox).run(
            Job(("python", "main.py", "a b"), {"main.py": source.encode(), **(files or {})}, **job)
        )

    return run


def test_bytes_pass_unchanged_both_ways(run):
    source = """import sys
sys.stdout.buffer.write(sys.stdin.buffer.read())
open('out', 'wb').write(open('in', 'rb').read()[::-1])
print(sys.argv[1], file=sys.stderr)
sys.exit(3)"""
    outcome = run(source, {"in": bytes(range(256))}, stdin=b"\xff\r\n\0no line end", collect="out")
    assert outcome[:5] == (3, None, b"\xff\r\n\0no line end", "a b\n", bytes(range(256))[::-1])


@pytest.mark.parametrize(
    ("source", "breach"),
    [
        ("while True: pass", "time"),
        ("import time; time.sleep(60)", "time"),
        ("hog = b'x' * (200 << 20)", "memory"),
        ("while True: print('x' * 9999)", "output"),
    ],
)
def test_limits(run, source, breach):
    assert run(source, limits=Limits(0.2 if breach == "time" else 5, 64 * MB, output=MB, scratch=MB)).breach == breach


def test_its_files_are_not_its_memory(run):
    assert run("", {"input.txt": bytes(80 * MB)}, limits=Limits(memory=64 * MB)).succeeded


@pytest.mark.parametrize("any_sandbox", ["bubblewrap", "landlock", "piston", "e2b"], indirect=True)
def test_a_child_counts_toward_the_limits(run):
    source = "import os, time\nif os.fork() == 0: hog = b'x' * (200 << 20); time.sleep(9)\ntime.sleep(3)"
    assert not run(source, limits=Limits(memory=64 * MB)).succeeded


def test_python_may_recurse_past_the_usual_stack(run):
    source = (
        "import functools, sys\nsys.setrecursionlimit(10**6)\nf = functools.cache(lambda n: n and f(n - 1))\nf(50_000)"
    )
    assert run(source).succeeded


def test_a_crash_is_its_signal(run):
    assert run("import os; os.abort()")[:2] == (-6, None)


def test_only_a_plain_file_is_collected(run):
    for source in ("import os; os.symlink('main.py', 'out')", "import os; os.mkdir('out')", ""):
        assert run(source, collect="out").collected == b""


def test_a_job_finds_no_file_of_the_last_one_and_no_key(run):
    run("open('note', 'w')")
    assert (
        run("import os; print(os.listdir(), [name for name in os.environ if 'KEY' in name])").stdout
        == b"['main.py'] []\n"
    )


def test_code_execution(any_sandbox):
    programs = [TRIPLE, "print(12)", "print(", "print('x' * 5_000_000)"]
    grades = grade_answers(map(fenced, programs), stdio(("4", "12"), ("7", "21")), sandbox=any_sandbox)
    assert [(result.score, result.verdict) for result in grades] == [(1, "AC"), (0.5, "WA"), (0, "CE"), (0, "WA")]
    call = {"input_output": {"fn_name": "f", "inputs": [[[2, 1]]], "outputs": [[1, 2]]}}
    assert (
        grade("class Solution:\n    def f(self, xs: List[int]): return sorted(xs)", call, sandbox=any_sandbox).score
        == 1
    )


def test_contests(any_sandbox, compiler):
    python = {"language": "python"}
    for reward, row, programs, scores in [
        (Codeforces, SPLIT | python, ["print(1, int(input()) - 1)", "print(1, 1)"], [1, 0]),
        (
            Codeforces,
            EVEN | python,
            ["open('output.txt', 'w').write(['yes', 'no'][int(open('input.txt').read()) % 2])"],
            [1],
        ),
        (Ioi, COINS, ['#include "coins.h"\nstd::vector<int> pay(int n) { return std::vector<int>(n, 1); }'], [0.2]),
    ]:
        grades = grade_answers([fenced(code, "") for code in programs], row, reward, sandbox=any_sandbox)
        assert [result.score for result in grades] == scores, grades
