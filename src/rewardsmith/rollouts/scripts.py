"""Play episodes whose turns are already written: by an audit, by a check, or in a user's file."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from rewardsmith.environments.options import Rules
from rewardsmith.episodes import Episode, Problem, Turn
from rewardsmith.rollouts.open_episode import OpenEpisode, closing_objects

_EPISODES_AT_ONCE = 16


def play_script(problem: Problem, turns: Iterable[Turn], rules: Rules, group: Hashable) -> Episode:
    """Play an episode in which the model takes these turns, whatever the replies. It ends when they run out."""
    episode = OpenEpisode(problem, group, rules)
    try:
        episode.start()
        for turn in turns:
            if episode.has_ended:
                break
            episode.advance(lambda turn=turn: turn)  # type: ignore[misc]
        episode.give_up()
    except BaseException:
        episode.close()
        raise
    return episode.result


@contextmanager
def in_environments(episodes: Sequence[Episode], rules: Rules, is_needed: bool) -> Iterator[Sequence[Episode]]:
    """Repeat each episode's turns to a new environment, so that a reward can read its reward and its object."""
    if is_needed:
        with ThreadPoolExecutor(_EPISODES_AT_ONCE) as threads:
            episodes = list(threads.map(partial(_with_its_environment, rules=rules), episodes))
    with closing_objects(episodes):
        yield episodes


def _with_its_environment(episode: Episode, rules: Rules) -> Episode:
    if episode.instance or episode.failure or not rules.setup_of(episode.problem).environment:
        return episode
    turns = [replace(turn, token_ids=None) for turn in episode.turns if turn.role == "assistant"]
    played = play_script(episode.problem, turns, rules, episode.group)
    episode = replace(episode, payment=episode.payment or played.payment, failure=played.failure)
    return replace(episode, instance=played.instance, close=played.close)
