"""Parse a mathematical answer's outer shape: its lists, sets, tuples, intervals, unions and named values."""

import re
from dataclasses import dataclass
from typing import Final

_BRACKET = r"(?P<open>\\begin\{\w+\}|\\langle|\\\{|[(\[{])|(?P<close>\\end\{\w+\}|\\rangle|\\\}|[)\]}])"
_LIST_SEPARATOR = r"(?:[,;]\s*)?\b(?:or|and)\b|[,;]"
_NAME = re.compile(
    r"(?:\\text\s*\{[^{}]*\}|[A-Za-z]{3,}(?: \w+)*|(?:\\angle |\\triangle )?[A-Z]{2,3}|\\?[A-Za-z]+(?<!\\pi))"
    r"(?:_\{[^{}]*\}|_\w)?\s*(?:\^\{-1\}|')?(?:\((?P<arguments>[\w\s,]+)\))?"
)
_QUALIFIER = re.compile(
    r"[,(]?\s*(?:\\text\s*\{\s*[,(]?\s*)?\b(?:for (?:all|some|any|every)|where)\b.*"
    r"|(?<=.)(?:,\s*|\s*\()(?:\\forall )?[a-z]\s*\\in\s*(?:\\mathbb\s*\{?[A-Z]\}?|[ZNR])(?:[_^]\{?[+*]\}?)?\)?$"
    r"|\s\([kmn]\s*(?:\\ge|>)\s*\d\)$"
    r"|^\\text\s*\{\s*(?:only|all|about|approximately)\s*\}|^(?:\\approx|=)"
)


@dataclass(frozen=True)
class Expression:
    latex: str


@dataclass(frozen=True)
class Named:
    """A value with a name, as in `x = 2`, `f(n) = 2n`, `x \\in [0, 1]` or `Maximum: 2`."""

    name: str
    arguments: tuple[str, ...]
    value: Final["Shape"]  # Not a bare string: Python 3.11 fails on that in a verifier loaded outside sys.modules.


@dataclass(frozen=True)
class Ordered:
    """A tuple, a vector, an interval or a ratio. `brackets` is "()", "[)" and so on, or ":"."""

    brackets: str
    items: tuple["Shape", ...]


@dataclass(frozen=True)
class Unordered:
    """A set or a bare list. `joiner` is "or", "and", "," or, for a set in braces, "{}"."""

    joiner: str
    items: tuple["Shape", ...]


@dataclass(frozen=True)
class SetOperation:
    operator: str
    items: tuple["Shape", ...]


Shape = Expression | Named | Ordered | Unordered | SetOperation


def read_shape(latex: str) -> Shape:
    """Parse tidied LaTeX into a tree of shapes, whose leaves are single expressions."""
    text = _QUALIFIER.sub("", latex.strip()).strip() or latex
    cases = split(text, r"\bor\b|;")
    if len(cases) > 1 and all(len(split(case, "=")) > 2 and "," in case for case in cases):
        return Unordered("or", _shapes([case.strip(", ") for case in cases]))  # x = 1, y = 2 or x = 3, y = 4
    items = [] if re.fullmatch(r"-?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?", text) else split(text, _LIST_SEPARATOR)
    if len(items) > 1 or (_expand_signs(text) != [text] and not text.startswith("\\{")):
        joiner = next((word for word in ("or", "and") if re.search(rf"\b{word}\b", text)), ",")
        return Unordered(joiner, _shapes([signed for item in items for signed in _expand_signs(item)]))
    return _read_item(text)


def split(text: str, separator: str) -> list[str]:
    """Split at the separators that stand outside every bracket."""
    pieces, start, depth = [], 0, 0
    for token in re.finditer(rf"{_BRACKET}|{separator}", text):
        if token.lastgroup in ("open", "close"):
            depth += 1 if token.lastgroup == "open" else -1
        elif depth == 0:
            pieces.append(text[start : token.start()])
            start = token.end()
    return [piece.strip() for piece in [*pieces, text[start:]] if piece.strip()]


def _read_item(text: str) -> Shape:
    left, *right = split(text, r"=|\\in(?![a-z])|(?<=[A-Za-z]{2}):|(?<=[A-Za-z]{3} \d):") or [text]
    if right and not re.search(r"[<>]|\\[lg]e\b", left):
        if name := _NAME.fullmatch(left):
            arguments = tuple(re.findall(r"\w+", name["arguments"] or ""))
            return Named(re.sub(r"\(.*|\\text|[{}\s]", "", left), arguments, read_shape(right[-1]))
        if isinstance(_read_item(left), Ordered):
            return read_shape(right[-1])  # (x, y) = (1, 2)
    for operator, pattern in (("union", r"\\cup(?![a-z])"), ("minus", r"\\setminus|-(?=\s*\\\{)")):
        if len(parts := split(text, pattern)) > 1:
            return SetOperation(operator, _shapes(parts))
    if len(terms := split(text, ":")) > 1:
        return Ordered(":", _shapes(terms))
    return _read_enclosed(text) or Expression(text)


def _read_enclosed(text: str) -> Shape | None:
    brackets = list(re.finditer(_BRACKET, text))
    if len(brackets) < 2 or brackets[0].start() > 0 or brackets[-1].end() < len(text):
        return None
    depth = 0
    for bracket in brackets[:-1]:
        depth += 1 if bracket.lastgroup == "open" else -1
        if depth <= 0:
            return None
    opening, closing, inside = brackets[0][0], brackets[-1][0], text[brackets[0].end() : brackets[-1].start()]
    if re.fullmatch(r"\\begin\{[pb]?matrix\}", opening):
        rows = [split(row, "&") for row in split(inside, r"\\\\")]
        if len(rows) == 1 or all(len(row) == 1 for row in rows):
            return Ordered("()", _shapes([cell for row in rows for cell in row]))
        return Ordered("()", tuple(Ordered("()", _shapes(row)) for row in rows))
    if opening in ("\\{", "{"):
        if builder := re.fullmatch(r"\s*[a-z]\s*(?:\\in\s*\\mathbb\{R\}\s*)?[|:](.*)", inside):
            return read_shape(builder[1])
        if len(sides := split(inside, "[|:]")) == 2:
            return read_shape(f"{sides[0]}, {sides[1]}")  # Its general member, as in {5k | k in Z}.
        return Unordered("{}", _shapes([signed for item in split(inside, "[,;]") for signed in _expand_signs(item)]))
    items = split(inside, "[,;]")
    if len(items) < 2 or opening.startswith("\\begin"):
        return None
    return Ordered("()" if opening == "\\langle" else opening + closing, _shapes(items))


def _expand_signs(text: str) -> list[str]:
    """Return both readings of a value with a plus-or-minus sign, or else just the value."""
    if not re.search(r"\\(?:pm|mp)(?![a-z])", text):
        return [text]
    return [re.sub(r"\\mp(?![a-z])", other, re.sub(r"\\pm(?![a-z])", sign, text)) for sign, other in ("+-", "-+")]


def _shapes(texts: list[str]) -> tuple[Shape, ...]:
    return tuple(read_shape(text) for text in texts)
