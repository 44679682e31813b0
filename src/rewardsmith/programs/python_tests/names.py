"""Decide where each name in a row's tests comes from: the program, the prompt's code, or an import that we supply.

The tests trust the program for nothing but the names that it must define.
"""

import ast
import builtins
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from rewardsmith.programs.inside.plain_values import PROGRAM_MODULE
from rewardsmith.programs.starters import Definitions, star_imports, usual_import
from rewardsmith.programs.syntax import Block, free_names, is_star_import, last_name, walk

# A test may count on its solution's imports. We supply these, because a program could supply anything.
_COMMON_IMPORTS = {
    "np": "import numpy as np",
    "numpy": "import numpy",
    "pd": "import pandas as pd",
    "pytest": "import pytest",
    "Decimal": "from decimal import Decimal",
    "Fraction": "from fractions import Fraction",
    **{name: f"from collections import {name}" for name in ("Counter", "OrderedDict", "defaultdict", "deque")},
    **{name: f"from math import {name}" for name in ("inf", "isclose", "nan", "pi")},
    **{name: f"from typing import {name}" for name in ("Any", "Dict", "List", "Optional", "Set", "Tuple", "Union")},
}


@dataclass(frozen=True)
class Names:
    """The sources of the names that the tests use and do not define."""

    supplied: str
    """The imports and the prompt's helpers that the tests need, as code to run before them."""
    free: frozenset[str]
    """These come from the program, without an import."""
    imported: dict[str, str]
    """What the tests import from `solution`: each name that they use, with the program's name for it."""
    module_aliases: frozenset[str]
    """The names under which the tests import `solution` as a whole."""
    attributes: frozenset[str]
    """What the tests take from the module under those names."""

    @property
    def in_tests(self) -> set[str]:
        """The variables of the tests that hold something of the program's."""
        return {*self.free, *self.imported}

    @property
    def in_program(self) -> set[str]:
        return {*self.free, *self.imported.values(), *self.attributes}


def resolve_names(source: str, module: Block, starter: Definitions, declared: set[str]) -> Names:
    """Find the source of each name that the tests use and do not define.

    `declared` holds the names that the row shows to be the program's, such as its entry point.
    """
    nodes = list(walk(module))
    imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    imported, module_aliases = _imports_of_the_program(imports)
    attributes = _attributes_by_name(nodes)

    free = free_names(source)
    available = _available_imports(free, attributes, imports)
    unknown = free - available.keys() - starter.names - vars(builtins).keys()
    from_program = unknown | (free & declared)
    if not from_program and not imported and not module_aliases and not declared:
        # Then the solution is itself called something like `sum` or `Fraction`.
        from_program = free & {_first_asserted_call(nodes)}
        from_program = from_program or {name for name in free & _COMMON_IMPORTS.keys() if name[0].isupper()}

    # The program may define one of the prompt's classes anew, and then the tests must build and expect that one.
    from_starter = starter.needed_for(free - from_program)
    from_program |= from_starter & starter.classes
    lines = [available[name] for name in sorted(free - from_program - starter.names) if name in available]
    lines.append(starter.source_of(from_starter - from_program))
    module_attributes = {name for alias in module_aliases for name in attributes[alias]}
    return Names(
        "\n".join(lines), frozenset(from_program), imported, frozenset(module_aliases), frozenset(module_attributes)
    )


def _imports_of_the_program(imports: Iterable[ast.Import | ast.ImportFrom]) -> tuple[dict[str, str], set[str]]:
    imported = {}
    module_aliases = set()
    for node in imports:
        for alias in node.names:
            if isinstance(node, ast.Import) and alias.name == PROGRAM_MODULE:
                module_aliases.add(alias.asname or alias.name)
            elif isinstance(node, ast.ImportFrom) and node.module == PROGRAM_MODULE and alias.name != "*":
                imported[alias.asname or alias.name] = alias.name
    return imported, module_aliases


def _attributes_by_name(nodes: Iterable[ast.AST]) -> defaultdict[str, set[str]]:
    attributes = defaultdict(set)
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            attributes[node.value.id].add(node.attr)
    return attributes


def _available_imports(
    free: set[str], attributes: defaultdict[str, set[str]], imports: Iterable[ast.Import | ast.ImportFrom]
) -> dict[str, str]:
    """Map each name that we can import for these tests to the line that does it."""
    available = dict(_COMMON_IMPORTS)
    for name in free & sys.stdlib_module_names:
        if attributes[name] or name == "datetime":
            available[name] = usual_import(name, attributes[name]) or f"import {name}"
    for node in imports:
        if isinstance(node, ast.ImportFrom) and is_star_import(node):
            available |= star_imports(node.module)
    return available


def _first_asserted_call(nodes: Iterable[ast.AST]) -> str:
    """Return the name of the first function that an assert calls."""
    for node in nodes:
        is_assert_call = isinstance(node, ast.Call) and "assert" in last_name(node.func)
        if isinstance(node, ast.Assert) or is_assert_call:
            for inner in walk([node]):
                if isinstance(inner, ast.Compare) and isinstance(inner.left, ast.Name):
                    break  # In `assert xs == sorted(xs)`, the call gives the expected value.
                if isinstance(inner, ast.Call) and inner is not node:
                    return last_name(inner.func)
    return ""
