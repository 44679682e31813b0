"""The `repetition_penalty` reward, which punishes a completion that repeats itself."""

import re

from pydantic import Field, PositiveInt

from rewardsmith.answers.completion import TAG
from rewardsmith.episodes import Episode
from rewardsmith.rewards.base import Grade, Reward, Traits
from rewardsmith.rewards.context import Context

_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_LONGEST_WORD = 24
_LETTER = rf"[^\W{_UNSPACED}]"
# Where spaces do not mark the words: a ruled line, a short stretch of letters, or else a single character. Symbols
# count only in a run, since those of a formula would look like repetition.
_PIECE = re.compile(rf"[-=*─]{{8,120}}|(?<!{_LETTER}){_LETTER}{{1,{_LONGEST_WORD}}}(?!{_LETTER})|\w|\W(?=\W{{3}})")
_CHUNK = re.compile(r"\S+|\n{8}|\s{64}")
_HAS_UNSPACED_SCRIPT = re.compile(f"[{_UNSPACED}]")


class RepetitionPenalty(Reward):
    """The share of word n-grams that repeat an earlier one, times max_penalty."""

    type = "repetition_penalty"

    ngram_size: PositiveInt = Field(3, le=1000)
    """Words in an n-gram. In text without spaces, characters stand in for words."""
    max_penalty: float = Field(-1.0, le=0)
    """The score of a completion that only repeats itself."""

    @property
    def traits(self) -> Traits:
        return Traits(full_marks=0.0, is_penalty=True)

    def grade_one(self, episode: Episode, context: Context) -> Grade:
        words = _words(TAG.sub(" ", episode.completion.text).lower())
        total = len(words) - self.ngram_size + 1
        distinct = {tuple(words[start : start + self.ngram_size]) for start in range(total)}
        repeats = total - len(distinct)
        if repeats <= 0:
            return Grade(0.0, f"no {self.ngram_size}-gram repeats")
        return Grade(self.max_penalty * repeats / total, f"{repeats} of {total} {self.ngram_size}-grams repeat")


def _words(text: str) -> list[str]:
    """Split a text into words. A long run of white space counts as one, so that it can repeat too."""
    words: list[str] = []
    for chunk in _CHUNK.findall(text):
        is_one_word = chunk.isspace() or (len(chunk) <= _LONGEST_WORD and not _HAS_UNSPACED_SCRIPT.search(chunk))
        if is_one_word:
            words.append(chunk)
        else:
            words += _PIECE.findall(chunk)
    return words
