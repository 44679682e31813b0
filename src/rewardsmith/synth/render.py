"""Write the source of a verifier file. Text from the references enters only through `repr`, so it is never code."""

import ast
import dataclasses
import inspect
from itertools import pairwise
from typing import Any

from rewardsmith.synth.bundle import bundle
from rewardsmith.synth.families.math import MathSpec
from rewardsmith.synth.spec import Spec, score

_WIDTH = 120
_TEMPLATE = '''\
"""A {family} verifier, written by `rewardsmith synth`. It needs Python 3.11{needs}.

    reward_fn(completions, answer=golds) -> 1.0 or 0.0 for each, or None where the row has no usable gold

Completions are strings or chat messages. Edit the constants below to change how they are judged.
"""

{imports}

{constants}


def reward_fn(completions, **kwargs):
    spec = {spec}({arguments})
    return score(spec, None if SHAPE_ONLY else FIELD, completions, kwargs)


# The rest is the matcher, a copy of rewardsmith's own.


{matcher}
{ending}'''
_AS_ITS_OWN_WORKER = """

# A comparison can run forever, so it happens in a process that can be killed: this file, run as a program.
WORKER_PROGRAM = (os.path.abspath(__file__),)

if __name__ == "__main__":
    serve()
"""


def render(family: str, spec: Spec, field: str, shape_only: bool) -> str:
    """Return a standalone module that holds the spec's constants, a `reward_fn`, and the code that it calls."""
    is_math = isinstance(spec, MathSpec)
    imports, matcher = _matcher(type(spec), is_math)
    return _TEMPLATE.format(
        family=family,
        needs=" and math-verify" if is_math else " and no other package",
        imports=imports,
        constants=render_constants(spec, field, shape_only),
        spec=type(spec).__name__,
        arguments=", ".join(name.upper() for name in _fields(spec)),
        matcher=matcher,
        ending=_AS_ITS_OWN_WORKER if is_math else "",
    )


def render_constants(spec: Spec, field: str, shape_only: bool) -> str:
    """Return the editable constants at the top of a verifier, each under a comment that explains it."""
    notes = _field_docstrings(type(spec))
    constants = [
        ("FIELD", field, "The keyword argument, or data set column, that holds the golds. `answer` works too."),
        ("SHAPE_ONLY", shape_only, "True checks only the answer's form, and needs no golds."),
    ]
    for name, value in _fields(spec).items():
        constants.append((name.upper(), value, notes[name]))
    return "\n\n".join(f"# {note}\n{name} = {_literal(value, 0, len(name))}" for name, value, note in constants)


def _fields(spec: Spec) -> dict[str, Any]:
    assert dataclasses.is_dataclass(spec)
    return vars(spec)


def _literal(value: Any, indent: int, prefix_width: int) -> str:
    """Write a value as a Python literal: on one line if it fits after its name or key, or else an item to a line."""
    one_line = repr(value)
    fits = indent + prefix_width + len(one_line) + 4 <= _WIDTH
    if fits or not isinstance(value, dict | list):
        return one_line

    if isinstance(value, dict):
        opening, closing = "{", "}"
        items = [(f"{key!r}: ", item) for key, item in value.items()]
    else:
        opening, closing = "[", "]"
        items = [("", item) for item in value]
    inner_indent = indent + 4
    lines = [opening]
    for prefix, item in items:
        written = _literal(item, inner_indent, len(prefix))
        lines.append(f"{' ' * inner_indent}{prefix}{written},")
    lines.append(" " * indent + closing)
    return "\n".join(lines)


def _field_docstrings(spec_class: type) -> dict[str, str]:
    """Read the string under each field from the class's source, since Python does not keep it."""
    (definition,) = ast.parse(inspect.getsource(spec_class)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): ast.literal_eval(note.value)
        for field, note in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(note, ast.Expr)
    }


def _matcher(spec_class: type, is_math: bool) -> tuple[str, str]:
    """Return the imports and the definitions that a verifier needs to score with this spec."""
    wanted = [(score.__module__, "score"), (spec_class.__module__, spec_class.__name__)]
    if is_math:
        return bundle([*wanted, ("rewardsmith.answers.symbolic", "serve")], ["WORKER_PROGRAM"])
    return bundle(wanted)
