"""Turn one check from a row's Python tests into a script that runs in a different sandbox from the program.

The script trusts the program for nothing but the names that the program must define.
"""

import ast
import builtins
import copy
import sys
from collections.abc import Sequence

from rewardsmith.programs.inside.plain_values import PROGRAM_MODULE
from rewardsmith.programs.inside.test_side import EXPECT, PROTECT
from rewardsmith.programs.outputs import shorten
from rewardsmith.programs.split_asserts import Check
from rewardsmith.programs.starters import star_imports
from rewardsmith.programs.syntax import IMPORTS, Block, bound_by, free_names, last_name, names_in, parse, unparse
from rewardsmith.programs.test_kinds import Script, UngradableError

# A test may count on its solution's imports. We supply them, because a program could supply anything.
_COMMON_IMPORTS = parse(
    """
import numpy, numpy as np, pytest
from collections import Counter, OrderedDict, defaultdict, deque
from decimal import Decimal
from fractions import Fraction
from math import inf, isclose, nan, pi
from typing import Any, Dict, List, Optional, Set, Tuple, Union
"""
)
_ALLOWED_PACKAGES = {*sys.stdlib_module_names, "numpy", "pytest"}
_NEEDS_ONE_PROCESS = {"inspect", "mock", "redirect_stdout", "stdin", "stdout", "open", "os", "pathlib", "tempfile"}
_TAKES_CLASSES = {"isinstance", "issubclass", "raises", "assertIsInstance", "assertRaises"}


def make_script(check: Check, helpers: Block, entry_names: set[str]) -> Script:
    """Build the script for one check. `helpers` come from the prompt, and are added where the check needs them."""
    module = ast.Module(parse(unparse(check.statements)), [])  # A copy, to be rewritten.
    definitions = _available_definitions(module, helpers)
    import_remover = _ImportRemover()
    import_remover.visit(module)

    free = free_names(module.body)
    program_names = _program_names(free, entry_names | import_remover.program_names, set(definitions), check)
    supplied, still_free = _supply(module.body, free, definitions, program_names)
    # The imports come first, and then the helpers in the prompt's order.
    helper_order = {statement: index for index, statement in enumerate(helpers, start=1)}
    supplied.sort(key=lambda statement: helper_order.get(statement, 0))
    _refuse_what_needs_one_process(ast.Module(supplied + module.body, []), still_free, program_names)

    _ComparisonRewriter(program_names | {"candidate"}).visit(module)
    source = f"from __future__ import annotations\n{unparse(supplied + module.body)}"
    summary = shorten(" ".join(unparse(check.assertions).split()), 80)
    return Script(source, tuple(sorted(program_names)), summary)


def _available_definitions(module: ast.Module, helpers: Block) -> dict[str, ast.stmt]:
    """Map each name that we can supply to this test to a statement that defines it."""
    before_a_dot = {last_name(node.value) for node in ast.walk(module) if isinstance(node, ast.Attribute)}
    stdlib_imports = [ast.Import([ast.alias(name)]) for name in before_a_dot & sys.stdlib_module_names]
    definitions: dict[str, ast.stmt] = {}
    for statement in [*stdlib_imports, *_COMMON_IMPORTS, *helpers, *filter(_is_star_import, module.body)]:
        if isinstance(statement, ast.ImportFrom) and _is_star_import(statement):
            for name in star_imports(statement.module):
                definitions[name] = ast.ImportFrom(statement.module, [ast.alias(name)], 0)
        elif isinstance(statement, IMPORTS):
            for alias in statement.names:
                single_import = copy.copy(statement)
                single_import.names = [alias]
                definitions |= dict.fromkeys(bound_by(single_import), single_import)
        else:
            definitions |= dict.fromkeys(bound_by(statement), statement)
    return definitions


def _is_star_import(node: ast.AST) -> bool:
    return isinstance(node, ast.ImportFrom) and node.names[0].name == "*"


def _program_names(free: set[str], declared: set[str], available: set[str], check: Check) -> set[str]:
    """Choose which of a test's free names come from the program.

    Unless the row declares a name as the program's, we supply it if we can, so that no program can redefine `set` or
    `abs`. If that leaves none, the solution is itself called something like `sum`, and is what the assert calls.
    """
    unknown = free - available - set(vars(builtins))
    program_names = unknown | (free & declared)
    return program_names or (free & _first_asserted_call(check.assertions))


def _first_asserted_call(assertions: Block) -> set[str]:
    """Return the name of the first function that the first assert calls, as a set, which is empty if there is none."""
    for statement in assertions:
        for node in ast.walk(statement):
            is_assert_call = isinstance(node, ast.Call) and "assert" in last_name(node.func)
            if isinstance(node, ast.Assert) or is_assert_call:
                calls = [inner for inner in ast.walk(node) if isinstance(inner, ast.Call) and inner is not node]
                return {last_name(call.func) for call in calls[:1]}
    return set()


