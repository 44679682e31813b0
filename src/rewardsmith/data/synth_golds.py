"""Read a table's golds as references to synthesize from."""

from collections.abc import Collection, Sequence

from rewardsmith.data.sources import open_split
from rewardsmith.data.tables import Table
from rewardsmith.errors import InputError
from rewardsmith.synth.synthesis import DEFAULT_FIELDS, Reference

_PROMPT_COLUMNS = ("prompt", "question", "problem", "instruction", "input")


def read_references(name: str, config: str | None, split: str, field: str | None) -> tuple[str, list[Reference]]:
    """Return the name of the golds' column too."""
    wanted = (field,) if field else DEFAULT_FIELDS
    table = open_split(name, config, split, {*wanted, *_PROMPT_COLUMNS})
    present = [column for column in wanted if column in table.columns]
    if not present:
        raise InputError(
            f"{table.name}: has no column {' or '.join(map(repr, wanted))}. "
            f"Set --field to one of: {', '.join(table.columns)}."
        )
    references = references_in(table, present[:1])
    for index, reference in enumerate(references):
        if not reference.gold:
            raise InputError(f"{table.place(index)}: the row has no {present[0]!r}. Fill it in, or remove the row.")
    return present[0], references


def references_in(table: Table, columns: Sequence[str]) -> list[Reference]:
    """One for each row, from the first of the columns that is not blank there."""
    prompts = table.column(_first_present(_PROMPT_COLUMNS, table.columns))
    references = []
    for prompt, *cells in zip(prompts, *map(table.column, columns), strict=True):
        read = (Reference.of(cell, prompt, table.is_arrow) for cell in cells)
        references.append(next((each for each in read if each.gold), Reference("")))
    return references


def _first_present(names: Sequence[str], columns: Collection[str]) -> str:
    return next((name for name in names if name in columns), names[0])
