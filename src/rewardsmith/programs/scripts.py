"""Turn a check into a script that trusts the program for nothing but the names that it must supply."""

import ast
import builtins
import copy
import sys
from collections.abc import Sequence

from rewardsmith.programs.inside.plain_values import PROGRAM_MODULE
from rewardsmith.programs.inside.test_side import EXPECT, PROTECT
from rewardsmith.programs.outputs import shorten
from rewardsmith.programs.split_asserts import Check
from rewardsmith.programs.starters import opened_by
from rewardsmith.programs.syntax import IMPORTS, Block, bound_by, free_names, last_word, names_in, parse, text
from rewardsmith.programs.test_kinds import Script, UngradableError

# A test may count on its solution's imports. We supply them, because a program could supply anything.
_FAMILIAR = parse(
    """
import numpy, numpy as np, pytest
from collections import Counter, OrderedDict, defaultdict, deque
from decimal import Decimal
from fractions import Fraction
from math import inf, isclose, nan, pi
from typing import Any, Dict, List, Optional, Set, Tuple, Union
"""
)
_PLAIN_PACKAGES = {*sys.stdlib_module_names, "numpy", "pytest"}
_NEEDS_ONE_PROCESS = {"inspect", "mock", "redirect_stdout", "stdin", "stdout", "open", "os", "pathlib", "tempfile"}
_TAKES_CLASSES = {"isinstance", "issubclass", "raises", "assertIsInstance", "assertRaises"}


def make_script(check: Check, helpers: Block, entry_names: set[str]) -> Script:
    """`helpers` come from the prompt, and are added where the check needs them."""
    module = ast.Module(parse(text(check.whole)), [])  # A copy, to be rewritten.
    receivers = {last_word(node.value) for node in ast.walk(module) if isinstance(node, ast.Attribute)}
    modules = [ast.Import([ast.alias(name)]) for name in receivers & sys.stdlib_module_names]
    library = _library([*modules, *_FAMILIAR, *helpers, *filter(_opens_a_module, module.body)])
    (imports := _WithoutImportsOfProgram()).visit(module)
    free = free_names(module.body)
    names = _programs_names(free, entry_names | imports.names, set(library), check)

    supplied: Block = []
    while needed := [library[name] for name in sorted(free - names) if name in library]:
        supplied = list(dict.fromkeys(needed)) + supplied
        library = {name: statement for name, statement in library.items() if name not in free}
        free = free_names(supplied + module.body)
    order = {statement: place for place, statement in enumerate(helpers, start=1)}
    supplied.sort(key=lambda statement: order.get(statement, 0))
    _refuse_what_needs_one_process(ast.Module(supplied + module.body, []), free, names)
    _Guarded(names | {"candidate"}).visit(module)
    source = f"from __future__ import annotations\n{text(supplied + module.body)}"
    return Script(source, tuple(sorted(names)), shorten(" ".join(text(check.point).split()), 80))


def _library(statements: Block) -> dict[str, ast.stmt]:
    """For each name, a statement that sets it."""
    library: dict[str, ast.stmt] = {}
    for statement in statements:
        if isinstance(statement, ast.ImportFrom) and _opens_a_module(statement):
            for name in opened_by(statement.module):
                library[name] = ast.ImportFrom(statement.module, [ast.alias(name)], 0)
        elif isinstance(statement, IMPORTS):
            for alias in statement.names:
                alone = copy.copy(statement)
                alone.names = [alias]
                library |= dict.fromkeys(bound_by(alone), alone)
        else:
            library |= dict.fromkeys(bound_by(statement), statement)
    return library


def _opens_a_module(node: ast.AST) -> bool:
    return isinstance(node, ast.ImportFrom) and node.names[0].name == "*"


def _programs_names(free: set[str], declared: set[str], ours: set[str], check: Check) -> set[str]:
    """What we can supply, we do, so that no program can redefine `set` or `abs`. But a solution may be called `sum`."""
    unknown = free - ours - set(vars(builtins))
    return (unknown | (free & declared)) or (free & _asserted_call(check.point))


