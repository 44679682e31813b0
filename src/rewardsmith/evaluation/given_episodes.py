"""Read a transcript from a user's file as an episode of a recipe that has tools or an environment."""

from collections.abc import Sequence
from dataclasses import replace

from rewardsmith.environments.environment import tools_of
from rewardsmith.episodes import Episode, ToolSpec, Turn
from rewardsmith.generation.tool_formats import PlainFormat
from rewardsmith.recipe.load import Recipe


def with_its_calls(episode: Episode, recipe: Recipe) -> Episode:
    """Find the episode's source and its calls, so that a last turn which makes a call is no answer, as in training."""
    problem = replace(episode.problem, source=_source_of(episode.problem.task, recipe))
    tools = tools_of(recipe.rules.setup_of(problem))
    turns = [_with_calls(turn, tools) if tools and turn.role == "assistant" else turn for turn in episode.turns]
    return replace(episode, problem=problem, turns=turns)


def _source_of(task: str | None, recipe: Recipe) -> int:
    """Guess a row's source: the one with the row's task, or else the first with tools or an environment."""
    for number, source in enumerate(recipe.settings.sources()):
        if task and source.task == task:
            return number
    return next(number for number, setup in enumerate(recipe.rules.setups) if setup)


def _with_calls(turn: Turn, tools: Sequence[ToolSpec]) -> Turn:
    if turn.message.get("tool_calls"):
        return replace(turn, calls=Turn.from_message(turn.message).calls)
    return PlainFormat().with_calls(turn, turn.text, tools) if turn.finished else turn
