"""Compare answers that are plain text, such as a name, a list of moves or a grid, ignoring their markup."""

import re
import unicodedata

from rewardsmith.answers.completion import Completion
from rewardsmith.answers.languages import BECAUSE, IS
from rewardsmith.answers.marks import REACH
from rewardsmith.answers.mentions import SENTENCE_END, Mention
from rewardsmith.answers.selection import select_answer
from rewardsmith.answers.verdicts import Verdict, compared, unanswered

_TEXT_COMMAND = re.compile(r"\\(?:text[a-z]*|math(?:rm|bf|it|tt)|mbox)\s*\{([^{}]*)\}")
_WRAPPING = re.compile(r"^(?:```\w*\n|[\s*`$]|\\[(\[])++|(?:[\s*`$.!。]|\\[)\]]){1,20}+$")
_QUOTES = str.maketrans('"“”‘’', "'''''")
_PHRASE = re.compile(r"(?m)```\w*\n(?s:(.*?))```|^.{0,300}?\*\*([^*\n]+)(?<!:)\*\*(?!:).*|(.+)")
_LEAD_IN = re.compile(rf"(?i).*(?:{IS}|:(?= )) *")


def match_text(completion: Completion, gold: str, question: str) -> Verdict:
    answer = select_answer(completion, lambda text: find_phrases(text, len(gold.split()) + 1), question)
    expected = plain_text(gold)
    for whole in (answer.text, completion.answer_text):
        if 0 < len(whole) <= 2 * REACH and plain_text(whole) == expected:
            return compared(True, whole, gold)
    if not answer.values:
        return compared(False, answer.text, gold) if answer.text else unanswered(completion)
    offered = "\n".join(dict.fromkeys(answer.values))
    return compared(plain_text(offered) == expected, offered, gold)


def plain_text(text: str) -> str:
    """Normalize a text, so that letter case, spacing, quotes, an article and surrounding markup make no difference."""
    text = _TEXT_COMMAND.sub(r"\1", unicodedata.normalize("NFKC", text)).replace("\\ ", " ")
    text = (_WRAPPING.sub("", text) or text.strip()).casefold().translate(_QUOTES)
    text = re.sub(r"^'([^']*?)\.?'$|^(?:an?|the) (?=\w\w)", r"\1", text)
    text = re.sub(r"(?<![\d.])(\d+)(?:\.0+|(\.\d*[1-9])0+)(?![\d.])", r"\1\2", text)
    lines = (re.sub(r" ?([^\w ]) ?", r"\1", " ".join(line.split())) for line in text.splitlines())
    return "\n".join(filter(None, lines))


def find_phrases(text: str, max_words: int) -> list[Mention]:
    """Find candidate answers: fenced or bold text, what follows an "is" or a colon, or else a whole short line.

    Looking for the gold itself would pay a response that lists every possible answer.
    """
    # Each sentence gets a line of its own, and its reason is blanked out. No position shifts.
    lines = SENTENCE_END.sub("\n", text)
    lines = re.sub(rf",? (?:{BECAUSE}|(?<=, )not ).*", lambda reason: "\n" * len(reason[0]), lines)
    phrases = []
    for match in _PHRASE.finditer(lines):
        start, end = match.span(match.lastindex or 0)
        if match[3] and (lead_in := _LEAD_IN.match(match[3])):
            start += lead_in.end()
        phrase = text[start:end]
        if phrase.strip() and not phrase.rstrip("* ").endswith(":") and not text.startswith("!", end, len(text) - 1):
            phrases.append(Mention(phrase, start, end))
    is_the_whole_text = len(phrases) == 1 and len(lines.strip().splitlines()) == 1
    return [phrase for phrase in phrases if is_the_whole_text or len(phrase.text.split()) <= max_words]
