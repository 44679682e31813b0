"""Parse and inspect the Python in a row's tests and prompt. Nothing here runs it: that happens only in a sandbox."""

import ast
import symtable
import warnings
from collections.abc import Iterable

from rewardsmith.programs.test_kinds import UngradableError

Block = list[ast.stmt]

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)


def parse(source: str) -> Block:
    """Return the source's statements, or raise UngradableError if it is not valid Python."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Old tests are full of invalid escapes.
            return ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise UngradableError(f"a test is not valid Python: {getattr(error, 'msg', error)}") from None


def first_invalid_line(source: str) -> int | None:
    """Return the number of the line at which parsing fails, counted from 1, or None if the source is valid."""
    try:
        parse(source)
    except UngradableError as error:
        return getattr(error.__context__, "lineno", None) or 1
    return None


def unparse(statements: Block) -> str:
    return ast.unparse(ast.Module(statements, []))


def ignoring_errors(statements: Block) -> ast.stmt:
    """Wrap the statements in `try: ... except Exception: pass`."""
    handler = ast.ExceptHandler(type=ast.Name("Exception", ast.Load()), name=None, body=[ast.Pass()])
    return ast.Try(body=statements, handlers=[handler], orelse=[], finalbody=[])


def names_in(trees: Iterable[ast.AST], use: type[ast.expr_context]) -> set[str]:
    """Return the variables that the trees read, if `use` is `ast.Load`, or assign, if it is `ast.Store`."""
    nodes = (node for tree in trees for node in ast.walk(tree))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, use)}


def bound_by(statement: ast.stmt) -> set[str]:
    """Return the names that a statement imports, defines or assigns."""
    if isinstance(statement, IMPORTS):
        return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
    if isinstance(statement, DEFINITIONS):
        return {statement.name}
    return names_in([statement], ast.Store)


def free_names(statements: Block) -> set[str]:
    """Return the global names that the statements read and never set."""
    try:
        tables = [symtable.symtable(unparse(statements), "test.py", "exec")]
    except SyntaxError as error:
        raise UngradableError(f"a test is not valid Python: {error.msg}") from None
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
    return read - bound


def last_name(node: ast.AST) -> str:
    """Return "name" for the expression `name` or `some.name`, and "" for any other."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        return node.attr
    return ""
