"""Find the tests in a script: each statement that asserts something is one."""

import ast
from collections.abc import Sequence

from rewardsmith.programs.syntax import DEFINITIONS, Block, last_name, names_in, walk

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def tests_among(blocks: Sequence[Block], whole_file: Block) -> list[Block]:
    """Return the blocks that assert something. A block that cannot fail, as `assert True` cannot, is no test."""
    asserting = _asserting_functions(whole_file)
    defined = {node.name for node in walk(whole_file) if isinstance(node, _FUNCTIONS)}
    tests = []
    for block in blocks:
        executed = _without_definitions(block)
        if _asserts(executed, asserting, defined) and not all(map(_is_assert_true, executed)):
            tests.append(block)
    return tests


def blocks_of(function: ast.FunctionDef) -> list[Block]:
    """Split a function's body into its statements, unless a `return` in one may skip the others."""
    if any(isinstance(node, ast.Return) for node in walk(_without_definitions(function.body[:-1]))):
        return [list(function.body)]
    return [[statement] for statement in function.body]


def _is_assert_true(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assert) and isinstance(statement.test, ast.Constant) and bool(statement.test.value)


def shares_variables(tests: Sequence[Block], whole_file: Block) -> bool:
    """Tell whether a test reads a variable that it does not set, and so may depend on the tests before it."""
    variables = names_in(whole_file, ast.Store)
    if not variables:
        return False
    return any(variables & (names_in(block, ast.Load) - names_in(block, ast.Store)) for block in tests)


def _without_definitions(statements: Block) -> Block:
    return [statement for statement in statements if not isinstance(statement, DEFINITIONS)]


def _asserting_functions(statements: Block) -> set[str]:
    """Return the names of the functions that assert something, themselves or through the functions that they call."""
    functions = [node for node in walk(statements) if isinstance(node, _FUNCTIONS)]
    defined = {function.name for function in functions}
    found = {"raises", "fail"} - defined  # These belong to pytest.
    while True:
        newly_found = {node.name for node in functions if node.name not in found and _asserts([node], found, defined)}
        if not newly_found:
            return found
        found |= newly_found


def _asserts(statements: Block, asserting: set[str], defined: set[str]) -> bool:
    """Look for an `assert`, a `raise`, or a call of a function that asserts.

    A library's `assert_equal` is taken at its word. A function that the file defines is not.
    """
    for node in walk(statements):
        if isinstance(node, ast.Assert | ast.Raise):
            return True
        if isinstance(node, ast.Call):
            name = last_name(node.func)
            if name in asserting or (name.startswith("assert") and name not in defined):
                return True
    return False
