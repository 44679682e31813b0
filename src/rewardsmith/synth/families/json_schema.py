"""Verify answers that are JSON objects or arrays."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from rewardsmith.answers.completion import Completion, read_completion
from rewardsmith.answers.gold import gold_text
from rewardsmith.answers.mentions import Mention
from rewardsmith.answers.selection import select_answer
from rewardsmith.answers.verdicts import Verdict
from rewardsmith.synth.family import Family
from rewardsmith.synth.json_values import (
    BROKEN,
    MASK,
    count_fields,
    difference,
    first_fault,
    mask_documents,
    parse_json,
    with_credit,
)
from rewardsmith.synth.schemas import (
    dump_json,
    induce_schema,
    schema_fault,
    with_one_change,
    with_wrong_shape,
    without_first_key,
)
from rewardsmith.synth.spec import Spec


@dataclass(frozen=True)
class JsonSchemaSpec(Spec):
    schema: dict[str, Any]
    """With SHAPE_ONLY, the answer must fit it. Otherwise the answer must equal its gold, in any order of keys."""
    partial_credit: bool = False
    """If True, a wrong answer scores the share of its fields that are right."""

    def compare(self, completion: Completion, gold: object, question: str) -> Verdict | None:
        written = document_in(gold_text(gold))
        wanted = parse_json(written, or_literal=True)
        if wanted is BROKEN:
            return None
        is_python_literal = parse_json(written) is BROKEN
        lenient = None if isinstance(gold, str) else self.schema
        offered = _offered_documents(completion, openers=written[0])
        faults = [difference(parse_json(document, is_python_literal), wanted, lenient) for document in offered]
        if self.partial_credit and len(faults) == 1 and faults[0]:
            return with_credit(faults[0], *count_fields(parse_json(offered[0], is_python_literal), wanted, lenient))
        return _verdict_on(faults, "the answer equals the gold")

    def check_shape(self, completion: Completion) -> Verdict:
        types = self.schema.get("type", ["object", "array"])
        openers = ""
        if "object" in types:
            openers += "{"
        if "array" in types:
            openers += "["
        values = [parse_json(document) for document in _offered_documents(completion, openers)]
        faults = [schema_fault(value, self.schema) or difference(value, values[0]) for value in values]
        return _verdict_on(faults, "the answer fits the schema")


def document_in(gold: str) -> str:
    """Return a gold's JSON if it is the whole answer, follows a colon or ends a code fence. Otherwise return ""."""
    masked, documents = mask_documents(read_completion(gold))
    placeholders = list(MASK.finditer(masked.answer_text))
    if not placeholders:
        return ""
    last = placeholders[-1]
    before = masked.answer_text[: last.start()].rstrip()
    after = masked.answer_text[last.end() :].strip()
    is_fenced = after.startswith("```")
    stands_alone = not after and (not before or before.endswith(":"))
    if is_fenced or stands_alone:
        return documents[last[0]]
    return ""


def _offered_documents(completion: Completion, openers: str) -> list[str]:
    """Return the distinct documents that a completion gives as its answer, of those that start with an opener."""
    masked, documents = mask_documents(completion)

    def is_wanted(document: str) -> bool:
        if document[0] not in openers:
            return False
        # Braces without a quote, as in {name}, are prose.
        return document[0] == "[" or document[1:].lstrip("{ \t\r\n")[:1] in "\"'}"

    def find(text: str) -> list[Mention]:
        return [Mention(mask[0], *mask.span()) for mask in MASK.finditer(text) if is_wanted(documents[mask[0]])]

    selected = select_answer(masked, find).values
    return list(dict.fromkeys(documents.get(placeholder, placeholder) for placeholder in selected))


def _verdict_on(faults: list[str | None], why_right: str) -> Verdict:
    """Accept an answer only if every document that it offers is right. `faults` has an entry for each."""
    if not faults:
        return Verdict(False, "the answer has no JSON of the right kind")
    fault = first_fault(faults)
    if fault is None:
        return Verdict(True, why_right)
    if len(faults) > 1:
        return Verdict(False, f"it gives several answers: {fault}")
    return Verdict(False, fault)


class JsonSchema(Family):
    name = "json_schema"
    phrasings = ("Here is the result:\n```json\n{}\n```", "Here it is: {}", "{}\n\nTell me if you need more.")
    constants = ("{}", "[]")

    def reads(self, gold: str) -> bool:
        return _parsed(gold) is not BROKEN

    def induce(self, golds: Sequence[str]) -> Spec:
        values = [value for value in map(_parsed, golds) if value is not BROKEN]
        return JsonSchemaSpec(induce_schema(values))

    def answer(self, gold: str) -> str:
        written = document_in(gold)
        if parse_json(written) is BROKEN:  # It is a Python literal.
            return dump_json(_parsed(gold))
        return written

    def meaning(self, answer: str) -> Hashable:
        return dump_json(parse_json(answer), sort_keys=True)

    def spellings(self, answer: str) -> list[str]:
        return [dump_json(parse_json(answer), sort_keys=True, indent=2, ensure_ascii=False)]

    def near_misses(self, answer: str, spec: Spec) -> list[str]:
        value = parse_json(answer)
        misses = list(islice(with_one_change(value), 3))
        if isinstance(value, dict):
            misses.append(without_first_key(value))
        else:
            misses.append(value[1:])
        return [dump_json(miss) for miss in misses]

    def malformed(self, answer: str) -> Mapping[str, str]:
        value = parse_json(answer)
        misshapen = with_wrong_shape(value) if isinstance(value, dict) else [[{"zzyzx": []}]]
        return {"cut short": answer[:-1], "another shape": dump_json(misshapen)}


def _parsed(gold: str) -> Any:
    return parse_json(document_in(gold), or_literal=True)
