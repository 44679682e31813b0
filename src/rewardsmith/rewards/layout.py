"""Check a completion against the tags that a recipe's layout asks for."""

import re

from rewardsmith.answers.completion import TAG, Completion, Layout

LAYOUT_TAGS: dict[Layout, tuple[str, ...]] = {
    "think_answer": ("<think>", "</think>", "<answer>", "</answer>"),
    "think": ("<think>", "</think>"),
}


def layout_fault(completion: Completion) -> str | None:
    """Return the first way in which a completion departs from its layout, or None."""
    expected = LAYOUT_TAGS[completion.layout]
    tags = TAG.findall(completion.text)
    for tag in expected:
        count = tags.count(tag)
        if count == 0:
            return f"{tag} is missing"
        if count > 1:
            return f"{tag} appears {count} times"
    if tuple(tags) != expected:
        return f"the tags are not exactly {' '.join(expected)}"

    parts = [part.strip() for part in TAG.split(completion.text)]
    if completion.layout == "think_answer":
        before, reasoning, between, answer, after = parts
        outside = before + between + after
    else:
        outside, reasoning, answer = parts
    if outside:
        return "there is text outside the tags"
    if not re.search(r"\w", reasoning):
        return "the reasoning is empty"
    if not answer:
        return "the answer is empty"
    if not completion.finished:
        return "the completion was cut off"
    return None
