"""Tokenize the rows of a fine-tuning run, once, into a file that all ranks of a node map."""

import logging
import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
from datasets import Dataset
from trl import pack_dataset

from rewardsmith.cache import remembered_file
from rewardsmith.cores import core_share
from rewardsmith.data.conversations import COLUMNS, Demonstration, UnusableRowError, read_demonstration
from rewardsmith.data.problems import Numbers, ProblemRef, Problems
from rewardsmith.environments.environment import tools_of
from rewardsmith.episodes import ToolSpec
from rewardsmith.errors import InputError
from rewardsmith.generation.examples import NO_LOSS, ExampleWriter
from rewardsmith.generation.tokenizer import ChatTokenizer
from rewardsmith.progress import Progress
from rewardsmith.recipe.load import Recipe

log = logging.getLogger(__name__)

TOO_LONG = "it is longer than"
_ROWS_AT_ONCE = 256
_ROWS_WORTH_A_BAR = 5000
_TOKENS = pyarrow.list_(pyarrow.int32())
_SCHEMA = pyarrow.schema(
    {"input_ids": _TOKENS, "labels": _TOKENS, "length": pyarrow.int64(), "fault": pyarrow.string()}
)


@dataclass(frozen=True)
class LengthLimit:
    """A row that is cut loses its answer and its end token, so it is left out, unless the recipe says where to cut."""

    tokens: int | None
    name: str
    keeps: slice | None

    @classmethod
    def of(cls, keys: Mapping[str, Any], given: Mapping[str, Any], positions: int | None) -> "LengthLimit":
        tokens = keys["max_length"]
        if keys["packing"] and keys["packing_strategy"] != "bfd":
            return cls(None, "", None)  # These strategies split a row.
        if not tokens:
            return cls(positions, "the model's positions", None)
        keeps = {"keep_start": slice(tokens), "keep_end": slice(-tokens, None)}.get(given.get("truncation_mode", ""))
        return cls(tokens, "max_length", keeps)


@dataclass(frozen=True)
class Examples:
    problems: Problems
    rows: Any
    """A data set with a row for each problem. One that cannot be trained on has a `fault`."""

    def faults(self) -> dict[str, str]:
        """Return why each unusable row is left out, by its id."""
        column = self.rows.data.column("fault")
        (positions,) = column.is_valid().to_numpy().nonzero()
        return {self.problems[position].id: column[position].as_py() for position in positions.tolist()}

    def lengths(self, problems: Problems) -> Numbers:
        """Return the lengths of those of the problems that were tokenized."""
        lengths: Numbers = self.rows.data.column("length").to_numpy()[self._positions(problems)]
        return lengths

    def dataset(self, problems: Problems, keys: Mapping[str, Any] | None = None) -> Any:
        """Return the problems' rows as SFTTrainer takes them. With TRL's `keys`, they are packed if those say so."""
        rows = self.rows.select_columns(["input_ids", "labels"]).select(self._positions(problems), keep_in_memory=True)
        if not keys or not keys["packing"]:
            return rows
        if keys["shuffle_dataset"]:
            rows = rows.shuffle(seed=keys["seed"], keep_in_memory=True)
        return pack_dataset(rows, keys["max_length"], keys["packing_strategy"])

    def _positions(self, problems: Problems) -> Numbers:
        both = self.problems + problems
        keys = both.table_numbers.astype(np.int64) << 40 | both.rows
        tokenized, wanted = keys[: len(self.problems)], keys[len(self.problems) :]
        order = tokenized.argsort()
        positions: Numbers = order[np.searchsorted(tokenized, wanted[np.isin(wanted, tokenized)], sorter=order)]
        return positions


def tokenize(problems: Problems, recipe: Recipe, tokenizer: ChatTokenizer, limit: LengthLimit) -> Examples:
    tools = [tools_of(setup) for setup in recipe.rules.setups]
    row_of = partial(_row_of, ExampleWriter(tokenizer), limit)

    def write(path: Path) -> None:
        progress = Progress("Tokenizing", len(problems), shown=len(problems) > _ROWS_WORTH_A_BAR)
        with pyarrow.ipc.new_stream(str(path), _SCHEMA) as file, ThreadPoolExecutor(core_share()) as threads, progress:
            for start in range(0, len(problems), _ROWS_AT_ONCE):
                read = [_read(problem, tools) for problem in problems[start : start + _ROWS_AT_ONCE]]
                file.write_table(pyarrow.Table.from_pylist(list(threads.map(row_of, read)), _SCHEMA))
                progress.advance(len(read))

    columns = [table.table.identity(*COLUMNS) for table in problems.tables]
    depends_on = "examples", problems.identity, columns, tokenizer.identity, limit, tools
    return Examples(problems, Dataset.from_file(str(remembered_file(depends_on, write))))


def _read(problem: ProblemRef, tools_by_source: list[list[ToolSpec]]) -> Demonstration | str:
    """The recipe's tools are described as they will be in training by GRPO. Without any, the row's own are."""
    try:
        demonstration = read_demonstration(problem)
    except UnusableRowError as error:
        return str(error)
    return demonstration._replace(tools=tools_by_source[problem.source.origin.number] or demonstration.tools)


def _row_of(writer: ExampleWriter, limit: LengthLimit, demonstration: Demonstration | str) -> dict[str, Any]:
    if isinstance(demonstration, str):
        return {"length": 0, "fault": demonstration}
    try:
        ids, labels = writer.example(*demonstration)
    except (InputError, TypeError) as error:  # A template may refuse a message, and a tokenizer a lone surrogate.
        return {"length": 0, "fault": str(error)[:300]}
    if limit.keeps:
        ids, labels = ids[limit.keeps], labels[limit.keeps]
    if len(ids) > (limit.tokens or math.inf) or all(label == NO_LOSS for label in labels[1:]):
        return {"length": len(ids), "fault": f"{TOO_LONG} {limit.name}, {limit.tokens:,} tokens"}
    return {"input_ids": ids, "labels": labels, "length": len(ids)}
