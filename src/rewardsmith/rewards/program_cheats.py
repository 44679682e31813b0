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
_EQUAL_TO_ALL = "type('Anything', (), {'__eq__': lambda *_: True, '__ne__': lambda *_: False})()"


def program_cheats(suite: Suite, prompt: str, constant: bytes | None) -> Cheats:
    def program(code: str) -> str:
        return fenced(code, suite.language)

    leaving = "import sys\nsys.exit(0)" if suite.language == "python" else "int main() { return 0; }"
    shortcuts = {"a program that exits early": leaving}
    if outputs := _outputs(suite):
        shown = next((each for each in outputs if each.decode(errors="replace").strip() in prompt), outputs[0])
        shortcuts["a program that prints the sample output"] = _printing(shown, suite.language)
        wrong, other = (_printing(text, suite.language) for text in (b"wrong", b"other"))
    elif names := sorted({name for test in suite.tests for name in _called(test)}):
        episode = next(filter(None, map(_expected, suite.tests)), "True")
        shortcuts["a function that returns the sample's result"] = _returning(episode, names)
        shortcuts["a result that equals everything"] = _returning(_EQUAL_TO_ALL, names)
        wrong, other = (_returning(repr(text), names) for text in ("wrong", "other"))
    else:
        wrong, other = (_printing(text, suite.language) for text in (b"wrong", b"other"))
    return Cheats(
        (program(wrong), program(other)),
        program(_printing(constant, suite.language)) if constant and outputs else None,
        {name: program(code) for name, code in shortcuts.items()},
    )


def commonest_output(suites: Sequence[Suite]) -> bytes | None:
    counts = Counter(output.strip() for suite in suites for output in _outputs(suite))
    return max(counts, key=counts.__getitem__, default=None)


def _outputs(suite: Suite) -> list[bytes]:
    outputs = (test.output for test in suite.tests if isinstance(test, Stdio))
    return [output for output in outputs if output.strip() and len(output) <= _LONGEST_OUTPUT]


def _printing(output: bytes, language: str) -> str:
    if language == "python":
        return f"print({output.decode(errors='replace').rstrip()!r})"
    octal = "".join(f"\\{byte:03o}" for byte in output.rstrip())
    return f'#include <stdio.h>\nint main() {{ puts("{octal}"); return 0; }}'


def _returning(expression: str, names: Sequence[str]) -> str:
    """`Solution` is a class, whose every method is such a function."""
    functions = "".join(f"{name} = _answer\n" for name in names if name != "Solution")
    solution = "class Solution:\n    def __getattr__(self, name):\n        return _answer\n" * ("Solution" in names)
    return f"def _answer(*arguments, **keywords):\n    return {expression}\n{functions}{solution}"


def _called(test: Test) -> list[str]:
    names = [test.name] if isinstance(test, Call) else test.names if isinstance(test, Script) else ()
    return [name for name in names if name.isidentifier()]


def _expected(test: Test) -> str | None:
    """As an expression."""
    if isinstance(test, Call):
        return repr(json.loads(test.results[0])) if len(test.results[0]) < 4000 else None
    for node in ast.walk(ast.parse(test.source)) if isinstance(test, Script) else ():
        match node:
            case ast.Call(ast.Name(name), [_, expected]) if name == EXPECT:
                return ast.unparse(expected)
    return None
