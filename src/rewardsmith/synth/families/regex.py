"""Verify answers that are codes of a fixed form, such as dates, phone numbers and ids. They are compared as text."""

import re
import string
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rewardsmith.answers.completion import Completion
from rewardsmith.answers.gold import gold_text, stated_answer
from rewardsmith.answers.mentions import Mention
from rewardsmith.answers.selection import SOMETHING_ELSE, select_answer
from rewardsmith.answers.verdicts import Verdict, compared
from rewardsmith.synth.family import Family, with_last_changed
from rewardsmith.synth.spec import Spec

MAX_CODE_LENGTH = 200
_MAX_FORMS = 16
_CALENDAR = (
    r"[0-9]{4}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12][0-9]|3[01])",
    r"(?:[01][0-9]|2[0-3]):[0-5][0-9]",
    r"(?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]",
)
# Ever coarser ways to split a code into tokens: digits and letters apart, together, and whole words with their dots.
_TOKENIZERS = (
    re.compile(r"([0-9]+)|([^\W\d_]+)|.", re.DOTALL),
    re.compile(r"([^\W_]+)|.", re.DOTALL),
    re.compile(r"(\w+(?:[-.+/]\w+)*)|.", re.DOTALL),
)
_CASE_IS_STYLE = re.compile(r"(?:#|0x)[0-9a-f]+|(?=.*[a-f])[-:0-9a-f]{12,}|[0-9:]+ ?[ap]m", re.IGNORECASE)
_PLAIN_WORD = re.compile(r"(?:[A-Z]?[a-z]+)?")
_HEX_LETTER_RANGES = ("abcdef", "ABCDEF")
_LETTER_RANGES = (string.ascii_lowercase, string.ascii_uppercase)

Form = tuple[str | int, ...]
"""A code's tokens: punctuation as it is, and each run of digits or letters as the number of its regex group."""


@dataclass(frozen=True)
class RegexSpec(Spec):
    pattern: str
    """The regular expression that finds codes in an answer. The code that the answer gives must equal the gold."""
    ignore_case: bool
    """Whether letter case makes no difference, as in hexadecimal digits."""

    def compare(self, completion: Completion, gold: object, question: str) -> Verdict | None:
        code = stated_answer(gold_text(gold))
        if not 0 < len(code) <= MAX_CODE_LENGTH:
            return None
        offered = self._offered(completion, code, question)
        if not offered:
            return Verdict(False, "the answer has nothing of the gold's form")
        return compared(offered == [self._folded(code)], " or ".join(offered), code)

    def check_shape(self, completion: Completion) -> Verdict:
        offered = self._offered(completion, None)
        if len(offered) == 1 and offered != [SOMETHING_ELSE]:
            return Verdict(True, "the answer is one match of the pattern")
        return Verdict(False, "the answer is not one match of the pattern")

    def _offered(self, completion: Completion, gold: str | None, question: str = "") -> list[str]:
        """Return the distinct codes that a completion gives as its answer."""
        wanted = self.pattern
        if gold is not None:
            wanted = f"{re.escape(gold)}|{self.pattern}"
        # A match must not be part of a longer code: not 01770 in 01770-1234, or in 1.01770.
        whole_code = re.compile(
            rf"(?<![^\W\u3040-\u9fff])(?<!\w[-./:@+])(?:{wanted})(?![^\W\u3040-\u9fff]|[-./:@+]\w)",
            re.IGNORECASE if self.ignore_case else re.NOFLAG,
        )

        def find(text: str) -> list[Mention]:
            # A pattern for H2O or a3f9 would also match the words of the sentence around it.
            return [
                Mention(self._folded(match[0]), *match.span())
                for match in whole_code.finditer(text)
                if match[0] == gold or not _PLAIN_WORD.fullmatch(match[0])
            ]

        return list(dict.fromkeys(select_answer(completion, find, question).values))

    def _folded(self, code: str) -> str:
        return code.lower() if self.ignore_case else code


