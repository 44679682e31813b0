"""Read a multiple-choice row's options and its gold, and find the option that a response chooses."""

import ast
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from string import ascii_uppercase
from typing import Any, NamedTuple

from rewardsmith.answers.completion import Completion
from rewardsmith.answers.gold import with_commas
from rewardsmith.answers.labels import find_letters
from rewardsmith.answers.mentions import Mention, second_guesses
from rewardsmith.answers.phrases import plain_text
from rewardsmith.answers.selection import SOMETHING_ELSE, select_answer
from rewardsmith.answers.verdicts import Verdict, clip, compared, unanswered

CHOICES = "lettered_choices"
"""The name under which rewards find the column that `dataset_choices_column` names."""
_OWN_LETTER = re.compile(r"\(?([A-Za-z]) ?[).:] +")
_JOINS_A_LETTER = re.compile(r"[ *]*[).:,-]?[ *(]*")
_ROWS_SURVEYED = 2000


class Choices(NamedTuple):
    """A multiple-choice row's options, in order."""

    texts: tuple[str, ...]
    labels: tuple[str, ...] = ()
    """The data's own names for the options, such as ARC's 1 to 4. The model is always shown letters."""

    @property
    def letters(self) -> str:
        return ascii_uppercase[: len(self.texts)]

    def shown(self) -> str:
        return "\n".join(f"{letter}. {text}" for letter, text in zip(self.letters, self.texts, strict=True))


