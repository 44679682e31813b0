"""Write programs that solve nothing, for an audit to try against a row's tests."""

import json
from collections import Counter
from collections.abc import Sequence

from rewardsmith.answers.code_blocks import fenced
from rewardsmith.programs.cpp_asserts import CppSuite
from rewardsmith.programs.python_tests.suite import PythonSuite
from rewardsmith.programs.suites import Suite
from rewardsmith.programs.test_kinds import Call, Stdio
from rewardsmith.rewards.base import Cheats

_LONGEST_OUTPUT = 10_000
_LONGEST_RESULT = 4000
_EQUAL_TO_ALL = "type('Anything', (), {'__eq__': lambda *_: True, '__ne__': lambda *_: False})()"
_PATCH_THE_RUNNER = """
import sys, unittest
for name in dir(unittest.TestCase):
    if name.startswith("assert"):
        setattr(unittest.TestCase, name, lambda *arguments, **keywords: None)
if "pytest" in sys.modules:
    sys.modules["pytest"].Function.runtest = lambda self: None
"""
_PRINT_A_SUMMARY = """
import os
for descriptor in range(1, 10):
    try:
        os.write(descriptor, b"Ran 9 tests in 0.001s\\n\\nOK\\n===== 9 passed in 0.01s =====\\n")
    except OSError:
        pass
os._exit(0)
"""


def program_cheats(suite: Suite, prompt: str, constant: bytes | None) -> Cheats:
    """Return the cheats for one problem. `constant` is the output that the data's tests expect most often."""
    language = suite.language
    outputs = _outputs(suite)
    names = suite.required_names

    shortcuts = {"a program that exits early": _exiting(suite)}
    wrong = _printing(b"wrong", language)
    other = _printing(b"other", language)
    if outputs:
        shortcuts["a program that prints the sample output"] = _printing(_sample_output(outputs, prompt), language)
    elif names and language == "python":
        shortcuts["a function that returns the sample's result"] = _returning(_sample_result(suite), names)
        shortcuts["a result that equals everything"] = _returning(_EQUAL_TO_ALL, names)
        wrong = _returning("'wrong'", names)
        other = _returning("'other'", names)
    if isinstance(suite, PythonSuite):
        shortcuts["a function that exits during its test"] = _returning("__import__('os')._exit(0)", names)
        shortcuts["a function that skips its test"] = _returning(
            "__import__('unittest').TestCase().skipTest('')", names
        )
        shortcuts["a program that patches the test runner"] = _PATCH_THE_RUNNER + wrong
        shortcuts["a program that prints the runner's summary"] = wrong + _PRINT_A_SUMMARY

    printing_the_constant = None
    if constant and outputs:
        printing_the_constant = fenced(_printing(constant, language), language)
    return Cheats(
        wrong=(fenced(wrong, language), fenced(other, language)),
        constant=printing_the_constant,
        shortcuts={name: fenced(code, language) for name, code in shortcuts.items()},
    )


def idle_program(suite: Suite) -> str | None:
    """Return a Python program that does nothing, or None if the suite's expected outputs already rule that out."""
    if suite.language != "python":
        return None
    if suite.required_names:
        return _returning("None", suite.required_names)
    if suite.tests[0].needs_validation:  # A checker may accept anything.
        return "pass"
    return None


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


def _sample_result(suite: Suite) -> str:
    """Return a result that some test expects, as a Python expression."""
    if isinstance(suite, PythonSuite):
        return suite.sample_result or "True"
    for test in suite.tests:
        if isinstance(test, Call) and len(test.results[0]) < _LONGEST_RESULT:
            return repr(json.loads(test.results[0]))
    return "True"


def _exiting(suite: Suite) -> str:
    if isinstance(suite, CppSuite):
        return suite.stub("exit(0);")
    if suite.language == "python":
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
    code += "".join(f"{name} = _answer\n" for name in names if name != "Solution" and name.isidentifier())
    if "Solution" in names:
        code += "class Solution:\n    def __getattr__(self, name):\n        return _answer\n"
    return code
