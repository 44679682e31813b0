"""The formats in which an answer may be given, such as boxed or in tags, and which of them a recipe asks for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from rewardsmith.answers.completion import Layout
from rewardsmith.episodes import Prompt, prompt_text
from rewardsmith.rewards.entries import RewardEntry

_LABEL = re.compile(r"(?:the )?(?:final )?answer(?: is:?|:)|####", re.IGNORECASE)
_TAG = re.compile(r"</?((?!think>)\w{1,30})>")
_FENCE = re.compile(r"```|code ?block|\bfence|backticks", re.IGNORECASE)
_LANGUAGE = re.compile(r"\b(sql|json|python|yaml|xml|html|bash|javascript)", re.IGNORECASE)
_MOST_MARKERS = 4


@dataclass(frozen=True)
class AnswerFormat:
    """One way to write an answer as a completion: the markers around it, and whether reasoning must come first."""

    layout: Layout
    before: str = ""
    after: str = ""
    needs_layout: bool = False
    """True if even the shortest completion must have the layout's tags."""

    @property
    def is_bare(self) -> bool:
        return not (self.before or self.needs_layout)

    def mark(self, answer: str) -> str:
        """Put the format's markers around an answer."""
        return f"{self.before}{answer}{self.after}"

    def plainly(self, answer: str) -> str:
        """Write the shortest completion that gives the answer in this format."""
        if self.needs_layout:
            return self.in_layout("Hm.", self.mark(answer))
        return self.mark(answer)

    def in_layout(self, reasoning: str, answer: str) -> str:
        """Write a completion with all the tags of the layout. This adds no markers to the answer."""
        if self.layout != "think" and not answer.startswith("<answer>"):
            answer = f"<answer>\n{answer}\n</answer>"
        return f"<think>\n{reasoning}\n</think>\n{answer}"


def asked_formats(prompt: Prompt, entries: Iterable[RewardEntry], layout: Layout) -> list[AnswerFormat]:
    """Return the bare format, and then those that the prompt or the rewards ask for.

    A user's function may accept only what the prompt asks for, and is not wrong to.
    """
    markers = [("", ""), *_markers_in(prompt_text(prompt))]
    formats = [AnswerFormat(layout, before, after) for before, after in markers]
    if asks_for_layout(prompt, entries):
        formats += [AnswerFormat(layout, before, after, needs_layout=True) for before, after in markers]
    return formats


def usual_formats(layout: Layout) -> list[AnswerFormat]:
    """Return the formats that reward functions often expect, whether or not a prompt asks for them."""
    return [
        AnswerFormat(layout, "\\boxed{", "}"),
        AnswerFormat(layout, "#### "),
        AnswerFormat(layout, needs_layout=True),
    ]


def asks_for_layout(prompt: Prompt, entries: Iterable[RewardEntry]) -> bool:
    """Return whether the prompt mentions the layout's tags, or a reward scores them."""
    if re.search("<(?:think|answer)>", prompt_text(prompt)):
        return True
    return any(entry.traits.pays_for_layout for entry in entries)


def _fence_languages(text: str) -> list[str]:
    """Return the labels of the code fences that a text shows, or that it asks for in words."""
    if not _FENCE.search(text):
        return []
    named = re.findall(r"```(\w+)", text) + [language.lower() for language in _LANGUAGE.findall(text)]
    return [*list(dict.fromkeys(named))[:2], ""]


def _markers_in(text: str) -> list[tuple[str, str]]:
    """Return the first few answer markers that a text mentions, each as what goes before and after the answer."""
    markers = []
    if "boxed" in text:
        markers.append(("\\boxed{", "}"))
    markers += [(f"<{tag}>", f"</{tag}>") for tag in _TAG.findall(text)]
    markers += [(f"{label} ", "") for label in _LABEL.findall(text)]
    fences = [(f"```{language}\n", "\n```") for language in _fence_languages(text)]
    return list(dict.fromkeys(markers))[:_MOST_MARKERS] + fences
