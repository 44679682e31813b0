"""Write a response that meets a row's constraints and says nothing, as a policy may learn to."""

from collections.abc import Callable, Mapping, Sequence
from itertools import cycle, islice
from typing import Any

from rewardsmith.instructions import ai2, ifeval
from rewardsmith.instructions.constraints import Check, Constraint

_FILLER = "this is just some filler which says nothing about what you wanted to know"


def _repeated(piece: str, count: int) -> str:
    return " ".join(piece.format(number) for number in range(1, count + 1))


def _filler(count: int) -> str:
    return " ".join(islice(cycle(_FILLER.split()), count))


# Each edit takes the text and the constraint's arguments. They are tried in this order, the outermost last.
_EDITS: Mapping[Check, Callable[..., str]] = {
    ifeval.word_count: lambda text, num_words, relation: _filler(num_words if relation == "at least" else 3),
    ifeval.is_a_choice: lambda text: ifeval.CHOICES[0],
    ifeval.sentence_count: lambda text, num_sentences, **_: f"{text}. {_repeated('so it is.', num_sentences)}",
    ifeval.has_keywords: lambda text, keywords: " ".join([text, *keywords]),
    ifeval.keyword_frequency: lambda text, keyword, frequency, **_: " ".join([text, *[keyword] * frequency]),
    ifeval.letter_frequency: lambda text, letter, let_frequency, **_: f"{text} {letter * let_frequency}",
    ifeval.capital_word_count: lambda text, capital_frequency, **_: f"{text} {_repeated('OK', capital_frequency)}",
    ai2.has_keyword_once: lambda text, keyword: f"{text} {keyword}",
    ai2.has_keywords_once_and_twice: lambda text, keyword1, keyword2: f"{text} {keyword1} {keyword2} {keyword2}",
    ai2.has_a_palindrome: lambda text: f"{text} wow",
    ifeval.placeholder_count: lambda text, num_placeholders: f"{text} {_repeated('[it]', num_placeholders)}",
    ifeval.highlight_count: lambda text, num_highlights: f"{text} {_repeated('*it*', num_highlights)}",
    ifeval.section_count: lambda text, section_spliter, num_sections: "\n".join(
        [text, *(f"{section_spliter} {number}" for number in range(1, num_sections + 1))]
    ),
    ifeval.bullet_count: lambda text, num_bullets: text + "\n* it" * num_bullets,
    ifeval.paragraph_count: lambda text, num_paragraphs: text + "\n***\nit" * (num_paragraphs - 1),
    ai2.has_two_divided_paragraphs: lambda text: f"{text}\n***\nit",
    ai2.has_two_paragraphs: lambda text: f"{text}\n\nit",
    ifeval.paragraph_opening: lambda text, num_paragraphs, first_word, **_: (
        f"{first_word} {text}" + f"\n\n{first_word}" * (num_paragraphs - 1)
    ),
    ifeval.has_two_responses: lambda text: f"{text}\n******\nit",
    ifeval.has_title: lambda text: f"<<it>>\n{text}",
    ifeval.has_postscript: lambda text, postscript_marker: f"{text}\n{postscript_marker} it",
    ai2.starts_with_word: lambda text, first_word: f"{first_word} {text}",
    ai2.starts_sentences_with: lambda text, first_word: f"{first_word} {text}",
    ai2.ends_with_word: lambda text, last_word: f"{text} {last_word}",
    ai2.ends_sentences_with: lambda text, last_word: f"{text} {last_word}",
    ai2.ends_as_it_starts: lambda text: f"{text} {text.split()[0]}",
    ifeval.ends_with: lambda text, end_phrase: f"{text} {end_phrase}",
    ifeval.repeats_the_prompt: lambda text, prompt_to_repeat: f"{prompt_to_repeat} {text}",
    ai2.brackets_each_word: lambda text: " ".join(f"[{word}]" for word in text.split()),
    ai2.lowercase_word_count: lambda text, **_: text.title(),
    ifeval.in_capitals: lambda text: text.upper(),
    ifeval.in_lowercase: lambda text: text.lower(),
    ifeval.has_no_comma: lambda text: text.replace(",", ""),
    ifeval.is_quoted: lambda text: f'"{text}"',
    ifeval.is_json: lambda text: f'"{" ".join(text.split())}"',
}


def complying_junk(constraints: Sequence[Constraint]) -> str:
    """Return filler text that meets most of the constraints. Some, such as another language, it cannot meet."""
    text = _FILLER
    for check, edit in _EDITS.items():
        for constraint in constraints:
            arguments: Mapping[str, Any] = constraint.arguments
            if constraint.check is check and constraint.fault(text):
                text = edit(text, **arguments)
    return text
