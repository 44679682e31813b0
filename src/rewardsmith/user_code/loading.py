"""Load a user's function or class from `file.py:name` or `package.module:name`."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import BeforeValidator

from rewardsmith.errors import InputError, suggest
from rewardsmith.options import locate
from rewardsmith.redaction import remember_secrets
from rewardsmith.user_code.sources import read_sources


def locate_function(reference: Any) -> str:
    """Check the form of a recipe's reference, and return it with the full path of the file that it names."""
    source, _, name = str(reference).rpartition(":")
    if not source or not name.isidentifier():
        raise ValueError(f"{reference!r} does not name a function. Write file.py:name or package.module:name.")
    if source.endswith(".py"):
        source = locate(source, reference)
    return f"{source}:{name}"


Reference = Annotated[str, BeforeValidator(locate_function)]
"""The type of a recipe's key that names a function or a class."""


def check_function_file(reference: str) -> None:
    """Refuse a file that is missing, does not compile, or plainly lacks the function. The file is not run."""
    source, _, name = reference.rpartition(":")
    if not source.endswith(".py"):
        return
    if not Path(source).is_file():
        raise InputError(f"{source} is neither beside the recipe nor in the working folder. Check the path.")
    try:
        code = compile(Path(source).read_bytes(), source, "exec")
    except (SyntaxError, ValueError, OSError) as error:
        raise InputError(f"{source} cannot be imported: {type(error).__name__}: {error}") from None
    imports_everything = ("*",) in code.co_consts
    defines_names_dynamically = not {"globals", "__getattr__", "setattr"}.isdisjoint(code.co_names)
    if name not in code.co_names and not imports_everything and not defines_names_dynamically:
        raise InputError(f"{source} has no function {name!r}. {suggest(name, code.co_names)}")


@cache
def load_function(reference: str) -> Callable[..., Any]:
    """Import the function, and note the secrets in its source, so that messages can be redacted."""
    check_function_file(reference)
    source, _, name = reference.rpartition(":")
    is_a_file = source.endswith(".py")
    if is_a_file:
        read_sources(Path(source))  # Its secrets must be known before it can print one.
    try:
        module = _import_file(Path(source)) if is_a_file else _import_module(source)
    except Exception as error:  # Importing runs the user's code, which may raise anything.
        raise InputError(f"{source} cannot be imported: {type(error).__name__}: {error}") from None

    remember_secrets({key: value for key, value in vars(module).items() if isinstance(value, str)})
    module_file = getattr(module, "__file__", None)
    if module_file and not is_a_file:
        read_sources(Path(module_file))

    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        functions = [key for key, value in vars(module).items() if callable(value)]
        raise InputError(f"{source} has no function {name!r}. {suggest(name, functions)}")
    return function


def function_file(reference: str) -> Path | None:
    """Return the file that defines the function, or None for a module that has no Python source."""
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
    digest = hashlib.sha256(bytes(path)).hexdigest()[:8]
    spec = importlib.util.spec_from_file_location(f"{path.stem}_{digest}", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    spec.loader.exec_module(module)
    return module


def _import_module(name: str) -> ModuleType:
    _make_importable(Path.cwd())
    return importlib.import_module(name)


def _make_importable(folder: Path) -> None:
    # Last on the path, so that the user's files cannot shadow an installed package.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
