"""Find the code that a solution may rely on: its prompt's starter code, and the imports that its judge supplies."""

import ast
import builtins
import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from importlib import import_module
from itertools import islice
from typing import NamedTuple

from rewardsmith.answers.code_blocks import code_blocks
from rewardsmith.programs.syntax import (
    DEFINITIONS,
    IMPORTS,
    bound_by,
    compile_error,
    first_invalid_line,
    global_names,
    imported_modules,
    is_star_import,
    names_in,
    parse,
    unparse,
)

# LeetCode and LiveCodeBench run `from module import *` for these. Where two have the same name, the later one wins.
_STAR_IMPORTED = (
    "sortedcontainers", "datetime", "io", "json", "statistics", "operator", "random", "copy", "re", "typing", "string",
    "sys", "math", "functools", "itertools", "heapq", "bisect", "collections",
)  # fmt: skip
_MODULES = {*_STAR_IMPORTED, "time", "fractions"}
_CODE_STARTS = re.compile(r"^(?:def|class|import|from) \w", re.MULTILINE)
_ONLY_IN_A_SHELL = ("ps1", "ps2", "last_type", "last_value", "last_traceback", "last_exc")
_MAX_SNIPPETS = 20
_NEEDS_A_FUNCTION = ("'return' outside function", "no binding for nonlocal")
_DEEP_RECURSION = "__import__('sys').setrecursionlimit(50_000)"


class _Definition(NamedTuple):
    names: frozenset[str]
    source: str
    reads: frozenset[str]
    is_class: bool = False
    package: str | None = None
    """What it imports from outside the standard library."""


@dataclass(frozen=True)
class Definitions:
    """Imports, constants and helpers, of which a program or a test gets those that it needs."""

    items: tuple[_Definition, ...] = ()

    def __add__(self, other: "Definitions") -> "Definitions":
        return Definitions(self.items + other.items)

    @cached_property
    def names(self) -> set[str]:
        return {name for item in self.items for name in item.names}

    @property
    def classes(self) -> set[str]:
        return {name for item in self.items if item.is_class for name in item.names}

    @property
    def packages(self) -> set[str]:
        return {item.package for item in self.items if item.package}

    def needed_for(self, names: Iterable[str]) -> set[str]:
        """Return those of the names that are defined here, with all that their definitions read in turn."""
        needed = self.names.intersection(names)
        while True:
            read = {name for item in self.items if not needed.isdisjoint(item.names) for name in item.reads}
            more = (read & self.names) - needed
            if not more:
                return needed
            needed |= more

    def source_of(self, names: set[str]) -> str:
        return "\n".join(self._sources(names))

    def prelude_for(self, code: str, for_tests: Iterable[str], but_not: Collection[str], is_for_a_site: bool) -> str:
        """Return the code that runs before a program. `for_tests` are names that the tests take from its module.

        Sites that call a function, and their data sets' judges, supply the usual imports and allow deep recursion.
        """
        lines = []
        if is_for_a_site or "class Solution" in code:
            lines += [*usual_imports(code, but_not), _DEEP_RECURSION]
        for source in self._sources(self.needed_for([*re.findall(r"\w+", code), *for_tests])):
            lines.append(f"try: exec({source!r})\nexcept Exception: pass")  # A prompt's code may be faulty.
        return "\n".join(lines)

    def _sources(self, names: set[str]) -> list[str]:
        return list(dict.fromkeys(item.source for item in self.items if not names.isdisjoint(item.names)))


@lru_cache(maxsize=64)
def definitions_in(starter: str, to_write: frozenset[str]) -> Definitions:
    """Return the starter code's imports, constants and helpers, without the names that the solution must define.

    Stubs are left out too, since an empty one would pass every `assert not f(x)`.
    """
    items: list[_Definition] = []
    for node in parse(starter):
        if isinstance(node, IMPORTS):
            items += _single_imports(node)
        elif isinstance(node, (*DEFINITIONS, ast.Assign)) and not _is_stub(node):
            reads = frozenset(names_in([node], ast.Load))
            items.append(_Definition(frozenset(bound_by(node)), unparse([node]), reads, isinstance(node, ast.ClassDef)))
    return Definitions(tuple(item for item in items if item.names.isdisjoint(to_write)))


