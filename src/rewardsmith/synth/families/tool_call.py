"""Verify answers that are tool calls, one or several at once."""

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
from rewardsmith.synth.json_values import BROKEN, Schema, count_fields, difference, first_fault, with_credit
from rewardsmith.synth.schemas import (
    dump_json,
    induce_schema,
    schema_fault,
    with_one_change,
    with_wrong_shape,
    without_first_key,
)
from rewardsmith.synth.spec import Spec
from rewardsmith.synth.tool_calls import ToolCall, calls_made, is_in_words


@dataclass(frozen=True)
class ToolCallSpec(Spec):
    tools: dict[str, dict[str, Any]]
    """A JSON Schema of each tool's arguments. With SHAPE_ONLY, calls must fit it. Without, they must equal the gold."""
    parallel: bool
    """With SHAPE_ONLY: whether an answer may make several calls. Their order never matters."""
    partial_credit: bool = False
    """If True, a wrong answer scores the share of its fields that are right. A call's name is one field."""

    def compare(self, completion: Completion, gold: object, question: str) -> Verdict | None:
        text = gold_text(gold)
        wanted = calls_made(read_completion(text), or_literal=True)
        if any(call.arguments is BROKEN for call in wanted):
            return None
        if not wanted:
            return _verdict_without_calls(completion) if is_in_words(text) else None

        is_python_literal = '"' not in text[:20]
        made = calls_made(completion, or_literal=is_python_literal)
        schemas = [None if isinstance(gold, str) else self.tools.get(call.name, {}) for call in wanted]
        fault = _difference_of_calls(made, wanted, schemas)
        if not fault:
            return Verdict(True, "the calls equal the gold's")
        if self.partial_credit and all(call.arguments is not BROKEN for call in made):
            return with_credit(fault, *_count_fields_of_calls(made, wanted, schemas))
        return Verdict(False, fault)

    def check_shape(self, completion: Completion) -> Verdict:
        made = calls_made(completion)
        if not made or (len(made) > 1 and not self.parallel):
            return Verdict(False, f"the answer makes {len(made)} calls")
        for name, arguments in made:
            if name not in self.tools:
                return Verdict(False, "an unknown tool")
            fault = schema_fault(arguments, self.tools[name], name)
            if fault:
                return Verdict(False, fault)
        return Verdict(True, "the calls fit their tools")


def _verdict_without_calls(completion: Completion) -> Verdict:
    """Judge a completion whose gold is a reply in words."""
    if completion.answer_text and is_in_words(completion.answer_text):
        return Verdict(True, "the gold makes no call, and the answer makes none")
    return Verdict(False, "the gold makes no call, and the answer differs")


def _difference_of_calls(made: list[ToolCall], wanted: list[ToolCall], schemas: Sequence[Schema | None]) -> str | None:
    if len(made) != len(wanted):
        return f"the answer makes {len(made)} calls, not {len(wanted)}"
    unmatched = list(made)
    return first_fault(
        _remove_equal_call(unmatched, call, schema) for call, schema in zip(wanted, schemas, strict=True)
    )


def _count_fields_of_calls(
    made: list[ToolCall], wanted: list[ToolCall], schemas: Sequence[Schema | None]
) -> tuple[int, int]:
    """Return how many fields of the calls are right, and how many there are.

    Calls are paired with the gold's, best fit first. An extra call costs as much as the gold's largest.
    """

    def counts(answer: Any, gold: Any, schema: Schema | None) -> tuple[int, int]:
        right, total = count_fields(_caseless(answer), _caseless(gold), schema) if answer or gold else (0, 0)
        return right + 1, total + 1

    fits = [
        (*counts(given.arguments, call.arguments, schemas[index]), position, index)
        for position, given in enumerate(made[:100])
        for index, call in enumerate(wanted)
        if given.name == call.name
    ]
    sizes = [counts({}, call.arguments, schema)[1] for call, schema in zip(wanted, schemas, strict=True)]
    unpaired, missing = set(range(len(made))), set(range(len(wanted)))
    right = total = 0
    for fitting, fields, position, index in sorted(fits, key=lambda fit: -fit[0] / fit[1]):
        if position in unpaired and index in missing:
            unpaired.remove(position)
            missing.remove(index)
            right, total = right + fitting, total + fields
    return right, total + sum(sizes[index] for index in missing) + max(len(unpaired) - len(missing), 0) * max(sizes)


