"""Read and compare the unit after a value. It may be left out, but two units must agree: 5 cm is not 5 m."""

import re
from fractions import Fraction
from string import ascii_lowercase

_PREFIXES = {"": "", "k": "kilo", "c": "centi", "m": "milli", "mega": "mega", "g": "giga", "n": "nano"}
_METRIC = (
    "m meter metre", "g gram", "l liter litre", "s sec second", "j joule", "w watt", "n newton", "v volt", "b byte",
    "pa pascal", "hz hertz", "mol mole", "cal calorie",
)  # fmt: skip
_OTHER_MEASURES = (
    "inch inches in", "ft foot feet", "yd yard", "mi mile", "lb pound", "oz ounce", "gal gallon", "min minute",
    "h hr hour", "day", "week", "month", "yr year", "dollar usd", "cent penny pennies", "euro eur", "deg degree",
    "°c celsius", "°f fahrenheit", "kelvin k", "amp ampere a", "coulomb c", "ohm",
)  # fmt: skip
_DIRECTIONS = (
    "increase rise gain profit growth more higher up above", "decrease drop loss decline fewer less lower down below",
    "north", "south", "east", "west", "bc bce", "ad ce", "clockwise", "counterclockwise", "early", "late",
)  # fmt: skip
_MEASURES = {word: line.split()[0] for line in _OTHER_MEASURES for word in line.split()} | {
    (name if index > 0 else symbol) + word: symbol + line.split()[0]
    for line in _METRIC
    for index, word in enumerate(line.split())
    for symbol, name in _PREFIXES.items()
}
_DIRECTION_OF = {word: line.split()[0] for line in _DIRECTIONS for word in line.split()}
_SCALES = {
    word: Fraction(scale)
    for scale, words in {
        "1/1000": "thousandth", "1/100": "hundredth", "1/10": "tenth", "12": "dozen", "1e2": "hundred 百",
        "1e3": "thousand tausend mille mil тысяч тысячи тыс 千", "1e4": "万 萬", "1e5": "lakh 十万",
        "1e6": "million millionen mio millón millones milhões млн миллион миллиона миллионов 百万 ล้าน",
        "1e7": "crore 千万", "1e8": "亿 億", "1e9": "billion milliard milliarden млрд", "1e12": "trillion 万亿",
    }.items()
    for word in words.split()
}  # fmt: skip
_SCALE = re.compile(rf"({'|'.join(sorted(_SCALES, key=len, reverse=True))})s?(?![a-zа-я克米瓦卡焦分])")
_UNIT_REWRITES = (
    (r"\b(?:square|sq) (\w+)|(\w+) squared", r"\1\2^2"), (r"\b(?:cubic|cu) (\w+)|(\w+) cubed", r"\1\2^3"),
    (r"\bmph\b", "mi h"), (r"\bkph\b", "km h"), (r"\bdeg(?:rees?)? (?=[cf]\b)", "deg °"),
    (r"\^-1|(?<=\^)-|\b(?:per|of|an?|the|each|old)\b(?<!^a)", ""),
)  # fmt: skip
# Words that change the number before them, or offer another.
_NOT_UNITS = re.compile(
    r"\b(?:or|not|maybe)\b|^(?:and|plus|minus|remainder|squared|cubed|factorial|hal(?:f|ves))\b|^.?半"
)
_UNIT = re.compile(
    r"""
    (?<=[\d})%a-z€£])
    (?: \s*\^\\circ\s*(?P<scale>\\text\s*\{\s*[CF]\s*\}|[CF])?
      | \s*(?P<text>(?:\\text\s*\{[^\d{}]*\}\s*(?:\^\{?-?[123]\}?)?\s*(?:/|\\cdot)?\s*){1,3})
      | (?<=[\d}%€£])\s+\((?P<aside>[^\W\d_][^\d\\()=<>+*]*(?:\^\{?[23]\}?[^\d()]*)?)\)
      | (?<=[\d}%])(?P<space>\s*/?)(?P<words>[^\W\d_][^\d\\{}()\[\]=<>+*^,_-]*(?:\^\{?-?[123]\}?)?)
    )$
    """,
    re.VERBOSE,
)

Unit = frozenset[str]
"""A unit is the set of its words, each in a standard spelling."""


def split_unit(text: str) -> tuple[str, Fraction, Unit]:
    """Split tidied text into its value, the factor of a word such as "million", and its unit."""
    unchanged = text, Fraction(1), Unit()
    match = _UNIT.search(text, max(0, len(text) - 100))
    if match is None or (match["words"] and not _reads_as_a_unit(match["words"], bool(match["space"]), text)):
        return unchanged
    written = match["text"] or match["aside"] or match["words"] or f"deg {match['scale'] or ''}"
    written = re.sub(r"\bM(?=[A-Z][a-z]?\b)", "mega", re.sub(r"\\text|\\cdot|[/.]", " ", written))
    words = " ".join(re.sub(r"[{}]", "", written).lower().split()).replace(" ^", "^").replace("per cent", "percent")
    if _NOT_UNITS.match(words) or (_NOT_UNITS.search(words) and not match["aside"]):
        return unchanged
    scale = _SCALE.match(words)
    words = words[scale.end() :] if scale else words
    for pattern, replacement in _UNIT_REWRITES:
        words = re.sub(pattern, replacement, words)
    unit = Unit(map(_unit_word, words.split()))
    if match["aside"]:  # It may only describe the value, so the words that we do not know are ignored.
        unit = Unit(word for word in unit if _is_known(word))
    return text[: match.start()].strip(), _SCALES[scale[1]] if scale else Fraction(1), unit


def same_unit(gold: Unit, answer: Unit) -> bool:
    """Return whether two units agree. One may say more than the other, as "kg of rice" does, but km is not km/h."""
    directions = Unit(_DIRECTION_OF.values())
    pairs = ((gold & directions, answer & directions), (gold - directions, answer - directions))
    lacks_a_measure = answer - directions - {"dollar", "deg"} and any(map(_is_known, gold - directions - answer))
    return not lacks_a_measure and all(one <= other or other <= one for one, other in pairs)


def _unit_word(word: str) -> str:
    name, caret, power = word.partition("^")
    singular = name if name in _MEASURES or name in _DIRECTION_OF else name.removesuffix("s")
    return _DIRECTION_OF.get(singular) or _MEASURES.get(singular, singular) + caret + power


def _is_known(word: str) -> bool:
    return word.partition("^")[0] in _MEASURES or word in _DIRECTION_OF or word == "percent"


def _reads_as_a_unit(letters: str, spaced: bool, text: str) -> bool:
    """Tell a unit from variables: 2kg, 2m/s and 3 apples have units, but 2x and 3 ab are products."""
    first = re.split(r"[ /^]", letters)[0]
    if len(first) == 1 and first.isascii():
        is_set_off = spaced or letters.startswith(("m/s", "g/"))
        is_algebra = re.search(r"[A-Za-z] |[+=]", text.replace("\\times ", ""))
        return is_set_off and first in "mgshlLJNVWKAC" and not is_algebra
    if first in ascii_lowercase and first != "st":  # abc, xyz
        return False
    is_listed = first.lower().removesuffix("s") in _MEASURES and first not in ("mn", "nm", "kn")
    return is_listed or first in ("st", "nd", "rd", "th") or not first.isascii() or len(first) > (2 if spaced else 3)
