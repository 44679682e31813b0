"""A row's reference solutions, under the names that data sets give them."""

from collections.abc import Mapping
from typing import Any

from rewardsmith.answers.code import code_blocks, fenced
from rewardsmith.answers.completion import is_messages, message_text
from rewardsmith.programs.suites import unpacked
from rewardsmith.programs.syntax import faulty_line

_PROGRAM_COLUMNS = ("canonical_solution", "gold_standard_solution", "reference_solution", "solutions", "code")
_COLUMNS_THAT_MAY_HOLD_PROSE = ("solution", "completion", "reference", "answer")
_MOST_TRIED = 3


def reference_solutions(row: Mapping[str, Any], language: str) -> list[str]:
    """Each in a code fence. Code that the prompt shows is no solution, but something to complete or to mend."""
    prompt: Any = row.get("prompt")
    shown = "\n".join(map(message_text, prompt)) if is_messages(prompt) else str(prompt or "")
    for column in (*_PROGRAM_COLUMNS, *_COLUMNS_THAT_MAY_HOLD_PROSE):
        cell = row.get(column)
        listed = unpacked(cell)
        texts = [text for text in (listed if isinstance(listed, list) else [cell]) if isinstance(text, str)]
        texts = [text for text in texts[:_MOST_TRIED] if text.strip() not in shown]
        if column not in _PROGRAM_COLUMNS:
            texts = [text for text in texts if code_blocks(text) or _is_a_program(text, language)]
        if texts:
            return [text if code_blocks(text) else fenced(text, language) for text in texts]
    return []


def _is_a_program(text: str, language: str) -> bool:
    if language != "python":
        return "#include" in text
    is_a_body = text.startswith((" ", "\t")) and "return" in text
    return is_a_body or ("(" in text and not faulty_line(text))
