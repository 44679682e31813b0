"""Slow rewards start while the policy is still generating, and give the scores that they would have given after it."""

import threading
from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest

from rewardsmith.episodes import Episode, Problem, Turn
from rewardsmith.recipe.load import load_recipe
from rewardsmith.rollouts.early_grading import EarlyGrader
from rewardsmith.rollouts.groups import RolloutRunner, in_order
from rewardsmith.rollouts.ranks import Ranks

OWN = """
def noting(responses, seen, started):
    seen[0].append(list(responses))
    started[0].set()
    return [int(text) for text in responses]

async def waiting(responses, seen, started):
    return noting(responses, seen, started)

def fussy(responses):
    if "3" in responses:
        raise ValueError
    return [None if text == "6" else -int(text) for text in responses]

def flaky(responses, faults):
    return [None if faults[0] else 1] * len(responses)

def one(responses):
    return [1] * len(responses)
"""


@dataclass
class Numbering:
    """It answers 0, 1, 2 and so on, the last request first. Before the final answer, it waits for `pause`."""

    pause: object
    capacity = 8
    works_in_batches = True

    def generate(self, requests, greedy):
        for number, request in reversed(list(enumerate(requests))):
            if number == 0:
                self.was_overlapped = self.pause()
            request.turn.set_result(Turn(str(number), token_ids=[1]))

    def rest(self):
        pass


@pytest.fixture
def run(write):
    write("own.py", OWN)

    def run(function, patience_s=30, savings=True, **options):
        rewards = {"accuracy": 1, "own": {"type": "python", "function": f"own.py:{function}", **options}}
        recipe = load_recipe(write("r.yaml", {"rewards": rewards}))
        row = {"answer": 5, "seen": [], "started": threading.Event()}
        problems = [SimpleNamespace(load=lambda: Problem("id", "Say 5.", row))] * 2
        policy = Numbering(lambda: row["started"].wait(patience_s))
        context = replace(recipe.context(), concurrent=savings)
        groups = in_order(RolloutRunner(policy, recipe.signal, recipe.rules).run(problems, 4, context))
        return [rollout.score for group in groups for rollout in group], row["seen"], policy.was_overlapped

    return run


@pytest.mark.parametrize(("function", "options"), [("noting", {"threaded": True}), ("waiting", {})])
def test_a_function_gets_each_whole_group_in_its_order_while_another_generates(run, function, options):
    scores, seen, was_overlapped = run(function, **options)
    assert (was_overlapped, seen) == (True, [list("4567"), list("0123")])
    assert [score.parts["own"] for score in scores] == list(range(8))


def test_per_completion_it_does_not_wait_for_the_group_and_sees_each_once(run):
    scores, seen, _ = run("noting", per_completion=True)
    assert (seen[0], sorted(text for call in seen for text in call)) == (["7"], list("01234567"))
    assert [score.parts["own"] for score in scores] == list(range(8))


def test_a_closed_gate_still_spares_the_function(run):
    scores, seen, was_overlapped = run("noting", per_completion=True, requires="accuracy")
    assert (was_overlapped, seen, [score.reward for score in scores]) == (True, [["5"]], [0, 0, 0, 0, 0, 6, 0, 0])


@pytest.mark.parametrize("keys", [{}, {"threaded": True, "savings": False}])
def test_a_plain_function_gets_the_whole_batch_afterwards(run, keys):
    _, seen, was_overlapped = run("noting", patience_s=0.05, **keys)
    assert (was_overlapped, seen) == (False, [list("01234567")])


def test_a_failure_costs_what_it_would_have_cost_in_its_group(run):
    early, late = (run("fussy", patience_s=0.3, per_completion=True, savings=on)[0] for on in (True, False))
    assert [score.parts["own"] for score in early] == [0, -1, -2, -2, -4, -5, -7, -7]
    assert early == late


def test_a_gate_that_opens_when_it_is_graded_again_lets_its_reward_run(write):
    write("own.py", OWN)
    gate = {"type": "python", "function": "own.py:flaky", "per_completion": True}
    gated = {"type": "python", "function": "own.py:one", "per_completion": True, "requires": "gate"}
    recipe = load_recipe(write("r.yaml", {"rewards": {"gate": gate, "gated": gated}}))
    context = replace(recipe.context(), concurrent=True)
    row = {"answer": 5, "faults": ["no score"]}
    episode = Episode.of(Problem("id", "Say 5.", row), [Turn("5", token_ids=[1])], recipe.rules.layout, 0)

    grader = EarlyGrader(recipe.signal, context, group_size=1)
    grader.add(episode, 0)
    known = grader.finish([episode], Ranks(), lambda group: row)
    row["faults"].clear()
    (score,) = recipe.signal.score([episode], context, known=known)
    assert score.parts == {"gate": 1, "gated": 1}
