"""Find the numbers and formulas that a text mentions."""

import re

from rewardsmith.answers.languages import AND, IS, LETTER, OR
from rewardsmith.answers.mentions import Mention, blank

FUNCTIONS = "sqrt|arcsin|arccos|arctan|sinh|cosh|tanh|sin|cos|tan|cot|sec|csc|log|ln|exp|pi"
PLAIN_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
NUMBER_WORDS = (
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve",
    "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen", "twenty",
)  # fmt: skip

_COMMAND = (
    rf"\\(?:text|math|mbox|operatorname|begin|end)[a-z]*\s*\{{[^{{}}]*\}}|\\[A-Za-z]+|(?:{FUNCTIONS})(?!{LETTER})"
)
_ATOM = rf"""(?:
      \d+(?:[.,'’]\d+|[^\S\n]\d{{3}}(?!\d))*(?:[eE][-+]?\d+|\ \d+/\d+|[A-Za-z]{{2,3}}\b|\ [mg](?=\ [-+=]))?
    | (?<![\w.])\.\d+
    | (?!\\(?:q?quad|end))(?:{_COMMAND})\ ?? | (?<![A-Za-z'’])[A-Za-zα-ω](?!{LETTER}|['’])
    | [(\[](?:{_COMMAND}|[^()\[\]\nA-Za-z]|[A-Za-z](?![A-Za-z]{{2}})|\([^()\n]*\))++[)\]]
    | \\?\{{(?:[^{{}}\n]|\{{[^{{}}]*\}})*+\}} | \\?[%$€£¥₹](?![\ .,])|\\?% | [°¢∞√²³¹⁰⁴-⁹⁻¼½¾⅓⅔] )"""
_JOINT = r"(?:\ *(?:[-+*/^_=<>±×÷·−–≤≥≠≈∪∈]|\*\*(?=\d)|&=)\ *[-−]? | \ x\ (?=[$\d]) | :(?=\d) | \ (?=\\[a-z]))"
_VALUE = re.compile(
    rf"""\$\$(?P<a>[^$]+)\$\$ | \\\[(?P<b>(?s:.{{1,1000}}?))\\\] | \\\((?P<c>(?s:.{{1,1000}}?))\\\)
    | (?<![\\\d])\$(?P<d>[^\s$](?:[^$\n]*[^\s$\\=])?)\$(?!\d)
    | (?<!{LETTER})[-−–±]? {_ATOM}
      (?:{_JOINT}?{_ATOM})*""",
    re.VERBOSE,
)
_PROSE_WORD = re.compile(
    r"(?<![A-Za-z\d])(?:[A-Za-z]{4,}|(?i:is|it|or|to|of|in|so|we|he|if|no|and|the|not|are|has|she|for|day|per)\b)"
    r"|[À-ÖØ-öø-ɏ\u0300\u0301\u0308-\u0328ά-ίό-ώ\u0400-\u1cff\u1e00-\u1fff\u3040-\u9fff\uac00-\ud7af]"
)
_DECORATION = re.compile(r"^(?:[\s*`\"]|__)+|(?:[\s*`\".。✓✔✅\ufe0f\U0001f300-\U0001faff]|__){1,20}+$")
_WORDS_AFTER = re.compile(
    rf"(?i)\**(?:[ -](?!{OR}|{AND}|{IS}|(?:in|for|to|at|on|from|with|after)\b){LETTER}+(?:/\w+)?){{1,3}}"
    r"| and a half| ?ล้าน| ?[\u4e00-\u9fff]{1,3}"
)
_IN_WORDS = re.compile(rf"(?i)(?:^\W*|(?:{IS}|\bha(?:s|ve)) \**(?!one\b))({'|'.join(NUMBER_WORDS)})\b(?!-)")


def has_prose(text: str) -> bool:
    return bool(_PROSE_WORD.search(re.sub(_COMMAND, " ", text)))


def find_values(text: str) -> list[Mention]:
    """Find each formula in math delimiters and each run of numbers and symbols. A text without prose is one value."""
    if PLAIN_NUMBER.fullmatch(text):
        return [Mention(text, 0, len(text))]
    bare = _DECORATION.sub("", text)
    if re.fullmatch(r"\\text\w*\{[^{}]*\d[^{}]*\}", bare):
        return find_values(re.sub(r"\\text\w*|[{}]", blank, text))
    is_single = bare.count("{") == bare.count("}") and ("\n" not in bare or "\\begin" in bare) and "?" not in bare
    if bare and is_single and not has_prose(bare) and not _IN_WORDS.match(bare):
        return [Mention(bare, 0, len(text))]
    # GSM8K's calculator notes, a step's or a list's own number, and the 1 of a Japanese rate are not values.
    text = re.sub(r"\$?<<[^<>\n]{1,200}>>|\bStep \d+|(?<!\d)1(?=[日人個].{0,3}\d)", blank, text)
    text = re.sub(r"(?m)^[ *#]*\d+[.)] (?=\S)", blank, text) if re.search(r"\n[ *#]*2[.)] ", text) else text
    values = [
        Mention(match[match.lastindex or 0].strip().rstrip(".,"), *match.span())
        for match in _VALUE.finditer(text)
        if match.lastindex or re.search(r"[\d^+¼½¾⅓⅔∞]|\\(?!text)[a-z]", match[0])
    ]
    if not values and len(text) < 100:
        in_words = _IN_WORDS.finditer(text)
        values = [Mention(str(NUMBER_WORDS.index(match[1].lower())), *match.span(1)) for match in in_words]
    return [_with_its_words(text, value, bare) for value in values if not value.text.endswith("square")]


def _with_its_words(text: str, value: Mention, bare: str) -> Mention:
    """Add a sign or a unit that is spelled out. Words that may belong to the sentence instead go in parentheses."""
    signed = f"-{value.text}" if text.endswith("negative ", 0, value.start) else value.text
    after = _WORDS_AFTER.match(text, value.end, value.end + 60)
    if not after or not re.search(r"(?<![A-Za-z^_])\d\s?(?:\\?%)?$", value.text):
        return value._replace(text=signed)
    words = after[0].strip(" -*")
    is_the_whole_text = bare == text[value.start : after.end()]
    return value._replace(text=f"{signed} {words}" if is_the_whole_text else f"{signed} ({words})")
