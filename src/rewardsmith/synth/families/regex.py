"""Codes with a fixed form, such as dates, phone numbers and ids. They are compared as text."""

import re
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
# Ever coarser ways to cut a code into runs: digits and letters apart, together, and whole words with their dots.
_CUTS = (
    re.compile(r"([0-9]+)|([^\W\d_]+)|.", re.DOTALL),
    re.compile(r"([^\W_]+)|.", re.DOTALL),
    re.compile(r"(\w+(?:[-.+/]\w+)*)|.", re.DOTALL),
)
_CASE_IS_STYLE = re.compile(r"(?:#|0x)[0-9a-f]+|(?=.*[a-f])[-:0-9a-f]{12,}|[0-9:]+ ?[ap]m", re.IGNORECASE)
_PLAIN_WORD = re.compile(r"(?:[A-Z]?[a-z]+)?")
_RANGES = ("0123456789", "abcdef", "abcdefghijklmnopqrstuvwxyz", "ABCDEF", "ABCDEFGHIJKLMNOPQRSTUVWXYZ")

Form = tuple[str | int, ...]
"""A code's punctuation as it is, and each run as the number of its kind."""


@dataclass(frozen=True)
class RegexSpec(Spec):
    pattern: str
    """What is looked for in an answer, besides the row's gold. The one that is given must be the gold exactly."""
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
        fits = len(offered) == 1 and offered != [SOMETHING_ELSE]
        return Verdict(fits, f"the answer is {'' if fits else 'not '}one match of the pattern")

    def _offered(self, completion: Completion, gold: str | None, question: str = "") -> list[str]:
        # A match is no part of a longer code: not 01770 in 01770-1234, or in 1.01770.
        spellings = self.pattern if gold is None else f"{re.escape(gold)}|{self.pattern}"
        whole = re.compile(
            rf"(?<![^\W\u3040-\u9fff])(?<!\w[-./:@+])(?:{spellings})(?![^\W\u3040-\u9fff]|[-./:@+]\w)",
            re.IGNORECASE * self.ignore_case,
        )

        def find(text: str) -> list[Mention]:
            # A pattern for H2O or a3f9 would also take the words of the sentence around it.
            matches = (each for each in whole.finditer(text) if each[0] == gold or not _PLAIN_WORD.fullmatch(each[0]))
            return [Mention(self._folded(each[0]), *each.span()) for each in matches]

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
        return RegexSpec("|".join(_pattern(form, runs) for form, runs in forms), ignore_case)

    def near_misses(self, answer: str, spec: Spec) -> list[str]:
        return [*with_last_changed(answer), answer[:-1], answer + answer[-1] * answer[-1].isalnum()]

    def malformed(self, answer: str) -> Mapping[str, str]:
        middle = len(answer) // 2
        garbled = "~".join(answer[: middle + 1]) + "~"
        return {"words": "I have nothing", "too long": answer + "9x" * MAX_CODE_LENGTH, "garbled": garbled}


def is_a_code(gold: str) -> bool:
    """A name or a word is not: it has other spellings that are just as right."""
    if re.search(r'\w\(.*\)|^\w+ --?\w|"', gold):
        return False  # A line of a program, a command, or JSON.
    return bool(re.search(r"\d|\w[@_:/]+\w|\w\.\w\w|^#|^[A-Z]{2,}(?:-[A-Z]+)*$", stated_answer(gold)))


def _by_form(codes: Sequence[str]) -> dict[Form, list[list[str]]]:
    """The commonest forms, each with its codes' runs, under the finest cut that leaves few forms."""
    for cut in _CUTS:
        groups: dict[Form, list[list[str]]] = defaultdict(list)
        for code in codes:
            runs = list(cut.finditer(code))
            groups[tuple(run.lastindex or run[0] for run in runs)].append([run[0] for run in runs])
        if len(groups) <= min(3, 1 + len(codes) // 5):
            break
    return dict(sorted(groups.items(), key=lambda pair: (-len(pair[1]), str(pair[0])))[:_MAX_FORMS])


def _pattern(form: Form, codes: list[list[str]]) -> str:
    pieces = []
    for place, part in enumerate(form):
        runs = {code[place] for code in codes}
        # A prefix such as INV is fixed. Digits that never changed, such as a year, may yet.
        if isinstance(part, str) or (len(runs) == 1 and len(codes) >= 5 and not min(runs).isdigit()):
            pieces.append(re.escape(min(runs)).replace("\\-", "-").replace("\\ ", " "))
            continue
        least, most = min(map(len, runs)), max(map(len, runs))
        count = f"{{{least},{most}}}" if least < most else f"{{{most}}}" if most > 1 else ""
        ending = "" if "".join(runs).isalnum() else r"(?<=\w)"
        pieces.append(_character_class(set("".join(runs))) + count + ending)
    return "".join(pieces)


def _character_class(seen: set[str]) -> str:
    ranges = [each for each in _RANGES if seen & set(each)]
    is_hexadecimal = seen <= set("0123456789abcdefABCDEF") and _RANGES[0] in ranges
    ranges = [each for each in ranges if len(each) != (26 if is_hexadecimal else 6)]
    others = seen.difference(*_RANGES)
    spans = ["\\w"] if any(map(str.isalnum, others)) else [f"{each[0]}-{each[-1]}" for each in ranges]
    return f"[{''.join(spans)}{''.join(re.escape(each) for each in sorted(others) if not each.isalnum())}]"
