"""Find the final answer of a response: answer tags, then a box or a marker, then a statement, then the last value."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rewardsmith.answers.values import RETRACTION, SENTENCE_END, Value, candidates, find_values, has_prose

REACH = 4000
"""Characters of prose in which a value is looked for. It keeps the work per completion bounded."""

_BOX_OR_BRACE = re.compile(r"(?P<box>\\(?:boxed|fbox|framebox)\s{0,9}\{)|\\.|(?P<open>\{)|(?P<close>\})")
_MARKER = re.compile(r"(?<!#)####(?!#)([^\n]*)")
_STATEMENT = re.compile(
    r"""
      \banswer\b [*_ ]{0,4} (?:(?:to|for|of|in)\ [^.:\n]{1,60}?\ )?
      (?: (?:is|are|(?:would|should|must|will)\ be)\b [*_ ]{0,4} :? | [:=：] )
    | ^[#*_ ]{0,9} (?:final\ )?answer [*_ ]{0,4} $
    | ^(?-i:A):(?=[^\n]*\s*\Z)
    | 答案(?:是|为|[:：])[:：]?
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_CLAIM = re.compile(r"(?s:\$\$.*?\$\$|\\\[.*?\\\]|\\begin.*?\\end|.)*?(?:[.!?](?=[*_]*\s)|[。\n]|\Z)")
_JUSTIFICATION = re.compile(r"[,;(]?\s*\b(?:because|since|which|as (?!well)|given that|i\.e\.)", re.IGNORECASE)
_LEAD_IN = re.compile(
    r"(?:[\s*_`\"'~≈:]|\b(?:about|approximately|around|roughly|exactly|either|just|simply|therefore|indeed)\b|,)*",
    re.IGNORECASE,
)
_RESULT_FOLLOWS = re.compile(r"(?:=|\b(?:is|are|be|equals?|makes?|gives?|leaves?|gets?))[\s*]*$", re.IGNORECASE)
_DENIAL = re.compile(
    r"(?:\b(?:not|never|nor|(?:rather|other|more|less|greater|fewer) than|instead of|at (?:least|most))|n['’]t)"
    r"(?: be| equal(?: to)?)?[\s*$]*(?:\\[(\[])?\s*$",
    re.IGNORECASE,
)
_SUFFIX = re.compile(r"[ -]?(?:hundred|thousand|[mb]illion|trillion|per ?cent)\b| [A-Za-z][A-Za-z.]*", re.IGNORECASE)
_TAKEN_BACK = re.compile(
    r"[\s*,.—-]*(?:(?:but|oh|hmm+)\b[\s,.]*)?(?:wait|actually|oops|sorry|correction|no(?=[,.!])|(?=that.{1,4}wrong))"
    r"\b(?![\s,.]*let.{1,12}(?:check|verify|confirm))",
    re.IGNORECASE,
)
_PLAIN_NUMBER = r"-?\d+(?:\.\d+)?"
_OR = r"(?:[\s$,]|\\[)\]])*or(?: maybe| perhaps)?(?:[\s$]|\\[(\[])+"
_UNWORKED_SUM = re.compile(r"\(?\$?[\d.,]+(?:\s*(?:[-+*x×÷]|\s/\s|\\times|\\div)\s*\$?[\d.,]+)+\)?")


@dataclass(frozen=True)
class FinalAnswer:
    """What a response commits to."""

    text: str
    """The answer with the words around it, for golds that are words."""
    values: tuple[str, ...]
    """The mathematics in it. Several values are rival candidates, or the parts of one answer."""


def find_final_answer(blocks: Sequence[str], response: str, finished: bool) -> FinalAnswer | None:
    """`blocks` holds the text inside answer tags. A completion that was cut off has no last value."""
    if not blocks:
        return find_marked_answer(response, finished) or (_last_value(response) if finished else None)
    if len(blocks) > 100:
        return None
    answers = [find_marked_answer(block, finished=True) or _read_claim(block) for block in blocks]
    texts = dict.fromkeys(answer.text for answer in answers)
    return FinalAnswer(" or ".join(texts), tuple(value for answer in answers for value in answer.values))


def find_marked_answer(text: str, finished: bool) -> FinalAnswer | None:
    """The answer that a text points out: in a box, after `####`, or in a statement such as "the answer is"."""
    boxes = [box for box in _boxes(text) if box.text and not _is_denied(text, box)]
    marker = _last_marker(text, finished)
    if boxes and (marker is None or marker < boxes[-1].end):
        rivals = _with_unboxed_rivals(text, candidates(text, boxes, len(boxes) - 1))
        return FinalAnswer(" or ".join(dict.fromkeys(rivals)), tuple(rivals))
    if marker is not None:
        return _claim_at(text, marker, finished, _MARKER)
    statements = [statement.end() for statement in _STATEMENT.finditer(text)]
    claims = (_claim_at(text, start, finished, _STATEMENT) for start in statements[:-4:-1])
    # "The answer is correct" after "the answer is 5" comments on the answer and does not replace it.
    found = [claim for claim in claims if claim]
    return next((claim for claim in found if claim.values), found[0] if found else None)


def _boxes(text: str) -> list[Value]:
    """The innermost closed boxes, in order."""
    boxes: list[Value] = []
    open_braces: list[re.Match[str]] = []
    for token in _BOX_OR_BRACE.finditer(text) if "box" in text else ():
        if token.lastgroup in ("box", "open"):
            open_braces.append(token)
        elif token.lastgroup == "close" and open_braces:
            opening = open_braces.pop()
            if opening.lastgroup == "box" and not (boxes and boxes[-1].start > opening.start()):
                boxes.append(Value(text[opening.end() : token.start()].strip(), opening.start(), token.end()))
    return boxes


def _with_unboxed_rivals(text: str, boxes: list[Value]) -> list[str]:
    """Add the 6 of "\\boxed{5} or 6". A fraction beside its decimal is one answer said twice, and is left alone."""
    start, end = boxes[0].start, boxes[-1].end
    before = re.search(rf"(?<![^\s$(])({_PLAIN_NUMBER}){_OR}$", text[max(0, start - 60) : start])
    after = re.match(rf"{_OR}({_PLAIN_NUMBER})(?![\w/%\\]|\.\d| \w)", text[end : end + 60])
    rivals = [found[1] for found in (before, after) if found and re.fullmatch(_PLAIN_NUMBER, boxes[-1].text)]
    return [box.text for box in boxes] + rivals


def _last_marker(text: str, finished: bool) -> int | None:
    """Where the answer after the last `####` starts. A Markdown heading, with words and more text below, is none."""
    end = len(text.rstrip())
    for marker in reversed(list(_MARKER.finditer(text))[-20:]):
        line = marker[1].strip()
        ends_the_text = marker.end() >= end and finished
        if line and not _STATEMENT.search(line) and (ends_the_text or not has_prose(line)):
            return marker.start(1)
    return None


def _claim_at(text: str, start: int, finished: bool, opener: re.Pattern[str]) -> FinalAnswer | None:
    """Read the sentence that starts at `start`, and follow the text around it if that takes it back or hedges."""
    rest = text[start : start + REACH].lstrip(" \t\r\n*_:")
    claim = _CLAIM.match(rest)
    if claim is None or not claim[0].strip() or (claim.end() == len(rest) and not finished and rest[-1] != "\n"):
        return None  # A cut-off "the answer is 4" may have been on its way to 42.
    answer = _read_claim(claim[0])
    after = rest[claim.end() :]
    if retraction := _TAKEN_BACK.match(after):
        revised = _last_value(after[retraction.end() :] if finished else "")
        return revised if revised.values or re.search(r"wrong|incorrect|mistake", after) else answer
    own, later = find_values(claim[0]), find_values(after)
    if finished and later and (not answer.values or _heads_the_working(text[:start], claim[0], after, later)):
        return FinalAnswer(answer.text, _last_value(after).values)
    rivals = _earlier_claims(text[max(0, start - 200) : start], opener)
    if own and later:
        values = find_values(rest)
        rivals += [_with_suffix(rest, value) for value in candidates(rest, values, len(own) - 1) if value not in own]
    return FinalAnswer(answer.text, (*rivals, *answer.values)) if answer.values else answer


def _heads_the_working(opening: str, claim: str, after: str, later: Sequence[Value]) -> bool:
    """Whether "Answer:" is the title of a whole solution, which opens with a step and goes on to further results."""
    is_a_title = re.search(r"(?i:answer)[*_ :]*$", opening[-20:])
    is_a_step = re.search(r"\d[^=]*=", claim) or re.match(r"(?!about|approx|around|exactly)[A-Za-z]{2}", claim)
    return bool(is_a_title and is_a_step) and any("=" in value.text or _is_a_result(after, value) for value in later)


def _earlier_claims(before: str, opener: re.Pattern[str]) -> list[str]:
    """The 5 of "The answer is 5. The answer is 6.": two claims in a row, with no work between them."""
    openings = [found.start(1) if found.lastindex else found.end() for found in opener.finditer(before)]
    if len(openings) < 2:
        return []
    between = before[openings[-2] :]
    values = find_values(between)
    in_a_row = len(values) == 1 and len(between) - values[0].end < 40 and not RETRACTION.search(between)
    return [_with_suffix(between, values[0])] if in_a_row else []


def _read_claim(claim: str) -> FinalAnswer:
    """Read text that is offered as the answer: a bare value, a value with words after it, or a sentence."""
    if len(claim) > REACH:
        return _last_value(claim)
    if not RETRACTION.search(claim) and "\n" not in claim.strip():
        reason = _JUSTIFICATION.search(claim, 1)
        claim = claim[: reason.start()] if reason else claim
    claim = claim.strip().removesuffix(".").strip("*`。 ").removesuffix(".")
    if claim and not has_prose(claim) and ("\n" not in claim or "\\" in claim):
        return FinalAnswer(claim, (claim.removesuffix("!") if re.fullmatch(r"\d{3,}!", claim) else claim,))
    values = _asserted(claim)
    if not values:
        return FinalAnswer(claim, ())
    leads = _LEAD_IN.fullmatch(claim[: values[0].start]) and "\n" not in claim and not RETRACTION.search(claim)
    if leads and not any(_is_a_result(claim, value) for value in values[1:]):
        return FinalAnswer(claim, tuple(_with_suffix(claim, value) for value in candidates(claim, values, 0)))
    return FinalAnswer(claim, _last_value(claim).values)


def _last_value(response: str) -> FinalAnswer:
    text = response.strip()
    if len(text) > REACH:
        text = re.sub(r"^\S*", "", text[-REACH:])
    sentences = [sentence for sentence in SENTENCE_END.split(text) if sentence.strip()]
    words = " ".join(sentences) if all(len(s.split()) < 3 for s in sentences) else sentences[-1]
    if not has_prose(text) and "\n" not in text and not _UNWORKED_SUM.fullmatch(text.removesuffix(".")):
        return _read_claim(text.removesuffix("!"))
    values = _asserted(text)
    if not values:
        return FinalAnswer(words, ())
    # Within the sentence of the last value, bold type singles one out, and an aside in brackets does not count.
    start = max((end.end() for end in SENTENCE_END.finditer(text, 0, values[-1].start)), default=0)
    in_sentence = [index for index, value in enumerate(values) if value.start >= start]
    bold = [index for index in in_sentence if text.count("**", start, values[index].start) % 2]
    outside = [index for index in in_sentence if not _in_an_aside(text[start : values[index].start + 1])]
    chosen = candidates(text, values, (bold or outside or in_sentence)[-1])
    if len(chosen) == 2 and re.fullmatch(r"[^,]*, and [^,]* [a-z]+.*", text[chosen[0].start :]):
        chosen = chosen[1:]  # "She eats 8, and 42 are left" is two clauses. A list of two has no comma.
    if any(_UNWORKED_SUM.fullmatch(value.text) for value in chosen):
        return FinalAnswer(words, ())  # "17 * 23" repeats the problem. Unless it is marked as the answer, it is none.
    return FinalAnswer(words, tuple(_with_suffix(text, value) for value in chosen))


def _asserted(text: str) -> list[Value]:
    """The values that a text stands behind: not those that it denies or asks about."""
    return [value for value in find_values(text) if not _is_denied(text, value) and not _is_asked(text, value)]


def _is_a_result(text: str, value: Value) -> bool:
    return bool(_RESULT_FOLLOWS.search(text[max(0, value.start - 12) : value.start]))


def _is_denied(text: str, value: Value) -> bool:
    return bool(_DENIAL.search(text[max(0, value.start - 30) : value.start]))


def _is_asked(text: str, value: Value) -> bool:
    end = SENTENCE_END.search(text, value.end, value.end + 200)
    return end is not None and end[0] in "?？"


def _in_an_aside(sentence_so_far: str) -> bool:
    plain = sentence_so_far.replace("\\(", "").replace("\\)", "")
    return plain.count("(") > plain.count(")") and bool(re.search(r"\d[^(]*\([^(]*$", plain[-200:]))


def _with_suffix(text: str, value: Value) -> str:
    """Keep the word after a number, which may be a scale ("million") or a unit."""
    suffix = _SUFFIX.match(text, value.end, value.end + 30)
    is_number = re.search(r"(?<![A-Za-z^_])\d$", value.text) and text[value.end - 1].isdigit()
    if suffix and is_number and suffix[0].strip().lower() not in ("or", "and"):
        return f"{value.text} \\text{{{suffix[0].strip(' -.')}}}"
    return value.text
