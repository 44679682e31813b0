"""Read and run MultiPL-E's C++ rows: a prompt that ends in an open function, and a `main` of asserts that call it."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from rewardsmith.programs.fences import last_matching
from rewardsmith.programs.languages import LANGUAGES, CompileError, build, compile_program
from rewardsmith.programs.outputs import shorten
from rewardsmith.programs.suites import Suite
from rewardsmith.programs.test_kinds import Sandboxes, Test, TestResult, UngradableError, run_failure, wrong_if
from rewardsmith.sandbox.jobs import Job, Limits, Sandbox

_CPP = LANGUAGES["cpp"]
_SIGNATURE = re.compile(r"^(?P<type>[\w:<>, ]+?[ >])(?P<name>\w+)\((?P<parameters>[^\n]*)\) *\{\s*\Z", re.MULTILINE)
_ASSERT = re.compile(r"^[ \t]*(assert *\(.*\));[ \t\r]*$", re.MULTILINE)
_MAIN = re.compile(r"int main\(\s*\)")
_TEMPLATE_ARGUMENTS = re.compile(r"<[^<>]*>")
# The tests come first, so that no macro or operator of the program's reaches them. They call the program through a
# function with the prompt's signature, so its result has the prompt's type. A test passes only by printing its token,
# which an early exit does not.
_SOURCE = """{preamble}
{type} rewardsmith_candidate({parameters});
#undef assert
#define assert(...) if (rewardsmith_count++ == atoi(argv[1])) {{ \\
    if (__VA_ARGS__) printf("\\n{token}%s\\n", argv[1]); \\
    return 0; }}
int main(int argc, char** argv) {{ int rewardsmith_count = 0; {body}
#undef assert
#include <assert.h>
#define main rewardsmith_unused_main
#line 1
{code}
{type} rewardsmith_candidate({parameters}) {{ return {name}({arguments}); }}
"""


@dataclass(frozen=True)
class CppAssert(Test):
    """One assert of a C++ row. The binary runs only the assert whose number it is given."""

    number: int
    source: str
    token: str

    @property
    def size(self) -> int:
        return len(self.source)

    def run(self, sandboxes: Sandboxes, job: Job) -> TestResult:
        outcome = sandboxes.sandbox.run(job._replace(command=(*job.command, str(self.number))))
        has_passed = f"{self.token}{self.number}".encode() in outcome.stdout.split(b"\n")
        result = run_failure(outcome, job.limits) or wrong_if(None if has_passed else "it is false, or was not reached")
        if result.score == 0:
            result = result._replace(why=f"{shorten(self.source, 80)}: {result.why}")
        return result._replace(spent_s=outcome.spent_s)


@dataclass(frozen=True, kw_only=True)
class CppSuite(Suite):
    """The asserts of one C++ row. Its `starter` is the prompt, up to the brace that opens the function."""

    main_body: str
    token: str

    @property
    def signature(self) -> re.Match[str]:
        found = _SIGNATURE.search(self.starter)
        assert found, "read_cpp_asserts has found it"
        return found

    @property
    def required_names(self) -> tuple[str, ...]:
        return (self.signature["name"],)

    def stub(self, body: str) -> str:
        """Return the prompt's function with this body."""
        return f"{self.signature[0].rstrip()} {body} }}"

    def after_dry_run(self, sandboxes: Sandboxes) -> Self:
        _check_that_it_compiles(sandboxes.sandbox, self._with_tests(self.stub("abort();")))
        return self

    def program(self, blocks: Sequence[str]) -> str:
        """Return the whole function, whether the answer defines it or only continues the prompt."""
        name = re.escape(self.signature["name"])
        definition = re.compile(
            rf"^[ \t]*(?!return\b|else\b)[\w:][\w:<>,&* ]*[ &*>]{name}\s*\([^;{{]*\{{", re.MULTILINE
        )
        code = last_matching(blocks, definition)
        if definition.search(code) or "#include" in code:
            return code
        is_closed = code.count("}") > code.count("{")
        return self.signature[0] + code + ("" if is_closed else "\n}")

    def build(self, sandboxes: Sandboxes, code: str, limits: Limits) -> Job:
        return build(sandboxes.sandbox, _CPP, self._with_tests(code), limits)

    def _with_tests(self, code: str) -> str:
        signature = self.signature
        preamble = self.starter[: signature.start()]
        declarations = re.sub(r"^\s*(?:#|//).*", "", preamble, flags=re.MULTILINE).strip()
        return _SOURCE.format(
            preamble=preamble,
            arguments=", ".join(_parameter_names(signature["parameters"])),
            token=self.token,
            body=re.sub(rf"(?<!\")\b{signature['name']}\b(?=\s*[;(])", "rewardsmith_candidate", self.main_body),
            code=code.replace(declarations, "") if declarations else code,  # An answer may repeat the prompt's types.
            **signature.groupdict(),
        )


def read_cpp_asserts(prompt: str, tests: str) -> CppSuite:
    main = _MAIN.search(tests)
    if not main or not _SIGNATURE.search(prompt):
        raise UngradableError("C++ asserts need a `prompt` that ends in an open function, and an `int main()`")
    token = hashlib.sha256(tests.encode(errors="replace")).hexdigest()[:24]
    asserts = tuple(CppAssert(number, source, token) for number, source in enumerate(_ASSERT.findall(tests)))
    if not asserts:
        raise UngradableError("it holds no tests")
    return CppSuite("cpp", asserts, prompt, main_body=tests[main.end() :].partition("{")[2], token=token)


def _parameter_names(parameters: str) -> list[str]:
    while _TEMPLATE_ARGUMENTS.search(parameters):
        parameters = _TEMPLATE_ARGUMENTS.sub(" ", parameters)
    return re.findall(r"(\w+)\s*(?:,|$)", parameters)


@lru_cache(maxsize=256)
def _check_that_it_compiles(sandbox: Sandbox, source: str) -> None:
    try:
        compile_program(sandbox, _CPP, {_CPP.file: source.encode(errors="replace")}, Limits(), ("-fsyntax-only",))
    except CompileError as error:
        raise UngradableError(f"the tests do not compile: {error}") from None
