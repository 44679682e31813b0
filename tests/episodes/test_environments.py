"""Users' classes, in both forms."""

import pytest
from launches import ROOT

from rewardsmith.recipe.load import load_recipe

GAME = {
    "environment": f"{ROOT}/recipes/game.py:GuessTheNumber",
    "rewards": {},
    "row": {"low": 1, "high": 9, "secret": 7},
}
COUNTER = '''
import sqlite3

class Counter:
    def __init__(self):
        self.database = sqlite3.connect(":memory:")  # It works only on the thread that made it.

    def reset(self, **row):
        self.count, self.target = 0, row["answer"]
        return f" Count to {self.target}."

    def step(self, by: int) -> int:
        """Count.

        Args:
            by: How far.
        """
        self.count += self.database.execute("select ?", [by]).fetchone()[0]
        return self.count

    async def get_reward(self):
        return 1 / (1 + abs(self.count - self.target)) if self.count else None

    def close(self):
        self.database.close()
        self.is_closed = True

def count(environments, **_):
    return [environment.count for environment in environments if not hasattr(environment, "is_closed")]
'''


def test_a_step_answers_plain_text_and_its_rewards_add_up(played):
    episode, score = played("<think>3 or 4?</think>5", "no idea", "7", "9", **GAME)
    assert episode.problem.prompt[0]["content"].startswith("Go.I am thinking of a number from 1 to 9.")
    replies = [turn.text for turn in episode.turns if turn.role == "user"]
    assert replies == ["No, it is higher than 5. Guess again.", "Reply with one number.", "Right!"]
    assert (score.parts, score.correct, score.why["environment"]) == (
        {"environment": 1},
        True,
        "GuessTheNumber paid 0 + 0 + 1",
    )


def test_a_class_for_trl_offers_its_methods_and_is_read_by_a_function(played):
    rewards = {"environment": 2, "count": {"type": "python", "function": "own.py:count", "requires": "environment"}}
    turns = [("step", {"by": 40}), ("step", {"by": 2}), ("close", {})]
    episode, score = played(turns, "Done.", code=COUNTER, environment="own.py:Counter", rewards=rewards)
    results = [turn.text for turn in episode.turns if turn.role == "tool"]
    assert results == ["40", "42", "Error: there is no tool 'close'. Choose from: step."]
    assert (score.reward, episode.instance.is_closed) == (2 + 42, True)


def test_an_episode_gains_nothing_by_making_get_reward_fail(played):
    _, score = played("Done.", code=COUNTER, environment="own.py:Counter", rewards={})
    assert (score.reward, score.correct, score.failed) == (0, False, ("environment",))


@pytest.mark.parametrize(
    ("reset", "step", "reward", "said"),
    [
        ("pass", "return int(text), 1, True", 1, "Error: ValueError: invalid literal"),
        ("pass", "return ('', 1, True) if text == '7' else None", 1, "not (observation, reward, done)"),
        ("pass", "return '', float(text.replace('x', 'nan')) / 7, True", 1, "step gave the reward nan"),
        ("pass", "return 'Gym', 0.5, False, text == '7', {}", 1, "Gym"),
        ("pass", "return 10**5000, 0.5, text == '7'", 1, "the int cannot be shown"),
        ("pass", "return '', 1 if text == '7' else 10**5000, True", 1, "and not a number"),
        ("pass", "raise ConnectionError('refused')", None, "step raised ConnectionError: refused"),
        ("1 / 0", "pass", None, "Game could not be reset: ZeroDivisionError"),
    ],
)
def test_whose_fault_a_failure_is(played, reset, step, reward, said):
    code = f"class Game:\n    def reset(self): {reset}\n    def step(self, text): {step}\n"
    episode, score = played("x", "7", code=code, environment="own.py:Game", rewards={})
    assert (score.reward, said in (episode.failure or episode.turns[1].text)) == (reward, True)


@pytest.mark.parametrize(
    ("keys", "weight", "role"),
    [
        ({"rewards": {"format": 1}}, 1, "correctness"),
        ({"rewards": {"accuracy": 1, "environment": 0.5}}, 0.5, "shaping"),
        ({"rewards": {"format": 1, "environment": False}}, 0, "shaping"),
        (
            {
                "environment": None,
                "datasets": [{"name": "a", "task": "sums"}, {"name": "b", "task": "game", "environment": "g.py:G"}],
                "rewards": {"accuracy": {"tasks": ["sums"]}},
            },
            1,
            "correctness",
        ),
    ],
)
def test_what_it_pays_counts_unasked_and_decides_accuracy_unless_another_reward_does(write, keys, weight, role):
    entry = load_recipe(write("r.yaml", {"environment": "g.py:G"} | keys)).signal.entries["environment"]
    assert (entry.weight_at(0), entry.role) == (weight, role)


def test_a_call_that_timed_out_keeps_the_objects_thread_until_it_returns(played):
    code = COUNTER.replace(
        "        self.count += self", "        __import__('time').sleep(by)\n        self.count += self"
    )
    turns = [("step", {"by": 3}), ("step", {"by": 0})]
    episode, _ = played(turns, "Done.", code=code, environment="own.py:Counter", rewards={}, tool_timeout_s=2)
    assert [turn.text for turn in episode.turns if turn.role == "tool"] == ["Error: step timed out after 2 s.", "0"]
    assert episode.instance.is_closed
