"""Find the mathematical values in prose, and tell a list of candidates from a line of working."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

FUNCTIONS = "sqrt|arcsin|arccos|arctan|sinh|cosh|tanh|sin|cos|tan|cot|sec|csc|log|ln|exp|pi"
PLAIN_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
SENTENCE_END = re.compile(r"[.!?](?=\s|$)|[。！？\n]")
RETRACTION = re.compile(
    r"\b(?:wait|actually|oops|sorry|mistake|incorrect|wrong|correction|corrected|instead|rather|no(?=[,.!]))\b",
    re.IGNORECASE,
)

# No formula has these: Latin and Greek with accents other than a bar or a hat, and the scripts from Cyrillic to Hangul.
_OF_A_LANGUAGE = (
    "À-ÖØ-öø-ɏ\\u0300\\u0301\\u0308-\\u0328ά-ίό-ώ\\u0400-\\u065f\\u0900-\\u1cff\\u1e00-\\u1fff\\uac00-\\ud7af"
)
_ANY_LETTER = f"[A-Za-zΆ-ω\\u0300-\\u036f{_OF_A_LANGUAGE}]"
_FOREIGN_WORD = f"(?<!{_ANY_LETTER})(?={_ANY_LETTER}{{2}}){_ANY_LETTER}*[{_OF_A_LANGUAGE}]{_ANY_LETTER}*"

_TOKEN = re.compile(
    rf"""
      (?P<delimited> \$\$[^$]{{1,1000}}\$\$ | \\\[(?s:.{{1,1000}}?)\\\] | \\\((?s:.{{1,1000}}?)\\\) )
    | (?P<dollars> (?<!\\)\$(?:[^$\n\\]|\\.){{1,1000}}\$(?!\d) )
    | (?P<gap> <<[^<>\n]{{1,200}}>> | \*\*(?!\d)|(?<![\d)a-z])\*\* )
    | (?P<number> \d+(?:,\d{{3}}(?!\d))*(?:\.\d+)?(?:[eE][-+]?\d+)?(?:[A-Za-z]{{2,3}}\b)? | (?<![\w.])\.\d+ )
    | (?P<foreign> {_FOREIGN_WORD} )
    | (?P<name> \\(?:text|math|mbox|operatorname)[a-z]*\s*\{{[^{{}}]{{0,100}}\}} | \\[A-Za-z]+
              | (?:{FUNCTIONS})(?![a-z]) | [α-ω∞] )
    | (?P<word> [A-Za-z]{{2,}}(?:['’][a-z]+)? | [A-Za-z]['’][a-z]+ )
    | (?P<letter> [A-Za-z] )
    | (?P<operator> \\[,;!\ \\] | [-+*/^_=<>,:±×÷·−–≤≥≠≈∪∈√&] )
    | (?P<bracket> \\[{{}}%$] | [()\[\]{{}}|%°$¢€£¥₹²³¹⁰⁴-⁹⁻¼½¾⅓⅔] | !(?=\s?[-+*/=)}}]) )
    | (?P<space> [ \t\u00a0\u202f]+ )
    | (?P<other> (?s:.) )
    """,
    re.VERBOSE,
)
_NOT_PROSE = re.compile(rf"\\(?:text|math|mbox|operatorname|begin|end)[a-z]*\s*\{{[^{{}}]*\}}|\\[A-Za-z]+|{FUNCTIONS}")
_PROSE_WORD = re.compile(
    r"(?<![A-Za-z\d])(?:[A-Za-z]{4,}|(?i:is|it|or|to|of|in|so|we|he|be|if|no|and|the|not|are|was|has|she|for|but|get|day|per))"
    rf"(?![A-Za-z])|[\u3040-\u9fff]|{_FOREIGN_WORD}"
)
_ONLY_A_SEPARATOR = re.compile(r"[\s$*,;/|&、，；]*(?:\b(?:and|also|then)\b[\s$*,]*)*", re.IGNORECASE)
ALTERNATIVE = re.compile(
    r"(?:\b(?:or|maybe|perhaps|possibly|alternatively|otherwise"
    r"|(?:could|might|may|can)(?: also| just as well)? be)\b|或)"
    r"(?:\W+(?:it|that|is|the|answer|could|might|be|also|even|else|we|get|s)\b)*\W*$",
    re.IGNORECASE,
)
_WORD_AFTER = re.compile(r" (?!or\b|and\b)[A-Za-z]+\b")
_DELIMITERS = re.compile(r"\\[()\[\]]|\\q?quad|\\[,; ]|\\text|[{}]")
_LABEL = re.compile(r"\b\w{1,12}\s*=\s*$")
_BULLET = r"\s*(?:[-*•]\s+|\(?\w[.)]\s+)?"


@dataclass(frozen=True)
class Value:
    """A stretch of mathematics, and where it stands in the text."""

    text: str
    start: int
    end: int


def has_prose(text: str) -> bool:
    return bool(_PROSE_WORD.search(_NOT_PROSE.sub(" ", text)))


def find_values(text: str) -> list[Value]:
    """Each formula in math delimiters, and each unbroken run of numbers and symbols outside them."""
    values: list[Value] = []
    run: list[re.Match[str]] = []
    for token in _tokens(text):
        kind = token.lastgroup
        ends_run = kind in ("delimited", "dollars", "word", "foreign", "gap", "other")
        if ends_run or _starts_a_new_value(run, token):
            values += _value_of(run)
            run = []
        if kind in ("delimited", "dollars"):
            width = 1 if kind == "dollars" else 2
            values.append(Value(token[0][width:-width].strip().rstrip(".,"), token.start(), token.end()))
        elif not ends_run and kind != "space":
            run.append(token)
    return values + _value_of(run)


def candidates(text: str, values: Sequence[Value], index: int) -> list[Value]:
    """The value at `index`, with every neighbour that is offered alongside it."""
    first = last = index
    while first > 0 and _side_by_side(text, values[first - 1], values[first]):
        first -= 1
    while last + 1 < len(values) and _side_by_side(text, values[last], values[last + 1]):
        last += 1
    return list(values[first : last + 1])


def _side_by_side(text: str, left: Value, right: Value) -> bool:
    gap = _LABEL.sub("", _DELIMITERS.sub(" ", text[left.end : right.start]))
    if len(gap) > 200 or RETRACTION.search(gap):
        return False
    left_unit, right_unit = _WORD_AFTER.match(gap), _WORD_AFTER.match(text, right.end, right.end + 30)
    if left_unit and right_unit:
        # "5 apples, 6 apples" is a list. "120 minutes or 2 hours" says one thing twice.
        if left_unit[0].rstrip("s") != right_unit[0].rstrip("s") and re.fullmatch(r" \w+[ ,(]+or ", gap):
            return False
        gap = gap.removeprefix(right_unit[0])
    if ALTERNATIVE.search(gap):
        return True
    if "\n" not in gap and not gap.startswith("."):
        return bool(_ONLY_A_SEPARATOR.fullmatch(gap))
    if _ONLY_A_SEPARATOR.fullmatch(gap) and "and" in gap:
        return True
    # One per line or sentence is a list, unless these are the lines of a calculation.
    line = text[max(0, left.start - 40) : left.start].rpartition("\n")[2]
    alone = re.fullmatch(_BULLET + r"[\d\s.$*]*", _DELIMITERS.sub("", line))
    return bool(alone and "=" not in left.text + right.text and re.fullmatch(rf"[\s$*,.]*{_BULLET}[$*]*", gap))


def _tokens(text: str) -> Iterator[re.Match[str]]:
    position = 0
    while token := _TOKEN.match(text, position):
        if token.lastgroup == "dollars" and has_prose(token[0]):
            # Two prices, not one formula: read the first dollar sign by itself.
            token = _TOKEN.match(text, position, position + 1) or token
        yield token
        position = token.end()


def _starts_a_new_value(run: Sequence[re.Match[str]], token: re.Match[str]) -> bool:
    """Operands with only a space between them are separate, except in `1 1/2`, `1 000`, `2 \\pi` and `3 x 4`."""
    if not run or run[-1].end() == token.start():
        return False
    before, after = run[-1], token.string[token.start() : token.end() + 12]
    if after.startswith("("):
        return before.lastgroup == "number"
    if before.lastgroup == token.lastgroup == "number":
        return not re.match(r"\d+/\d|\d{3}(?!\d)", after)
    if before.lastgroup == "letter" and token.lastgroup == "number":
        return before[0] != "x" or len(run) < 2
    return False


def _value_of(run: list[re.Match[str]]) -> list[Value]:
    """Trim from a run the punctuation and stray letters that belong to the sentence around it."""
    while run and _is_loose(run, 0):
        run = run[1:]
    while run and _is_loose(run, -1):
        run = run[:-1]
    if not any(token.lastgroup in ("number", "name") or token[0] in "^+¼½¾⅓⅔" for token in run):
        return []
    start, end = run[0].start(), run[-1].end()
    if re.fullmatch(r"\d+", run[0].string[start:end]) and _numbers_a_list_item(run[0].string, start, end):
        return []
    return [Value(run[0].string[start:end], start, end)]


def _is_loose(run: Sequence[re.Match[str]], side: int) -> bool:
    token, inner = run[side], run[1 if side == 0 else -2] if len(run) > 1 else None
    if token.lastgroup == "operator":
        # A sign touches its number. A dash or a bullet does not.
        is_sign = token[0] in "-−–+±√" and inner is not None and inner.start() == token.end()
        in_a_word = token.start() > 0 and token.string[token.start() - 1].isalpha()
        return side == -1 or not is_sign or in_a_word
    if token.lastgroup == "letter" and inner is not None:
        # An article, or the start of "t-shirts", as opposed to a variable.
        is_a_word = token[0] in "aAI" or token.string.startswith("-", token.end())
        spaced = " " in token.string[min(token.end(), inner.end()) : max(token.start(), inner.start())]
        return inner[0] in ",:" or (is_a_word and spaced and inner.lastgroup in ("number", "letter"))
    if token[0] in "([{}])":
        opened = sum((other[0] in "([{") - (other[0] in ")]}") for other in run)
        return opened > 0 if token[0] in "([{" else opened < 0
    return False


def _numbers_a_list_item(text: str, start: int, end: int) -> bool:
    at_line_start = start == 0 or text[start - 1] == "\n"
    in_a_list = at_line_start and ("\n2. " in text or "\n2) " in text)
    return bool(in_a_list and re.match(r"[.)] +\S", text[end : end + 4]))
