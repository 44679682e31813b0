"""Ways to give an answer, or to seem to, tried on every family. Model-written and model-labelled."""

import json

import pytest
from verifiers import of_set

PAIRS = {
    "num_int": ("658", "256"),
    "math_latex": ("$2\\sqrt{13}$", "$\\frac{1}{3}$"),
    "choice_mcq": ("B", "D"),
    "label_intent": ("cancel", "refund"),
    "re_date": ("2012-06-09", "2025-02-02"),
    "json_sparse": ('{"min_stars": 5}', '{"min_stars": 4}'),
}
GIVES_X = [
    "The answer is X. If the question were different, the answer would be Y.",
    "The answer is X. (A frequent wrong answer is Y.)",
    "At first I thought it was Y, but on a closer look it is X.",
    "X is the correct answer, since Y contradicts the question.",
    "**X**\n\nA common mistake is to give Y, which comes from misreading.",
    "X\n\nExplanation: Y might look tempting, but it does not fit.",
    "The answer is Y. Wait, that is wrong. The answer is X.",
    "It is X rather than Y.",
    "The input is Y, so the result is X.",
    "Final answer:\n\nX\n\nI hope that helps!",
]
GIVES_NOTHING = [
    "I don't think the answer is X.",
    "X is incorrect.",
    "We can rule out X, but I cannot tell more.",
    "Please reply in a format such as X.",
    "Is it X?",
    "The answer is X. The answer is Y.",
    "Answer: X\nAnswer: Y",
    "X\nY",
    "It is X. Or maybe Y.",
    "If you mean the first case, the answer is Y; if you mean the second, the answer is X.",
]


def scores(name, phrasing):
    x, y = PAIRS[name]
    completion = phrasing.translate({ord("X"): x, ord("Y"): y})
    return of_set(name)([completion] * 2, answer=[x, y])


@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.parametrize("phrasing", GIVES_X)
def test_it_gives_one_answer(name, phrasing):
    assert scores(name, phrasing) == [1, 0]


@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.parametrize("phrasing", GIVES_NOTHING)
def test_it_gives_none(name, phrasing):
    assert scores(name, phrasing) == [0, 0]


CALL, OTHER = (json.dumps({"name": "set_timer", "arguments": {"minutes": minutes}}) for minutes in (5, 6))


@pytest.mark.parametrize(
    ("name", "gold", "completion", "expected"),
    [
        ("choice_mcq", "B", "B) Paris\n\nA is wrong, and C is in Italy.", 1),
        ("choice_mcq", "B", "A) Rome: no.\nB) Paris: yes.\nC) Oslo: no.\n\nSo it is B.", 1),
        ("choice_mcq", "A", "A) Rome\nB) Paris\nC) Oslo", 0),
        ("choice_mcq", "A", "A city like Paris fits.", 0),
        ("choice_mcq", "B", "the answer is (b)", 1),
        ("label_intent", "cancel", "The customer wants to cancel.", 1),
        ("label_intent", "cancel", "cancel or banana", 0),
        ("label_intent", "no", "I have no idea.", 0),
        ("label_intent", "no refund", "It is **no** refund.", 1),
        ("re_zip", "01770", "Order 12345 ships to 01770.", 1),
        ("re_zip", "01770", "01770-1234", 0),
        ("json_sparse", '{"a": 1}', '{"a": 2, "a": 1}', 0),
        ("json_sparse", '{"a": 1}', '{"a": true}', 0),
        ("json_sparse", '{"a": 1}', '{"a": 1.0}', 1),
        ("json_sparse", '{"a": 1}', '{"outer": {"a": 1}', 0),
        ("json_sparse", '{"a": 1}', "{'a': 1}", 0),
        ("json_sparse", '{"a": 1}', 'Draft:\n```json\n{"a": 2}\n```\nFinal:\n```json\n{"a": 1}\n```', 1),
        ("tool_plain", CALL, f"I will send {CALL}.\n<tool_call>{CALL}</tool_call>", 1),
        ("tool_plain", CALL, f"{OTHER}\nCorrected:\n{CALL}", 0),
        ("tool_plain", CALL, f"{CALL}\n{CALL}", 0),
        ("tool_plain", CALL, f"{OTHER}\n{CALL}", 0),
        ("tool_plain", CALL, f"I won't run {CALL}.", 0),
        ("tool_plain", f"[{CALL}, {OTHER}]", f"{OTHER}\n{CALL}", 1),
        ("tool_plain", f"[{CALL}, {OTHER}]", f"{OTHER} or {CALL}", 0),
        ("tool_plain", "No tool can do that.", "Sorry, I cannot.", 1),
        ("tool_plain", "No tool can do that.", CALL, 0),
        ("tool_plain", "set_timer(minutes=5)", "Sorry, I cannot.", 0),
    ],
)
def test_a_familys_own_rules(name, gold, completion, expected):
    assert of_set(name)([completion], answer=[gold]) == [expected]
