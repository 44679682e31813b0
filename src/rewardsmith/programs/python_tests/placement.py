"""Decide from a row's tests alone whether the program can run in a process apart from them.

It can if the tests only call its functions, and do with the results only what a plain copy allows. In doubt they share
a process, where every test means what it would in plain Python.
"""

import ast
import re
from collections.abc import Iterator

from rewardsmith.programs.inside.plain_values import PROGRAM_MODULE
from rewardsmith.programs.inside.program import ERRORS
from rewardsmith.programs.inside.protocol import Placement
from rewardsmith.programs.python_tests.names import Names
from rewardsmith.programs.syntax import Block, children, imported_modules, last_name, names_in, walk

_PLAIN_MODULES = {
    "__future__", "bisect", "cmath", "collections", "copy", "datetime", "decimal", "fractions", "functools", "heapq",
    "itertools", "math", "numpy", "operator", "pytest", "random", "re", "string", "sys", "typing",
    "unittest", PROGRAM_MODULE,
}  # fmt: skip
_FIXTURES = {"monkeypatch", "capsys", "capfd", "caplog", "recwarn", "tmp_path", "tmpdir", "tmp_path_factory"}
# A test that uses one of these words shares state with the program, looks inside it, or takes a result bit by bit.
_NEEDS_ONE_PROCESS = {
    "seed", "getcontext", "localcontext", "setrecursionlimit", "seterr", "mock", "open", "input", "stdin", "stdout",
    "stderr", "argv", "modules", "warns", "deprecated_call", "assertWarns", "assertWarnsRegex", "assertLogs", "id",
    "hasattr", "getattr", "setattr", "callable", "vars", "dir", "globals", "eval", "exec", "next", "islice",
    "takewhile", "getsizeof", *_FIXTURES,
}  # fmt: skip
_READING_METHODS = {*(name for name in dir(str) if name[0] != "_"), "keys", "values", "items", "issubset", "issuperset"}
"""A test may call these on a result."""
_CONTAINER_METHODS = {name for kind in (list, dict, set) for name in dir(kind) if name[0] != "_"}
_RANDOM_METHODS = {"randint", "randrange", "random", "choice", "choices", "sample", "shuffle", "uniform"}
_METHODS_OF_TEST_DATA = _READING_METHODS | _CONTAINER_METHODS | _RANDOM_METHODS
_SEES_MORE_THAN_A_COPY = {"str", "repr", "len", "hash", "format", "zip", "iter", "reversed", "dict"}
_PLAIN_TYPES = {
    "bool", "int", "float", "complex", "str", "bytes", "list", "tuple", "set", "frozenset", "dict", "ndarray",
    "Decimal", "Fraction", "date", "datetime", "Counter", "OrderedDict", "deque",
}  # fmt: skip
_CHANGING_METHODS = {"append", "extend", "insert", "pop", "remove", "clear", "add", "update", "sort", "reverse"}
_LOOPS = (ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_CLASS_NAME = re.compile(r"[A-Z][^_]*")


def choose_placement(module: Block, names: Names, candidates: set[str]) -> Placement:
    """Return "apart" if the program can run in a separate process, and otherwise "together".

    `candidates` holds the parameter through which HumanEval's `check` gets the program's function.
    """
    tests = _Tests(module, names, candidates)
    if tests.need_one_process() or not tests.only_call_the_program() or not tests.use_results_as_plain_values():
        return "together"
    if tests.share_an_argument():
        return "together"
    return "apart"


class _Tests:
    """The syntax of a test file, with the places where the program's functions and their results appear."""

    def __init__(self, module: Block, names: Names, candidates: set[str]) -> None:
        self.nodes = list(walk(module))
        self.parents = {child: node for node in self.nodes for child in children(node)}
        self.variables = [node for node in self.nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]
        self.modules = imported_modules(self.nodes)
        self.imported = {
            (alias.asname or alias.name).partition(".")[0]
            for node in self.nodes
            if isinstance(node, ast.Import | ast.ImportFrom)
            for alias in node.names
        }
        self.functions = (names.in_tests | candidates) - {"Solution"}
        self.owners = set(names.module_aliases)
        """The variables whose attributes are functions of the program's."""
        for targets, value in self._assignments():
            if _is_new_solution(value):
                self.owners |= targets
        self.calls = {node for node in self.nodes if isinstance(node, ast.Call) and self._is_function(node.func)}
        self.stored = [(targets, value) for targets, value in self._assignments() if self._holds_a_call(value)]
        self.result_variables = set().union(*(targets for targets, _ in self.stored))

    def need_one_process(self) -> bool:
        if not {name.partition(".")[0] for name in self.modules} <= _PLAIN_MODULES or "unittest.mock" in self.modules:
            return True
        for node in self.nodes:
            if isinstance(node, ast.Await | ast.AsyncFunctionDef):
                return True
            if not _NEEDS_ONE_PROCESS.isdisjoint(_words(node)):
                return True
            if isinstance(node, ast.ClassDef) and not _is_test_class(node):
                return True
            if not _expected_errors(node) <= {*ERRORS, "BaseException"}:
                return True
            if not _expected_types(node) <= _PLAIN_TYPES:
                return True
            if isinstance(node, ast.Attribute) and not self._is_plain_attribute(node):
                return True
        return False

    def only_call_the_program(self) -> bool:
        """Tell whether each mention of the program is a call of a function, or hands one to `check`."""
        for node in self.nodes:
            parent = self.parents.get(node)
            if self._is_function(node):
                is_called = isinstance(parent, ast.Call) and (node is parent.func or last_name(parent.func) == "check")
                if not is_called or _CLASS_NAME.fullmatch(last_name(node)):
                    return False
            elif isinstance(node, ast.Name) and node.id == "Solution":
                if not _is_new_solution(parent):
                    return False
            elif self._is_owner(node) and not isinstance(parent, ast.Attribute | ast.Assign):
                return False
        return True

    def use_results_as_plain_values(self) -> bool:
        stored_results = [node for node in self.variables if node.id in self.result_variables]
        if any(map(self._is_read_after_another_call, stored_results)):
            return False  # That call may change it, as with a mutable default argument.
        return all(map(self._is_plain_use, [*self.calls, *stored_results]))

    def share_an_argument(self) -> bool:
        """Tell whether a variable is passed on each turn of a loop, or is changed after the program has got it.

        Copying it each time could take far longer than the program does, and the program may have kept the original.
        """
        changed_at = {
            last_name(node.value): node.lineno
            for node in self.nodes
            if isinstance(node, ast.Attribute | ast.Subscript) and _changes_its_value(node)
        }
        for call in self.calls:
            arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
            variables = {argument.id for argument in arguments if isinstance(argument, ast.Name)}
            if any(changed_at.get(name, 0) > call.lineno for name in variables):
                return True
            loops = [node for node in self._ancestors(call) if isinstance(node, _LOOPS)] if variables else []
            if loops and not variables <= names_in(loops[-1:], ast.Store):
                return True
        return False

    def _is_plain_use(self, result: ast.expr) -> bool:
        parent = self.parents[result]
        if isinstance(parent, ast.Return | ast.Lambda | ast.withitem | ast.Subscript | ast.NamedExpr):
            return False
        if isinstance(parent, ast.Assign):
            return all(isinstance(target, ast.Name | ast.Tuple) for target in parent.targets)
        if isinstance(parent, ast.Attribute):
            return parent.attr in _READING_METHODS
        if isinstance(parent, ast.For):
            return not any(isinstance(node, ast.Break) for node in walk([parent]))
        if isinstance(parent, ast.Call) and (result is parent.func or last_name(parent.func) in _SEES_MORE_THAN_A_COPY):
            return False
        if isinstance(parent, ast.Compare | ast.Call | ast.BinOp) and sum(map(self._is_result, children(parent))) > 1:
            return False
        return not any(ancestor in self.calls for ancestor in self._ancestors(result))

    def _is_read_after_another_call(self, variable: ast.Name) -> bool:
        """Tell whether the program is called between storing a result and this read of it, going by line numbers."""
        lines = [value.end_lineno or 0 for targets, value in self.stored if variable.id in targets]
        stored_at = max((line for line in lines if line <= variable.lineno), default=0)
        return any(stored_at < call.lineno <= variable.lineno for call in self.calls)

    def _is_plain_attribute(self, node: ast.Attribute) -> bool:
        if self._is_function(node):
            return isinstance(node.ctx, ast.Load)
        root = node.value
        while isinstance(root, ast.Attribute):
            root = root.value
        if last_name(root) in self.imported - self.functions:
            return isinstance(node.ctx, ast.Load)
        if last_name(node.value) in ("self", "cls"):
            return True
        is_caught_error = node.attr == "value" and last_name(root).startswith("exc")
        return is_caught_error or node.attr in _METHODS_OF_TEST_DATA

    def _assignments(self) -> Iterator[tuple[set[str], ast.expr]]:
        for node in self.nodes:
            if isinstance(node, ast.Assign):
                yield names_in(node.targets, ast.Store), node.value
            elif isinstance(node, ast.AnnAssign | ast.AugAssign) and node.value:
                yield names_in([node.target], ast.Store), node.value

    def _is_function(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Name):
            return node.id in self.functions
        return isinstance(node, ast.Attribute) and self._is_owner(node.value)

    def _is_owner(self, node: ast.AST) -> bool:
        return _is_new_solution(node) or (isinstance(node, ast.Name) and node.id in self.owners)

    def _is_result(self, node: ast.AST) -> bool:
        return node in self.calls or (isinstance(node, ast.Name) and node.id in self.result_variables)

    def _holds_a_call(self, value: ast.expr) -> bool:
        return not self.calls.isdisjoint(walk([value]))

    def _ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node


def _changes_its_value(node: ast.Attribute | ast.Subscript) -> bool:
    is_a_change = isinstance(node, ast.Attribute) and node.attr in _CHANGING_METHODS
    return is_a_change or not isinstance(node.ctx, ast.Load)


def _is_new_solution(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Call) and last_name(node.func) == "Solution" and not node.args and not node.keywords


def _is_test_class(node: ast.ClassDef) -> bool:
    return node.name.startswith("Test") or any(last_name(base) == "TestCase" for base in node.bases)


def _words(node: ast.AST) -> list[str]:
    if isinstance(node, ast.arg):
        return [node.arg] if node.arg in _FIXTURES else []
    if isinstance(node, ast.alias):
        return [node.name]
    if isinstance(node, ast.Call):
        return [last_name(node.func)]
    if isinstance(node, ast.Attribute):
        return [node.attr]
    return []


def _expected_errors(node: ast.AST) -> set[str]:
    """Return the names of the exceptions that an `except` clause, `pytest.raises` or `assertRaises` expects."""
    if isinstance(node, ast.ExceptHandler) and node.type:
        return _class_names(node.type)
    if isinstance(node, ast.Call) and node.args and "raises" in last_name(node.func).lower():
        return _class_names(node.args[0])
    return set()


def _expected_types(node: ast.AST) -> set[str]:
    if isinstance(node, ast.Call) and len(node.args) > 1 and "isinstance" in last_name(node.func).lower():
        return _class_names(node.args[1])
    return set()


def _class_names(classes: ast.expr) -> set[str]:
    return set(map(last_name, classes.elts if isinstance(classes, ast.Tuple) else [classes]))
