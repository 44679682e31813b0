"""Turn source code into a sandbox job, compiling it if need be. To add a language, add it to LANGUAGES."""

import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from rewardsmith.programs import headers
from rewardsmith.programs.outputs import shorten
from rewardsmith.programs.test_kinds import UngradableError, heavy_imports, run_failure
from rewardsmith.sandbox.jobs import MB, Job, Limits, Runtime, Sandbox

COMPILER_LIMITS = Limits(cpu_s=30, memory=2048 * MB, output=64 * MB, scratch=256 * MB)
BINARY = "main"

_ERROR_LINE = re.compile("error|undefined|multiple def|ld:|ld terminated")
_INSTALLATION_FOLDERS = ("bin", "lib", "lib64", "libexec", "include", "*-linux-gnu")

Command = tuple[str, ...]
Paths = tuple[str, ...]


class CompileError(Exception):
    """The compiler rejected the source, or exceeded its limits on it. This is the program's fault."""


@dataclass(frozen=True)
class Language:
    """How to compile and run the programs of one language."""

    file: str
    """The source is saved under this name."""
    known_good: str
    """This program prints 42."""
    run: Command = (f"./{BINARY}",)
    compile: Command = ()
    """The command must write the file `main`. An interpreted language has none."""
    speed_up: Callable[[Command, str], tuple[Command, Paths]] = lambda command, code: ((), ())
    """Given the compiler's command and the code, it returns options that save time, and the paths that they read."""


LANGUAGES = {
    "python": Language("main.py", "print(42)", run=("python", "main.py")),
    "cpp": Language(
        "main.cpp",
        "#include <bits/stdc++.h>\nint main() { std::cout << 42; }",
        # Not C++20, whose `std::numbers` and `std::ranges` collide with the variables of older programs.
        compile=("g++", "-std=gnu++17", "-O2", "-pipe", "-DONLINE_JUDGE", "-w", "-s", "-o", BINARY, "main.cpp"),
        speed_up=headers.precompiled,
    ),
    "c": Language(
        "main.c",
        '#include <stdio.h>\nint main(void) { puts("42"); }',
        compile=("gcc", "-std=gnu17", "-O2", "-pipe", "-DONLINE_JUDGE", "-w", "-s", "-o", BINARY, "main.c", "-lm"),
    ),
}


def find_language(name: str) -> Language:
    if name not in LANGUAGES:
        raise UngradableError(f"programs in {name!r:.40} cannot be run, only those in {', '.join(LANGUAGES)}")
    return LANGUAGES[name]


def build(sandbox: Sandbox, language: Language, code: str, limits: Limits, prelude: str | None = None) -> Job:
    """Return a job that runs this code. Raise CompileError if it does not compile.

    `prelude` runs first, where a Python program is loaded as a module.
    """
    files = {language.file: code.encode(errors="replace")}
    if language.run[0] == "python":
        if prelude is not None:
            files["prelude.py"] = prelude.encode(errors="replace")
        return Job(language.run, files, limits=limits, runtime=Runtime(heavy_imports(f"{code}{prelude}")))
    if language.compile:
        return compile_program(sandbox, language, files, limits)
    interpreter, installation = _locate(sandbox, language.run[0])
    return Job((interpreter, *language.run[1:]), files, limits=limits, runtime=Runtime(readable=installation))


def compile_program(
    sandbox: Sandbox, language: Language, files: Mapping[str, bytes], limits: Limits, extra_arguments: Command = ()
) -> Job:
    """Compile `files`, which include `language.file`, in the sandbox. Return a job whose one file is the binary."""
    compiler, installation = _locate(sandbox, language.compile[0])
    command = (compiler, *language.compile[1:])
    options: Command = ()
    cache_folders: Paths = ()
    if sandbox.is_local:
        options, cache_folders = language.speed_up(command, files[language.file].decode(errors="replace"))
    runtime = Runtime(readable=installation + cache_folders, spawns=True)
    job = Job(command + extra_arguments + options, files, limits=COMPILER_LIMITS, runtime=runtime, collect=BINARY)
    outcome = sandbox.run(job)
    failure = run_failure(outcome, COMPILER_LIMITS)
    if failure:
        for line in outcome.stderr.splitlines():
            if _ERROR_LINE.search(line):
                raise CompileError(shorten(line, 160))
        raise CompileError(failure.why)
    return Job(language.run, {BINARY: outcome.collected}, limits=limits, runtime=Runtime(readable=installation))


def _locate(sandbox: Sandbox, tool: str) -> tuple[str, Paths]:
    """Return a tool's path and the folders of its installation, which may come from conda or a cluster's modules."""
    if not sandbox.is_local:
        return tool, ()
    path = shutil.which(tool)
    if not path:
        raise UngradableError(f"{tool} is not on the PATH")
    prefix = Path(path).resolve().parents[1]
    return path, tuple(str(folder) for pattern in _INSTALLATION_FOLDERS for folder in prefix.glob(pattern))
