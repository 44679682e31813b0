"""Find a row's reference solutions, in whichever column its data set keeps them."""

from collections.abc import Mapping
from typing import Any

from rewardsmith.answers.code import code_blocks, fenced
from rewardsmith.answers.completion import is_messages, message_text
from rewardsmith.programs.suites import unpacked
from rewardsmith.programs.syntax import first_invalid_line

_PROGRAM_COLUMNS = ("canonical_solution", "gold_standard_solution", "reference_solution", "solutions", "code")
_COLUMNS_THAT_MAY_HOLD_PROSE = ("solution", "completion", "reference", "answer")
_MAX_SOLUTIONS = 3


def reference_solutions(row: Mapping[str, Any], language: str) -> list[str]:
    """Return the solutions in the first column that has any, each in a code fence.

    Code that the prompt shows is no solution, but something to complete or to fix.
    """
    prompt = _prompt_text(row.get("prompt"))
    for column in (*_PROGRAM_COLUMNS, *_COLUMNS_THAT_MAY_HOLD_PROSE):
        candidates = _texts_in(row.get(column))[:_MAX_SOLUTIONS]
        solutions = [text for text in candidates if text.strip() not in prompt]
        if column in _COLUMNS_THAT_MAY_HOLD_PROSE:
            solutions = [text for text in solutions if code_blocks(text) or _is_a_program(text, language)]
        if solutions:
            return [text if code_blocks(text) else fenced(text, language) for text in solutions]
    return []


def _prompt_text(prompt: Any) -> str:
    if is_messages(prompt):
        return "\n".join(map(message_text, prompt))
    return str(prompt or "")


def _texts_in(cell: Any) -> list[str]:
    """Return the strings of a cell that holds one string, or a list of them."""
    items = unpacked(cell)
    if not isinstance(items, list):
        items = [cell]
    return [item for item in items if isinstance(item, str)]


def _is_a_program(text: str, language: str) -> bool:
    """Guess whether text without a fence is code, and not prose or a short answer."""
    if language != "python":
        return "#include" in text
    is_function_body = text.startswith((" ", "\t")) and "return" in text
    return is_function_body or ("(" in text and not first_invalid_line(text))
