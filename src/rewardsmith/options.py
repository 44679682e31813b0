"""Typed options, built from text that a person wrote.

YAML guesses a type from the spelling alone, so `no` becomes false and the revision `1234e56` a number. Here a value
keeps its text until it reaches the option that it sets, and that option's type decides what the text means.
"""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from rewardsmith.errors import Faults, nearest, suggest

_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_INTEGER = re.compile(r"[-+]?[0-9]+(_[0-9]+)*")
_FLOAT = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|\.inf|\.nan)", re.IGNORECASE)
_KEY_STEP = re.compile(r"(?!(str|int|float|bool)$)[a-z0-9_]+")
"""Matches a key or an index in the location of a pydantic error, but not the name of a union's member type."""


class Scalar(str):
    """One value as written. `folder` holds the recipe that it came from; None means the command line."""

    quoted: bool
    folder: Path | None

    def __new__(cls, text: str, quoted: bool = False, folder: Path | None = None) -> Self:
        scalar = super().__new__(cls, text)
        scalar.quoted = quoted
        scalar.folder = folder
        return scalar


def typed(value: Any) -> Any:
    """Read every unquoted scalar that is spelled like a number or a switch as one."""
    match value:
        case dict():
            return {key: typed(item) for key, item in value.items()}
        case list():
            return [typed(item) for item in value]
        case Scalar(quoted=False) if value.lower() in _SWITCHES:
            return _SWITCHES[value.lower()]
        case Scalar(quoted=False) if _INTEGER.fullmatch(value):
            return int(value)
        case Scalar(quoted=False) if _FLOAT.fullmatch(value):
            return float(value.lower().replace(".inf", "inf").replace(".nan", "nan"))
    return value


def _without_scalars(value: Any) -> Any:
    """Turn every `Scalar` into a plain string."""
    match value:
        case dict():
            return {key: _without_scalars(item) for key, item in value.items()}
        case list():
            return [_without_scalars(item) for item in value]
        case Scalar():
            return str(value)
    return value


def locate(name: Any, written: Any = None) -> Any:
    """Find a file beside the recipe that names it, then in the working folder. Any other name may be a Hub id.

    If `name` was cut out of a longer value, `written` is that value, which knows its recipe's folder.
    """
    if not isinstance(name, str) or not name:
        return name
    path = Path(name).expanduser()
    recipe_folder = getattr(written or name, "folder", None)
    for folder in (recipe_folder, Path()):
        if folder is not None and (folder / path).exists():
            return str((folder / path).resolve())
    return name


Location = Annotated[str, BeforeValidator(locate)]


class Options(BaseModel):
    """A frozen set of options that refuses unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, protected_namespaces=()
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], where: str, also_known: Iterable[str] = ()) -> Self:
        """Validate `values`, and raise every mistake in them.

        `where` starts each message, and `also_known` holds keys that may stand beside ours.
        """
        known = [*cls.model_fields, *also_known]
        unknown = [key for key in values if key not in cls.model_fields]
        with Faults() as faults:
            for key in unknown:
                faults.add(f"{where.rstrip('.: ')}: unknown key {key!r}. {suggest(key, known)}")
            recognized = {key: value for key, value in values.items() if key not in unknown}
            try:
                options = cls.model_validate(recognized)
            except ValidationError as error:
                meant = [word for key in unknown for word in nearest(key, known)]
                for line in _explain(error, where, misspelled=meant):
                    faults.add(line)
        return options

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        """Refuse unknown keys in options that stand inside others, which do not go through `parse`."""
        if not isinstance(values, Mapping):
            return values
        unknown = [key for key in values if key not in cls.model_fields]
        if unknown:
            raise ValueError(" ".join(f"unknown key {key!r}. {suggest(key, cls.model_fields)}" for key in unknown))
        return values

    @field_validator("*", mode="wrap")
    @classmethod
    def _read_as_the_type_needs(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        """Try the value as a number or a switch, then as text, then as a list of one."""
        readings = [typed(value), value]
        if isinstance(value, str):
            readings.append([value])
        errors = []
        for reading in readings:
            try:
                result = validate(reading)
            except ValidationError as error:
                errors.append(error)
                continue
            # pydantic would take `true` for the number 1.
            is_a_switch_in_text = isinstance(reading, bool) and reading is not value
            if is_a_switch_in_text and not isinstance(result, bool):
                continue
            return _without_scalars(result)
        if isinstance(value, dict | list):
            raise errors[1]  # The error of the value as it was written.
        raise errors[0]


def _explain(error: ValidationError, where: str, misspelled: Iterable[str]) -> list[str]:
    """Return a message for each key that failed. A key that was `misspelled` is not reported as missing too."""
    misspelled_locations = {(key,) for key in misspelled}
    lines: dict[str, str] = {}
    for problem in error.errors():
        if problem["type"] == "missing" and problem["loc"] in misspelled_locations:
            continue
        key = ".".join(step for step in map(str, problem["loc"]) if _KEY_STEP.fullmatch(step))
        subject = f"{where}{key}".rstrip(".: ")
        # A union reports once per member, under the member's type name. The first report is enough.
        lines.setdefault(key, f"{subject}: {_cause(problem)}")
    return list(lines.values())


def _cause(problem: Mapping[str, Any]) -> str:
    """Reword one of pydantic's errors so that it follows a key's name."""
    message: str = problem["msg"]
    if problem["type"] == "value_error":
        return message.removeprefix("Value error, ")
    if problem["type"] == "missing":
        return "this key is required. Add it."
    given = "nothing" if problem["input"] is None else repr(problem["input"])[:80]
    return f"{message.replace('Input should', 'should')}, but got {given}."
