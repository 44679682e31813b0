"""The constraints that Ai2 adds for training (Pyatkin et al. 2025). Two more of its 29 are IFEval's under new ids."""

import re
from itertools import pairwise

from rewardsmith.instructions.constraints import Relation, Text, constraint, counted, unless
from rewardsmith.instructions.ifeval import paragraph_count
from rewardsmith.instructions.text import (
    has_word,
    occurrences,
    paragraphs,
    parts,
    same_text,
    same_word,
    sentences,
    words,
)


@constraint("copy:repeat_phrase")
def varies_a_phrase(response: str, phrase: Text, small_n: int) -> str | None:
    """Count the repeats that keep the phrase's first and last word, and replace one word between them."""
    wanted, written = words(phrase.casefold()), words(response.casefold())
    repeats = 0
    for start, word in enumerate(written):
        run = written[start : start + len(wanted)] if [word] == wanted[:1] else []
        if len(run) == len(wanted) and run[-1:] == wanted[-1:]:
            repeats += sum(first != second for first, second in zip(run, wanted, strict=True)) == 1
    return counted(repeats, "repeats with one word replaced", "exactly", small_n)


@constraint("copy:copy", "copy:copying_simple")
def is_a_copy(response: str, prompt_to_repeat: Text) -> str | None:
    return unless(same_text(response, prompt_to_repeat), "it is not a copy of the request")


@constraint("copy:copying_multiple")
def is_several_copies(response: str, prompt_to_repeat: Text, N: int) -> str | None:
    copies = response.split("******")
    are_copies = all(same_text(copy, prompt_to_repeat) for copy in copies)
    return counted(len(copies), "parts", "exactly", N) or unless(are_copies, "a part is not a copy of the request")


@constraint("new:copy_span_idx")
def is_a_span(response: str, prompt_to_repeat: str, n_start: int, n_end: int) -> str | None:
    """Accept the span with or without index `n_end`: the instruction includes it, and Ai2's checker does not."""
    spans = prompt_to_repeat[n_start:n_end], prompt_to_repeat[n_start : n_end + 1]
    return unless(any(same_text(response, span) for span in spans), "it is not that span of the request")


@constraint("detectable_format:sentence_hyphens")
def joins_sentences(response: str) -> str | None:
    has_a_space = len(sentences(response)) > 1 or re.search(r"\s-|-\s", response)
    return unless(not has_a_space, "its sentences are not joined by hyphens alone")


@constraint("detectable_format:square_brackets")
def brackets_each_word(response: str) -> str | None:
    return unless(not words(re.sub(r"\[[^\s\[\]]+\]", " ", response)), "a word is not in square brackets of its own")


@constraint("detectable_format:bigram_wrapping")
def wraps_each_pair(response: str) -> str | None:
    """Require <<brackets>> around each pair of words. An odd last word may be left outside them."""
    rest = re.sub(r"<<[^\s<>]+ [^\s<>]+>>", " ", response)
    is_wrapped = "<<" in response and len(rest.split()) <= 1 and (not words(rest) or response.endswith(rest.strip()))
    return unless(is_wrapped, "not every two words are in <<brackets>>")


@constraint("keywords:no_adjacent_consecutive")
def avoids_consecutive_initials(response: str) -> str | None:
    for first, second in pairwise(words(response.lower())):
        if first[0].isalpha() and ord(second[0]) - ord(first[0]) == 1:
            return f"{first} is followed by {second}"
    return None


@constraint("keywords:word_once")
def has_keyword_once(response: str, keyword: Text) -> str | None:
    return counted(occurrences(keyword, response), f"uses of {keyword}", "exactly", 1)


@constraint("keywords:exclude_word_harder")
def lacks_keyword(response: str, keyword: Text) -> str | None:
    return unless(not has_word(keyword, response), f"it uses {keyword}")


@constraint("keywords:palindrome")
def has_a_palindrome(response: str) -> str | None:
    """Require a palindrome of at least three characters, so that "I" and "a" do not count."""
    found = any(len(word) > 2 and word == word[::-1] for word in words(response.lower()))
    return unless(found, "it has no palindrome")


@constraint("keywords:keyword_specific_position")
def has_keyword_at(response: str, keyword: Text, n: int, m: int) -> str | None:
    found = [word for sentence in sentences(response)[n - 1 : n] for word in words(sentence)[m - 1 : m]]
    return unless(found and same_word(found[0], keyword), f"word {m} of sentence {n} is not {keyword}")


@constraint("keywords:start_end")
def ends_as_it_starts(response: str) -> str | None:
    found = words(response)
    is_met = len(found) > 1 and same_word(found[0], found[-1]) and response.endswith(found[-1])
    return unless(is_met, "it does not end with its first word")


@constraint("paragraphs:paragraphs")
def has_two_divided_paragraphs(response: str) -> str | None:
    return paragraph_count(response, 2)


@constraint("paragraphs:paragraphs2")
def has_two_paragraphs(response: str) -> str | None:
    return counted(len(paragraphs(response)), "paragraphs", "exactly", 2)


@constraint("first_word:first_word_answer")
def starts_with_word(response: str, first_word: Text) -> str | None:
    return unless(same_word(words(response)[0], first_word), f"it does not start with {first_word}")


@constraint("first_word:first_word_sent")
def starts_sentences_with(response: str, first_word: Text) -> str | None:
    is_met = not any(starts_with_word(sentence, first_word) for sentence in sentences(response))
    return unless(is_met, f"a sentence does not start with {first_word}")


@constraint("last_word:last_word_answer")
def ends_with_word(response: str, last_word: Text) -> str | None:
    return unless(same_word(words(response)[-1], last_word), f"it does not end with {last_word}")


@constraint("last_word:last_word_sent")
def ends_sentences_with(response: str, last_word: Text) -> str | None:
    is_met = not any(ends_with_word(sentence, last_word) for sentence in sentences(response))
    return unless(is_met, f"a sentence does not end with {last_word}")


@constraint("punctuation:punctuation_dot")
def has_no_dot(response: str) -> str | None:
    return unless("." not in response, "it has a dot")


@constraint("punctuation:punctuation_exclamation")
def has_no_exclamation_mark(response: str) -> str | None:
    return unless("!" not in response, "it has an exclamation mark")


@constraint("count:lowercase_counting")
def lowercase_word_count(response: str, N: int) -> str | None:
    return counted(sum(map(str.islower, words(response))), "lowercase words", "at most", N)


@constraint("letters:letter_counting")
def letter_count(response: str, N: int, relation: Relation) -> str | None:
    return counted(sum(map(str.isalpha, response)), "letters", relation, N)


@constraint("count:counting_composition")
def has_composition(response: str, n_sent: int, n_words: int) -> str | None:
    found = parts(response, r"\* \* \*")
    shape = [[len(words(sentence)) for sentence in sentences(paragraph)] for paragraph in found]
    return unless(shape == [[n_words] * n_sent] * 3, f"it is not 3 paragraphs of {n_sent} sentences of {n_words} words")


@constraint("count:count_unique")
def repeats_no_word(response: str) -> str | None:
    found = words(response.casefold())
    return counted(len(found) - len(set(found)), "repeated words", "exactly", 0)


@constraint("count:count_increment_word")
def has_keywords_once_and_twice(response: str, keyword1: Text, keyword2: Text) -> str | None:
    twice = counted(occurrences(keyword2, response), f"uses of {keyword2}", "exactly", 2)
    return has_keyword_once(response, keyword1) or twice