def _remove_equal_call(calls: list[ToolCall], wanted: ToolCall, lenient: Schema | None) -> str | None:
    """Remove the first of `calls` that equals the wanted one. If none does, return the reason."""
    wanted_arguments = _caseless(wanted.arguments)
    faults = []
    for index, call in enumerate(calls):
        if call.name != wanted.name:
            continue
        fault = difference(_caseless(call.arguments), wanted_arguments, lenient, wanted.name[:60])
        if fault is None:
            del calls[index]
            return None
        faults.append(fault)
    if faults:
        return faults[0]
    return f"no valid call of {wanted.name:.60}"


def _caseless(value: Any) -> Any:
    """Lower the case of names and addresses, such as 5 Main Street. In a path, a command or an id, case matters."""
    if isinstance(value, dict):
        return {key: _caseless(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_caseless, value))
    is_words = isinstance(value, str) and value.istitle() and re.fullmatch(r"[^\W_]+(?:,? [^\W_]+)+", value)
    if is_words:
        return type(value)(value.lower())  # An Untyped stays one.
    return value


class ToolCalls(Family):
    name = "tool_call"
    phrasings = ("I will look that up.\n{}", "```json\n{}\n```", "<tool_call>\n{}\n</tool_call>")
    constants = ("{}", "[]")

    def reads(self, gold: str) -> bool:
        """Accept well-formed calls, and also a reply in words, for a prompt that needs no tool."""
        calls = _calls(gold)
        if any(call.arguments is BROKEN for call in calls):
            return False
        if not calls:
            return is_in_words(gold)
        return _calls(_written(calls)) == calls

    def confidence(self, golds: Sequence[str]) -> float:
        # A record such as {"name": "Dara"} is not a call, so most must show their arguments.
        calling = [gold for gold in golds if any(_is_clearly_a_call(call, gold) for call in _calls(gold))]
        calling_share = len(calling) / len(golds)
        if calling_share < 0.5:
            return calling_share
        return super().confidence(golds)

    def induce(self, golds: Sequence[str]) -> ToolCallSpec:
        arguments_by_tool: dict[str, list[Any]] = defaultdict(list)
        parallel = False
        for calls in map(_calls, golds):
            if len(calls) > 1:
                parallel = True
            for name, arguments in calls:
                if arguments is not BROKEN:
                    arguments_by_tool[name].append(arguments)
        tools = {name: induce_schema(arguments_by_tool[name]) for name in sorted(arguments_by_tool)}
        return ToolCallSpec(tools, parallel)

    def answer(self, gold: str) -> str:
        calls = _calls(gold)
        if not calls:
            return gold
        return _written(calls)

    def meaning(self, answer: str) -> Hashable:
        return tuple(sorted(dump_json(call, sort_keys=True) for call in _calls(answer)))

    def spellings(self, answer: str) -> list[str]:
        """Write the calls in reverse order, in OpenAI's format and in Hermes's."""
        calls = _calls(answer)[::-1]
        if not calls:
            return []
        openai = [
            {"type": "function", "function": {"name": name, "arguments": dump_json(arguments)}}
            for name, arguments in calls
        ]
        hermes = [f"<tool_call>\n{_written([call])}\n</tool_call>" for call in calls]
        return [dump_json(openai, indent=2), "\n".join(hermes)]

    def near_misses(self, answer: str, spec: Spec) -> list[str]:
        """Spoil the first call: change an argument, drop one, rename the tool, or make the call twice."""
        calls = _calls(answer)
        if not calls:
            return []
        first, *others = calls
        wrong_arguments = [*islice(with_one_change(first.arguments), 2), without_first_key(first.arguments)]
        replacements = [ToolCall(first.name, arguments) for arguments in wrong_arguments]
        replacements.append(ToolCall(first.name + "_v2", first.arguments))
        misses = [_written([replacement, *others]) for replacement in replacements]
        misses.append(_written([first, *calls]))
        return misses

    def malformed(self, answer: str) -> Mapping[str, str]:
        calls = _calls(answer) or [ToolCall("zzyzx", {})]
        name, arguments = calls[0]
        return {
            "cut short": _written([ToolCall(name, arguments)])[:-1],
            "an unknown tool": _written([ToolCall(name + "_zzyzx", arguments)]),
            "other arguments": _written([ToolCall(name, with_wrong_shape(arguments))]),
        }


def _calls(gold: str) -> list[ToolCall]:
    return calls_made(read_completion(gold), or_literal=True)


def _is_clearly_a_call(call: ToolCall, gold: str) -> bool:
    has_arguments = isinstance(call.arguments, dict) and bool(call.arguments or "arguments" in gold)
    return has_arguments and bool(re.fullmatch(r"[\w./:-]+", call.name))


def _written(calls: list[ToolCall]) -> str:
    """Write one call as a JSON object, and several as an array."""
    if len(calls) == 1:
        return dump_json(calls[0]._asdict())
    return dump_json([call._asdict() for call in calls])
