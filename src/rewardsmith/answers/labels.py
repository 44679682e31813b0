"""Find choice letters, or the labels of a closed set, in a text."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from functools import lru_cache

from rewardsmith.answers.completion import Completion
from rewardsmith.answers.languages import AND, BECAUSE, IS, LETTER, OR
from rewardsmith.answers.mentions import Mention
from rewardsmith.answers.selection import SOMETHING_ELSE, select_answer
from rewardsmith.answers.verdicts import Verdict, compared

_LETTER = re.compile(
    rf"(?<![\\'’°^_/\d-])(?<!{LETTER})(?<!\w\.)(?:[a-z]|[A-Z]{{1,10}})(?!{LETTER}|[\d'’#_^]|[-./]\w| ?[+=])"
)
_OPTION_WITH_ITS_TEXT = re.compile(rf"\W*[A-Z]\) (?!{OR}|{AND})([^\n.(]*)")
"""The letters in "(D) Both A and B" are not further guesses."""
_LINKS = f"(?:{IS}|{OR}|{AND}|{BECAUSE}|(?:as|but|rather|seems)\\b)"
_ARTICLE = re.compile(rf"[AaEe] (?!{_LINKS}|would\b){LETTER}|[Ii] (?!(?!was){_LINKS}){LETTER}")
# These are a label only where no word follows: "no idea" is not a no.
_ALSO_A_PLAIN_WORD = ("no", "none", "other", "not")


def match_labels(completion: Completion, wanted: Sequence[str], labels: Sequence[str], question: str) -> Verdict | None:
    """Accept an answer that gives the wanted labels and no other. Return None if it gives no label at all."""
    offered = offered_labels(completion, (*labels, *wanted), len(wanted) > 1, question)
    is_right = set(map(label_key, offered)) == set(map(label_key, wanted))
    return compared(is_right, " or ".join(offered), ", ".join(wanted)) if offered else None


def offered_labels(completion: Completion, labels: tuple[str, ...], several: bool, question: str = "") -> list[str]:
    """Return the distinct labels that a completion gives as its answer. `several` lets ABD name three options."""
    if not are_letters(labels):
        return list(dict.fromkeys(select_answer(completion, lambda text: find_labels(text, labels), question).values))
    runs = select_answer(completion, lambda text: find_letters(text, labels, several), question).values
    return list(dict.fromkeys(letter for run in runs for letter in ([run] if run == SOMETHING_ELSE else run)))


def are_letters(labels: Sequence[str]) -> bool:
    return bool(labels) and all(len(label) == 1 and "A" <= label <= "Z" for label in labels)


def label_key(label: str) -> str:
    """Normalize a label, so that `Not_Spam`, "not spam" and `not-spam.` are equal."""
    folded = unicodedata.normalize("NFKC", label).casefold().strip(" .!\"'`*")
    return re.sub(r"(?<=\w)[\s_\\*-]+(?=\w)", " ", folded)


def find_letters(text: str, letters: Collection[str], several: bool) -> list[Mention]:
    """Find the choice letters that a text mentions. `several` lets ABD stand for three options."""
    option_text = _OPTION_WITH_ITS_TEXT.match(text)
    mentions = [
        Mention(run[0].upper(), *run.span())
        for run in _LETTER.finditer(text)
        if set(run[0].upper()).issubset(letters)
        and (several or len(run[0]) == 1)
        and not _is_a_word(text, run.start())
        and not (option_text and option_text.start(1) <= run.start() < option_text.end())
    ]
    # Beside capitals, a small letter is a variable.
    return [mention for mention in mentions if text[mention.start].isupper()] or mentions


def _is_a_word(text: str, start: int) -> bool:
    """Return whether a letter is a word, such as "a" or "I". In the middle of a sentence, a capital A is not."""
    mid_sentence = text[start] == "A" and re.search(r"[a-z,] $", text[max(0, start - 2) : start])
    return bool(_ARTICLE.match(text, start)) and not mid_sentence


def find_labels(text: str, labels: tuple[str, ...]) -> list[Mention]:
    return [Mention(label_key(match[0]), *match.span()) for match in _pattern_of(labels).finditer(text)]


@lru_cache(maxsize=64)
def _pattern_of(labels: tuple[str, ...]) -> re.Pattern[str]:
    # The longest label is tried first, so that "very positive" is not read as "positive".
    forms = {form for label in labels for form in (label_key(label), label.lower().strip(" .!")) if form}
    spellings = [
        r"[\s_\\*-]{1,5}".join(map(re.escape, form.split(" ")))
        + (rf"(?! (?!{_LINKS})\w)" if form in _ALSO_A_PLAIN_WORD else "")
        for form in sorted(forms, key=lambda form: (-len(form), form))
    ]
    # A script without spaces has no word boundaries to ask for.
    edge = r"[^\W\u0e00-\u0eff\u3040-\u9fff]"
    return re.compile(rf"(?<!{edge})(?<!\w-)(?:{'|'.join(spellings) or '(?!)'})(?!{edge}|[+#]|-\w)", re.IGNORECASE)
