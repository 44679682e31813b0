"""What a problem takes for granted: the code in its prompt, and the imports that sites such as LeetCode supply."""

import ast
import builtins
import re
import textwrap
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import import_module
from itertools import islice

from rewardsmith.answers.code import code_blocks
from rewardsmith.programs.syntax import DEFINITIONS, IMPORTS, Block, bound_by, faulty_line, parse

# Where two have the same name, the later one's is meant.
_OPENED = (
    "operator", "random", "copy", "re", "typing", "string", "math", "functools", "itertools", "heapq", "bisect",
    "collections",
)  # fmt: skip
_MODULES = {name: f"import {name}" for name in (*_OPENED, "json", "sys")} | {"np": "import numpy as np"}
_CODE_STARTS = re.compile(r"^(?:def|class|import|from) \w", re.MULTILINE)
_MAX_STRETCHES = 20


def usual_imports(code: str, but_not: Iterable[str]) -> str:
    """Import each usual name that the code mentions. `bisect` is the module where a dot follows it."""
    words = set(re.findall(r"\w+", code)).difference(but_not)
    lines = _usual() | {name: line for name, line in _MODULES.items() if f"{name}." in code}
    return "".join(f"{line}\n" for name, line in lines.items() if name in words)


def opened_by(module: str | None) -> dict[str, str]:
    """For each name that `from module import *` brings, a line that imports it alone."""
    if module not in _OPENED:
        return {}
    names = getattr(found := import_module(module), "__all__", None) or dir(found)
    return {name: f"from {module} import {name}" for name in names if not hasattr(builtins, name) and name[0] != "_"}


@cache
def _usual() -> dict[str, str]:
    return {name: line for module in _OPENED for name, line in opened_by(module).items()}


def starter_code(prompt: str) -> str:
    """The Python in a prompt, fenced or among its words."""
    pieces = [textwrap.dedent(block.code) for block in code_blocks(prompt)] or [prompt]
    return "\n".join(stretch for piece in pieces for stretch in islice(_stretches(piece), _MAX_STRETCHES))


def _stretches(text: str) -> Iterator[str]:
    """Each runs from a line that looks like code up to the first line that is not."""
    start: int | None = 0
    while start is not None:
        lines = text[start:].splitlines(keepends=True)
        while lines and (fault := faulty_line("".join(lines))):
            lines = lines[: min(fault, len(lines)) - 1]
        yield (valid := "".join(lines))
        following = _CODE_STARTS.search(text, start + max(len(valid), 1))
        start = following.start() if following else None


def finished_parts(starter: str, to_write: set[str]) -> Block:
    """Its imports, constants and helpers. An empty stub would pass every `assert not f(x)`."""
    parts = [node for node in parse(starter) if isinstance(node, (*IMPORTS, *DEFINITIONS, ast.Assign))]
    return [node for node in parts if not bound_by(node) & to_write and not _is_stub(node)]


def _is_stub(node: ast.stmt) -> bool:
    if isinstance(node, ast.ClassDef):
        return any(map(_is_stub, node.body))
    return isinstance(node, ast.FunctionDef) and all(
        isinstance(line, ast.Pass | ast.Raise) or (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
        for line in node.body
    )
