"""Choose the program among an answer's code fences: the last, unless it only shows how an earlier one is used."""

import re
from collections.abc import Sequence

from rewardsmith.programs.syntax import global_names

_MOST_FENCES = 8
_MAIN = re.compile(r"\bmain\s*\(")
_READS_STDIN = re.compile(r"\binput\s*\(|\bstdin\b|\bopen\s*\(\s*0")
_DOCTEST = re.compile(r"\s*>>> ")


def choose_code(blocks: Sequence[str], language: str, required_names: Sequence[str]) -> str:
    """Exactly one program is run, so an answer gains nothing by offering several."""
    blocks = blocks[-_MOST_FENCES:]
    if len(blocks) == 1:
        return blocks[0]
    if language != "python":
        return last_matching(blocks, _MAIN)
    if not required_names:
        return _script_among(blocks)
    # An example may repeat a class to build its input, so a function is the better sign.
    functions = [name for name in required_names if not name[0].isupper()]
    names = "|".join(map(re.escape, functions or required_names))
    definition = rf"^[ \t]*(?:(?:async[ \t]+)?def|class)[ \t]+(?:{names})\b|^(?:{names})[ \t]*=(?!=)"
    return last_matching(blocks, re.compile(definition, re.MULTILINE))


def last_matching(blocks: Sequence[str], pattern: re.Pattern[str]) -> str:
    """Return the last block that holds the pattern, or else the last of all."""
    return next((block for block in reversed(blocks) if pattern.search(block)), blocks[-1])


def _script_among(blocks: Sequence[str]) -> str:
    """A block that needs the definitions of an earlier one is an example or, if it reads stdin, the second half."""
    script = blocks[0]
    for block in blocks[1:]:
        _, defined = global_names(script)
        read, bound = global_names(block)
        depends_on_it = not defined.isdisjoint(read - bound)
        if depends_on_it and _READS_STDIN.search(block) and not _READS_STDIN.search(script):
            script = f"{script}\n{block}"
        elif not _DOCTEST.match(block) and (not depends_on_it or _READS_STDIN.search(block)):
            script = block
    return script
