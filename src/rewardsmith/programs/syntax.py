"""Questions about the Python in a row. It is parsed here, and runs only in a sandbox."""

import ast
import symtable
import warnings
from collections.abc import Iterable

from rewardsmith.programs.test_kinds import UngradableError

Block = list[ast.stmt]

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)


def parse(source: str) -> Block:
    try:
        with warnings.catch_warnings(action="ignore"):  # Old tests are full of invalid escapes.
            return ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise UngradableError(f"a test is not valid Python: {getattr(error, 'msg', error)}") from None


def faulty_line(source: str) -> int | None:
    try:
        parse(source)
    except UngradableError as error:
        return getattr(error.__context__, "lineno", None) or 1
    return None


def text(statements: Block) -> str:
    return ast.unparse(ast.Module(statements, []))


def forgiving(statements: Block) -> ast.stmt:
    """The statements, with any error that they raise ignored."""
    return ast.Try(statements, [ast.ExceptHandler(ast.Name("Exception", ast.Load()), None, [ast.Pass()])], [], [])


def names_in(trees: Iterable[ast.AST], use: type[ast.expr_context]) -> set[str]:
    nodes = (node for tree in trees for node in ast.walk(tree))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, use)}


def bound_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, IMPORTS):
        return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
    return {statement.name} if isinstance(statement, DEFINITIONS) else names_in([statement], ast.Store)


def free_names(statements: Block) -> set[str]:
    """The global names that are read and never set."""
    try:
        tables = [symtable.symtable(text(statements), "test.py", "exec")]
    except SyntaxError as error:
        raise UngradableError(f"a test is not valid Python: {error.msg}") from None
    for table in tables:
        tables += table.get_children()
    symbols = [symbol for table in tables for symbol in table.get_symbols() if symbol.is_global()]
    bound = {each.get_name() for each in symbols if each.is_assigned() or each.is_imported() or each.is_parameter()}
    return {symbol.get_name() for symbol in symbols if symbol.is_referenced()} - bound


def last_word(node: ast.AST) -> str:
    """Of `name` or of `some.name`."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""