class Regex(Family):
    name = "regex"
    phrasings = ("`{}`", "\\boxed{{{}}}", "The value you asked for is {}.")

    def reads(self, gold: str) -> bool:
        code = stated_answer(gold)
        words = re.findall(r"(?<!\S)[^\W\d_]+[,.!?]?(?!\S)", code)
        return 0 < len(code) <= MAX_CODE_LENGTH and "\n" not in code and len(words) <= 2

    def confidence(self, golds: Sequence[str]) -> float:
        codes = [stated_answer(gold) for gold in golds if self.reads(gold)]
        return sum(len(group) for group in _by_form(codes).values() if len(group) > 1) / len(golds)

    def induce(self, golds: Sequence[str]) -> RegexSpec:
        codes = [stated_answer(gold) for gold in golds if self.reads(gold)]
        for pattern in _CALENDAR:
            if codes and all(re.fullmatch(pattern, code) for code in codes):
                return RegexSpec(pattern, False)
        forms = sorted(_by_form(codes).items(), key=lambda pair: (-len(pair[0]), str(pair[0])))
        ignore_case = bool(codes) and all(map(_CASE_IS_STYLE.fullmatch, codes))
        pattern = "|".join(_form_pattern(form, tokenized) for form, tokenized in forms)
        return RegexSpec(pattern, ignore_case)

    def near_misses(self, answer: str, spec: Spec) -> list[str]:
        misses = [*with_last_changed(answer), answer[:-1]]
        if answer[-1].isalnum():
            misses.append(answer + answer[-1])
        return misses

    def malformed(self, answer: str) -> Mapping[str, str]:
        middle = len(answer) // 2
        garbled = "~".join(answer[: middle + 1]) + "~"
        return {"words": "I have nothing", "too long": answer + "9x" * MAX_CODE_LENGTH, "garbled": garbled}


def is_a_code(gold: str) -> bool:
    """Return whether a gold has only one right spelling. A name or a word has others that are just as right."""
    if re.search(r'\w\(.*\)|^\w+ --?\w|"', gold):
        return False  # A line of a program, a command, or JSON.
    return bool(re.search(r"\d|\w[@_:/]+\w|\w\.\w\w|^#|^[A-Z]{2,}(?:-[A-Z]+)*$", stated_answer(gold)))


def _by_form(codes: Sequence[str]) -> dict[Form, list[list[str]]]:
    """Group the tokenized codes by form, and keep the commonest. The finest tokenizer that gives few forms is used."""
    few_forms = min(3, 1 + len(codes) // 5)
    for tokenizer in _TOKENIZERS:
        groups: dict[Form, list[list[str]]] = defaultdict(list)
        for code in codes:
            tokens = list(tokenizer.finditer(code))
            form = tuple(token.lastindex or token[0] for token in tokens)
            groups[form].append([token[0] for token in tokens])
        if len(groups) <= few_forms:
            break
    commonest = sorted(groups, key=lambda form: (-len(groups[form]), str(form)))[:_MAX_FORMS]
    return {form: groups[form] for form in commonest}


def _form_pattern(form: Form, tokenized: list[list[str]]) -> str:
    """Write a regular expression for the codes of one form, a token at a time."""
    pieces = []
    for index, part in enumerate(form):
        seen = {tokens[index] for tokens in tokenized}
        example = min(seen)
        is_punctuation = isinstance(part, str)
        # A prefix such as INV is fixed. Digits that never changed, such as a year, may still change in new golds.
        is_fixed = len(seen) == 1 and len(tokenized) >= 5 and not example.isdigit()
        if is_punctuation or is_fixed:
            pieces.append(re.escape(example).replace("\\-", "-").replace("\\ ", " "))
            continue
        characters = "".join(seen)
        pieces.append(_character_class(set(characters)) + _quantifier(seen))
        if not characters.isalnum():
            pieces.append(r"(?<=\w)")  # The token must not end in punctuation, such as a sentence's full stop.
    return "".join(pieces)


def _quantifier(tokens: set[str]) -> str:
    shortest = min(map(len, tokens))
    longest = max(map(len, tokens))
    if shortest < longest:
        return f"{{{shortest},{longest}}}"
    if longest > 1:
        return f"{{{longest}}}"
    return ""


def _character_class(seen: set[str]) -> str:
    """Widen the characters that were seen to whole ranges, such as 0-9, a-f or A-Z."""
    others = seen.difference(string.digits, string.ascii_letters)
    punctuation = "".join(re.escape(character) for character in sorted(others) if not character.isalnum())
    if any(map(str.isalnum, others)):
        return f"[\\w{punctuation}]"
    is_hexadecimal = seen.issubset(string.hexdigits) and not seen.isdisjoint(string.digits)
    letter_ranges = _HEX_LETTER_RANGES if is_hexadecimal else _LETTER_RANGES
    used_ranges = [characters for characters in (string.digits, *letter_ranges) if not seen.isdisjoint(characters)]
    spans = "".join(f"{characters[0]}-{characters[-1]}" for characters in used_ranges)
    return f"[{spans}{punctuation}]"
