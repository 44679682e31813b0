"""Find the fenced code blocks in an answer, and choose the one that holds its program."""

import re
from dataclasses import dataclass

_ALIASES = {
    "py": "python", "pypy": "python", "c++": "cpp", "cc": "cpp", "cxx": "cpp", "js": "javascript",
    "node": "javascript", "ts": "typescript", "sh": "bash", "shell": "bash", "rs": "rust", "golang": "go",
    "c#": "csharp", "cs": "csharp",
}  # fmt: skip
_FENCE = re.compile(r"(?<!`)(`{3,}+)([^`\n]*+)$", re.MULTILINE)


@dataclass(frozen=True)
class CodeBlock:
    language: str
    code: str


def language_name(name: str) -> str:
    name = name.strip().lower().rstrip("0123456789. ")
    return _ALIASES.get(name, name)


def fenced(code: str, language: str) -> str:
    """Wrap code in a Markdown fence that is longer than any run of backticks inside it."""
    ticks = max(["``", *re.findall("`+", code)], key=len) + "`"
    return f"{ticks}{language}\n{code.rstrip()}\n{ticks}"


def code_blocks(text: str) -> list[CodeBlock]:
    blocks, opening = [], None
    for fence in _FENCE.finditer(text):
        if opening is None:
            opening = fence
        elif not fence[2].strip() and len(fence[1]) >= len(opening[1]) and _indent(fence) < _indent(opening) + 4:
            language = language_name(opening[2].strip().partition(" ")[0])
            blocks.append(CodeBlock(language, text[opening.end() + 1 : fence.start()]))
            opening = None
    return blocks


def _indent(fence: re.Match[str]) -> int:
    """Return a fence's indentation. A fence four columns deeper than the opening one is part of the code."""
    before = fence.string[max(fence.start() - 80, 0) : fence.start()].rpartition("\n")[2]
    return len(before) if before.isspace() else 0


def program_blocks(text: str, language: str) -> list[CodeBlock]:
    """Return the blocks tagged with `language`. If there are none, return the untagged blocks, or else all."""
    blocks = code_blocks(text)
    tagged = [block for block in blocks if block.language == language]
    return tagged or [block for block in blocks if not block.language] or blocks
