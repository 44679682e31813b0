"""Read the rows of a JSON or JSON Lines file, one at a time."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rewardsmith.data.cells import WrittenFloat
from rewardsmith.data.text_files import TextRow, format_of, open_text
from rewardsmith.errors import InputError
from rewardsmith.limits import ROW_CHARACTERS

_BLANKS = re.compile(r"[\s\ufeff]*")
_ONE_KEY_WITH_A_LIST = re.compile(r'\{\s*"(?:[^"\\]|\\.)*"\s*:\s*(?=\[)')
_CHUNK_CHARACTERS = 1 << 20
_LONGEST_ESCAPE = 12
"""A character may be written with this many, and an error this near the end of what was read may be no error."""
_PLAIN = json.JSONDecoder()
_KEEPING_SPELLINGS = json.JSONDecoder(parse_float=WrittenFloat)


def read_json(path: Path) -> Iterator[TextRow]:
    """Yield objects that follow one another, as in JSON Lines, or those of a list, alone or under one key."""
    with open_text(path) as file:
        scanner = _Scanner(file, path)
        if scanner.peek() == "[":
            yield from scanner.rows_of_a_list()
        elif format_of(path) == ".json" and scanner.enter_wrapper():
            yield from scanner.rows_of_a_list()
            scanner.expect("}", "a file with its rows under a key may have no other key")
        else:
            while scanner.peek():
                yield scanner.row(f"line {scanner.line}", scanner.line)
        if scanner.peek():
            raise InputError(f"{path}, line 1: a row must be an object with named columns, not a list.")


class _Scanner:
    """Decodes the values of a file, and holds only the part of it around the current one."""

    def __init__(self, file: io.TextIOBase, path: Path) -> None:
        self.file = file
        self.path = path
        self.text = ""
        self.position = 0
        self.line = 1

    def peek(self) -> str:
        """Skip blanks, and return the next character, or "" at the end."""
        while True:
            blanks = _BLANKS.match(self.text, self.position)
            assert blanks, "the pattern matches the empty string"
            self._advance(blanks.end())
            if self.position < len(self.text) or not self._read_more():
                return self.text[self.position : self.position + 1]

    def expect(self, character: str, why: str) -> None:
        if self.peek() != character:
            raise self._invalid(why, self.line)
        self.position += 1

    def enter_wrapper(self) -> bool:
        """Move to the list in `{"data": [...]}`, unless this object is only the first row, with a list as a cell."""
        opening = _ONE_KEY_WITH_A_LIST.match(self.text, self.position)
        if not opening:
            return False
        opening_length = len(opening[0])
        for _ in range(4):
            self._read_more()
        try:
            value, end = _PLAIN.raw_decode(self.text, self.position)
            is_a_wrapper = len(value) == 1 and bool(_BLANKS.fullmatch(self.text, end))
        except (ValueError, RecursionError):
            is_a_wrapper = True  # It is far longer than a row.
        if is_a_wrapper:
            self._advance(self.position + opening_length)
        return is_a_wrapper

    def rows_of_a_list(self) -> Iterator[TextRow]:
        self.position += 1
        count = 0
        while self.peek() != "]":
            if count:
                self.expect(",", "Expecting ',' delimiter")
                self.peek()
            count += 1
            yield self.row(f"row {count}", 0)
        self.position += 1

    def row(self, where: str, line: int) -> TextRow:
        value, end = self._decode(names_the_first_line=bool(line))
        if not isinstance(value, dict):
            raise InputError(f"{self.path}, {where}: a row must be an object with named columns, not {value!r:.60}.")
        # Only a number that is a whole cell keeps its spelling. One inside a cell may be a program's argument.
        if float in map(type, value.values()):
            as_written, _ = _KEEPING_SPELLINGS.raw_decode(self.text, self.position)
            value.update({name: cell for name, cell in as_written.items() if isinstance(cell, float)})
        characters = end - self.position
        self._advance(end)
        return TextRow(value, line, characters)

    def _decode(self, names_the_first_line: bool) -> tuple[Any, int]:
        while True:
            try:
                return _PLAIN.raw_decode(self.text, self.position)
            except json.JSONDecodeError as error:
                may_be_cut = error.msg.startswith("Unterminated") or error.pos >= len(self.text) - _LONGEST_ESCAPE
                lines_further = 0 if names_the_first_line else self.text.count("\n", self.position, error.pos)
                if not may_be_cut or not self._read_more():
                    raise self._invalid(error.msg, self.line + lines_further) from None
            except (ValueError, RecursionError) as error:
                raise self._invalid(str(error), self.line) from None

    def _advance(self, position: int) -> None:
        self.line += self.text.count("\n", self.position, position)
        self.position = position

    def _read_more(self) -> bool:
        """Drop the text that has been decoded, and at least double the rest. Return False at the end of the file."""
        rest = self.text[self.position :]
        if len(rest) > 2 * ROW_CHARACTERS:
            raise InputError(
                f"{self.path}, line {self.line}: the row has over {ROW_CHARACTERS:,} characters, the limit. Remove it."
            )
        more = self.file.read(max(len(rest), _CHUNK_CHARACTERS))
        self.text = rest + more
        self.position = 0
        return bool(more)

    def _invalid(self, why: str, line: int) -> InputError:
        return InputError(f"{self.path}, line {line}: not valid JSON: {why}. Fix that line.")
