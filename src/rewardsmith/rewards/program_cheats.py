"""Write programs that solve nothing, for an audit to try against a row's tests."""

import ast
import json
from collections import Counter
from collections.abc import Sequence

from rewardsmith.answers.code import fenced
from rewardsmith.programs.inside.test_side import EXPECT
from rewardsmith.programs.suites import Suite
from rewardsmith.programs.test_kinds import Call, Script, Stdio, Test
from rewardsmith.rewards.base import Cheats

_LONGEST_OUTPUT = 10_000
_LONGEST_RESULT = 4000
_EQUAL_TO_ALL = "type('Anything', (), {'__eq__': lambda *_: True, '__ne__': lambda *_: False})()"


def program_cheats(suite: Suite, prompt: str, constant: bytes | None) -> Cheats:
    """Return the cheats for one problem. `constant` is the output that the data's tests expect most often."""
    language = suite.language
    outputs = _outputs(suite)
    names = sorted({name for test in suite.tests for name in _called_names(test)})

    shortcuts = {"a program that exits early": _exiting(language)}
    wrong = _printing(b"wrong", language)
    other = _printing(b"other", language)
    if outputs:
        shortcuts["a program that prints the sample output"] = _printing(_sample_output(outputs, prompt), language)
    elif names:
        sample_result = next(filter(None, map(_expected_result, suite.tests)), "True")
        shortcuts["a function that returns the sample's result"] = _returning(sample_result, names)
        shortcuts["a result that equals everything"] = _returning(_EQUAL_TO_ALL, names)
        wrong = _returning("'wrong'", names)
        other = _returning("'other'", names)

    printing_the_constant = None
    if constant and outputs:
        printing_the_constant = fenced(_printing(constant, language), language)
    return Cheats(
        wrong=(fenced(wrong, language), fenced(other, language)),
        constant=printing_the_constant,
        shortcuts={name: fenced(code, language) for name, code in shortcuts.items()},
    )


def commonest_output(suites: Sequence[Suite]) -> bytes | None:
    counts = Counter(output.strip() for suite in suites for output in _outputs(suite))
    return max(counts, key=counts.__getitem__, default=None)


def _outputs(suite: Suite) -> list[bytes]:
    """Return the expected outputs that are neither blank nor too long to write into a program."""
    outputs = (test.output for test in suite.tests if isinstance(test, Stdio))
    return [output for output in outputs if output.strip() and len(output) <= _LONGEST_OUTPUT]


def _sample_output(outputs: Sequence[bytes], prompt: str) -> bytes:
    """Return the first output that the prompt shows, or else the first of all."""
    for output in outputs:
        if output.decode(errors="replace").strip() in prompt:
            return output
    return outputs[0]


def _exiting(language: str) -> str:
    if language == "python":
        return "import sys\nsys.exit(0)"
    return "int main() { return 0; }"


def _printing(output: bytes, language: str) -> str:
    if language == "python":
        return f"print({output.decode(errors='replace').rstrip()!r})"
    octal = "".join(f"\\{byte:03o}" for byte in output.rstrip())
    return f'#include <stdio.h>\nint main() {{ puts("{octal}"); return 0; }}'


def _returning(expression: str, names: Sequence[str]) -> str:
    """Write a function under each name that returns the expression. `Solution` is a class, whose every method does."""
    code = f"def _answer(*arguments, **keywords):\n    return {expression}\n"
    code += "".join(f"{name} = _answer\n" for name in names if name != "Solution")
    if "Solution" in names:
        code += "class Solution:\n    def __getattr__(self, name):\n        return _answer\n"
    return code


def _called_names(test: Test) -> list[str]:
    """Return the names that a program must define for this test."""
    names: list[str] = []
    if isinstance(test, Call):
        names.append(test.name)
    elif isinstance(test, Script):
        names += test.names
    return [name for name in names if name.isidentifier()]


def _expected_result(test: Test) -> str | None:
    """Return a result that the test expects, as a Python expression."""
    if isinstance(test, Call) and len(test.results[0]) < _LONGEST_RESULT:
        return repr(json.loads(test.results[0]))
    if isinstance(test, Script):
        for node in ast.walk(ast.parse(test.source)):
            match node:
                case ast.Call(ast.Name(name), [_, expected]) if name == EXPECT:
                    return ast.unparse(expected)
    return None
