"""Time `code_execution` beside plain Python and plain pytest: `python scripts/bench_sandbox.py [SANDBOX ...]`.

Both sides have the same workers, programs and tests. The exit code is 1 if a target is missed.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import psutil
from bench_rewards import signal_of

from rewardsmith.cores import core_share

TESTS = [{"input": f"{n}\n", "output": f"{3 * n}\n"} for n in range(10)]
PROGRAMS = {"plain": "print(3 * int(input()))", "numpy": "import numpy\nprint(numpy.sum([int(input())] * 3))"}
MIN_SPEEDUP = {"plain": 3, "numpy": 10}
MIN_PYTHON_SPEEDUP = {"70 asserts": 0.25, "pytest, apart": 1, "pytest, one process": 1}
PYTHON_COMPLETIONS = 16
SOLUTIONS, ROUNDS = 20, 5
SOAK_TESTS, MAX_GROWTH_MB = 20_000, 5
# With one BLAS thread, as in the sandbox. More would slow the bare side.
BARE_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def distinct(kind):
    """Identical programs would be judged once."""
    return [f"{PROGRAMS[kind]}  # {os.urandom(8).hex()}" for _ in range(SOLUTIONS)]


def judge_with(sandbox):
    signal = signal_of("code_execution", sandbox=sandbox)

    def judge(programs):
        completions = [f"```python\n{program}\n```" for program in programs]
        scores = signal(completions, verification_info=[{"test_cases": TESTS}] * len(programs))
        assert set(scores) == {1}, scores

    return judge


def bare(programs):
    def run(program, test):
        command = [sys.executable, "-c", program]
        result = subprocess.run(command, input=test["input"], env=BARE_ENVIRONMENT, capture_output=True, text=True)
        assert result.stdout == test["output"], result

    with ThreadPoolExecutor(core_share()) as threads:
        list(threads.map(lambda job: run(*job), [(program, test) for program in programs for test in TESTS]))


def tests_per_second(judge, kind):
    programs, start = distinct(kind), time.perf_counter()
    judge(programs)
    return len(programs) * len(TESTS) / (time.perf_counter() - start)


def speed(name, judge, kind):
    judge(distinct(kind))  # Start the workers.
    rounds = [(tests_per_second(judge, kind), tests_per_second(bare, kind)) for _ in range(ROUNDS)]
    ours, theirs = map(median, zip(*rounds, strict=True))
    print(f"{name:<11} {kind:<6} {ours:5.0f} tests/s, bare {theirs:4.0f}: {ours / theirs:.1f}x", flush=True)
    return ours / theirs >= MIN_SPEEDUP[kind]


def python_row(kind):
    """Return a new row of Python tests, a right program, and the command that runs both from one file."""
    numbers = [[random.randrange(1000) for _ in range(20)] for _ in range(70 if kind == "70 asserts" else 6)]
    program = "from typing import List\nclass Solution:\n    def span(self, xs: List[int]): return max(xs) - min(xs)\n"
    asserts = [f"    assert Solution().span(xs={xs}) == {max(xs) - min(xs)}\n" for xs in numbers]
    if kind == "70 asserts":
        test = "def check(candidate):\n" + "".join(asserts).replace("Solution().span", "candidate")
        return f"{test}check(Solution().span)\n", program, []
    test = "".join(f"def test_{number}():\n{line}" for number, line in enumerate(asserts))
    if kind == "pytest, one process":
        test = f"import os\n{test}"
    return test, program, ["-m", "pytest", "-q", "-p", "no:cacheprovider", "--disable-plugin-autoload"]


def cpu_seconds():
    """Add up the time of this process, of its workers, and of all that any of them has waited for."""
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:4]) for process in family)


def python_tests(name, kind, group):
    """Compare the CPU time per completion, on rows that were never read before, with `group` completions each."""
    signal = signal_of("code_execution", sandbox=name)

    def ours(rows):
        tests = [test for test, _, _ in rows for _ in range(group)]
        completions = [f"```python\n{program}# {number}\n```" for _, program, _ in rows for number in range(group)]
        assert set(signal(completions, test=tests)) == {1}

    def plain(rows):
        for test, program, arguments in rows * group:
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "test_it.py").write_text(program + test)
                subprocess.run([sys.executable, *arguments, "test_it.py"], cwd=folder, capture_output=True, check=True)

    def milliseconds(judge):
        rows = [python_row(kind) for _ in range(PYTHON_COMPLETIONS // group)]
        before = cpu_seconds()
        judge(rows)
        return 1000 * (cpu_seconds() - before) / PYTHON_COMPLETIONS

    milliseconds(ours)  # Start the workers.
    rounds = [(milliseconds(ours), milliseconds(plain)) for _ in range(3)]
    our_ms, plain_ms = map(median, zip(*rounds, strict=True))
    print(f"{name:<11} {kind}, groups of {group}: {our_ms:.0f} ms, plain {plain_ms:.0f}: {plain_ms / our_ms:.1f}x")
    return plain_ms / our_ms >= MIN_PYTHON_SPEEDUP[kind]


def footprint():
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    megabytes = sum(process.memory_info().rss for process in family) / 2**20
    return megabytes, sum(process.num_fds() for process in family), len(family)


def soak(name, judge):
    before = footprint()
    for _ in range(SOAK_TESTS // (SOLUTIONS * len(TESTS))):
        judge(distinct("plain"))
    after = footprint()
    line = "{:.1f} MB, {} descriptors, {} processes".format
    print(f"{name:<11} over {SOAK_TESTS:,} tests: from {line(*before)} to {line(*after)}", flush=True)
    return after[0] - before[0] <= MAX_GROWTH_MB and after[1:] == before[1:]


if __name__ == "__main__":
    print(f"{core_share()} workers, {len(TESTS)} tests a solution, median of {ROUNDS} alternating rounds")
    met = []
    for name in sys.argv[1:] or ["bubblewrap", "landlock"]:
        judge = judge_with(name)
        met += [speed(name, judge, kind) for kind in PROGRAMS] + [soak(name, judge)]
        met += [python_tests(name, kind, group) for kind in MIN_PYTHON_SPEEDUP for group in (1, 8)]
    sys.exit(0 if all(met) else 1)
