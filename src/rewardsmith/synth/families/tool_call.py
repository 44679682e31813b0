"""Calls of tools, one or several at once."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from rewardsmith.answers.completion import Completion, read_completion
from rewardsmith.answers.gold import gold_text
from rewardsmith.answers.verdicts import Verdict
from rewardsmith.synth.family import Family
from rewardsmith.synth.json_values import BROKEN, difference
from rewardsmith.synth.schemas import dump_json, induce_schema, schema_fault, with_one_change
from rewardsmith.synth.spec import Spec
from rewardsmith.synth.tool_calls import ToolCall, calls_made, is_in_words


@dataclass(frozen=True)
class ToolCallSpec(Spec):
    tools: dict[str, dict[str, Any]]
    """Each tool's arguments, as a JSON Schema that SHAPE_ONLY holds calls to. Otherwise they must equal the gold's."""
    parallel: bool
    """With SHAPE_ONLY: whether an answer may make several calls. Their order never matters."""

    def compare(self, completion: Completion, gold: object, question: str) -> Verdict | None:
        text = gold_text(gold)
        wanted = calls_made(read_completion(text), or_literal=True)
        if any(call.arguments is BROKEN for call in wanted) or not (wanted or is_in_words(text)):
            return None
        made = calls_made(completion, or_literal='"' not in text[:20] and bool(wanted))
        if not wanted:  # The right reply is in words.
            replies = bool(completion.answer_text) and is_in_words(completion.answer_text)
            return Verdict(replies, f"the gold makes no call, and the answer {'makes none' if replies else 'differs'}")
        if len(made) != len(wanted):
            return Verdict(False, f"the answer makes {len(made)} calls, not {len(wanted)}")
        for call in wanted:
            lenient = None if isinstance(gold, str) else self.tools.get(call.name, {})
            faults = {
                place: difference(_caseless(each.arguments), _caseless(call.arguments), lenient, call.name[:60])
                for place, each in enumerate(made)
                if each.name == call.name
            }
            if all(faults.values()):
                return Verdict(False, next(iter(faults.values()), None) or f"no valid call of {call.name:.60}")
            del made[next(place for place, fault in faults.items() if not fault)]
        return Verdict(True, "the calls equal the gold's")

    def check_shape(self, completion: Completion) -> Verdict:
        made = calls_made(completion)
        if not made or (len(made) > 1 and not self.parallel):
            return Verdict(False, f"the answer makes {len(made)} calls")
        for name, arguments in made:
            if fault := schema_fault(arguments, self.tools[name], name) if name in self.tools else "an unknown tool":
                return Verdict(False, fault)
        return Verdict(True, "the calls fit their tools")


def _caseless(value: Any) -> Any:
    """A name or an address, such as 5 Main Street, is the same in lower case. A path, a command or an id is not."""
    if isinstance(value, dict):
        return {key: _caseless(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_caseless, value))
    is_words = isinstance(value, str) and value.istitle() and re.fullmatch(r"[^\W_]+(?:,? [^\W_]+)+", value)
    return type(value)(value.lower()) if is_words else value


class ToolCalls(Family):
    name = "tool_call"
    phrasings = ("I will look that up.\n{}", "```json\n{}\n```", "<tool_call>\n{}\n</tool_call>")
    constants = ("{}", "[]")

    def reads(self, gold: str) -> bool:
        """Also true of a reply in words, for a prompt that needs no tool."""
        calls = _calls(gold)
        if any(call.arguments is BROKEN for call in calls):
            return False
        return _calls(_written(calls)) == calls if calls else is_in_words(gold)

    def confidence(self, golds: Sequence[str]) -> float:
        # A record such as {"name": "Dara"} is no call, so most must show their arguments.
        calling = [gold for gold in golds if any(_is_clearly_a_call(call, gold) for call in _calls(gold))]
        return super().confidence(golds) if 2 * len(calling) >= len(golds) else len(calling) / len(golds)

    def induce(self, golds: Sequence[str]) -> ToolCallSpec:
        by_tool: dict[str, list[Any]] = defaultdict(list)
        parallel = False
        for calls in map(_calls, golds):
            parallel |= len(calls) > 1
            for name, arguments in calls:
                by_tool[name] += [] if arguments is BROKEN else [arguments]
        return ToolCallSpec({name: induce_schema(by_tool[name]) for name in sorted(by_tool) if by_tool[name]}, parallel)

    def answer(self, gold: str) -> str:
        return _written(calls) if (calls := _calls(gold)) else gold

    def meaning(self, answer: str) -> Hashable:
        return tuple(sorted(dump_json(call, sort_keys=True) for call in _calls(answer)))

    def spellings(self, answer: str) -> list[str]:
        calls = _calls(answer)[::-1]
        openai = [
            {"type": "function", "function": {"name": name, "arguments": dump_json(given)}} for name, given in calls
        ]
        hermes = [f"<tool_call>\n{_written([call])}\n</tool_call>" for call in calls]
        return [dump_json(openai, indent=2), "\n".join(hermes)] if calls else []

    def near_misses(self, answer: str, spec: Spec) -> list[str]:
        if not (calls := _calls(answer)):
            return []
        (name, arguments), *others = calls
        changed = [*islice(with_one_change(arguments), 2), dict(list(arguments.items())[1:])]
        firsts = [[ToolCall(name, each)] for each in changed] + [[ToolCall(name + "_v2", arguments)], calls[:1] * 2]
        return [_written(first + others) for first in firsts]

    def malformed(self, answer: str) -> Mapping[str, str]:
        name, arguments = (_calls(answer) or [ToolCall("zzyzx", {})])[0]
        return {
            "cut short": _written([ToolCall(name, arguments)])[:-1],
            "an unknown tool": _written([ToolCall(name + "_zzyzx", arguments)]),
            "other arguments": _written([ToolCall(name, {key: [{"zzyzx": []}] for key in [*arguments, "zzyzx"]})]),
        }


def _calls(gold: str) -> list[ToolCall]:
    return calls_made(read_completion(gold), or_literal=True)


def _is_clearly_a_call(call: ToolCall, gold: str) -> bool:
    has_arguments = isinstance(call.arguments, dict) and bool(call.arguments or "arguments" in gold)
    return has_arguments and bool(re.fullmatch(r"[\w./:-]+", call.name))


def _written(calls: list[ToolCall]) -> str:
    plain = [call._asdict() for call in calls]
    return dump_json(plain[0] if len(plain) == 1 else plain)
