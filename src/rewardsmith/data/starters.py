"""Show the model the signatures that its program must have, where a data set keeps them apart from the question."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from rewardsmith.answers.code_blocks import fenced
from rewardsmith.data.prompts import with_addition
from rewardsmith.episodes import Prompt, prompt_text

STARTER_COLUMNS = ("starter_code", "test_info")
"""APPS, TACO and LiveCodeBench have the first, and KodCode the second."""
_FUNCTION = re.compile(r"\bdef +(\w+) *\(")


def with_starter(prompt: Prompt, starter_code: Any, test_info: Any) -> Prompt:
    """Add the starter to the question, unless that already declares each of its functions."""
    starter = starter_code if isinstance(starter_code, str) and starter_code.strip() else _declarations(test_info)
    if not starter:
        return prompt
    declared = set(re.findall(r"(\w+) *\(", prompt_text(prompt)))
    if declared.issuperset(_FUNCTION.findall(starter)):
        return prompt
    return with_addition(prompt, f"Use this starter code:\n{fenced(starter.strip(chr(10)), 'python')}")


def _declarations(test_info: Any) -> str:
    if isinstance(test_info, str):
        with suppress(ValueError):
            test_info = json.loads(test_info)
    if isinstance(test_info, str) or not isinstance(test_info, Iterable):
        return ""
    functions = [function for function in test_info if isinstance(function, Mapping)]
    return "\n".join(
        f"{function['function_declaration']} ..." for function in functions if function.get("function_declaration")
    )
