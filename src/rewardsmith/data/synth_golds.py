"""Read a table's golds as the references from which a verifier is synthesized."""

from collections.abc import Sequence
from typing import Any

from rewardsmith.data.sources import open_split
from rewardsmith.data.tables import Table
from rewardsmith.errors import InputError
from rewardsmith.synth.synthesis import DEFAULT_FIELDS, Reference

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
    rows = zip(_prompts(table), *map(table.column, columns), strict=True)
    return [_first_with_a_gold(cells, prompt, table.is_arrow) for prompt, *cells in rows]


def _prompts(table: Table) -> list[Any]:
    """Return each row's prompt, or None for each if no column has one of the usual names."""
    for name in _PROMPT_COLUMNS:
        if name in table.columns:
            return table.column(name)
    return [None] * len(table)


def _first_with_a_gold(cells: Sequence[Any], prompt: Any, is_arrow: bool) -> Reference:
    for cell in cells:
        reference = Reference.of(cell, prompt, is_arrow)
        if reference.gold:
            return reference
    return Reference("")