def _supply(
    body: Block, free: set[str], definitions: dict[str, ast.stmt], program_names: set[str]
) -> tuple[Block, set[str]]:
    """Return the definitions of a test's free names, with those that they need in turn, and the names left free."""
    supplied: Block = []
    while True:
        needed = [definitions[name] for name in sorted(free - program_names) if name in definitions]
        if not needed:
            return supplied, free
        supplied = list(dict.fromkeys(needed)) + supplied
        definitions = {name: statement for name, statement in definitions.items() if name not in free}
        free = free_names(supplied + body)


def _refuse_what_needs_one_process(module: ast.Module, free: set[str], program_names: set[str]) -> None:
    """Raise UngradableError if the test works only in the program's process, as with a mock or its `isinstance`."""
    used_names = free - program_names
    used_as_classes: list[ast.expr] = []
    for node in ast.walk(module):
        if isinstance(node, IMPORTS):
            for path in _imported_paths(node):
                if path[0] not in _ALLOWED_PACKAGES or path[-1] == "*":
                    raise UngradableError(f"a test imports {'.'.join(path)}, and may need more than plain data")
                used_names.update(path)
        elif isinstance(node, ast.Attribute) and last_name(node.value) in sys.stdlib_module_names:
            used_names.add(node.attr)
        elif isinstance(node, ast.Call) and last_name(node.func) in _TAKES_CLASSES:
            if "raises" in last_name(node.func).lower():
                used_as_classes += node.args[:1]
            else:
                used_as_classes += node.args[1:2]
        elif isinstance(node, ast.ExceptHandler) and node.type:
            used_as_classes.append(node.type)
        elif isinstance(node, ast.ClassDef):
            used_as_classes += node.bases
    program_classes = program_names & names_in(used_as_classes, ast.Load)
    refused = (used_names & _NEEDS_ONE_PROCESS) | program_classes
    if refused:
        raise UngradableError(f"a test uses {min(refused)} in a way that works only in the program's own process")


def _imported_paths(node: ast.Import | ast.ImportFrom) -> list[list[str]]:
    """Return the dotted path of each thing that is imported, split at the dots."""
    prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
    return [f"{prefix}{alias.name}".split(".") for alias in node.names]


class _ImportRemover(ast.NodeTransformer):
    """Removes a test's imports from the program and notes their names. It also drops those that `make_script` adds."""

    def __init__(self) -> None:
        self.program_names: set[str] = set()

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST | Block:
        if node.module == PROGRAM_MODULE:
            self.program_names |= {alias.name for alias in node.names}
            lines = [f"{alias.asname} = {alias.name}" if alias.asname else "pass" for alias in node.names]
            return parse("\n".join(lines))
        if node.module == "__future__" or (_is_star_import(node) and star_imports(node.module)):
            return ast.Pass()
        return node


class _ComparisonRewriter(ast.NodeTransformer):
    """Gives `assert a == b` its tolerance, and keeps a program from passing `f(xs) == sorted(xs)` by emptying `xs`."""

    def __init__(self, program_names: set[str]) -> None:
        self.program_names = program_names

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        self.generic_visit(node)
        match node.test:
            case ast.Compare(left, [ast.Eq()], [right]):
                got, expected = left, right
                if self._calls_to_program(right) and not self._calls_to_program(left):
                    got, expected = right, left
                node.test = ast.Call(ast.Name(EXPECT, ast.Load()), [got, expected], [])
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if not isinstance(node.ops[0], ast.Is | ast.IsNot):
            self._copy_shared_arguments([node.left, *node.comparators])
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if last_name(node.func) not in self.program_names:
            self._copy_shared_arguments(node.args)
        return self.generic_visit(node)

    def _copy_shared_arguments(self, operands: Sequence[ast.expr]) -> None:
        """Where one operand passes the program a variable that another operand reads, make it pass a copy."""
        for operand in operands:
            for call in self._calls_to_program(operand):
                others = [other for other in operands if other is not operand]
                shared = names_in(others, ast.Load) - self.program_names
                call.args = [_copied_if_shared(argument, shared) for argument in call.args]
                for keyword in call.keywords:
                    keyword.value = _copied_if_shared(keyword.value, shared)

    def _calls_to_program(self, tree: ast.AST) -> list[ast.Call]:
        calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
        return [call for call in calls if last_name(call.func) in self.program_names]


def _copied_if_shared(argument: ast.expr, shared: set[str]) -> ast.expr:
    if isinstance(argument, ast.Starred):
        return ast.Starred(_copied_if_shared(argument.value, shared), ast.Load())
    if isinstance(argument, ast.Name | ast.Subscript) and shared & names_in([argument], ast.Load):
        return ast.Call(ast.Name(PROTECT, ast.Load()), [argument], [])
    return argument
