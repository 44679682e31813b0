"""What one program can cost, counted in sandbox jobs."""

import pytest
from code_grading import TRIPLE, fenced, grade, grade_answers, require_sandbox, stdio

from rewardsmith.programs.tally import Tally
from rewardsmith.programs.test_kinds import TestResult as Result

MANY = stdio(*[(f"{n}", f"{3 * n}") for n in range(200)])
ASSERTS = {"test_list": [f"assert f({n}) == {3 * n}" for n in range(70)]}


@pytest.fixture
def conversations(monkeypatch):
    pool, seen = require_sandbox(), []
    converse = pool.converse
    monkeypatch.setattr(pool, "converse", lambda *jobs: seen.append(jobs) or converse(*jobs))
    return seen


def test_a_program_that_loops_is_stopped_after_three_tests(jobs):
    result = grade("while True: pass", MANY, timeout_s=0.1, workers=1)
    assert (result.score, len(jobs)) == (0, 3)
    assert result.why.endswith("3 tests in a row timed out, so 197 more were not run")


def test_so_is_a_function_that_loops(conversations):
    result = grade("def f(n):\n    while n > 6: pass\n    return 3 * n", ASSERTS, timeout_s=0.2)
    assert (result.score, result.verdict, len(conversations)) == (0.1, "TLE", 4)


def test_time_outs_here_and_there_cost_only_their_own_tests():
    assert grade("n = int(input())\nwhile n % 50 == 0: pass\nprint(3 * n)", MANY, timeout_s=0.2).score == 0.98


def test_a_slow_program_is_stopped_by_its_total_time(jobs):
    result = grade(f"import time; time.sleep(0.3); {TRIPLE}", MANY, total_timeout_s=1, workers=1)
    assert (result.verdict, "took over 1 s in all" in result.why) == ("TLE", True)
    assert 0 < result.score == len(jobs) / 200 < 0.1


def test_all_asserts_run_in_one_process(conversations):
    assert (grade("f = lambda n: 3 * n * (n % 2)", ASSERTS).score, len(conversations)) == (36 / 70, 1)


def test_each_assert_still_has_the_whole_time_limit():
    slow = """
        import time
        def f(n):
            end = time.process_time() + 0.2
            while time.process_time() < end: pass
            return 3 * n
    """
    assert grade(slow, {"test_list": ASSERTS["test_list"][:6]}, timeout_s=0.5).score == 1


def test_max_tests_takes_the_longest_inputs_for_every_completion(jobs):
    grades = grade_answers([fenced(TRIPLE), fenced("print(597)")], MANY, max_tests=4)
    assert [result.score for result in grades] == [1, 0.25]
    assert sorted(job.stdin for job in jobs) == sorted([b"196", b"197", b"198", b"199"] * 2)
    assert grade("f = lambda n: 207", ASSERTS, max_tests=2).score == 0.5


def test_max_tests_leaves_no_test_without_the_earlier_ones_that_it_counts_on():
    row = {"test_list": ["xs = [0]", *(f"assert f(xs) == {n}" for n in range(1, 12))]}
    assert grade("def f(xs): xs[0] += 1; return xs[0]", row, max_tests=2).score == 1


def test_a_checker_is_tried_on_a_rows_expected_outputs_only_in_the_first_call(jobs):
    checker = "def check(given, wanted, got): return int(got) == 3 * int(given)"
    # The program prints exactly these outputs, so grading it needs no checker.
    row = stdio(("1", "3\n"), ("2", "6\n")) | {"checker": checker}
    for _ in range(3):
        assert grade(TRIPLE, row).score == 1
    assert sum("checker.py" in job.files for job in jobs) == 2


def test_the_score_does_not_depend_on_the_order_in_which_tests_end():
    results = [Result(1, "AC"), *[Result(0, "TLE")] * 3, Result(1, "AC")]
    for order in ([0, 1, 2, 3], [4, 3, 0, 2, 1]):
        tally = Tally(5, "mean", 60)
        for index in order:
            tally.record(index, results[index])
        assert tally.final_result().score == 0.2
