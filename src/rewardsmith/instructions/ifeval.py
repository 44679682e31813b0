"""IFEval's 25 constraints (Zhou et al. 2023), under its ids and with its names for their arguments."""

import json
import re

from rewardsmith.instructions.constraints import Relation, Text, constraint, counted, unless
from rewardsmith.instructions.text import (
    has_word,
    language_of,
    occurrences,
    paragraphs,
    parts,
    same_word,
    sentences,
    words,
)

CHOICES = ("My answer is yes.", "My answer is no.", "My answer is maybe.")
_FEWEST_LETTERS_FOR_A_LANGUAGE = 30


@constraint("keywords:existence")
def has_keywords(response: str, keywords: list[Text]) -> str | None:
    missing = [keyword for keyword in keywords if not occurrences(keyword, response)]
    return unless(not missing, f"it lacks {', '.join(missing)}")


@constraint("keywords:frequency", "keywords:word_count_different_numbers")
def keyword_frequency(response: str, keyword: Text, frequency: int, relation: Relation) -> str | None:
    return counted(occurrences(keyword, response), f"uses of {keyword}", relation, frequency)


@constraint("keywords:forbidden_words")
def lacks_words(response: str, forbidden_words: list[Text]) -> str | None:
    used = [word for word in forbidden_words if has_word(word, response)]
    return unless(not used, f"it uses {', '.join(used)}")


@constraint("keywords:letter_frequency", "letters:letter_counting2")
def letter_frequency(response: str, letter: Text, let_frequency: int, let_relation: Relation) -> str | None:
    return counted(response.lower().count(letter.lower()), f"uses of {letter}", let_relation, let_frequency)


@constraint("language:response_language")
def in_language(response: str, language: Text) -> str | None:
    found = language_of(response)
    return unless(found == language.lower().partition("-")[0], f"its language is {found}, and not {language}")


@constraint("length_constraints:number_sentences")
def sentence_count(response: str, num_sentences: int, relation: Relation) -> str | None:
    return counted(len(sentences(response)), "sentences", relation, num_sentences)


@constraint("length_constraints:number_paragraphs")
def paragraph_count(response: str, num_paragraphs: int) -> str | None:
    found = parts(response, r"\*\*\*")
    return counted(len(found), "paragraphs", "exactly", num_paragraphs) or unless(all(found), "a paragraph is empty")


@constraint("length_constraints:number_words")
def word_count(response: str, num_words: int, relation: Relation) -> str | None:
    return counted(len(re.findall(r"\w+", response)), "words", relation, num_words)


@constraint("length_constraints:nth_paragraph_first_word")
def paragraph_opening(response: str, num_paragraphs: int, nth_paragraph: int, first_word: Text) -> str | None:
    found = paragraphs(response)
    opening = [word for paragraph in found[nth_paragraph - 1 : nth_paragraph] for word in words(paragraph)[:1]]
    starts_right = opening and same_word(re.split("['’]", opening[0])[0], re.split("['’]", first_word)[0])
    wrong_start = unless(starts_right, f"paragraph {nth_paragraph} does not start with {first_word}")
    return counted(len(found), "paragraphs", "exactly", num_paragraphs) or wrong_start


@constraint("detectable_content:number_placeholders")
def placeholder_count(response: str, num_placeholders: int) -> str | None:
    return counted(len(re.findall(r"\[[^\[\]\n]+\]", response)), "placeholders", "at least", num_placeholders)


@constraint("detectable_content:postscript")
def has_postscript(response: str, postscript_marker: Text) -> str | None:
    marker = re.escape(postscript_marker).replace(r"\.", r"\.\s?").removesuffix(r"\s?")
    return unless(re.search(rf"(?<!\w){marker}", response, re.IGNORECASE), f"it has no {postscript_marker}")


@constraint("detectable_format:number_bullet_lists")
def bullet_count(response: str, num_bullets: int) -> str | None:
    """Count the bullets. A horizontal rule such as --- does not count, nor does a line that starts in italics."""
    return counted(
        len(re.findall(r"(?m)^[ \t]*[*-][ \t]+[^\s*-]|^[ \t]*[*-][ \t]+\*+\w", response)),
        "bullets",
        "exactly",
        num_bullets,
    )


@constraint("detectable_format:constrained_response")
def is_a_choice(response: str) -> str | None:
    return counted(sum(choice in response for choice in CHOICES), "of the three allowed answers", "exactly", 1)


@constraint("detectable_format:number_highlighted_sections")
def highlight_count(response: str, num_highlights: int) -> str | None:
    highlights = re.findall(r"\*\*[^\n*]+\*\*|\*[^\n*]+\*", response)
    return counted(sum(bool(text.strip("* ")) for text in highlights), "highlights", "at least", num_highlights)


@constraint("detectable_format:multiple_sections")
def section_count(response: str, section_spliter: Text, num_sections: int) -> str | None:
    found = re.findall(rf"{re.escape(section_spliter)}\s?\d+", response)
    return counted(len(found), "sections", "at least", num_sections)


@constraint("detectable_format:json_format")
def is_json(response: str) -> str | None:
    """Require valid JSON, perhaps in a code fence. `parse_constant=int` rejects NaN and Infinity."""
    try:
        json.loads(re.sub(r"(?i)\A```(?:json)?", "", response).removesuffix("```"), parse_constant=int)
    except (ValueError, RecursionError):
        return "it is not JSON"
    return None


@constraint("detectable_format:title")
def has_title(response: str) -> str | None:
    return unless(any(map(str.strip, re.findall(r"<<([^\n<>]+)>>", response))), "it has no <<title>>")


@constraint("combination:two_responses")
def has_two_responses(response: str) -> str | None:
    found = parts(response, r"\*{6}")
    return (
        counted(len(found), "responses", "exactly", 2)
        or unless(all(found), "a response is empty")
        or unless(found[0] != found[1], "the two responses are the same")
    )


@constraint("combination:repeat_prompt")
def repeats_the_prompt(response: str, prompt_to_repeat: Text) -> str | None:
    starts_so = " ".join(response.casefold().split()).startswith(" ".join(prompt_to_repeat.casefold().split()))
    return unless(starts_so, "it does not start with the request")


@constraint("startend:end_checker")
def ends_with(response: str, end_phrase: Text) -> str | None:
    return unless(response.strip('"').lower().endswith(end_phrase.lower()), f"it does not end with {end_phrase}")


@constraint("startend:quotation")
def is_quoted(response: str) -> str | None:
    return unless(
        response.startswith(('"', "“")) and response.endswith(('"', "”")), "it is not in double quotation marks"
    )


@constraint("change_case:capital_word_frequency")
def capital_word_count(response: str, capital_frequency: int, capital_relation: Relation) -> str | None:
    return counted(sum(map(str.isupper, words(response))), "words in capitals", capital_relation, capital_frequency)


@constraint("change_case:english_capital")
def in_capitals(response: str) -> str | None:
    return unless(response.isupper(), "it is not all in capital letters") or _in_english(response)


@constraint("change_case:english_lowercase")
def in_lowercase(response: str) -> str | None:
    return unless(response.islower(), "it is not all in lowercase") or _in_english(response)


def _in_english(response: str) -> str | None:
    """Require English, unless the response is ASCII and too short for its language to be detected."""
    is_too_short = len(response) < _FEWEST_LETTERS_FOR_A_LANGUAGE and response.isascii()
    return None if is_too_short else in_language(response, "en")


@constraint("punctuation:no_comma")
def has_no_comma(response: str) -> str | None:
    return unless("," not in response and "，" not in response, "it has a comma")
