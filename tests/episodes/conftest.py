import pytest

from rewardsmith.episodes import Problem, ToolCall, Turn
from rewardsmith.recipe.load import load_recipe
from rewardsmith.rollouts.groups import grade
from rewardsmith.rollouts.ranks import Ranks
from rewardsmith.rollouts.scripts import play_script


@pytest.fixture
def played(write):
    """Play scripted turns under a recipe. A turn is text, or a list of (name, arguments). `code` becomes own.py."""

    def played(*turns, code="", row=(), **keys):
        write("own.py", code)
        recipe = load_recipe(write("played.yaml", {"rewards": {"accuracy": 1}} | keys))
        problem = Problem("0/train/0", [{"role": "user", "content": "Go."}], {"answer": 42, **dict(row)})
        script = [
            Turn(turn, token_ids=[1])
            if isinstance(turn, str)
            else Turn("It is 42.", token_ids=[1], calls=[ToolCall(*call) for call in turn])
            for turn in turns
        ]
        episode = play_script(problem, script, recipe.rules, 0)
        (rollout,) = grade([episode], recipe.signal, recipe.context(), Ranks())
        return episode, rollout.score

    return played