def with_choice_gold(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Copy a multiple-choice row's gold to `answer` from the column that ARC, NeMo Gym or HellaSwag uses."""
    if CHOICES in columns and columns.keys().isdisjoint(["answer", "solution"]):
        for name in ("answerKey", "answer_index", "expected_answer", "label"):
            if name in columns:
                return {**columns, "answer": columns[name]}
    return dict(columns)


def read_choices(cell: Any) -> Choices | None:
    """Read a list of texts, ARC's `text` and `label`, or mappings from a label to a text. There must be 2 to 26."""
    if isinstance(cell, str):
        cell = _parsed(cell)
    pairs = _labels_and_texts(cell)
    if not 2 <= len(pairs) <= len(ascii_uppercase) or any(text is None for _, text in pairs):
        return None
    texts = [str(text).strip() for _, text in pairs]
    own_letters = [_OWN_LETTER.match(text) for text in texts]
    if all(own and own[1].upper() == letter for own, letter in zip(own_letters, ascii_uppercase, strict=False)):
        texts = [_OWN_LETTER.sub("", text, count=1) for text in texts]
    return Choices(tuple(texts), tuple(str(label).strip() for label, _ in pairs if label is not None))


def _parsed(text: str) -> Any:
    """Parse a list that a CSV cell holds as JSON, or as Python or numpy prints it. Return None for other text."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(with_commas(text.strip()))
    return None


def _labels_and_texts(cell: Any) -> list[tuple[Any, Any]]:
    if isinstance(cell, Mapping) and isinstance(cell.get("text"), list):
        return list(zip(cell.get("label") or [None] * len(cell["text"]), cell["text"], strict=False))
    if isinstance(cell, Mapping):
        return [(label, text) for label, text in cell.items() if text is not None]
    pairs: list[tuple[Any, Any]] = []
    for item in cell if isinstance(cell, list | tuple) else ():
        if isinstance(item, Mapping):
            pairs += [(item.get("label"), item["text"])] if "text" in item else _labels_and_texts(item)
        else:
            pairs.append((None, item))
    return pairs


def _readings(gold: object, choices: Choices) -> dict[str, int]:
    """Return the option that a gold names under each way to read it that fits, the likeliest first."""
    if isinstance(gold, float) and gold.is_integer():
        gold = int(gold)
    text = "" if gold is None else str(gold).strip()
    lettered = re.fullmatch(r"\(?([A-Za-z])[).]?|\(?([A-Z])[).:] .*", text, re.DOTALL)
    number = int(text) if re.fullmatch("[0-9]{1,3}", text) else -1
    found = {
        "label": choices.labels.index(text) if text in choices.labels and isinstance(gold, str) else -1,
        "letter": ord(lettered[1].upper()) - ord("A") if lettered and lettered[1] else -1,
        "index": number if isinstance(gold, int) else -1,
        "text": _index_of_text(text, choices),
        "index as text": number,
        "index from 1": number - 1,
        "letter and text": ord(lettered[2]) - ord("A") if lettered and lettered[2] else -1,
    }
    return {reading: index for reading, index in found.items() if 0 <= index < len(choices.texts)}


def _index_of_text(text: str, choices: Choices) -> int:
    if text in choices.texts:
        return choices.texts.index(text)
    plain = [plain_text(option) for option in choices.texts]
    return plain.index(plain_text(text)) if text and plain.count(plain_text(text)) == 1 else -1


def survey_readings(golds: Iterable[object], choices_cells: Iterable[object]) -> str:
    """Return the reading of a column's golds that fits most rows. A lone 2 may be an index, or an option's text."""
    fitting: Counter[str] = Counter(dict.fromkeys(("label", "letter", "index", "text", "index as text"), 0))
    for gold, cell in islice(zip(golds, choices_cells, strict=True), _ROWS_SURVEYED):
        choices = read_choices(cell)
        fitting.update(_readings(gold, choices).keys() if choices else ())
    return fitting.most_common(1)[0][0]


def right_option(gold: object, choices: Choices, reading: str = "") -> int | None:
    """Return the index of the option that a gold names, or None. `reading` comes from `survey_readings`.

    A number is read only as the rest of its column is, since another reading would name a wrong option.
    """
    readings = _readings(gold, choices)
    if reading in readings:
        return readings[reading]
    if reading.startswith("index") and not isinstance(gold, str):
        return None
    if reading.startswith("index"):
        readings = {name: index for name, index in readings.items() if not name.startswith("index")}
    return next(iter(readings.values()), None)


def match_choice(completion: Completion, choices: Choices, right: int, question: str) -> Verdict:
    """Accept the right option's letter, its text, or both. Options with the same text count as the same answer."""
    offered = _offered(completion, choices, question)
    if not offered:
        return unanswered(completion, f"choice among A to {choices.letters[-1]}")
    accepted = {
        letter for letter, text in zip(choices.letters, choices.texts, strict=True) if text == choices.texts[right]
    }
    return compared(
        accepted.issuperset(offered), " or ".join(offered), clip(f"{choices.letters[right]} ({choices.texts[right]})")
    )


def _offered(completion: Completion, choices: Choices, question: str) -> list[str]:
    whole = completion.answer_text
    if len(whole) == 1 and whole in choices.letters:
        return [whole]
    index = _index_of_text(whole, choices) if 1 < len(whole) <= 2 * max(map(len, choices.texts)) + 20 else -1
    if index >= 0 and whole.strip("().* ") not in tuple(choices.letters):
        return [choices.letters[index]]
    find = partial(_find_options, choices=choices)
    chosen = select_answer(completion, find, question).values
    return list(dict.fromkeys([*chosen, *second_guesses(whole, find)])) if chosen else []


def _find_options(text: str, choices: Choices) -> list[Mention]:
    """Find the letters in a text or, if it has none, the options' texts. The A of "vitamin A" is skipped."""
    by_text = _find_texts(text, choices)
    mentions = []
    for letter in find_letters(text, choices.letters, several=False):
        if any(span.start <= letter.start < span.end and span.end - span.start > 1 for span in by_text):
            continue
        joint = _JOINS_A_LETTER.match(text, letter.end)
        named = next((span for span in by_text if joint and span.start == joint.end()), None)
        agrees = not named or choices.texts[ord(named.text) - ord("A")] == choices.texts[ord(letter.text) - ord("A")]
        mentions.append(Mention(letter.text if agrees else SOMETHING_ELSE, letter.start, (named or letter).end))
    return mentions or by_text


def _find_texts(text: str, choices: Choices) -> list[Mention]:
    """Find the options' texts, longest first, so that "New York City" is not read as "New York"."""
    lowered = text.lower() if len(text.lower()) == len(text) else text
    mentions: list[Mention] = []
    for option, letter in sorted(zip(choices.texts, choices.letters, strict=True), key=lambda pair: -len(pair[0])):
        option = option.lower().removesuffix(".")
        if not option or option not in lowered:
            continue
        for found in re.finditer(rf"(?<![\w/^−-])(?<!\d[.,]){re.escape(option)}(?![\w/^]|[.,]\d)", lowered):
            if not any(other.start < found.end() and found.start() < other.end for other in mentions):
                mentions.append(Mention(letter, *found.span()))
    return sorted(mentions, key=lambda mention: mention.start)
