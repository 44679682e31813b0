"""Choose the answer in a text that does not mark one: first a sentence, and then a mention in it."""

import re
from bisect import bisect
from collections.abc import Sequence

from rewardsmith.answers.languages import BECAUSE, IS, SO
from rewardsmith.answers.mentions import MARKUP, SENTENCE_END, WORD, Mention, are_alternatives, blank, is_emphasized

_CONCLUSION = re.compile(rf"(?i)\W*{SO}")
_REASON = re.compile(f"(?i){BECAUSE}")
_CALCULATES = re.compile(r"(?:=|\b(?:equals|makes|gives)|>>)\W*$")
_ASSERTS = re.compile(rf"(?i)(?:{IS}|:){MARKUP}*$")


class Prose:
    """A text's mentions, by sentence. `is_claim` says that the whole text is offered as the answer, as in tags."""

    def __init__(self, text: str, mentions: Sequence[Mention], question: str, is_claim: bool) -> None:
        self.text, self.mentions, self.question, self.is_claim = text, mentions, question, is_claim
        self.given_numbers = set(re.findall(r"\d+(?:\.\d+)?", question.replace(",", "")))
        asking = SENTENCE_END.split(re.sub(r"[?？][^?？]*$", "", question).rstrip(". \n"))[-1]
        self.asked_words = set(WORD.findall(asking.lower()))
        self.results = [mention for mention in mentions if self._is_a_result(mention)]
        # A sentence runs on into a formula that is displayed on a line of its own.
        joined = re.sub(r"(?<=[:\w])\s+(?=\\\[|\$\$)", blank, text)
        starts = [0, *(end.end() for end in SENTENCE_END.finditer(joined))]
        self.sentences: dict[int, list[Mention]] = {}
        for mention in mentions:
            self.sentences.setdefault(starts[bisect(starts, mention.start) - 1], []).append(mention)

    def main_mention(self) -> Mention:
        start = self._main_sentence()
        return max(reversed(self.sentences[start]), key=lambda mention: self._rank(mention, start))

    def _main_sentence(self) -> int:
        """Return the start of the last sentence that offers an answer, unless working follows; else of the last one."""
        starts = self.sentences.keys()
        first, last = min(starts), max(starts)
        overlap = {start: self._overlap(SENTENCE_END.split(self.text[start:], maxsplit=1)[0]) for start in starts}
        emphasized = [start for start in starts if any(is_emphasized(self.text, m) for m in self.sentences[start])]
        concluding = [start for start in starts if _CONCLUSION.match(self.text, start)]
        opening = [first] if self.is_claim or overlap[first] > overlap[last] else []
        start = max(emphasized + concluding + opening, default=last)
        is_bare = not WORD.search(self.text, 0, self.sentences[start][0].start)
        if overlap[last] > overlap[start] and not self.is_claim and not is_bare:
            return last
        # Later results are not further working if they are a check that ends in a given number, or a list of examples.
        later = [result for result in self.results if result.start > self.sentences[start][-1].start]
        is_up_front = start == first and start in emphasized and (overlap[first] or is_bare or not self.asked_words)
        goes_on = later and _number(later[-1]) not in self.given_numbers and not is_up_front
        return last if goes_on and not are_alternatives(self.text, *self.mentions[-2:]) else start

    def _rank(self, mention: Mention, start: int) -> tuple[int, ...]:
        sentence, lead_in = self.sentences[start], self.text[max(0, mention.start - 30) : mention.start]
        before = re.sub(r"\\[()]", "", self.text[start : mention.start + 1])
        is_an_aside = before.count("(") > before.count(")") and mention is not sentence[0]
        is_a_reason = bool(_REASON.search(self.text, sentence[0].end, max(mention.start, sentence[0].end)))
        worked_out = next((result for result in reversed(self.results) if result.start <= sentence[-1].start), None)
        return (
            is_emphasized(self.text, mention),
            not is_an_aside and not (is_a_reason and self.is_claim),
            worked_out is not None and _number(mention) == _number(worked_out),
            self.is_claim and mention is self.mentions[0] and not WORD.search(self.text[: mention.start]),
            not is_a_reason,
            not mention.text.isalpha(),
            _number(mention) not in self.given_numbers and (len(mention.text) < 6 or mention.text not in self.question),
            bool(_ASSERTS.search(lead_in)),
            self._overlap(self.text[max(start, mention.start - 12) : mention.end + 12]),
        )

    def _is_a_result(self, mention: Mention) -> bool:
        is_an_equation = re.search(r"=[^=a-z]*\d[^=]*$", mention.text) and mention.text not in self.question
        return bool(is_an_equation or _CALCULATES.search(self.text, max(0, mention.start - 30), mention.start))

    def _overlap(self, words: str) -> int:
        return len(self.asked_words.intersection(WORD.findall(words.lower())))


def _number(mention: Mention) -> str:
    """Return the digits after a mention's last equals sign, or its text if it has no digits there."""
    return re.sub(r"\(.*|[^\d./]", "", mention.text.rpartition("=")[2]) or mention.text
