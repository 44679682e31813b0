"""Run a checker: Python that judges a program's output, for a problem to which several outputs are right."""

import io
import re
from dataclasses import dataclass
from typing import Self

from rewardsmith.programs.outputs import shorten
from rewardsmith.programs.test_kinds import Sandboxes, heavy_imports, run_failure
from rewardsmith.sandbox.jobs import MB, Job, Limits, Runtime

CHECKER_LIMITS = Limits(cpu_s=30, memory=2048 * MB)

_ACCEPTS = re.compile(rb"\s*1(?:00)?(?:\.0+)?\s*")
_CHECK_FUNCTION = re.compile(r"^def check\(", re.MULTILINE)
_CALL_THE_FUNCTION = b"""
import json, sys
verdict, sys.stdout = sys.stdout, sys.stderr
from checker import check
*paths, form = sys.argv[1:]
texts = [open(path, encoding="utf-8", errors="replace").read() for path in paths]
accepts = check(*(map(json.loads, texts) if form == "json" else texts))
if type(accepts).__name__ != "bool":
    sys.exit(f"check returned {accepts!r:.40}, but must return True or False")
print(int(accepts), file=verdict)
"""


@dataclass(frozen=True)
class Checker:
    """A checker's source. It runs in a separate sandbox, always a local one, since it sees the expected output."""

    source: str
    is_a_function: bool = False
    """It defines `check(input, expected, output)`. Otherwise it is a script, as in open-r1/codeforces."""

    @classmethod
    def of(cls, source: str) -> Self:
        is_a_function = bool(_CHECK_FUNCTION.search(source)) and "argv" not in source
        return cls(source, is_a_function)

    def rejection(self, sandboxes: Sandboxes, given: bytes, expected: bytes, got: bytes, is_json: bool) -> str | None:
        """Return why the checker rejects an output, or None if it accepts it."""
        if not self.is_a_function:
            expected = _without_blank_lines(expected)
            got = _without_blank_lines(got)
        data = {"input.txt": given, "correct_output.txt": expected, "solution_output.txt": got}
        files = {"checker.py": self.source.encode(errors="replace"), **data}
        command = ("python", *files)
        if self.is_a_function:
            files["main.py"] = _CALL_THE_FUNCTION
            command = ("python", "main.py", *data, "json" if is_json else "text")
        job = Job(command, files, limits=CHECKER_LIMITS, runtime=Runtime(heavy_imports(self.source)))
        outcome = sandboxes.local_sandbox().run(job)
        failure = run_failure(outcome, job.limits)
        if failure:
            return f"the checker stopped: {failure.why}"
        if _ACCEPTS.fullmatch(outcome.stdout):
            return None
        if self.is_a_function:
            return f"the checker rejects {shorten(got[:200].decode(errors='replace').strip())!r}"
        return f"the checker says {shorten(outcome.stdout[:200].decode(errors='replace').strip())!r}"


def _without_blank_lines(output: bytes) -> bytes:
    """Drop blank lines. The checkers of open-r1/codeforces count lines, and expect the blank ones to be gone."""
    # Unlike `join`, a buffer never holds millions of short lines at once.
    kept = io.BytesIO()
    kept.writelines(line.rstrip(b"\r\n") + b"\n" for line in io.BytesIO(output) if not line.isspace())
    return kept.getvalue()
