"""Turn the Python of a row's tests into a suite."""

import ast
import marshal
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from rewardsmith.programs.inside.plain_values import PROGRAM_MODULE
from rewardsmith.programs.inside.protocol import TestFile
from rewardsmith.programs.outputs import shorten
from rewardsmith.programs.python_tests.asserts import blocks_of, shares_variables, tests_among
from rewardsmith.programs.python_tests.names import resolve_names
from rewardsmith.programs.python_tests.placement import choose_placement
from rewardsmith.programs.python_tests.rewriting import Rewriter, as_one_test
from rewardsmith.programs.python_tests.suite import CACHED_ROWS, Case, PythonSuite
from rewardsmith.programs.starters import Definitions, definitions_in
from rewardsmith.programs.syntax import (
    DEFINITIONS,
    IMPORTS,
    Block,
    imported_modules,
    invalid_test,
    is_literal,
    last_name,
    names_in,
    parse,
    parsing,
    unparse,
    walk,
)

_PATCHING = ("patch", "object", "dict", "multiple", "setattr", "delattr", "setitem")
_LONGEST_SAMPLE = 4000


@dataclass(frozen=True)
class PythonTests:
    """All that a row says about its Python tests."""

    source: str | tuple[str, ...]
    """A file, or a list with a test in each item, as MBPP has them."""
    setup: str
    entry_point: str
    starter: str
    """The Python in the prompt."""
    open_function: str
    """The code that an answer continues, if it is only a function's body."""
    declared: frozenset[str]
    """The names that the row's signatures and reference solutions define."""
    for_this_machine: bool


@lru_cache(maxsize=CACHED_ROWS)
def read_python_tests(tests: PythonTests) -> PythonSuite:
    """Parse, rewrite and compile a row's tests. Raise UngradableError if they are not valid Python."""
    source, module, blocks = _parse_tests(tests)
    entry_names = names_in(parse(tests.entry_point), ast.Load)
    starter = definitions_in(tests.starter, frozenset(entry_names))
    names = resolve_names(source, module, starter, entry_names | (tests.declared - starter.names))

    check = _check_function(module)
    uses_pytest = _has_test_functions(module)
    candidates = {check.args.args[0].arg} if check else set()
    supplied = parse(names.supplied)
    placement = choose_placement(supplied + module, names, candidates)
    program_names = names.in_tests | names.attributes | candidates
    sample_result = _first_expected_value(module)

    found: list[Block] = []
    body = module
    if not uses_pytest:
        if check and isinstance(tests.source, str):
            body = check.body
            blocks = blocks_of(check)
        found = tests_among(blocks, supplied + module)
    lines = source.split("\n")
    cases = tuple(_case(str(number), block, lines) for number, block in enumerate(found))
    is_stateful = shares_variables(found, module)
    nodes = list(walk(supplied + module))
    words = {last_name(node) for node in nodes}
    patched = _patched_names(nodes)
    # A correct program may need the packages that the prompt imports.
    imports = imported_modules(_unconditional_imports(nodes)) | starter.packages

    shares_a_module = not names.imported and not names.module_aliases
    given = _shared_with_the_program(tests.setup, module if shares_a_module else []) + starter

    _wrap_tests(body, found)
    rewriter = Rewriter(program_names, uses_pytest, shares_a_module)
    rewritten = ast.Module(_futures_first(supplied + module), [])
    rewriter.visit(rewritten)

    file = TestFile(
        code=_compiled(rewritten, tests.for_this_machine),
        uses_pytest=uses_pytest,
        imports=tuple(sorted(imports - {PROGRAM_MODULE})),
        free_names=tuple(names.free),
        imported_names=tuple(names.imported.values()),
        test_functions=tuple(rewriter.test_functions),
        words=tuple(words),
        patched=tuple(patched),
    )
    return PythonSuite(
        "python",
        cases,
        starter=tests.open_function,
        file=file,
        placement=placement,
        is_stateful=is_stateful,
        program_names=tuple(sorted(names.in_program - starter.classes)),
        given=given,
        sample_result=sample_result,
    )


def _parse_tests(tests: PythonTests) -> tuple[str, Block, list[Block]]:
    """Return the whole source, its statements, and the blocks of statements of which each may be a test."""
    items = [tests.source] if isinstance(tests.source, str) else [item.strip() for item in tests.source]
    pieces = [piece.replace("\r\n", "\n").replace("\r", "\n") for piece in [tests.setup, *items]]
    source = "\n".join(pieces)
    module = parse(source)
    if _check_function(module) and tests.entry_point and "check" not in names_in(module, ast.Load):
        call = f"check({tests.entry_point})"
        source += f"\n{call}"
        module += parse(call)
    if _has_test_functions(module):
        module = [statement for statement in module if not _runs_the_tests(statement)]
    else:
        module = [inner for statement in module for inner in _as_a_script_runs(statement)]

    blocks = []
    first_line = pieces[0].count("\n") + 2
    for piece in pieces[1:]:
        end = first_line + piece.count("\n") + 1
        blocks.append([statement for statement in module if first_line <= statement.lineno < end])
        first_line = end
    if isinstance(tests.source, str):
        return source, module, [[statement] for statement in blocks[0]]
    asserts = {statement: _comparison_as_assert(statement) for block in blocks for statement in block}
    blocks = [[asserts[statement] for statement in block] for block in blocks]
    return source, [asserts.get(statement, statement) for statement in module], blocks


