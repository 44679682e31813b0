"""The words, in many languages, that signal an answer. Other languages are read by marks and position alone."""

import re

ANSWER_WORDS = (
    "answer", "antwort", "réponse", "respuesta", "resposta", "risposta", "antwoord", "odpowiedź", "cevap", "jawaban",
    "jibu", "đáp án", "ответ", "відповідь", "答案", "答え", "答", "정답", "คำตอบ", "उत्तर", "উত্তর", "సమాధానం",
)  # fmt: skip

LETTER = r"[^\W\d_\u0e00-\u0eff\u3040-\u9fff]"
"""A letter of a script that puts spaces between its words."""


def any_of(words: str) -> str:
    return rf"(?:(?<!{LETTER})(?:{words})(?!{LETTER}))"


IS = any_of("is|it's|are|was|were|ist|lautet|sind|est|sont|es|é|è|ni|是|为|為|は|คือ")
OR = any_of("or|maybe|perhaps|alternatively|could be|might be|oder|ou|o|oppure|или|au|或者?|または|か$|หรือ")
AND = any_of("and|und|et|y|e|и|和")
NOT = any_of(r"not|\w+n['’]t|never|nor|neither|than|instead of|rule out|such as|nicht|pas|no es|не|不是")
SO = any_of("so|therefore|thus|hence|daher|somit|donc|ainsi|por lo tanto|portanto|quindi|итак|因此|所以|したがって")
BECAUSE = any_of("because|since|though|although|weil|parce que|porque|потому что|因为")
HEDGE = re.compile(rf"(?i){OR}(?:\W+(?:{OR}|{IS}|it|be|to|also|an?|option)\b)*+\W*$")
RETRACTION = re.compile(
    r"(?i)\b(?:th(?:at|is)(?:['’]s| is) (?:wrong|incorrect)|(?:made a|my) mistake|oops|wait,? no\b|actually,(?= it))"
)

_WITH_A_DECIMAL_COMMA = re.compile(
    any_of(
        "der|das|und|ist|wie|viele?|antwort|le|les|des|est|une|combien|réponse|el|los|las|una|por|que|respuesta|uma|"
        "quant[oaie]s?|resposta|di|che|risposta|het|een|hoeveel|antwoord|jest|ile|och|är|og|er|bir|kaç|yang|dan|berapa"
    )
    + r"|\w*[à-öø-ɏа-яơưạ-ỹ]\w*"
)
_ENGLISH = re.compile(any_of("the|of|and|is|are|to|how|what|many|much|find|answer|for|that|it|if"))


def writes_a_decimal_comma(text: str) -> bool:
    """Guess whether a text's language reads 1.500 as a whole number, as most of Europe and South America do."""
    lowered = text.lower()
    return len(_WITH_A_DECIMAL_COMMA.findall(lowered)) > len(_ENGLISH.findall(lowered))
