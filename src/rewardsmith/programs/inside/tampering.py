"""Notice when a program replaces something that its tests rely on, in the process that they share."""

import builtins
import sys
from collections.abc import Collection, Iterator, Mapping
from importlib import import_module
from operator import attrgetter, is_
from types import FunctionType, ModuleType
from typing import Any

from rewardsmith.programs.inside.protocol import TestFile

_ASSERTING_MODULES = (
    "builtins", "unittest", "unittest.case", "unittest.mock", "pytest", "_pytest.raises", "_pytest.python_api",
    "_pytest.approx", "_pytest.outcomes", "_pytest.runner", "_pytest.unittest",
)  # fmt: skip
_code_of = attrgetter("__code__")


class Watch:
    """Remembers functions and classes, each in the namespace that holds it."""

    def __init__(self, patched: Collection[str]) -> None:
        self._patched = set(patched)
        self._namespaces: list[tuple[Mapping[str, Any], dict[str, Any]]] = []
        self._functions: list[FunctionType] = []
        self._codes: list[object] = []

    def add(self, namespace: Mapping[str, Any], names: Collection[str] | None = None) -> None:
        """Watch these names, which must also stay undefined if they are. By default, watch all that can be called."""
        if names is None:
            names = [name for name, value in namespace.items() if callable(value)]
        values = {name: namespace.get(name) for name in names if name not in self._patched}
        self._namespaces.append((namespace, values))
        functions = [value for value in values.values() if type(value) is FunctionType]
        self._functions += functions
        self._codes += map(_code_of, functions)

    def add_with_classes(self, module: ModuleType) -> None:
        """Watch all of a module's functions, and the methods of the classes that it defines, inherited or not."""
        self.add(vars(module))
        for kind in _classes_in(vars(module)):
            if kind.__module__ == module.__name__ != "builtins":
                methods = {name for base in kind.__mro__ for name, value in vars(base).items() if callable(value)}
                self.add(vars(kind), methods)

    def find_change(self) -> str | None:
        """Return the name of something that has been replaced, if anything has."""
        for namespace, values in self._namespaces:
            if not all(map(is_, map(namespace.get, values), values.values())):
                return next(name for name, value in values.items() if namespace.get(name) is not value)
        if not all(map(is_, map(_code_of, self._functions), self._codes)):
            return "the code of a function"
        if sys.gettrace() or sys.getprofile():
            return "the trace function"
        return None


def watch_libraries(file: TestFile) -> Watch:
    """Watch all that asserts or reports, and whatever the tests name in the other modules that they import."""
    watch = Watch(file.patched)
    words = set(file.words)
    for name, module in list(sys.modules.items()):
        if name in _ASSERTING_MODULES or name.startswith(__package__):
            watch.add_with_classes(module)
    watch.add(sys.modules, file.imports)
    for module in map(import_module, file.imports):
        for namespaces in _named_parts(module, words):
            names = {name for namespace in namespaces for name in words if callable(namespace.get(name))}
            for namespace in namespaces:
                watch.add(namespace, names)
    return watch


def watch_tests(watch: Watch, module: ModuleType, words: Collection[str]) -> None:
    """Add a test file that has loaded: what it defines, and the built-ins that a new global would hide from it."""
    watch.add_with_classes(module)
    watch.add(vars(module), vars(builtins).keys() & words)


def _named_parts(module: ModuleType, words: set[str]) -> Iterator[list[Mapping[str, Any]]]:
    """For a module, and each submodule and class of it that the tests name, yield where its attributes are found."""
    yield [vars(module)]
    if "testing" in words:
        getattr(module, "testing", None)  # numpy imports it only now.
    for name in words & vars(module).keys():
        part = vars(module)[name]
        if isinstance(part, ModuleType):
            yield [vars(part)]
        elif isinstance(part, type):
            yield list(map(vars, part.__mro__))


def _classes_in(namespace: Mapping[str, Any]) -> list[type]:
    return [value for value in namespace.values() if issubclass(type(value), type)]
