"""Read a table's golds as the references from which a verifier is synthesized."""

from collections.abc import Sequence
from typing import NamedTuple

from rewardsmith.data.sources import open_split
from rewardsmith.data.tables import Table
from rewardsmith.errors import InputError
from rewardsmith.synth.synthesis import DEFAULT_FIELDS, Reference, gold_of

_PROMPT_COLUMNS = ("prompt", "question", "problem", "instruction", "input")


def read_references(name: str, config: str | None, split: str, field: str | None) -> tuple[str, list[Reference]]:
    """Return the name of the column that holds a split's golds, and a reference for each row."""
    wanted = (field,) if field else DEFAULT_FIELDS
    table = open_split(name, config, split, {*wanted, *_PROMPT_COLUMNS})
    present = [column for column in wanted if column in table.columns]
    if not present:
        raise InputError(
            f"{table.name}: has no column {' or '.join(map(repr, wanted))}. "
            f"Set --field to one of: {', '.join(table.columns)}."
        )
    column = present[0]
    references = references_in(table, [column])
    for index, reference in enumerate(references):
        if not reference.gold:
            raise InputError(f"{table.place(index)}: the row has no {column!r}. Fill it in, or remove the row.")
    return column, references


def references_in(table: Table, columns: Sequence[str]) -> list[Reference]:
    """Return a reference for each row, from the first of the columns that is not blank there."""
    prompt_column = next((name for name in _PROMPT_COLUMNS if name in table.columns), "prompt")
    known: dict[str, str] = {}  # Equal golds are one object.
    references = []
    for index, cells in enumerate(zip(*map(table.cells, columns), strict=True)):
        golds = (gold_of(cell, table.is_arrow) for cell in cells)
        gold = next(filter(None, golds), "")
        references.append(Reference(known.setdefault(gold, gold), _PromptAt(table, prompt_column, index)))
    return references


class _PromptAt(NamedTuple):
    """A prompt that is read only when it is turned into text. Synthesis looks at a sample of them."""

    table: Table
    column: str
    row: int

    def __str__(self) -> str:
        return str(self.table.cell(self.row, self.column) or "")
