"""How source code becomes a job. To add a language, add it to LANGUAGES."""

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


class CompileError(Exception):
    """The program's fault."""


@dataclass(frozen=True)
class Language:
    file: str
    known_good: str
    """Prints 42."""
    run: tuple[str, ...] = (f"./{BINARY}",)
    compile: tuple[str, ...] = ()
    """It must write the file `main`."""
    shortcut: Callable[[tuple[str, ...], str], tuple[tuple[str, ...], tuple[str, ...]]] = lambda command, code: ((), ())
    """Given the compiler's command and the code: options that make it faster, and the paths that they read."""


LANGUAGES = {
    "python": Language("main.py", "print(42)", run=("python", "main.py")),
    "cpp": Language(
        "main.cpp",
        "#include <bits/stdc++.h>\nint main() { std::cout << 42; }",
        # Not C++20, whose `std::numbers` and `std::ranges` collide with the variables of older programs.
        compile=("g++", "-std=gnu++17", "-O2", "-pipe", "-DONLINE_JUDGE", "-w", "-s", "-o", BINARY, "main.cpp"),
        shortcut=headers.precompiled,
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


def build(sandbox: Sandbox, language: Language, code: str, limits: Limits) -> Job:
    files = {language.file: code.encode(errors="replace")}
    if language.run[0] == "python":
        return Job(language.run, files, limits=limits, runtime=Runtime(heavy_imports(code)))
    if language.compile:
        return compile_program(sandbox, language, files, limits)
    tool, installed = _locate(sandbox, language.run[0])
    return Job((tool, *language.run[1:]), files, limits=limits, runtime=Runtime(readable=installed))


def compile_program(
    sandbox: Sandbox, language: Language, files: Mapping[str, bytes], limits: Limits, more: tuple[str, ...] = ()
) -> Job:
    """`files` holds the language's own file, and `more` adds words to its command. The result is the job's one file."""
    tool, installed = _locate(sandbox, language.compile[0])
    command, source = (tool, *language.compile[1:]), files[language.file].decode(errors="replace")
    options, readable = language.shortcut(command, source) if sandbox.is_local else ((), ())
    runtime = Runtime(readable=installed + readable, spawns=True)
    outcome = sandbox.run(Job(command + more + options, files, b"", COMPILER_LIMITS, runtime, collect=BINARY))
    if failure := run_failure(outcome, COMPILER_LIMITS):
        errors = [
            line
            for line in outcome.stderr.splitlines()
            if re.search("error|undefined|multiple def|ld:|ld terminated", line)
        ]
        raise CompileError(shorten(errors[0], 160) if errors else failure.why)
    return Job(language.run, {BINARY: outcome.collected}, limits=limits, runtime=Runtime(readable=installed))


def _locate(sandbox: Sandbox, tool: str) -> tuple[str, tuple[str, ...]]:
    """Its path, and the folders of its installation, which may come from conda or from a cluster's modules."""
    if not sandbox.is_local:
        return tool, ()
    if not (path := shutil.which(tool)):
        raise UngradableError(f"{tool} is not on the PATH")
    prefix = Path(path).resolve().parents[1]
    parts = ("bin", "lib", "lib64", "libexec", "include", "*-linux-gnu")
    return path, tuple(str(folder) for part in parts for folder in prefix.glob(part))
