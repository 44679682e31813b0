"""The environment of an ordinary task: it shows the prompt, and ends the episode after the model's first turn."""

from collections.abc import Sequence

from rewardsmith.episodes import Problem, Prompt, Turn


class SingleTurn:
    def reset(self, problem: Problem) -> Prompt:
        return problem.prompt

    def step(self, turn: Turn) -> Sequence[Turn]:
        return []

    def close(self) -> None:
        """It holds nothing."""
