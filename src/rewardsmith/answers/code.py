"""The program in an answer: its last fenced block, and the language that the fence names."""

import re
from dataclasses import dataclass

_ALIASES = {
    "py": "python", "py3": "python", "python3": "python", "c++": "cpp", "cc": "cpp", "cxx": "cpp", "js": "javascript",
    "node": "javascript", "ts": "typescript", "sh": "bash", "shell": "bash", "rs": "rust", "golang": "go",
    "c#": "csharp", "cs": "csharp",
}  # fmt: skip
_FENCE = re.compile(r"(?<!`)(`{3,}+)([^`\n]*+)$", re.MULTILINE)


@dataclass(frozen=True)
class CodeBlock:
    language: str
    code: str


def language_name(name: str) -> str:
    name = re.sub(r"(?<=c\+\+)\d+$", "", name.strip().lower())
    return _ALIASES.get(name, name)


def last_code_block(text: str) -> CodeBlock | None:
    block, opening = None, None
    for fence in _FENCE.finditer(text):
        if opening is None:
            opening = fence
        elif not fence[2].strip() and len(fence[1]) >= len(opening[1]):
            block = CodeBlock(
                language_name(opening[2].strip().partition(" ")[0]), text[opening.end() + 1 : fence.start()]
            )
            opening = None
    return block
