"""Build episodes from completions that were generated elsewhere: by a user's own trainer, or into a file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rewardsmith.answers.completion import Layout, Messages, message_text, opens_reasoning, read_completion
from rewardsmith.episodes import Episode, Problem, Prompt, Turn, last_of_the_model
from rewardsmith.generation.tokenizer import ChatTokenizer


@dataclass(frozen=True)
class EpisodeParser:
    layout: Layout
    max_completion_length: int | None = None
    tokenizer: ChatTokenizer | None = None

    def parse(
        self,
        row: Mapping[str, Any],
        prompt: Prompt | None,
        output: str | Messages,
        token_ids: Sequence[int] | None,
        finished: bool | None = None,
    ) -> Episode:
        """Completions with equal prompts form a group. Unless `finished` is given, the token ids decide it."""
        task = row.get("task")
        problem = Problem("", prompt or "", row, None if task is None else str(task))
        is_chat = not isinstance(output, str)
        has_several_turns = is_chat and len(output) > 1
        # The ids of several turns also hold what the tools said, and do not show where that is.
        if self.tokenizer and token_ids is not None and finished is None and not has_several_turns:
            turns = [self.tokenizer.turn(problem.prompt, token_ids)]
        else:
            if finished is None:
                finished = self._is_finished(output, token_ids)
            turns = self._given_turns(problem.prompt, output, token_ids, finished)
        return Episode(problem, turns, self.layout, repr(prompt), is_chat)

    def _is_finished(self, output: str | Messages, token_ids: Sequence[int] | None) -> bool:
        if token_ids is None:
            return True
        if self.tokenizer:
            return self.tokenizer.finished(token_ids)
        return self.max_completion_length is None or len(token_ids) < self.max_completion_length

    def _given_turns(
        self, prompt: Prompt, output: str | Messages, token_ids: Sequence[int] | None, finished: bool
    ) -> list[Turn]:
        opened = self.tokenizer.starts_in_reasoning(prompt) if self.tokenizer else opens_reasoning(prompt)
        if isinstance(output, str):
            return [Turn(output, finished=finished, opened=opened, token_ids=token_ids)]

        turns = [_turn_of(message) for message in output]
        if all(turn.role != "assistant" for turn in turns):
            turns.append(Turn(""))
        last = last_of_the_model(turns)
        # Reasoning that stood in a field of its own already has its tag back.
        opened = opened and not turns[last].text.startswith("<think>")
        turns[last] = replace(turns[last], finished=finished, opened=opened, token_ids=token_ids)
        return turns


def _turn_of(message: Mapping[str, Any]) -> Turn:
    role = message.get("role", "assistant")
    text = read_completion([message]).text if role == "assistant" else message_text(message)
    return Turn(text, role, parsed=message)
