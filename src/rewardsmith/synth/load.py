"""Load a verifier's `reward_fn`, from a file or from source that has not been saved yet."""

import hashlib
import inspect
import os
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from inspect import Parameter
from pathlib import Path
from types import ModuleType
from typing import Any

from rewardsmith.errors import InputError, read_text


class RewardFn:
    """A verifier's `reward_fn`. It pickles as its source, so another process needs neither the file nor the module."""

    __name__ = "reward_fn"

    def __init__(self, function: Callable[..., list[float | None]], source: str, path: str | None) -> None:
        self.__wrapped__ = function
        self._origin = (source, path)

    def __call__(self, *arguments: Any, **keywords: Any) -> list[float | None]:
        return self.__wrapped__(*arguments, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        return load_source, self._origin

    def constant(self, name: str) -> object:
        """Return a top-level value of the verifier's file, such as FIELD, or None if it has none of that name."""
        return getattr(self.__wrapped__, "__globals__", {}).get(name)


def load_reward_fn(path: str | os.PathLike[str]) -> RewardFn:
    """Run a verifier file, and return its `reward_fn(completions, **kwargs)`. Load only files that you trust."""
    return load_source(read_text(Path(path)), str(Path(path).absolute()))


@cache
def load_source(source: str, path: str | None = None) -> RewardFn:
    """Run a verifier's source, and return its `reward_fn`.

    The result is cached by content. `import` is avoided, since it could serve the old version of a replaced file.
    """
    digest = hashlib.sha256(f"{path}{source}".encode()).hexdigest()
    name = f"verifier_{digest[:16]}"
    origin = source, path
    if path is None:  # A math verifier starts its workers from its own file, so it needs one.
        path = str(Path(_temporary_folder().name, f"{name}.py"))
        Path(path).write_text(source, encoding="utf-8")
    module = ModuleType(name)
    module.__file__ = path
    sys.modules[name] = module
    try:
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:  # It is the user's code, which may raise anything.
        raise InputError(f"{path} cannot be loaded: {type(error).__name__}: {error}") from None
    function = getattr(module, "reward_fn", None)
    if not callable(function):
        raise InputError(f"{path} has no function reward_fn. Write one with `rewardsmith synth`.")
    _check_signature(function, path)
    return RewardFn(function, *origin)


def _check_signature(function: Callable[..., object], path: str) -> None:
    signature = inspect.signature(function)
    kinds = {name: parameter.kind for name, parameter in signature.parameters.items()}
    by_keyword = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    if kinds.get("completions") not in by_keyword or Parameter.VAR_KEYWORD not in kinds.values():
        raise InputError(
            f"{path}: reward_fn takes {signature}, but a trainer passes every column by keyword. "
            "Define it as reward_fn(completions, **kwargs)."
        )


@cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="rewardsmith-")
