"""The one episode loop: it gathers the turns that episodes ask for, and gives them to the policy.

Each episode advances as soon as its own turn is generated, with its tools on a thread of their own. A group is
yielded as soon as its last episode ends.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import chain
from queue import Empty, SimpleQueue

from rewardsmith.background import in_background, settle
from rewardsmith.environments.options import Rules
from rewardsmith.episodes import Episode, Problem, Turn
from rewardsmith.generation.policy import Policy, TurnRequest
from rewardsmith.rollouts.open_episode import OpenEpisode

Assignment = tuple[Problem, int]
"""A problem to play once, and the number of the group that the episode will belong to."""

OnEnd = Callable[[Episode, int], None]
"""Gets each episode the moment that it ends, on any thread, with its position in its group."""

LEAST_PATIENCE_S = 0.5


def play(
    groups: Iterable[Sequence[Assignment]], policy: Policy, rules: Rules, greedy: bool, on_end: OnEnd | None = None
) -> Iterator[list[Episode]]:
    """Yield the episodes of whichever groups have just ended, each group together and in its order.

    A group starts only when the policy has room for it, so `groups` may be lazy, and of any length.
    """
    upcoming = iter(groups)
    next_group = next(upcoming, None)
    loop = _Loop(policy, greedy, on_end)
    try:
        while next_group or loop.groups:
            while next_group and loop.has_room_for(len(next_group)):
                loop.start([OpenEpisode(problem, number, rules) for problem, number in next_group])
                next_group = next(upcoming, None)
            loop.wait()
            ended = loop.take_ended()
            if not ended:
                loop.generate()
                continue
            if not loop.groups:
                policy.rest()
            yield [episode.result for episode in ended]
    finally:
        loop.close()


class _Loop:
    """An open episode is waiting for the policy, generating, or in a move: a reset or a step of its environment."""

    def __init__(self, policy: Policy, greedy: bool, on_end: OnEnd | None) -> None:
        self.policy = policy
        self.on_end = on_end
        self.greedy = greedy
        self.groups: list[list[OpenEpisode]] = []
        self._playing: dict[OpenEpisode, bool] = {}
        """The open episodes, oldest first, each with whether it is waiting for the policy."""
        self._positions: dict[OpenEpisode, int] = {}
        self._starting: set[OpenEpisode] = set()
        self._moves: dict[OpenEpisode, Future[None]] = {}
        self._moved: SimpleQueue[tuple[OpenEpisode, Future[None]]] = SimpleQueue()
        self._busy = 0
        """The episodes that are generating or moving."""
        self._patience_s = LEAST_PATIENCE_S

    def has_room_for(self, episodes: int) -> bool:
        """A group that is larger than the policy's capacity plays alone, and is generated in parts."""
        return not self._playing or len(self._playing) + episodes <= self.policy.capacity

    def start(self, group: list[OpenEpisode]) -> None:
        self.groups.append(group)
        for position, episode in enumerate(group):
            self._positions[episode] = position
            self._playing[episode] = False
            self._starting.add(episode)
            self._busy += 1
            self._move(episode, episode.start)

    def wait(self) -> None:
        """Wait until there is a turn to generate or a group to yield.

        A batch costs less than two halves of one, so a policy that works in batches also waits for the tools that are
        still running. It leaves them behind once none has returned for as long as a batch takes. So batches depend on
        the clock only if a tool is slow, which keeps a run repeatable.
        """
        if self.policy.works_in_batches:
            while self._busy and self._note_a_move(timeout_s=None if self._starting else self._patience_s):
                pass
            return
        if self._busy >= min(len(self._playing), self.policy.capacity):
            self._note_a_move(timeout_s=None)
        while self._note_a_move(timeout_s=0):
            pass

    def take_ended(self) -> list[OpenEpisode]:
        ended = [episode for group in self.groups if self._has_ended(group) for episode in group]
        self.groups = [group for group in self.groups if not self._has_ended(group)]
        return ended

    def generate(self) -> None:
        waiting = [episode for episode, is_waiting in self._playing.items() if is_waiting]
        requests = []
        for episode in waiting[: max(self.policy.capacity - self._busy, 0)]:
            self._playing[episode] = False
            self._busy += 1
            requests.append(TurnRequest(episode.conversation))
            requests[-1].turn.add_done_callback(partial(self._advance, episode))
        started = time.monotonic()
        self.policy.generate(requests, self.greedy)
        if requests:
            self._patience_s = max(time.monotonic() - started, LEAST_PATIENCE_S)

    def close(self) -> None:
        """After a failure, release what the open episodes hold. One that is moving does so when its move ends."""
        self._playing = {}
        for episode in chain(*self.groups):
            move = self._moves.get(episode)
            if move:
                move.add_done_callback(lambda _, episode=episode: episode.close())  # type: ignore[misc]
            else:
                episode.close()

    def _advance(self, episode: OpenEpisode, turn: Future[Turn]) -> None:
        if episode in self._playing:
            self._move(episode, partial(episode.advance, turn.result))

    def _move(self, episode: OpenEpisode, action: Callable[[], None]) -> None:
        def act() -> None:
            action()
            if episode.has_ended and self.on_end:
                self.on_end(episode.result, self._positions[episode])

        move: Future[None] = Future()
        self._moves[episode] = move
        move.add_done_callback(lambda move: self._moved.put((episode, move)))
        if episode.is_one_turn:
            settle(move, act)
        else:
            in_background(act, move)

    def _note_a_move(self, timeout_s: float | None) -> bool:
        """Wait for a move to end, and return whether one did."""
        try:
            episode, move = self._moved.get(timeout=timeout_s)
        except Empty:
            return False
        del self._moves[episode]
        self._starting.discard(episode)
        self._busy -= 1
        move.result()
        if episode.has_ended:
            del self._playing[episode], self._positions[episode]
        else:
            self._playing[episode] = True
        return True

    def _has_ended(self, group: Sequence[OpenEpisode]) -> bool:
        return not any(episode in self._playing for episode in group)
