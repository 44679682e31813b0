import sys

import pytest

from rewardsmith.answers.completion import read_completion
from rewardsmith.answers.kinds import read_gold
from rewardsmith.answers.matching import match_answers
from rewardsmith.answers.workers import shared_pool

TOWER = "9^{9^{9^{9^{9}}}}"


def correct(answers, gold, seconds=5):
    completions = [read_completion(f"\\boxed{{{answer}}}") for answer in answers]
    return [verdict.correct for verdict in match_answers(completions, [read_gold(gold)] * len(answers), seconds)]


@pytest.fixture
def cold_pool():
    for worker in shared_pool().workers:
        worker.stop()
    return shared_pool()


def test_an_answer_that_runs_out_the_deadline_is_wrong_and_the_next_is_graded():
    assert correct([TOWER, "\\sqrt{4}"], "2", seconds=1) == [False, True]


def test_a_gold_that_runs_out_the_deadline_is_ungraded_for_all():
    assert correct(["2", ""], TOWER, seconds=1) == [None, None]


def test_a_worker_that_was_killed_costs_no_answer():
    assert correct(["\\sqrt{4}"], "2") == [True]
    for worker in shared_pool().workers:
        if worker.process:
            worker.process.kill()
    assert correct(["\\sqrt{9}"], "3") == [True]


def test_plain_numbers_start_no_worker(cold_pool):
    assert correct(["1,000", "999", "\\frac{2000}{2}"], "1000") == [True, False, True]
    assert not any(worker.process for worker in cold_pool.workers)


def test_when_workers_cannot_start_a_symbolic_answer_gains_nothing_over_a_wrong_number(cold_pool, monkeypatch):
    monkeypatch.setattr(sys, "executable", "false")
    assert correct(["\\sqrt{4}", "3"], "2") == [None, None]
