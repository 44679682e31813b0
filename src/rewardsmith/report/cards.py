"""Turn groups of rollouts into the JSON that assets/cards.js shows. Long texts are shortened, so that many fit."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from jinja2.utils import htmlsafe_json_dumps

from rewardsmith.answers.completion import message_text
from rewardsmith.episodes import Turn
from rewardsmith.redaction import redact_message, redact_text
from rewardsmith.rollouts.records import Group, Rollout

MOST_CHARACTERS = 20_000
_FEWEST_CHARACTERS = 200


def group_json(
    group: Group, weights: Mapping[str, float], extras: Sequence[Mapping[str, Any]], budget: float, key: float
) -> str:
    """`extras` has further fields for each completion. `key` is the group's random key in the sample."""
    limit = min(max(int(budget) // 20 // len(group), _FEWEST_CHARACTERS), MOST_CHARACTERS)
    first = group[0]
    problem = first.episode.problem
    messages = problem.prompt
    if isinstance(messages, str):
        messages = [{"role": "prompt", "content": messages}]
    shown = {
        "step": first.step,
        "group": first.group,
        "key": key,
        "row_id": problem.id,
        "task": problem.task,
        "gold": first.gold and _shorten(first.gold, limit),
        "weights": weights,
        "discarded": first.advantage is None and first.step > 0,
        "prompt": [[message["role"], _shorten(message_text(message), limit)] for message in messages],
        "completions": [_completion(rollout, limit) | dict(more) for rollout, more in zip(group, extras, strict=True)],
    }
    return str(htmlsafe_json_dumps(shown, separators=(",", ":")))


def _completion(rollout: Rollout, limit: int) -> dict[str, Any]:
    episode, score = rollout.episode, rollout.score
    shown: dict[str, Any] = {
        "reward": score.reward,
        "advantage": rollout.advantage or 0.0,
        "correct": score.correct,
        "finished": episode.last_turn.finished,
        "tokens": episode.tokens,
        "parts": score.parts,
        "text": _shorten(episode.completion.text, limit),
        "why": {name: _shorten(redact_message(why), limit) for name, why in score.why.items()},
    }
    written = [episode.completion.text]
    if episode.stopped:
        limit = max(limit // len(episode.turns), _FEWEST_CHARACTERS)
        turns = [_turn(turn, partial(_shorten, limit=limit)) for turn in episode.turns]
        shown |= {"status": episode.status, "turns": turns}
        written = [turn.text for turn in episode.turns if turn.role == "assistant"]
    shortened = [text for text in written if len(text) > limit]
    if shortened:
        shown["words"] = _distinct_words(shortened)
    return shown


def _distinct_words(texts: Sequence[str]) -> str:
    """With these, a search finds a word in the part of a text that is left out."""
    words = (word for text in texts for word in redact_text(text).lower().split())
    return "\n".join(dict.fromkeys(words))[: 2 * MOST_CHARACTERS]


def _shorten(text: str, limit: int) -> str:
    """Remove secrets from a text, and leave out its middle if it has more characters than `limit`."""
    text = redact_text(text)
    if len(text) <= limit:
        return text
    head = limit // 2
    tail = limit - head
    notice = f"\n[... {len(text) - limit:,} characters are left out here, and kept in rollouts/ ...]\n"
    return text[:head] + notice + text[-tail:]


def _turn(turn: Turn, shortened: Callable[[str], str]) -> dict[str, Any]:
    """A call with one argument, such as a program, shows that as it is."""
    calls = []
    for call in turn.calls:
        values = list(call.arguments.values())
        is_text = len(values) == 1 and isinstance(values[0], str)
        calls.append([call.name, shortened(values[0] if is_text else json.dumps(call.arguments, ensure_ascii=False))])
    return {
        "role": turn.role,
        "text": shortened(turn.text),
        "calls": calls,
        "tool": turn.tool,
        "isError": turn.is_error,
    }
