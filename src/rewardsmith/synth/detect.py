"""Detect which family a set of golds belongs to: numbers, mathematics, choices, codes, JSON or tool calls."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rewardsmith.answers.gold import stated_answer
from rewardsmith.synth.families.choice import Choice
from rewardsmith.synth.families.json_schema import JsonSchema
from rewardsmith.synth.families.math import Math, has_notation
from rewardsmith.synth.families.numeric import Numeric
from rewardsmith.synth.families.regex import Regex, is_a_code
from rewardsmith.synth.families.tool_call import ToolCalls
from rewardsmith.synth.family import Family, is_majority

Kind = Literal["auto", "numeric", "json_schema", "regex", "tool_call", "choice", "math"]

THRESHOLD = 0.8
# A family comes before those that would also accept its golds: a call is JSON, and a number is mathematics.
FAMILIES: dict[str, Family] = {
    family.name: family for family in (ToolCalls(), JsonSchema(), Numeric(), Math(), Choice(), Regex())
}

_ASKS_FOR_A_CODE = re.compile(r"(?<![a-z])(?:zip|postal|post ?code|phone|isbn|ssn|pin|barcode)(?![a-z])", re.IGNORECASE)
_MANY_CODES = 20


@dataclass(frozen=True)
class Detection:
    family: Family
    """The first family whose confidence reaches the threshold, or else the most confident one."""
    confidence: float


def detect(golds: Sequence[str], hints: Sequence[str]) -> Detection:
    """Choose the family that fits the golds best. `hints` holds each gold's column name and prompt."""
    confidence = {name: family.confidence(golds) for name, family in FAMILIES.items()}
    answers = [stated_answer(gold) for gold in golds]
    not_numbers = [gold for gold in golds if not FAMILIES["numeric"].reads(gold)]
    formula_count = sum(map(has_notation, not_numbers))
    code_share = sum(map(is_a_code, golds)) / len(golds)

    # Several families can read the same golds. The rules below lower those that read them only by accident.
    if _are_identifiers(answers, hints):
        confidence["numeric"] = 0.0
        confidence["math"] = 0.0
    elif confidence["numeric"] > 1 / 3:
        code_share -= confidence["numeric"]  # These are too many to be codes that happen to hold only digits.

    if not formula_count or formula_count < 0.3 * len(not_numbers):
        confidence["math"] = 0.0  # A date or a ticket's id would parse as a subtraction.
    elif formula_count > 0.01 * len(golds) and confidence["math"] >= THRESHOLD:
        confidence["numeric"] = 0.0
    if formula_count and confidence["math"] > confidence["json_schema"]:
        confidence["json_schema"] = 0.0  # Among other intervals, [1, 2] is not an array.

    confidence["regex"] = min(confidence["regex"], code_share)
    has_digits = any(map(str.isdigit, "".join(answers)))
    if confidence["regex"] >= THRESHOLD and len(set(answers)) > _MANY_CODES and has_digits:
        confidence["choice"] = 0.0

    for name, family in FAMILIES.items():
        if confidence[name] >= THRESHOLD:
            return Detection(family, confidence[name])
    nearest = max(confidence, key=confidence.__getitem__)
    return Detection(FAMILIES[nearest], confidence[nearest])


def _are_identifiers(answers: Sequence[str], hints: Sequence[str]) -> bool:
    """Return whether the answers' digits name things, as ZIP codes do, so that 01770 is not 1770."""
    digit_strings = [answer for answer in answers if re.fullmatch(r"\+?[0-9]+", answer)]
    if len(digit_strings) < THRESHOLD * len(answers):
        # 03/15 is a date, and +1 555 010 018 a phone number.
        dates_and_phones = [answer for answer in answers if re.match(r"0\d+[/ ]\d|\d+/0\d|\+\d+ \d", answer)]
        return 10 * len(dates_and_phones) > len(answers)
    if is_majority(re.search(r"\$.+\$", hint) for hint in hints):
        return False  # The prompts hold LaTeX, and contests such as AIME pad their answers with zeros.

    widths = set(map(len, digit_strings))
    padded_count = sum(len(answer) > 1 and answer[0] in "0+" for answer in digit_strings)
    padded_by_chance = 0 if len(widths) == 1 else 0.02 * len(digit_strings)
    if padded_count > padded_by_chance:
        return True
    asks_for_a_code = is_majority(_ASKS_FOR_A_CODE.search(hint) for hint in hints)
    return asks_for_a_code and min(widths) >= 4
