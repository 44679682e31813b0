"""A constraint is a function of a response and of the row's arguments. It returns what is wrong, or None."""

import inspect
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, StringConstraints, ValidationError, create_model

Check = Callable[..., str | None]
CheckT = TypeVar("CheckT", bound=Check)

Relation = Literal["less than", "at least", "exactly", "at most"]
Text = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1),
    BeforeValidator(lambda text: text[0] if isinstance(text, list) and len(text) == 1 else text),
]
"""Some of Ai2's rows hold a keyword as a list of one."""

_RELATIONS = {"less than": operator.lt, "at least": operator.ge, "exactly": operator.eq, "at most": operator.le}
_known: dict[str, tuple[Check, type[BaseModel]]] = {}


@dataclass(frozen=True)
class Constraint:
    """One of a row's instructions: its id, its check, and the validated arguments for that check."""

    name: str
    check: Check
    arguments: Mapping[str, Any]

    @classmethod
    def of(cls, name: str, given: Mapping[str, Any]) -> "Constraint":
        """Build a constraint from a row's id and `kwargs`. Raise ValueError for an unknown id or a bad argument."""
        if name not in _known:
            raise ValueError(f"the constraint {name!r:.80} is unknown")
        check, model = _known[name]
        try:
            arguments = model.model_validate({key: value for key, value in given.items() if value is not None})
        except ValidationError as error:
            fault = error.errors()[0]
            raise ValueError(f"the constraint {name} has no usable {fault['loc'][0]}: {fault['msg']}") from None
        return cls(name, check, vars(arguments))

    def fault(self, response: str) -> str | None:
        return self.check(response, **self.arguments)


def constraint(*names: str) -> Callable[[CheckT], CheckT]:
    """Register a check under its ids. Its parameters, after the first, are the keys of the row's `kwargs`."""

    def register(check: CheckT) -> CheckT:
        _, *parameters = inspect.signature(check).parameters.values()
        fields: dict[str, Any] = {parameter.name: (parameter.annotation, ...) for parameter in parameters}
        config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)
        _known.update(dict.fromkeys(names, (check, create_model(check.__name__, __config__=config, **fields))))
        return check

    return register


def known_names() -> list[str]:
    return list(_known)


def counted(found: int, what: str, relation: Relation, wanted: int) -> str | None:
    """Return None if a count stands in `relation` to the wanted one, or else a message that gives both."""
    return None if _RELATIONS[relation](found, wanted) else f"{what}: {found}, and not {relation} {wanted}"


def unless(is_met: object, fault: str) -> str | None:
    """Return `fault` unless the condition is met."""
    return None if is_met else fault
