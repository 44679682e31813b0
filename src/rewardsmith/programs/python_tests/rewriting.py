"""Rewrite a row's tests so that they report to the session, compare with a tolerance, and vet what they compare."""

import ast
import re
from collections.abc import Sequence
from typing import TypeVar

from rewardsmith.programs.inside.plain_values import PROGRAM_MODULE
from rewardsmith.programs.inside.protocol import EXPECT, PROTECT, SESSION, VET
from rewardsmith.programs.starters import star_imports
from rewardsmith.programs.syntax import Block, is_literal, is_star_import, last_name, names_in, walk

Node = TypeVar("Node", bound=ast.AST)

_COMPARES = re.compile(r"assert(?!Is(?:Not)?$|Raises)|equal|close|^(?:all|any)$", re.IGNORECASE)
"""It finds the names of the functions that judge their arguments."""


def as_one_test(block: Block, key: str) -> ast.stmt:
    """Return `if session.begin(key): with session: block`."""
    place = block[0]
    begin = _at(place, ast.Attribute(_name(place, SESSION), "begin", ast.Load()))
    condition = _call(begin, _at(place, ast.Constant(key)))
    return _at(place, ast.If(condition, [_in_session(block)], []))


class Rewriter(ast.NodeTransformer):
    """Rewrites a file in place."""

    def __init__(self, program_names: set[str], uses_pytest: bool, shares_a_module: bool) -> None:
        """`shares_a_module`: the tests were written to stand below the program, in one file."""
        self.program_names = program_names
        self.uses_pytest = uses_pytest
        self.shares_a_module = shares_a_module
        self.test_functions: set[str] = set()

    def visit(self, node: ast.AST) -> ast.AST:
        if is_literal(node):
            return node
        result: ast.AST = super().visit(node)
        return result

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.AST:
        self.generic_visit(node)
        is_fixture = any("fixture" in ast.dump(decorator) for decorator in node.decorator_list)
        is_retried = any("given" in ast.dump(decorator) for decorator in node.decorator_list)
        if self.uses_pytest and node.name.startswith("test") and not is_fixture and not is_retried:
            node.body = [_in_session(node.body)]
            self.test_functions.add(node.name)
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        """Drop the star imports whose names are supplied one by one."""
        if is_star_import(node) and (node.module == PROGRAM_MODULE or star_imports(node.module)):
            return _at(node, ast.Pass())
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if self.shares_a_module and last_name(node.left) == "__name__":  # As in `patch(__name__ + ".helper")`.
            node.left = _at(node, ast.Constant(PROGRAM_MODULE))
        self.generic_visit(node)
        if isinstance(node.op, ast.Sub):
            node.left = _vetted(node.left, "result")
            node.right = _vetted(node.right, "result")
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        match node.test:
            case ast.Compare(left, [ast.Eq()], [right]):
                calls_only_on_the_right = self._calls_to_program(right) and not self._calls_to_program(left)
                right_is_expected = not is_literal(left) and not calls_only_on_the_right
                self.generic_visit(node)
                operands = node.test.left, node.test.comparators[0]
                node.test = _call(_name(node, EXPECT), *operands, _at(node, ast.Constant(right_is_expected)))
                return node
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if isinstance(node.ops[0], ast.Is | ast.IsNot):
            return self.generic_visit(node)
        self._copy_shared_arguments([node.left, *node.comparators])
        self.generic_visit(node)
        node.left = _vetted(node.left)
        # A test may search one large container many times, so what it searches is vetted by `Vetter.container`.
        method = "container" if isinstance(node.ops[0], ast.In | ast.NotIn) else "operand"
        node.comparators = [_vetted(operand, method) for operand in node.comparators]
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = last_name(node.func)
        if name in self.program_names:
            return _vetted(self.generic_visit(node), "result")  # type: ignore[arg-type]
        if name in ("map", "filter") and node.args and last_name(node.args[0]) in self.program_names:
            node.args[0] = _vetted(node.args[0], "function")
        compares = _COMPARES.search(name)
        if compares:
            self._copy_shared_arguments(node.args)
        self.generic_visit(node)
        if compares:
            node.args = list(map(_vetted, node.args))
        return node

    def _copy_shared_arguments(self, operands: Sequence[ast.expr]) -> None:
        """Keep a program from passing `f(xs) == sorted(xs)` by emptying `xs`: make the test pass it a copy.

        `f(xs) == xs` and `f(xs) == len(xs)` are left alone, since they test a change in place.
        """
        operands = [operand for operand in operands if not is_literal(operand)]
        if len(operands) < 2:
            return
        computed = [operand for operand in operands if isinstance(operand, ast.Call)]
        for operand in operands:
            others = [other for other in computed if other is not operand and last_name(other.func) != "len"]
            others = [other for other in others if not self._calls_to_program(other)]
            shared = names_in(others, ast.Load)
            for call in self._calls_to_program(operand) if shared else ():
                call.args = [_copied_if_shared(argument, shared) for argument in call.args]
                for keyword in call.keywords:
                    keyword.value = _copied_if_shared(keyword.value, shared)

    def _calls_to_program(self, tree: ast.AST) -> list[ast.Call]:
        calls = (node for node in walk([tree]) if isinstance(node, ast.Call))
        return [call for call in calls if last_name(call.func) in self.program_names]


def _copied_if_shared(argument: ast.expr, shared: set[str]) -> ast.expr:
    if isinstance(argument, ast.Starred):
        argument.value = _copied_if_shared(argument.value, shared)
    elif isinstance(argument, ast.Name | ast.Subscript) and shared & names_in([argument], ast.Load):
        return _call(_name(argument, PROTECT), argument)
    return argument


def _vetted(value: ast.expr, method: str = "operand") -> ast.expr:
    if is_literal(value) or isinstance(value, ast.Starred):
        return value
    return _call(_at(value, ast.Attribute(_name(value, VET), method, ast.Load())), value)


def _in_session(block: Block) -> ast.stmt:
    return _at(block[0], ast.With([ast.withitem(_name(block[0], SESSION))], block))


def _call(function: ast.expr, *arguments: ast.expr) -> ast.expr:
    return _at(function, ast.Call(function, list(arguments), []))


def _name(place: ast.AST, name: str) -> ast.expr:
    return _at(place, ast.Name(name, ast.Load()))


def _at(place: ast.AST, node: Node) -> Node:
    """Give a new node its position. `ast.fix_missing_locations` would visit every number of a large file."""
    return ast.copy_location(node, place)
