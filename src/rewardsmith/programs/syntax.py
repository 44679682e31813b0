"""Parse and inspect the Python in a row or an answer. Nothing here runs it: that happens only in a sandbox."""

import ast
import symtable
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from rewardsmith.programs.test_kinds import UngradableError

Block = list[ast.stmt]

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)

_MAY_BE_LITERAL = {ast.Constant, ast.UnaryOp, ast.List, ast.Tuple}
_PARSER_ERRORS = (SyntaxError, ValueError, RecursionError, MemoryError)
_LONGEST_PROGRAM = 200_000
_PARSER = threading.RLock()


@contextmanager
def parsing() -> Iterator[None]:
    """Let one thread parse at a time: in Python 3.11, two that build trees at once may raise SystemError."""
    with _PARSER, warnings.catch_warnings(action="ignore"):  # Old tests are full of invalid escapes.
        yield


def parse(source: str) -> Block:
    """Return the source's statements, or raise UngradableError if it is not valid Python."""
    try:
        with parsing():
            return ast.parse(source).body
    except _PARSER_ERRORS as error:
        raise invalid_test(error) from None


def invalid_test(error: Exception) -> UngradableError:
    """Return the row's error for a test that Python cannot parse or compile."""
    return UngradableError(f"a test is not valid Python: {getattr(error, 'msg', error)}")


def first_invalid_line(source: str) -> int | None:
    """Return the number of the line at which parsing fails, counted from 1, or None if the source is valid."""
    try:
        parse(source)
    except UngradableError as error:
        return getattr(error.__context__, "lineno", None) or 1
    return None


def unparse(statements: Block) -> str:
    return ast.unparse(ast.Module(statements, []))


def compile_error(code: str) -> str | None:
    """Return the message with which Python refuses a model's code, or None if it compiles."""
    if len(code) > _LONGEST_PROGRAM:
        return "it is too long to be inspected"
    try:
        with parsing():
            compile(code, "main.py", "exec", dont_inherit=True)
    except _PARSER_ERRORS as error:
        return str(getattr(error, "msg", error))
    return None


def walk(trees: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield the nodes in the order of the source, but not those inside a literal: they are most of a test file."""
    pending = list(trees)[::-1]
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(children(node))


def children(node: ast.AST) -> list[ast.AST]:
    """Return a node's children, without operators. This is several times as fast as `ast.iter_child_nodes`."""
    kind = type(node)
    if kind is ast.Name or (kind in _MAY_BE_LITERAL and is_literal(node)):
        return []
    found = []
    for name in kind._fields:
        value = getattr(node, name, None)
        if type(value) is list:
            found += [item for item in value if isinstance(item, ast.AST) and item._fields]
        elif isinstance(value, ast.AST) and value._fields:
            found.append(value)
    return found


def is_literal(node: ast.AST) -> bool:
    """Tell whether this is a constant, or a list or a tuple of constants at any depth."""
    if isinstance(node, ast.UnaryOp):
        node = node.operand
    if not isinstance(node, ast.List | ast.Tuple):
        return type(node) is ast.Constant
    known = vars(node)  # The answer is kept on the node, since each pass over a file asks again.
    if "is_literal" not in known:
        known["is_literal"] = set(map(type, node.elts)) <= {ast.Constant} or all(map(is_literal, node.elts))
    return bool(known["is_literal"])


def names_in(trees: Iterable[ast.AST], use: type[ast.expr_context]) -> set[str]:
    """Return the variables that the trees read, if `use` is `ast.Load`, or assign, if it is `ast.Store`."""
    return {node.id for node in walk(trees) if isinstance(node, ast.Name) and isinstance(node.ctx, use)}


def is_star_import(node: ast.ImportFrom) -> bool:
    return node.names[0].name == "*"


def imported_modules(nodes: Iterable[ast.AST]) -> set[str]:
    modules: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            modules.add(node.module)
    return modules


def bound_by(statement: ast.stmt) -> set[str]:
    """Return the names that a statement imports, defines or assigns."""
    if isinstance(statement, IMPORTS):
        return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
    if isinstance(statement, DEFINITIONS):
        return {statement.name}
    return names_in([statement], ast.Store)


def free_names(source: str) -> set[str]:
    """Return the global names that a test's source reads and never sets, apart from those that a module has."""
    try:
        read, bound = _global_names(source)
    except _PARSER_ERRORS as error:
        raise invalid_test(error) from None
    return read - bound - {"__file__", "__builtins__"}


def global_names(code: str) -> tuple[set[str], set[str]]:
    """Return the global names that a model's code reads, and those that it sets. Invalid code has none."""
    if len(code) <= _LONGEST_PROGRAM:
        with suppress(*_PARSER_ERRORS):
            return _global_names(code)
    return set(), set()


def _global_names(source: str) -> tuple[set[str], set[str]]:
    with parsing():
        tables = [symtable.symtable(source, "main.py", "exec")]
    read = set()
    bound = set()
    for table in tables:  # The list grows meanwhile, until it holds every nested scope.
        tables += table.get_children()
        for symbol in table.get_symbols():
            if not symbol.is_global():
                continue
            if symbol.is_referenced():
                read.add(symbol.get_name())
            if symbol.is_assigned() or symbol.is_imported() or symbol.is_parameter():
                bound.add(symbol.get_name())
    return read, bound


def last_name(node: ast.AST) -> str:
    """Return "name" for the expression `name` or `some.name`, and "" for any other."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        return node.attr
    return ""
