"""Choose the program among an answer's code fences: the last, unless it only shows how an earlier one is used."""

import re
from collections.abc import Sequence

from rewardsmith.programs.syntax import global_names

_MAX_FENCES = 8
_MAIN = re.compile(r"\bmain\s*\(")
_READS_STDIN = re.compile(r"\binput\s*\(|\bstdin\b(?!\s*=)|\bopen\s*\(\s*0")
_WRITES = re.compile(r"^[^#\n]*\b(?:print|write|writelines|stdout|exit)\b", re.MULTILINE)
_FAKES_A_RUN = re.compile(r"\A\s*>>> |\bstdin\s*=\s*(?:io\.)?StringIO")
_INDENTED = re.compile(r"\A[\r\n]*[ \t]")
_NOT_CODE = re.compile(r"#.*|\.\.\.|\bpass\b")


def choose_code(blocks: Sequence[str], language: str, required_names: Sequence[str]) -> str:
    """Return the code to run. There is exactly one program, so an answer gains nothing by offering several."""
    blocks = blocks[-_MAX_FENCES:]
    if len(blocks) == 1:
        return blocks[0]
    blocks = [block for index, block in enumerate(blocks) if not _quotes_one_of(block, blocks[:index])]
    if language != "python":
        return last_matching(blocks, _MAIN)
    if not required_names:
        return _script_among(blocks)
    # An example may repeat a class to build its input, so a function is the better sign.
    functions = [name for name in required_names if not name[0].isupper()]
    names = "|".join(map(re.escape, functions or required_names))
    pattern = rf"^[ \t]*(?:(?:async[ \t]+)?def|class)[ \t]+(?:{names})\b|^(?:{names})[ \t]*=(?!=)"
    definition = re.compile(pattern, re.MULTILINE)
    code = last_matching(blocks, definition)
    if not definition.search(code):
        return last_matching(blocks, _INDENTED)  # It may be only the function's body.
    return _with_its_helpers(code, blocks[: blocks.index(code)], required_names)


def last_matching(blocks: Sequence[str], pattern: re.Pattern[str]) -> str:
    """Return the last block that holds the pattern, or else the last of all."""
    return next((block for block in reversed(blocks) if pattern.search(block)), blocks[-1])


def _quotes_one_of(block: str, earlier_blocks: Sequence[str]) -> bool:
    """Tell whether a block only repeats a few lines of an earlier one, as a walk through the code does."""
    lines = _lines_of_code(block)
    all_earlier = map(_lines_of_code, earlier_blocks)
    return any(lines <= earlier and 2 * len(lines) <= len(earlier) for earlier in all_earlier)


def _lines_of_code(block: str) -> set[str]:
    return {"".join(line.split()) for line in _NOT_CODE.sub("", block).splitlines()} - {""}


def _with_its_helpers(code: str, earlier_blocks: Sequence[str], required_names: Sequence[str]) -> str:
    """Put before the code each earlier block that defines something which it lacks."""
    for block in reversed(earlier_blocks):
        read, bound = global_names(code)
        _, defined = global_names(block)
        if not defined.isdisjoint(read.union(required_names) - bound) and "__future__" not in code:
            code = f"{block}\n{code}"
    return code


def _script_among(blocks: Sequence[str]) -> str:
    """Choose the program that reads stdin and prints its result.

    A block that needs the definitions of an earlier one is a usage example or, if it reads stdin, the second half.
    """
    script = blocks[0]
    for block in blocks[1:]:
        _, defined = global_names(script)
        read, bound = global_names(block)
        depends_on_it = not defined.isdisjoint(read - bound)
        if _FAKES_A_RUN.search(block):
            continue
        if depends_on_it and _READS_STDIN.search(block):
            script = block if _READS_STDIN.search(script) else f"{script}\n{block}"
        elif not depends_on_it and (_WRITES.search(block) or not _WRITES.search(script)):
            script = block
    return script