def _single_imports(node: ast.Import | ast.ImportFrom) -> Iterator[_Definition]:
    if isinstance(node, ast.ImportFrom) and node.module == "__future__":
        return
    if isinstance(node, ast.ImportFrom) and is_star_import(node):
        for name, line in star_imports(node.module).items():
            yield _Definition(frozenset([name]), line, frozenset())
        return
    for alias in node.names:
        single = type(node)(**{**vars(node), "names": [alias]})
        packages = [
            name for name in imported_modules([single]) if name.partition(".")[0] not in sys.stdlib_module_names
        ]
        package = min(packages, default=None)
        yield _Definition(frozenset(bound_by(single)), unparse([single]), frozenset(), package=package)


def usual_imports(code: str, but_not: Collection[str] = ()) -> list[str]:
    """Return an import line for each global that the code reads and never sets, if a site would supply it."""
    read, bound = global_names(code)
    free = read - bound - vars(builtins).keys()
    attributes = defaultdict(set)
    if not free.isdisjoint(_MODULES):
        for name, attribute in re.findall(r"(?<![\w.])(\w+)\.(\w+)", code):
            attributes[name].add(attribute)
    lines = [usual_import(name, attributes[name]) for name in sorted(free.difference(but_not))]
    return [line for line in lines if line]


def usual_import(name: str, attributes: set[str]) -> str | None:
    """Return the line that imports a name. One such as `bisect` means the module if it has the attributes in use."""
    if name == "np":
        return "import numpy as np"
    if name in _MODULES:
        is_the_module = attributes and attributes <= set(dir(import_module(name)))
        if is_the_module or name not in _all_star_imports():
            return f"import {name}"
    return _all_star_imports().get(name)


def as_judges_run_it(code: str) -> str:
    """Return a script with the usual imports, and inside a function if it needs one, as the APPS judge would run it."""
    error = compile_error(code)
    if error and not error.startswith(_NEEDS_A_FUNCTION):
        return code
    if not error and not usual_imports(code):
        return code
    statements = parse(code)
    imports = [statement for statement in statements if isinstance(statement, IMPORTS)]
    futures = [node for node in imports if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    body = [statement for statement in statements if statement not in futures]
    if error:
        definition, call = parse("def _script(): pass\n_script()")
        assert isinstance(definition, ast.FunctionDef)
        definition.body += [statement for statement in body if statement not in imports]
        body = [*(statement for statement in body if statement in imports), definition, call]
    script = unparse(body)
    return "\n".join([unparse(list(futures)), *usual_imports(script), script])


@cache
def star_imports(module_name: str | None) -> dict[str, str]:
    """Map each name that `from module import *` brings to a line that imports it alone. Only usual modules have any.

    A built-in keeps its meaning, so that `pow` still takes three arguments.
    """
    if module_name not in _STAR_IMPORTED:
        return {}
    module = import_module(module_name)
    names = getattr(module, "__all__", None) or dir(module)
    return {
        name: f"from {module_name} import {name}"
        for name in names
        if not hasattr(builtins, name) and not name.startswith("_") and name not in _ONLY_IN_A_SHELL
    }


@cache
def _all_star_imports() -> dict[str, str]:
    lines: dict[str, str] = {}
    for module_name in _STAR_IMPORTED:
        lines |= star_imports(module_name)
    return lines


@lru_cache(maxsize=64)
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


def _is_stub(node: ast.stmt) -> bool:
    """Tell whether this is a function with no real body, or a class with such a method."""
    if isinstance(node, ast.ClassDef):
        return any(map(_is_stub, node.body))
    return isinstance(node, ast.FunctionDef) and all(map(_is_placeholder, node.body))


def _is_placeholder(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, ast.Constant)  # A docstring, or `...`.
    return isinstance(statement, ast.Pass | ast.Raise)
