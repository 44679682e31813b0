"""JSON objects and arrays."""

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
from rewardsmith.synth.json_values import BROKEN, MASK, difference, mask_documents, parse_json
from rewardsmith.synth.schemas import dump_json, induce_schema, schema_fault, with_one_change
from rewardsmith.synth.spec import Spec


@dataclass(frozen=True)
class JsonSchemaSpec(Spec):
    schema: dict[str, Any]
    """With SHAPE_ONLY, the answer must fit it. Otherwise the answer must equal its gold, in any order of keys."""

    def compare(self, completion: Completion, gold: object, question: str) -> Verdict | None:
        written = document_in(gold_text(gold))
        if (wanted := parse_json(written, or_literal=True)) is BROKEN:
            return None
        is_literal, lenient = parse_json(written) is BROKEN, None if isinstance(gold, str) else self.schema
        offered = _offered_documents(completion, written[0])
        faults = [difference(parse_json(each, is_literal), wanted, lenient) for each in offered]
        return _verdict_on(faults, "the answer equals the gold")

    def check_shape(self, completion: Completion) -> Verdict:
        kinds = self.schema.get("type", "object array")
        offered = _offered_documents(completion, "{" * ("object" in kinds) + "[" * ("array" in kinds))
        values = [parse_json(each) for each in offered]
        faults = [schema_fault(value, self.schema) or difference(value, values[0]) for value in values]
        return _verdict_on(faults, "the answer fits the schema")


def document_in(gold: str) -> str:
    """A gold's JSON, if that is all there is to its answer, or it stands in a fence. Otherwise nothing."""
    masked, documents = mask_documents(read_completion(gold))
    *before, after = MASK.split(masked.answer_text)
    if not before:
        return ""
    lead, after = "{}".join(before).rstrip(), after.strip()
    stands_alone = after.startswith("```") or (not after and (not lead or lead.endswith(":")))
    return documents[MASK.findall(masked.answer_text)[-1]] if stands_alone else ""


def _offered_documents(completion: Completion, openers: str) -> list[str]:
    masked, documents = mask_documents(completion)

    def is_wanted(document: str) -> bool:
        # Braces without a quote, as in {name}, are prose.
        return document[0] in openers and (document[0] == "[" or document[1:].lstrip("{ \t\r\n")[:1] in "\"'}")

    def find(text: str) -> list[Mention]:
        return [Mention(mask[0], *mask.span()) for mask in MASK.finditer(text) if is_wanted(documents[mask[0]])]

    return list(dict.fromkeys(documents.get(name, name) for name in select_answer(masked, find).values))


def _verdict_on(faults: list[str | None], if_none: str) -> Verdict:
    if not faults:
        return Verdict(False, "the answer has no JSON of the right kind")
    fault = next(filter(None, faults), None)
    return Verdict(not fault, f"{'it gives several answers: ' * (len(faults) > 1)}{fault}" if fault else if_none)


class JsonSchema(Family):
    name = "json_schema"
    phrasings = ("Here is the result:\n```json\n{}\n```", "Here it is: {}", "{}\n\nTell me if you need more.")
    constants = ("{}", "[]")

    def reads(self, gold: str) -> bool:
        return _parsed(gold) is not BROKEN

    def induce(self, golds: Sequence[str]) -> Spec:
        return JsonSchemaSpec(induce_schema([value for value in map(_parsed, golds) if value is not BROKEN]))

    def answer(self, gold: str) -> str:
        written = document_in(gold)
        return dump_json(_parsed(gold)) if parse_json(written) is BROKEN else written

    def meaning(self, answer: str) -> Hashable:
        return dump_json(parse_json(answer), sort_keys=True)

    def spellings(self, answer: str) -> list[str]:
        return [dump_json(parse_json(answer), sort_keys=True, indent=2, ensure_ascii=False)]

    def near_misses(self, answer: str, spec: Spec) -> list[str]:
        value = parse_json(answer)
        shorter = dict(list(value.items())[1:]) if isinstance(value, dict) else value[1:]
        return [dump_json(each) for each in [*islice(with_one_change(value), 3), shorter]]

    def malformed(self, answer: str) -> Mapping[str, str]:
        value = parse_json(answer)
        misshapen: Any = (
            {key: [{"zzyzx": []}] for key in [*value, "zzyzx"]} if isinstance(value, dict) else [[{"zzyzx": []}]]
        )
        return {"cut short": answer[:-1], "another shape": dump_json(misshapen)}


def _parsed(gold: str) -> Any:
    return parse_json(document_in(gold), or_literal=True)
