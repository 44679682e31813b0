"""The episode loop, with a policy and an environment whose every move is scripted."""

import threading
from dataclasses import dataclass, field

import pytest

from rewardsmith.episodes import Problem, Turn
from rewardsmith.recipe.load import load_recipe
from rewardsmith.rollouts.groups import RolloutRunner, in_order
from rewardsmith.rollouts.loop import play
from rewardsmith.rollouts.open_episode import closing_objects

PROMPTING = """
class Prompting:
    def reset(self, turns, opened, wait):
        self.left, self.opened, self.wait = turns, opened, wait
        opened.append(self)

    def step(self, text):
        self.wait()
        self.left -= 1
        return "The answer is 9. Go on.", 0, not self.left

    def close(self):
        self.opened.remove(self)
"""


@dataclass
class Counting:
    """It answers with the number of its turn."""

    capacity: int = 8
    works_in_batches: bool = True
    batches: list = field(default_factory=list)

    def generate(self, requests, greedy):
        self.batches += [len(requests)] if requests else []
        for request in requests:
            request.turn.set_result(Turn(str(len(request.conversation.models_turns) + 1), token_ids=[1, 2]))

    def rest(self):
        pass


@pytest.fixture
def opened():
    return []


@pytest.fixture
def problem(opened):
    """Its environment replies until the model has taken so many turns."""

    def problem(turns, wait=lambda: None):
        row = {"turns": turns, "answer": turns, "opened": opened, "wait": wait}
        return Problem(f"takes {turns}", [{"role": "user", "content": "Count."}], row)

    return problem


@pytest.fixture
def recipe(write):
    write("own.py", PROMPTING)
    return load_recipe(write("r.yaml", {"rewards": {"accuracy": 1}, "environment": "own.py:Prompting", "max_turns": 4}))


@pytest.fixture
def _patient(monkeypatch):
    monkeypatch.setattr("rewardsmith.rollouts.loop.LEAST_PATIENCE_S", 60)


@pytest.mark.usefixtures("_patient")
def test_each_group_is_handed_on_when_its_own_episodes_end(recipe, problem, opened):
    policy, groups = Counting(), [[(problem(turns), number)] * 2 for number, turns in enumerate((3, 1, 9))]
    ended = []
    for episodes in play(groups, policy, recipe.rules, greedy=False):
        with closing_objects(episodes):
            ended.append(
                [(episode.group, episode.completion.text, episode.status, episode.tokens) for episode in episodes]
            )
    assert ended == [[(1, "1", "finished", 2)] * 2, [(0, "3", "finished", 6)] * 2, [(2, "4", "out of turns", 8)] * 2]
    assert (policy.batches, opened) == ([6, 4, 4, 2], [])


def test_an_episode_does_not_wait_for_a_slow_turn(recipe, problem):
    slow = []

    class Uneven(Counting):
        def generate(self, requests, greedy):
            slow.extend(request for request in requests if request.conversation.prompt == [{"content": "Slow."}])
            super().generate([request for request in requests if request not in slow], greedy)

    first = Problem("slow", [{"content": "Slow."}], problem(1).row)
    ended = play([[(first, 0)], [(problem(3), 1)]], Uneven(works_in_batches=False), recipe.rules, greedy=False)
    assert [episode.group for episode in next(ended)] == [1]
    threading.Timer(0.2, lambda: slow[0].turn.set_result(Turn("1", finished=False))).start()
    assert [episode.status for episode in next(ended)] == ["out of tokens"]


@pytest.mark.parametrize("works_in_batches", [True, False])
def test_nor_for_a_slow_environment(recipe, problem, works_in_batches):
    released = threading.Event()
    groups = [[(problem(1, released.wait), 0)], [(problem(3), 1)]]
    ended = play(groups, Counting(works_in_batches=works_in_batches), recipe.rules, greedy=False)
    assert [(episode.group, episode.completion.text) for episode in next(ended)] == [(1, "3")]
    released.set()
    assert [(episode.group, episode.status) for episode in next(ended)] == [(0, "finished")]


def test_the_environments_of_a_batch_run_together(recipe, problem):
    together = threading.Barrier(8, timeout=20)
    (episodes,) = play([[(problem(2, together.wait), 0)] * 8], Counting(), recipe.rules, greedy=False)
    assert {(episode.status, len(episode.turns)) for episode in episodes} == {("finished", 4)}


@pytest.mark.usefixtures("_patient")
@pytest.mark.parametrize(("capacity", "batches"), [(9, [8, 4]), (4, [4, 4, 4]), (3, [3, 1] * 3)])
def test_the_policy_never_gets_more_than_it_has_room_for(recipe, problem, capacity, batches):
    policy = Counting(capacity)
    ended = play(([(problem(1), number)] * 4 for number in range(3)), policy, recipe.rules, greedy=False)
    assert [episode.group for episodes in ended for episode in episodes] == [0] * 4 + [1] * 4 + [2] * 4
    assert policy.batches == batches


def test_a_failing_policy_leaves_no_environment_open(recipe, problem, opened):
    class Failing(Counting):
        def generate(self, requests, greedy):
            assert len(opened) == 2
            raise ConnectionError

    with pytest.raises(ConnectionError):
        next(play([[(problem(2), 0)] * 2], Failing(), recipe.rules, greedy=False))
    assert opened == []


@pytest.mark.usefixtures("_patient")
def test_rows_are_loaded_as_they_are_played_and_the_models_last_turn_is_graded(recipe, problem):
    loaded = []

    @dataclass
    class Stored:
        turns: int

        def load(self):
            loaded.append(self.turns)
            return problem(self.turns)

    runner = RolloutRunner(Counting(capacity=4), recipe.signal, recipe.rules)
    batches = runner.run([Stored(turns) for turns in (9, 1, 2, 3, 4)], 2, recipe.context())
    first = next(batches)
    assert loaded == [9, 1, 2]
    groups = in_order([first, *batches])
    assert [[rollout.score.reward for rollout in group] for group in groups] == [[0, 0]] + [[1, 1]] * 4