def _asserted_call(point: Block) -> set[str]:
    """The first function that an assert calls."""
    for node in (node for statement in point for node in ast.walk(statement)):
        if isinstance(node, ast.Assert) or (isinstance(node, ast.Call) and "assert" in last_word(node.func)):
            calls = [inner for inner in ast.walk(node) if isinstance(inner, ast.Call) and inner is not node]
            return {last_word(call.func) for call in calls[:1]}
    return set()


def _refuse_what_needs_one_process(module: ast.Module, free: set[str], names: set[str]) -> None:
    words, classes = free - names, []
    for node in ast.walk(module):
        if isinstance(node, IMPORTS):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for path in (f"{start}{alias.name}".split(".") for alias in node.names):
                if path[0] not in _PLAIN_PACKAGES or path[-1] == "*":
                    raise UngradableError(f"a test imports {'.'.join(path)}, and may need more than plain data")
                words |= set(path)
        elif isinstance(node, ast.Attribute) and last_word(node.value) in sys.stdlib_module_names:
            words.add(node.attr)
        elif isinstance(node, ast.Call) and last_word(node.func) in _TAKES_CLASSES:
            classes += node.args[:1] if "raises" in last_word(node.func).lower() else node.args[1:2]
        elif isinstance(node, ast.ExceptHandler) and node.type:
            classes.append(node.type)
        elif isinstance(node, ast.ClassDef):
            classes += node.bases
    for word in sorted(words & _NEEDS_ONE_PROCESS | names & names_in(classes, ast.Load)):
        raise UngradableError(f"a test uses {word} in a way that works only in the program's own process")


class _WithoutImportsOfProgram(ast.NodeTransformer):
    """Also drops what `make_script` imports in another way."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST | Block:
        if node.module == PROGRAM_MODULE:
            self.names |= {alias.name for alias in node.names}
            return parse("\n".join(f"{each.asname} = {each.name}" if each.asname else "pass" for each in node.names))
        return ast.Pass() if node.module == "__future__" or (_opens_a_module(node) and opened_by(node.module)) else node


class _Guarded(ast.NodeTransformer):
    """Gives `assert a == b` its tolerance, and keeps `f(xs) == sorted(xs)` from being won by emptying `xs`."""

    def __init__(self, names: set[str]) -> None:
        self.names = names

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        self.generic_visit(node)
        match node.test:
            case ast.Compare(left, [ast.Eq()], [right]):
                sides = [right, left] if self._calls(right) and not self._calls(left) else [left, right]
                node.test = ast.Call(ast.Name(EXPECT, ast.Load()), sides, [])
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if not isinstance(node.ops[0], ast.Is | ast.IsNot):
            self._protect([node.left, *node.comparators])
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if last_word(node.func) not in self.names:
            self._protect(node.args)
        return self.generic_visit(node)

    def _protect(self, operands: Sequence[ast.expr]) -> None:
        for operand in operands:
            for call in self._calls(operand):
                shared = names_in([other for other in operands if other is not operand], ast.Load) - self.names
                call.args = [_copied(argument, shared) for argument in call.args]
                for keyword in call.keywords:
                    keyword.value = _copied(keyword.value, shared)

    def _calls(self, tree: ast.AST) -> list[ast.Call]:
        return [node for node in ast.walk(tree) if isinstance(node, ast.Call) and last_word(node.func) in self.names]


def _copied(argument: ast.expr, shared: set[str]) -> ast.expr:
    if isinstance(argument, ast.Starred):
        return ast.Starred(_copied(argument.value, shared), ast.Load())
    if isinstance(argument, ast.Name | ast.Subscript) and shared & names_in([argument], ast.Load):
        return ast.Call(ast.Name(PROTECT, ast.Load()), [argument], [])
    return argument
