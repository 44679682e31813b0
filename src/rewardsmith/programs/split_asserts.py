"""Split Python test code into checks that each run alone."""

import ast
import copy
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeGuard

from rewardsmith.programs.syntax import DEFINITIONS, Block, forgiving, last_word, names_in, parse, text


class Check(NamedTuple):
    whole: Block
    """All that must run."""
    point: Block
    """The part that decides."""


def split_list(setup: Block, items: Sequence[str]) -> list[Check]:
    """A check per item, as in MBPP."""
    return list(_split(setup, [[*map(_asserted, parse(item))] for item in items], []))


def split_module(setup: Block, module: Block, entry_point: str | None) -> list[Check]:
    """The checks in HumanEval's `check(candidate)`. Without that, those at the top level and pytest's."""
    functions = {node.name: node for node in module if isinstance(node, ast.FunctionDef)}
    used = names_in(module, ast.Load)
    outer = functions.get("check")
    if not outer or len(outer.args.args) != 1 or not (entry_point or "check" in used):
        module = [statement for statement in module if not _starts_a_runner(statement)]
        return list(_split(setup, [[statement] for statement in module + _test_calls(module)], []))
    module = setup + module + ([] if "check" in used else parse(f"check({entry_point})"))
    checks = []
    for body, point in _split([], [[statement] for statement in outer.body], module):
        shortened = copy.copy(outer)
        shortened.body = body
        checks.append(Check([shortened if node is outer else node for node in module], point))
    return checks


def _asserted(statement: ast.stmt) -> ast.stmt:
    """A bare `f(1) == 2` in a list of tests is one."""
    is_comparison = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Compare)
    return parse(f"assert {text([statement])}")[0] if is_comparison else statement


def _starts_a_runner(statement: ast.stmt) -> bool:
    return not isinstance(statement, DEFINITIONS) and bool(re.search(r"(unit|py)test\.main\(", text([statement])))


def _test_calls(module: Block) -> Block:
    """What pytest or unittest would call."""
    used, calls = names_in(module, ast.Load), []
    for node in module:
        if _is_a_test(node) and node.name not in used:
            calls.append(f"{node.name}()")
        elif isinstance(node, ast.ClassDef):
            form = "{}({!r}).debug()" if "TestCase" in map(last_word, node.bases) else "{}().{}()"
            calls += [form.format(node.name, method.name) for method in node.body if _is_a_test(method)]
    return parse("\n".join(calls))


def _is_a_test(node: ast.stmt) -> TypeGuard[ast.FunctionDef]:
    return isinstance(node, ast.FunctionDef) and node.name.startswith("test")


def _split(setup: Block, blocks: Sequence[Block], around: Block) -> Iterator[Check]:
    statements = setup + [statement for block in blocks for statement in block]
    checkers = _checking_functions(around + statements)
    variables = names_in(_running(around + statements), ast.Store)
    before, with_replays, shares_state = list(setup), list(setup), False
    for block in blocks:
        running = _running(block)
        shares_state |= bool(variables & names_in(running, ast.Load) - names_in(running, ast.Store))
        if not any(_checks(statement, checkers) for statement in running):
            before += block
            with_replays += block
        elif not all(map(_is_assert_true, block)):
            yield Check((with_replays if shares_state else before) + block, block)
            before += [statement for statement in block if not _checks(statement, checkers)]
            # An earlier check may have changed a variable, whether it passed or not.
            with_replays.append(forgiving(block))


def _is_assert_true(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assert) and isinstance(statement.test, ast.Constant) and bool(statement.test.value)


def _running(statements: Block) -> Block:
    return [statement for statement in statements if not isinstance(statement, DEFINITIONS)]


def _checking_functions(statements: Block) -> set[str]:
    functions = [node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.FunctionDef)]
    found = {"raises", "fail", "debug"}
    while more := {node.name for node in functions if node.name not in found and _checks(node, found)}:
        found |= more
    return found


def _checks(statement: ast.stmt, checkers: set[str]) -> bool:
    nodes = list(ast.walk(statement))
    called = {last_word(node.func) for node in nodes if isinstance(node, ast.Call)}
    return any(isinstance(node, ast.Assert | ast.Raise) for node in nodes) or any(
        name in checkers or name.startswith("assert") for name in called
    )
