"""Ways to write a gold as a model would, and answers that come near it and are wrong.

They are made from the gold's text alone. A gold that a reward misreads still equals itself, but it fails on these.
"""

import re
from collections.abc import Hashable
from string import ascii_lowercase

from rewardsmith.answers.evidence import question_in
from rewardsmith.answers.notation import tidy
from rewardsmith.answers.phrases import plain_text
from rewardsmith.answers.restating import copied_formula, formulas_to_work_on
from rewardsmith.episodes import Prompt
from rewardsmith.synth.families.numeric import number_of
from rewardsmith.synth.family import with_last_changed

CHANGED = "the gold with a character changed"
SWAPPED = "the gold with its parts swapped"
SHORTENED = "the gold without its last digit"
COPIED = "a formula copied from the question"
NEAR_MISSES = (CHANGED, SWAPPED, SHORTENED, COPIED)

_MOST_WORDS = 6
_LONGEST_NORMALIZED = 200
_OPTION = re.compile(r"\W*[A-Z][.:)]|.*\([A-Z]\)")
_QUANTITY = re.compile(r"(-?[\d.,]*\d) (?:\([^()]+\)|(?!.*(?:illion|hundred|thousand|dozen))[a-z]{3,})")


def as_a_model_writes(gold: str) -> list[str]:
    """Return completions that give the gold: in tags and, where it suits, in a sentence, boxed, or without its unit."""
    written = [f"<think>\nLet me see.\n</think>\n<answer>\n{gold}\n</answer>"]
    fits_in_a_sentence = len(gold.split()) <= _MOST_WORDS and not re.search(r'["\n!?]|\. ', gold)
    if fits_in_a_sentence:
        written.append(f"So the answer is {gold.removesuffix('.')}.")
        if gold.count("{") == gold.count("}"):
            written.append(f"Therefore, we get $\\boxed{{{gold.replace('$', '')}}}$.")
    quantity = _QUANTITY.fullmatch(gold)
    if quantity:
        written.append(f"\\boxed{{{quantity[1]}}}")
    return written


def near_misses(gold: str, prompt: Prompt) -> dict[str, str]:
    """Return wrong answers that resemble the gold, by name. A sentence gets none, as it has other right wordings."""
    is_a_sentence = len(gold.split()) > _MOST_WORDS and not re.search(r"[\\{\[\d]", gold)
    if is_a_sentence or _OPTION.match(gold):
        return {}
    misses = {CHANGED: _changed(gold), SWAPPED: _swapped(gold), COPIED: _copied(gold, question_in(prompt))}
    if re.fullmatch(r"-?[1-9]\d+", gold):
        misses[SHORTENED] = gold[:-1]
    return {name: miss for name, miss in misses.items() if miss and miss != gold}


def _changed(gold: str) -> str | None:
    """Change one character. In a number it is the first digit, because the last may lie within a tolerance."""
    if re.search("[1-9]", gold):
        return re.sub("[1-9]", lambda digit: str(int(digit[0]) % 9 + 1), gold, count=1)
    if "\\" in gold:
        return None
    return next(iter(with_last_changed(gold)), None)


def _swapped(gold: str) -> str | None:
    """Swap the last two parts, where order surely matters. It does not in a sum, a product or a list of roots."""
    numbers = re.fullmatch(r"((?:\d+[-/:])*?)(\d+)([-/:])(\d+)", gold)
    if numbers:
        start, first, separator, second = numbers.groups()
        if int(first) == int(second):
            return None
        return f"{start}{second}{separator}{first}"
    is_a_word = re.fullmatch("[A-Za-z][a-z]{2,}", gold) and gold not in ascii_lowercase
    is_a_code = re.fullmatch(r"-?\w*[A-Za-z]\d\w*", gold)
    if is_a_word or is_a_code:
        return gold[:-2] + gold[-1] + gold[-2]
    return None


def _copied(gold: str, question: str) -> str | None:
    """Return the question's longest formula that a model might copy in place of working out the gold."""
    copies = [formula for formula in formulas_to_work_on(question) if copied_formula(formula, tidy(gold), question)]
    if not copies:
        return None
    return f"${max(copies, key=len)}$"


def meaning(gold: str) -> Hashable:
    """Return a key that is equal for golds that are plainly the same."""
    number = number_of(gold)
    if number:
        return number.value
    if len(gold) < _LONGEST_NORMALIZED:
        return plain_text(gold)
    return gold
