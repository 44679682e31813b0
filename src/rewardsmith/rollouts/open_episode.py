"""One episode while it is played: the environment's side of each exchange, and the limits that end it.

episode = OpenEpisode(problem, group, rules)
episode.start()
while not episode.has_ended:
    episode.advance(lambda: take_turn(episode.conversation))
"""

import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from rewardsmith.background import in_background
from rewardsmith.environments.calls import Outage
from rewardsmith.environments.environment import Environment
from rewardsmith.environments.options import Rules
from rewardsmith.episodes import Conversation, Episode, Payment, Problem, Status, Turn, last_of_the_model
from rewardsmith.errors import PromptRefusedError, PromptTooLongError, Unavailable


class OpenEpisode:
    def __init__(self, problem: Problem, group: Hashable, rules: Rules) -> None:
        self.problem = problem
        self.group = group
        self.rules = rules
        self.is_one_turn = not rules.setup_of(problem)
        self.has_ended = False
        self.failure: str | None = None
        self.fails_its_group = False
        self._environment = Environment(problem, rules)
        self._turns: list[Turn] = []
        self._status: Status = "finished"
        self._payment: Payment | None = None
        self._tokens_left = rules.max_completion_length
        self._seconds_left = rules.max_episode_s

    @property
    def conversation(self) -> Conversation:
        if self.is_one_turn:
            return Conversation(self.problem.prompt)
        tools, max_length = self._environment.tools, self.rules.max_episode_length
        return Conversation(self.problem.prompt, tuple(self._turns), tools, self._tokens_left, max_length)

    def start(self) -> None:
        with self._ending_on_an_outage():
            self.problem = replace(self.problem, prompt=self._environment.reset())

    def advance(self, take_turn: Callable[[], Turn]) -> None:
        """Take the model's turn, and then the environment's."""
        with self._ending_on_an_outage():
            try:
                turn = take_turn()
            except PromptTooLongError as error:
                self._end_without_room(error)
                return
            except PromptRefusedError as error:
                raise PromptRefusedError(f"{error} The prompt was that of {self.problem.place}.") from None
            self._forget()
            self._turns.append(turn)
            self._tokens_left -= len(turn.token_ids or ())
            status = self._reply_to(turn)
            if status:
                self._end(status)

    def give_up(self) -> None:
        """End an episode in which the model has no more to say."""
        if not self.has_ended:
            with self._ending_on_an_outage():
                self._end("out of turns")

    def close(self) -> None:
        """Release everything, after a failure. An episode that ends as it should is closed when it has been graded."""
        self.has_ended = True
        self._forget()
        self._environment.close()

    @cached_property
    def result(self) -> Episode:
        """The episode, once it has ended."""
        turns = self._turns or [Turn("", finished=False, token_ids=[])]
        episode = Episode.of(self.problem, turns, self.rules.layout, self.group)
        if self.is_one_turn and not self.failure:
            return episode
        stopped = None if self.is_one_turn else self._status
        episode = replace(episode, stopped=stopped, payment=self._payment)
        episode = replace(episode, failure=self.failure, fails_its_group=self.fails_its_group)
        if self._environment.instance is None:
            return episode
        return replace(episode, instance=self._environment.instance, close=self._environment.close)

    def _reply_to(self, turn: Turn) -> Status | None:
        """Add the environment's replies, and return why the episode ends, if it does."""
        if not turn.finished:
            return "out of tokens"
        if sum(len(earlier.calls) for earlier in self._turns) > self.rules.max_tool_calls:
            return "out of calls"
        started = time.monotonic()
        step = self._environment.step(turn)
        self._seconds_left -= time.monotonic() - started
        self._turns += step.replies
        if step.done:
            return "finished"
        if sum(earlier.role == "assistant" for earlier in self._turns) >= self.rules.max_turns:
            return "out of turns"
        if self._tokens_left <= 0:
            return "out of tokens"
        return "out of time" if self._seconds_left <= 0 else None

    def _end_without_room(self, error: PromptTooLongError) -> None:
        """After the first turn, it is the model that has filled its context."""
        if self._turns:
            self._end("out of tokens")
            return
        self.failure = f"the prompt of {self.problem.place} is too long to add max_completion_length to: {error}"
        self.fails_its_group = True  # Otherwise only the completions that were short enough would count.
        self.close()

    def _end(self, status: Status) -> None:
        self._status = status
        if status == "out of tokens":
            last = last_of_the_model(self._turns)
            self._turns[last] = replace(self._turns[last], finished=False)
        self._payment = self._environment.payment()
        self.has_ended = True
        self._forget()
        self._environment.close_tools()

    def _forget(self) -> None:
        """Drop the decoder's memory of the turns so far."""
        for index, turn in enumerate(self._turns):
            if turn.trace and turn.trace.memory:
                self._turns[index] = replace(turn, trace=replace(turn.trace, memory=None))

    @contextmanager
    def _ending_on_an_outage(self) -> Iterator[None]:
        try:
            yield
        except Unavailable as error:
            self.failure = str(error)
            # The model may have caused it after all. It gains nothing by that if none of its group is graded.
            self.fails_its_group = isinstance(error, Outage) and bool(self._turns)
            self.close()


@contextmanager
def closing_objects(episodes: Sequence[Episode]) -> Iterator[None]:
    """Close the objects of the user's environment class, all at once, when the rewards have read them."""
    try:
        yield
    finally:
        for closed in [in_background(episode.close) for episode in episodes if episode.close]:
            closed.result()
