"""Find the code that a solution may rely on: its prompt's starter code, and the imports that LeetCode supplies."""

import ast
import builtins
import re
import textwrap
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import import_module
from itertools import islice

from rewardsmith.answers.code import code_blocks
from rewardsmith.programs.syntax import DEFINITIONS, IMPORTS, Block, bound_by, first_invalid_line, parse

# Sites such as LeetCode run `from module import *` for these. Where two have the same name, the later one wins.
_STAR_IMPORTED = (
    "operator", "random", "copy", "re", "typing", "string", "math", "functools", "itertools", "heapq", "bisect",
    "collections",
)  # fmt: skip
_MODULE_IMPORTS = {name: f"import {name}" for name in (*_STAR_IMPORTED, "json", "sys")} | {"np": "import numpy as np"}
_CODE_STARTS = re.compile(r"^(?:def|class|import|from) \w", re.MULTILINE)
_MAX_SNIPPETS = 20


def usual_imports(code: str, but_not: Iterable[str]) -> str:
    """Return an import line for each name that the code mentions and that a site such as LeetCode would supply.

    A name such as `bisect` means the module if a dot follows it, and otherwise the function.
    """
    mentioned = set(re.findall(r"\w+", code)).difference(but_not)
    modules = {name: line for name, line in _MODULE_IMPORTS.items() if f"{name}." in code}
    lines = _all_star_imports() | modules
    return "".join(f"{line}\n" for name, line in lines.items() if name in mentioned)


def star_imports(module_name: str | None) -> dict[str, str]:
    """Map each name that `from module import *` brings to a line that imports it alone. Only usual modules have any."""
    if module_name not in _STAR_IMPORTED:
        return {}
    module = import_module(module_name)
    names = getattr(module, "__all__", None) or dir(module)
    return {
        name: f"from {module_name} import {name}"
        for name in names
        if not hasattr(builtins, name) and not name.startswith("_")
    }


@cache
def _all_star_imports() -> dict[str, str]:
    lines: dict[str, str] = {}
    for module_name in _STAR_IMPORTED:
        lines |= star_imports(module_name)
    return lines


def starter_code(prompt: str) -> str:
    """Return the Python in a prompt's code fences or, if it has none, among its prose."""
    texts = [textwrap.dedent(block.code) for block in code_blocks(prompt)] or [prompt]
    snippets: list[str] = []
    for text in texts:
        snippets += islice(_python_snippets(text), _MAX_SNIPPETS)
    return "\n".join(snippets)


def _python_snippets(text: str) -> Iterator[str]:
    """Yield the valid Python at the start of the text, and then at each later line that looks like code."""
    start = 0
    while True:
        snippet = _valid_prefix(text[start:])
        yield snippet
        next_code = _CODE_STARTS.search(text, start + max(len(snippet), 1))
        if not next_code:
            return
        start = next_code.start()


def _valid_prefix(text: str) -> str:
    """Cut the text before its first invalid line, again and again until what is left parses."""
    lines = text.splitlines(keepends=True)
    while lines:
        invalid_line = first_invalid_line("".join(lines))
        if not invalid_line:
            break
        lines = lines[: min(invalid_line, len(lines)) - 1]
    return "".join(lines)


def finished_parts(starter: str, to_write: set[str]) -> Block:
    """Return the starter code's imports, constants and helpers, without the names that the solution must define.

    Stubs are left out too, since an empty one would pass every `assert not f(x)`.
    """
    parts = [node for node in parse(starter) if isinstance(node, (*IMPORTS, *DEFINITIONS, ast.Assign))]
    return [node for node in parts if bound_by(node).isdisjoint(to_write) and not _is_stub(node)]


def _is_stub(node: ast.stmt) -> bool:
    """Tell whether this is a function with no real body, or a class with such a method."""
    if isinstance(node, ast.ClassDef):
        return any(map(_is_stub, node.body))
    return isinstance(node, ast.FunctionDef) and all(map(_is_placeholder, node.body))


def _is_placeholder(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, ast.Constant)  # A docstring, or `...`.
    return isinstance(statement, ast.Pass | ast.Raise)