def _as_a_script_runs(statement: ast.stmt) -> Block:
    """Return the body of `if __name__ == "__main__":`, and any other statement as it is."""
    match statement:
        case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]), body):
            return body
    return [statement]


def _comparison_as_assert(statement: ast.stmt) -> ast.stmt:
    """Turn a bare `f(1) == 2` into the assert that it means in a list of tests."""
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Compare):
        return ast.copy_location(ast.Assert(statement.value), statement)
    return statement


def _check_function(module: Block) -> ast.FunctionDef | None:
    """Return HumanEval's `check(candidate)`, if there is one: a function that calls its one argument."""
    for node in module:
        if isinstance(node, ast.FunctionDef) and node.name == "check" and len(node.args.args) == 1:
            calls = (inner for inner in walk(node.body) if isinstance(inner, ast.Call))
            parameter = node.args.args[0].arg
            if parameter == "candidate" or any(last_name(call.func) == parameter for call in calls):
                return node
    return None


def _has_test_functions(module: Block) -> bool:
    """Tell whether this is a file for pytest. A `test...` function that the file passes arguments to is its helper."""
    tests = [node for node in module if isinstance(node, DEFINITIONS) and _is_a_test(node)]
    if not tests:
        return False
    calls = (node for node in walk(module) if isinstance(node, ast.Call) and node.args)
    helpers = {call.func.id for call in calls if isinstance(call.func, ast.Name)}
    return any(test.name not in helpers for test in tests)


def _is_a_test(node: ast.stmt) -> bool:
    if isinstance(node, ast.ClassDef):
        return any(last_name(base).endswith("TestCase") for base in node.bases) or any(map(_is_a_test, node.body))
    return isinstance(node, DEFINITIONS) and node.name.startswith("test")


def _runs_the_tests(statement: ast.stmt) -> bool:
    """Tell whether a file's top level starts a runner here, or calls a test, as pytest is about to."""
    match statement:
        case ast.Expr(ast.Call(ast.Name(name), [], [])):
            return name.startswith("test") or name == "run_tests"
    if isinstance(statement, DEFINITIONS):
        return False
    calls = (node.func for node in walk([statement]) if isinstance(node, ast.Call))
    return any(re.match(r"(unittest|pytest)\.(main|TextTestRunner)", ast.unparse(call)) for call in calls)


def _case(key: str, block: Block, lines: Sequence[str]) -> Case:
    text = "\n".join(lines[block[0].lineno - 1 : block[-1].end_lineno])
    return Case(key, shorten(" ".join(text[:400].split()), 80), len(text))


def _wrap_tests(body: Block, tests: Sequence[Block]) -> None:
    """Replace each test's statements in `body` by one statement that runs them as a test."""
    wrapped = {block[0]: as_one_test(block, str(number)) for number, block in enumerate(tests)}
    inner = {statement for block in tests for statement in block[1:]}
    body[:] = [wrapped.get(statement, statement) for statement in body if statement not in inner]


def _futures_first(statements: Block) -> Block:
    """Move `from __future__` to the top, and add `annotations`: a test's may name what only its solution imports."""
    statements = parse("from __future__ import annotations") + statements
    return sorted(statements, key=lambda node: not (isinstance(node, ast.ImportFrom) and node.module == "__future__"))


def _unconditional_imports(nodes: Sequence[ast.AST]) -> list[ast.AST]:
    """Return the imports at any depth, except those that a `try` makes optional."""
    optional = {inner for node in nodes if isinstance(node, ast.Try) for inner in walk([node])}
    return [node for node in nodes if isinstance(node, IMPORTS) and node not in optional]


def _patched_names(nodes: Sequence[ast.AST]) -> set[str]:
    """Return the names that the tests assign as attributes or globals, or mention to `mock.patch` and its like."""
    names = set()
    for node in nodes:
        if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
            names.add(node.attr)
        elif isinstance(node, ast.Global):
            names.update(node.names)
        elif isinstance(node, ast.Call) and last_name(node.func) in _PATCHING:
            texts = [inner.value for inner in walk(node.args) if isinstance(inner, ast.Constant)]
            names.update(text.rpartition(".")[2] for text in texts if isinstance(text, str))
    return names


def _first_expected_value(module: Block) -> str | None:
    for node in walk(module):
        match node:
            case ast.Assert(ast.Compare(_, [ast.Eq()], [expected])) if is_literal(expected):
                text = ast.unparse(expected)
                if len(text) < _LONGEST_SAMPLE:
                    return text
    return None


def _shared_with_the_program(setup: str, module: Block) -> Definitions:
    """Return the set-up's imports and classes, and the module's imports. Variables and functions may hold answers."""
    shared: Block = [statement for statement in parse(setup) if isinstance(statement, (*IMPORTS, ast.ClassDef))]
    shared += [node for node in module if isinstance(node, IMPORTS) and PROGRAM_MODULE not in imported_modules([node])]
    return definitions_in(unparse(shared), frozenset())


def _compiled(module: ast.Module, for_this_machine: bool) -> bytes | str:
    try:
        with parsing():
            code = compile(module, "tests.py", "exec", dont_inherit=True, optimize=0)
    except (SyntaxError, ValueError) as error:
        raise invalid_test(error) from None
    if for_this_machine:
        return marshal.dumps(code)
    return ast.unparse(module)
