"""The one episode loop: the policy and an environment take turns, until the environment has no reply.

Each episode advances as soon as its own turn is generated, and a group is handed on as soon as its last episode ends.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace

from rewardsmith.answers.completion import Layout
from rewardsmith.environments.single_turn import SingleTurn
from rewardsmith.episodes import Environment, Episode, Policy, Problem, Prompt, Turn
from rewardsmith.errors import PromptRefusedError, PromptTooLongError

Assignment = tuple[Problem, int]
"""A problem to play once, and the number of the group that the episode will belong to."""


@dataclass(frozen=True)
class Rules:
    """How episodes are played and read."""

    layout: Layout
    new_environment: Callable[[], Environment] = SingleTurn
    max_turns: int = 1
    """The most turns that the model takes in one episode."""


def play(groups: Iterable[Sequence[Assignment]], policy: Policy, rules: Rules, greedy: bool) -> Iterator[list[Episode]]:
    """Yield the episodes of whichever groups have just ended, each group together and in its order.

    A group starts only when the policy has room for it, so `groups` may be lazy, and of any length.
    """
    upcoming = iter(groups)
    next_group = next(upcoming, None)
    open_groups: list[list[_OpenEpisode]] = []
    waiting: deque[_OpenEpisode] = deque()
    generating: dict[Future[Turn], _OpenEpisode] = {}
    try:
        while next_group or open_groups:
            while next_group and _has_room(policy, len(waiting) + len(generating), len(next_group)):
                open_groups.append([])
                for problem, number in next_group:
                    open_groups[-1].append(_OpenEpisode(problem, number, rules))
                waiting.extend(open_groups[-1])
                next_group = next(upcoming, None)

            batch = [waiting.popleft() for _ in range(min(len(waiting), policy.capacity - len(generating)))]
            if batch:
                turns = policy.generate([episode.conversation for episode in batch], greedy)
                generating.update(zip(turns, batch, strict=True))

            done = wait(generating, return_when=FIRST_COMPLETED).done
            # `done` is a set. The dict keeps the order, on which a seeded policy's next batch depends.
            for turn in [turn for turn in generating if turn in done]:
                episode = generating.pop(turn)
                episode.advance(turn)
                if not episode.has_ended:
                    waiting.append(episode)

            ended = [group for group in open_groups if all(episode.has_ended for episode in group)]
            open_groups = [group for group in open_groups if not all(episode.has_ended for episode in group)]
            if ended:
                yield _failing_by_group([episode.result() for group in ended for episode in group])
    finally:
        for group in open_groups:
            for episode in group:
                episode.end()


def _has_room(policy: Policy, playing: int, group_size: int) -> bool:
    """A group that is larger than the policy's capacity plays alone, and is generated in parts."""
    return playing == 0 or playing + group_size <= policy.capacity


def _failing_by_group(episodes: list[Episode]) -> list[Episode]:
    """A failure holds for its whole group. Otherwise only the completions that were short enough would count."""
    failures = {episode.group: episode.failure for episode in episodes if episode.failure}
    return [replace(episode, failure=failures.get(episode.group)) for episode in episodes]


class _OpenEpisode:
    """An episode that is being played."""

    def __init__(self, problem: Problem, group: int, rules: Rules) -> None:
        self.group = group
        self.rules = rules
        self.environment = rules.new_environment()
        self.problem = replace(problem, prompt=self.environment.reset(problem))
        self.turns: list[Turn] = []
        self.has_ended = False
        self.out_of_turns = False
        self.failure: str | None = None

    @property
    def conversation(self) -> Prompt:
        """The prompt and the turns so far, which the model is to continue."""
        prompt = self.problem.prompt
        if isinstance(prompt, str):
            return prompt + "".join(turn.text for turn in self.turns)
        return [*prompt, *(turn.message for turn in self.turns)]

    def advance(self, generated: Future[Turn]) -> None:
        """Take the model's turn, and then the environment's. A turn that was cut off gets no reply."""
        try:
            turn = generated.result()
        except PromptTooLongError as error:
            self.failure = f"the prompt of {self.problem.place} is too long to add max_completion_length to: {error}"
            turn = Turn("", finished=False, token_ids=[])
        except PromptRefusedError as error:
            raise PromptRefusedError(f"{error} The prompt was that of {self.problem.place}.") from None
        self.turns.append(turn)
        replies = self.environment.step(turn) if turn.finished else []
        self.turns.extend(replies)
        models_turns = sum(turn.role == "assistant" for turn in self.turns)
        self.out_of_turns = bool(replies) and models_turns >= self.rules.max_turns
        if not replies or self.out_of_turns:
            self.end()

    def end(self) -> None:
        if not self.has_ended:
            self.has_ended = True
            self.environment.close()

    def result(self) -> Episode:
        is_chat = not isinstance(self.problem.prompt, str)
        return Episode(
            self.problem, self.turns, self.rules.layout, self.group, is_chat, self.out_of_turns, self.failure
        )
