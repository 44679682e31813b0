"""Split a row's Python test code into checks that each run alone, so that each is scored as one test."""

import ast
import copy
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeGuard

from rewardsmith.programs.syntax import DEFINITIONS, Block, ignoring_errors, last_name, names_in, parse, unparse


class Check(NamedTuple):
    """One assert, or one statement that holds asserts, with the code that it depends on."""

    statements: Block
    """Everything that must run, including the assertions."""
    assertions: Block
    """The statements that decide whether the check passes."""


def split_list(setup: Block, items: Sequence[str]) -> list[Check]:
    """Make a check of each item in a list of tests, as MBPP has them."""
    blocks = []
    for item in items:
        blocks.append([_comparison_as_assert(statement) for statement in parse(item)])
    return list(_split(setup, blocks, surrounding=[]))


def split_module(setup: Block, module: Block, entry_point: str | None) -> list[Check]:
    """Split the body of HumanEval's `check(candidate)`. Without one, split the top level and pytest's tests."""
    functions = {node.name: node for node in module if isinstance(node, ast.FunctionDef)}
    check_function = functions.get("check")
    is_called = "check" in names_in(module, ast.Load)
    if check_function and len(check_function.args.args) == 1 and (entry_point or is_called):
        module = setup + module
        if not is_called:
            module += parse(f"check({entry_point})")
        return _split_function(check_function, module)
    module = [statement for statement in module if not _starts_a_runner(statement)]
    blocks = [[statement] for statement in module + _test_calls(module)]
    return list(_split(setup, blocks, surrounding=[]))


def _split_function(function: ast.FunctionDef, module: Block) -> list[Check]:
    """Make a copy of the module for each check in the function, with the function's body cut down to that check."""
    blocks = [[statement] for statement in function.body]
    checks = []
    for body, assertions in _split([], blocks, surrounding=module):
        shortened = copy.copy(function)
        shortened.body = body
        statements = [shortened if node is function else node for node in module]
        checks.append(Check(statements, assertions))
    return checks


def _comparison_as_assert(statement: ast.stmt) -> ast.stmt:
    """Turn a bare `f(1) == 2` into the assert that it means in a list of tests."""
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Compare):
        return parse(f"assert {unparse([statement])}")[0]
    return statement


def _starts_a_runner(statement: ast.stmt) -> bool:
    if isinstance(statement, DEFINITIONS):
        return False
    return bool(re.search(r"(unit|py)test\.main\(", unparse([statement])))


def _test_calls(module: Block) -> Block:
    """Return a call of each test that pytest or unittest would find, except the functions that the module uses."""
    used_names = names_in(module, ast.Load)
    calls = []
    for node in module:
        if _is_a_test(node) and node.name not in used_names:
            calls.append(f"{node.name}()")
        elif isinstance(node, ast.ClassDef):
            methods = [method.name for method in node.body if _is_a_test(method)]
            if "TestCase" in map(last_name, node.bases):
                calls += [f"{node.name}({method!r}).debug()" for method in methods]
            else:
                calls += [f"{node.name}().{method}()" for method in methods]
    return parse("\n".join(calls))


def _is_a_test(node: ast.stmt) -> TypeGuard[ast.FunctionDef]:
    return isinstance(node, ast.FunctionDef) and node.name.startswith("test")


def _split(setup: Block, blocks: Sequence[Block], surrounding: Block) -> Iterator[Check]:
    """Yield a check for each block that asserts something, preceded by the earlier code that asserts nothing.

    From the first block that reads a variable set elsewhere, the earlier checks are replayed too: one may have changed
    the variable, whether it passed or not. `surrounding` is the module, when the blocks are a function's body.
    """
    all_statements = surrounding + setup + [statement for block in blocks for statement in block]
    asserting_functions = _asserting_functions(all_statements)
    variables = names_in(_without_definitions(all_statements), ast.Store)
    preamble = list(setup)
    preamble_with_replays = list(setup)
    shares_state = False
    for block in blocks:
        executed = _without_definitions(block)
        read_from_outside = names_in(executed, ast.Load) - names_in(executed, ast.Store)
        if variables & read_from_outside:
            shares_state = True
        if not any(_asserts(statement, asserting_functions) for statement in executed):
            preamble += block
            preamble_with_replays += block
        elif not all(map(_is_assert_true, block)):
            earlier = preamble_with_replays if shares_state else preamble
            yield Check(earlier + block, block)
            preamble += [statement for statement in block if not _asserts(statement, asserting_functions)]
            preamble_with_replays.append(ignoring_errors(block))


def _is_assert_true(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assert) and isinstance(statement.test, ast.Constant) and bool(statement.test.value)


def _without_definitions(statements: Block) -> Block:
    return [statement for statement in statements if not isinstance(statement, DEFINITIONS)]


def _asserting_functions(statements: Block) -> set[str]:
    """Return the names of the functions that assert something, themselves or through the functions that they call."""
    functions = [node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.FunctionDef)]
    found = {"raises", "fail", "debug"}  # These belong to pytest and unittest.
    while True:
        newly_found = {node.name for node in functions if node.name not in found and _asserts(node, found)}
        if not newly_found:
            return found
        found |= newly_found


def _asserts(statement: ast.stmt, asserting_functions: set[str]) -> bool:
    """Tell whether the statement holds an `assert`, a `raise`, or a call of a function that asserts."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Assert | ast.Raise):
            return True
        if isinstance(node, ast.Call):
            name = last_name(node.func)
            if name in asserting_functions or name.startswith("assert"):
                return True
    return False
