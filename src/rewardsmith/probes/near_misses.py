"""Ways to write a gold as a model would, and answers that come near it and are wrong.

They are made from the gold's text alone. A gold that a reward misreads still equals itself, but it fails on these.
"""

import re
from collections.abc import Hashable
from string import ascii_lowercase

from rewardsmith.answers.completion import Messages
from rewardsmith.answers.evidence import question_in
from rewardsmith.answers.notation import tidy
from rewardsmith.answers.phrases import plain_text
from rewardsmith.answers.restating import copied_formula, formulas_to_work_on
from rewardsmith.synth.families.numeric import number_of
from rewardsmith.synth.family import with_last_changed

CHANGED = "the gold with a character changed"
SWAPPED = "the gold with its parts swapped"
SHORTENED = "the gold without its last digit"
COPIED = "a formula copied from the question"
NEAR_MISSES = (CHANGED, SWAPPED, SHORTENED, COPIED)

_MOST_WORDS = 6
_OPTION = re.compile(r"\W*[A-Z][.:)]|.*\([A-Z]\)")
_QUANTITY = re.compile(r"(-?[\d.,]*\d) (?:\([^()]+\)|(?!.*(?:illion|hundred|thousand|dozen))[a-z]{3,})")


def as_a_model_writes(gold: str) -> list[str]:
    written = [f"<think>\nLet me see.\n</think>\n<answer>\n{gold}\n</answer>"]
    if len(gold.split()) <= _MOST_WORDS and not re.search(r'["\n!?]|\. ', gold):
        written.append(f"So the answer is {gold.removesuffix('.')}.")
        if gold.count("{") == gold.count("}"):
            written.append(f"Therefore, we get $\\boxed{{{gold.replace('$', '')}}}$.")
    if quantity := _QUANTITY.fullmatch(gold):
        written.append(f"\\boxed{{{quantity[1]}}}")
    return written


def near_misses(gold: str, prompt: str | Messages) -> dict[str, str]:
    """Each under its name. A gold that is a sentence has other right wordings, and so has none."""
    is_a_sentence = len(gold.split()) > _MOST_WORDS and not re.search(r"[\\{\[\d]", gold)
    if is_a_sentence or _OPTION.match(gold):
        return {}
    misses = {CHANGED: _changed(gold), SWAPPED: _swapped(gold), COPIED: _copied(gold, question_in(prompt))}
    if re.fullmatch(r"-?[1-9]\d+", gold):
        misses[SHORTENED] = gold[:-1]
    return {name: miss for name, miss in misses.items() if miss and miss != gold}


def _changed(gold: str) -> str:
    """The first digit changes, because the last may lie within a tolerance."""
    if re.search("[1-9]", gold):
        return re.sub("[1-9]", lambda digit: str(int(digit[0]) % 9 + 1), gold, count=1)
    return "" if "\\" in gold else next(iter(with_last_changed(gold)), "")


def _swapped(gold: str) -> str:
    """Only where order surely matters: it does not in a sum, a product or a list of roots."""
    if parts := re.fullmatch(r"((?:\d+[-/:])*?)(\d+)([-/:])(\d+)", gold):
        return f"{parts[1]}{parts[4]}{parts[3]}{parts[2]}" if int(parts[2]) != int(parts[4]) else ""
    is_a_word = re.fullmatch("[A-Za-z][a-z]{2,}", gold) and gold not in ascii_lowercase
    is_a_code = re.fullmatch(r"-?\w*[A-Za-z]\d\w*", gold)
    return gold[:-2] + gold[-1] + gold[-2] if is_a_word or is_a_code else ""


def _copied(gold: str, question: str) -> str:
    copies = [formula for formula in formulas_to_work_on(question) if copied_formula(formula, tidy(gold), question)]
    return f"${max(copies, key=len)}$" if copies else ""


def meaning(gold: str) -> Hashable:
    """Equal for golds that are plainly the same."""
    return number.value if (number := number_of(gold)) else plain_text(gold) if len(gold) < 200 else gold
