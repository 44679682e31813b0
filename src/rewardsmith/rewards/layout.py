"""The tags that a recipe's layout asks for."""

import re

from rewardsmith.answers.completion import TAG, Completion, Layout

LAYOUT_TAGS: dict[Layout, tuple[str, ...]] = {
    "think_answer": ("<think>", "</think>", "<answer>", "</answer>"),
    "think": ("<think>", "</think>"),
}


def layout_fault(completion: Completion) -> str | None:
    """The first way in which a completion departs from its layout, or None."""
    expected = LAYOUT_TAGS[completion.layout]
    tags = TAG.findall(completion.text)
    for tag in expected:
        if (count := tags.count(tag)) != 1:
            return f"{tag} appears {count} times" if count else f"{tag} is missing"
    if tuple(tags) != expected:
        return f"the tags are not exactly {' '.join(expected)}"
    before, reasoning, *rest = (part.strip() for part in TAG.split(completion.text))
    between, answer, after = rest if completion.layout == "think_answer" else ("", rest[0], "")
    if before or between or after:
        return "there is text outside the tags"
    if not re.search(r"\w", reasoning):
        return "the reasoning is empty"
    if not answer:
        return "the answer is empty"
    return None if completion.finished else "the completion was cut off"
