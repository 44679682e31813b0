from hypothesis import given, settings
from hypothesis import strategies as st

from rewardsmith.answers.completion import opens_reasoning, read_completion
from rewardsmith.answers.selection import select_answer
from rewardsmith.answers.values import find_values
from rewardsmith.rewards.layout import layout_fault

PIECES = ["<think>", "</think>", "<answer>", "</answer>", "\\boxed{", "}", "####", "The answer is ", "$", "\\(", "\\)"]
PIECES += [*"\n .,-=()?\\x7", " or ", "**", "42", "not ", "wait", "\\text{", "\ud800", "²", "答案是", "A:"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=25).map("".join)


def values(completion):
    return select_answer(completion, find_values).values


def test_messages_read_like_their_text():
    text = "<think>a</think><answer>1</answer>"
    parts = [{"type": "text", "text": "<think>a</think>"}, {"type": "text", "text": "<answer>1</answer>"}]
    for turn in ({"content": text}, {"content": parts}, {"reasoning_content": "a", "content": "<answer>1</answer>"}):
        messages = [{"role": "user", "content": "\\boxed{2}"}, {"role": "assistant", **turn}]
        assert read_completion(messages) == read_completion(text)


def test_a_prompt_that_opens_think_puts_the_completion_inside_its_reasoning():
    assert opens_reasoning("Q\n<think>\n")
    assert not opens_reasoning("Use <think> tags.")
    assert not opens_reasoning("Q\n<think>\n\n</think>\n\n")
    assert values(read_completion("\\boxed{1}", starts_in_reasoning=True)) == ()


@settings(max_examples=1500)
@given(TEXTS, st.booleans())
def test_any_text_can_be_read(text, finished):
    completion = read_completion(text, finished=finished)
    assert all(isinstance(value, str) for value in values(completion))
    assert layout_fault(completion) or completion.answer_blocks


@settings(max_examples=300)
@given(TEXTS.filter(lambda text: "think>" not in text))
def test_nothing_in_the_reasoning_changes_the_answer(reasoning):
    assert values(read_completion(f"<think>{reasoning}</think>It is 5.")) == ("5",)
