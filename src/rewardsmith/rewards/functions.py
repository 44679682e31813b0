"""Load a user's function from `file.py:name` or `package.module:name`."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from rewardsmith.errors import InputError, suggest
from rewardsmith.options import locate
from rewardsmith.redaction import remember_secrets
from rewardsmith.rewards.sources import read_sources


def locate_function(reference: Any) -> str:
    source, _, name = str(reference).rpartition(":")
    if not source or not name.isidentifier():
        raise ValueError(f"{reference!r} does not name a function. Write file.py:name or package.module:name.")
    return f"{locate(source, reference) if source.endswith('.py') else source}:{name}"


def check_function_file(reference: str) -> None:
    """What can be known without running it."""
    source, _, name = reference.rpartition(":")
    if not source.endswith(".py"):
        return
    if not Path(source).is_file():
        raise InputError(f"{source} is neither beside the recipe nor in the working folder. Check the path.")
    try:
        code = compile(Path(source).read_bytes(), source, "exec")
    except (SyntaxError, ValueError, OSError) as error:
        raise InputError(f"{source} cannot be imported: {type(error).__name__}: {error}") from None
    may_hide_it = ("*",) in code.co_consts or {"globals", "__getattr__", "setattr"} & {*code.co_names}
    if name not in code.co_names and not may_hide_it:
        raise InputError(f"{source} has no function {name!r}. {suggest(name, code.co_names)}")


@cache
def load_function(reference: str) -> Callable[..., Any]:
    check_function_file(reference)
    source, _, name = reference.rpartition(":")
    if source.endswith(".py"):
        read_sources(Path(source))  # Its secrets must be known before it can print one.
    try:
        module = _import_file(Path(source)) if source.endswith(".py") else _import_module(source)
    except Exception as error:  # Importing runs the user's code, which may raise anything.
        raise InputError(f"{source} cannot be imported: {type(error).__name__}: {error}") from None
    remember_secrets({name: value for name, value in vars(module).items() if isinstance(value, str)})
    if not source.endswith(".py") and (file := getattr(module, "__file__", None)):
        read_sources(Path(file))
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        functions = [key for key, value in vars(module).items() if callable(value)]
        raise InputError(f"{source} has no function {name!r}. {suggest(name, functions)}")
    return function


def function_file(reference: str) -> Path | None:
    """None for a module that has no Python source."""
    source = reference.rpartition(":")[0]
    if source.endswith(".py"):
        return Path(source)
    load_function(reference)
    file = getattr(sys.modules[source], "__file__", None) or ""
    return Path(file) if file.endswith(".py") else None


@cache
def _import_file(path: Path) -> ModuleType:
    _make_importable(path.parent)
    # Named after the path, so that two files called rewards.py stay apart.
    spec = importlib.util.spec_from_file_location(f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import_module(name: str) -> ModuleType:
    _make_importable(Path.cwd())
    return importlib.import_module(name)


def _make_importable(folder: Path) -> None:
    # Last on the path, so that the user's files cannot shadow an installed package.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
