"""The episode loop, with a policy and an environment whose every move is scripted."""

from concurrent.futures import Future
from dataclasses import dataclass, field

import pytest

from rewardsmith.episodes import Problem, Turn
from rewardsmith.recipe.load import load_recipe
from rewardsmith.rollouts.groups import RolloutRunner, in_order
from rewardsmith.rollouts.loop import Rules, play


def problem(turns):
    """Its environment replies until the model has taken so many turns."""
    return Problem(f"takes {turns}", [{"role": "user", "content": "Count."}], {"turns": turns, "answer": turns})


@dataclass
class Counting:
    """It answers with the number of its turn."""

    capacity: int = 8
    batches: list = field(default_factory=list)

    def generate(self, prompts, greedy):
        self.batches.append(len(prompts))
        return already_generated([Turn(str(len(prompt) // 2 + 1), token_ids=[1, 2]) for prompt in prompts])


@pytest.fixture
def opened():
    return []


@pytest.fixture
def rules(opened):
    class Prompting:
        def reset(self, problem):
            self.left = problem.row["turns"]
            opened.append(self)
            return problem.prompt

        def step(self, turn):
            self.left -= 1
            return [Turn("The answer is 9. Go on.", "user")] if self.left else []

        def close(self):
            opened.remove(self)

    return Rules("think_answer", Prompting, max_turns=4)


def test_each_group_is_handed_on_when_its_own_episodes_end(rules, opened):
    policy, groups = Counting(), [[(problem(turns), number)] * 2 for number, turns in enumerate((3, 1, 9))]
    ended = [
        [(episode.group, episode.completion.text, episode.status, episode.tokens) for episode in episodes]
        for episodes in play(groups, policy, rules, greedy=False)
    ]
    assert ended == [[(1, "1", "finished", 2)] * 2, [(0, "3", "finished", 6)] * 2, [(2, "4", "out of turns", 8)] * 2]
    assert (policy.batches, opened) == ([6, 4, 4, 2], [])


def test_an_episode_does_not_wait_for_a_slow_one(rules):
    slow = Future()

    class Uneven(Counting):
        def generate(self, prompts, greedy):
            turns = super().generate(prompts, greedy)
            return [slow, *turns[1:]] if len(self.batches) == 1 else turns

    ended = play([[(problem(1), 0)], [(problem(3), 1)]], Uneven(), rules, greedy=False)
    assert [len(episode.turns) for episode in next(ended)] == [5]
    slow.set_result(Turn("1", finished=False))
    assert [episode.status for episode in next(ended)] == ["out of tokens"]


@pytest.mark.parametrize(("capacity", "batches"), [(9, [8, 4]), (4, [4, 4, 4]), (3, [3, 1] * 3)])
def test_the_policy_never_gets_more_than_it_has_room_for(rules, capacity, batches):
    policy = Counting(capacity)
    ended = play(([(problem(1), number)] * 4 for number in range(3)), policy, rules, greedy=False)
    assert [episode.group for episodes in ended for episode in episodes] == [0] * 4 + [1] * 4 + [2] * 4
    assert policy.batches == batches


def test_a_failing_policy_leaves_no_environment_open(rules, opened):
    class Failing(Counting):
        def generate(self, prompts, greedy):
            assert len(opened) == 2
            raise ConnectionError

    with pytest.raises(ConnectionError):
        next(play([[(problem(2), 0)] * 2], Failing(), rules, greedy=False))
    assert opened == []


def test_rows_are_loaded_as_they_are_played_and_the_models_last_turn_is_graded(rules, write):
    loaded = []

    @dataclass
    class Stored:
        turns: int

        def load(self):
            loaded.append(self.turns)
            return problem(self.turns)

    recipe = load_recipe(write("r.yaml", {"rewards": {"accuracy": 1}}))
    runner = RolloutRunner(Counting(capacity=4), recipe.signal, rules)
    batches = runner.run([Stored(turns) for turns in (9, 1, 2, 3, 4)], 2, recipe.context())
    first = next(batches)
    assert loaded == [9, 1, 2]
    groups = in_order([first, *batches])
    assert [[rollout.score.reward for rollout in group] for group in groups] == [[0, 0]] + [[1, 1]] * 4
