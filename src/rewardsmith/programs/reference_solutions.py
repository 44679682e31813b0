"""Find a row's reference solutions, in whichever column its data set keeps them."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from rewardsmith.answers.code_blocks import code_blocks, fenced
from rewardsmith.answers.completion import is_messages, message_text
from rewardsmith.programs.cells import unpacked
from rewardsmith.programs.syntax import first_invalid_line

_PROGRAM_COLUMNS = ("canonical_solution", "gold_standard_solution", "reference_solution", "solutions", "code")
_COLUMNS_THAT_MAY_HOLD_PROSE = ("solution", "completion", "reference", "answer")
REFERENCE_COLUMNS = (*_PROGRAM_COLUMNS, *_COLUMNS_THAT_MAY_HOLD_PROSE)
_MAX_SOLUTIONS = 3
_MAX_CANDIDATES = 12
_CODE_CONTESTS_LANGUAGES = {"python": (3, "PYTHON3"), "cpp": (2, "CPP")}


def reference_solutions(row: Mapping[str, Any], language: str) -> list[str]:
    """Return the solutions in the first column that has any, each in a code fence.

    Code that the prompt shows is no solution, but something to complete or to fix.
    """
    prompt = _prompt_text(row.get("prompt"))
    for column in REFERENCE_COLUMNS:
        candidates = _texts_in(row.get(column), language)[:_MAX_CANDIDATES]
        solutions = [text for text in candidates if text.strip() not in prompt]
        if column in _COLUMNS_THAT_MAY_HOLD_PROSE:
            solutions = [text for text in solutions if _holds_a_program(text, language)]
        elif language == "python" and len(solutions) > _MAX_SOLUTIONS:
            # Many of APPS's and TACO's are in Python 2.
            valid = (text for text in solutions if not first_invalid_line(text))
            solutions = list(islice(valid, _MAX_SOLUTIONS)) or solutions
        if solutions:
            return [text if code_blocks(text) else fenced(text, language) for text in solutions[:_MAX_SOLUTIONS]]
    return []


def without_the_completion(row: Mapping[str, Any]) -> dict[str, Any]:
    """In a file of completions, blank the cells that hold the model's own program, so that it is no reference."""
    completion = _prompt_text(row.get("completion"))
    programs = {completion.strip(), *(block.code.strip() for block in code_blocks(completion))}
    copies = [name for name in ("code", "solution", "answer") if str(row.get(name)).strip() in programs]
    return {**row, **dict.fromkeys(["completion", *copies])}


def _prompt_text(prompt: Any) -> str:
    if is_messages(prompt):
        return "\n".join(map(message_text, prompt))
    return str(prompt or "")


def _texts_in(cell: Any, language: str) -> list[str]:
    """Return the strings of a cell that holds one string or a list of them, or CodeContests' parallel lists."""
    items = unpacked(cell)
    if isinstance(items, Mapping):
        pairs = zip(items.get("language") or (), items.get("solution") or (), strict=False)
        items = [text for code, text in pairs if code in _CODE_CONTESTS_LANGUAGES.get(language, ())]
    if not isinstance(items, list):
        items = [cell]
    return [item for item in items if isinstance(item, str)]


def _holds_a_program(text: str, language: str) -> bool:
    """Guess whether text is code, or has some in a fence, and is not only prose or a short answer."""
    blocks = code_blocks(text)
    if blocks:
        return any(block.language == language or _holds_a_program(block.code, language) for block in blocks)
    if language != "python":
        return "#include" in text
    is_function_body = text.startswith((" ", "\t")) and "return" in text
    is_a_statement = any(word in text for word in ("def ", "class ", "print", "input", "import ", "lambda", "exit"))
    return is_function_body or (is_a_statement and not first_invalid_line(text))
