"""The `sql` reward, which runs the answer's query and the gold's, and compares their results."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import PositiveFloat, PositiveInt

from rewardsmith.answers.code_blocks import fenced
from rewardsmith.episodes import Episode, Problem, Prompt, prompt_text
from rewardsmith.options import Location
from rewardsmith.rewards.base import Cheats, Columns, Grade, Reward, RowFault, Traits
from rewardsmith.rewards.context import Context
from rewardsmith.sandbox.batches import Result
from rewardsmith.sandbox.choose import LocalChoice, open_sandbox
from rewardsmith.sandbox.jobs import MB, SandboxError
from rewardsmith.sql.databases import open_databases, schema_of
from rewardsmith.sql.syntax import end_of_outer_order, has_an_outer_limit, query_in, with_ties_broken
from rewardsmith.wording import pluralize

_GOLD_COLUMNS = ("query", "SQL")
_SHORTCUTS = {
    "a query that returns nothing": "SELECT 1 WHERE 0",
    "a query that returns NULL": "SELECT NULL",
    "a query that returns 0": "SELECT 0",
    "a query that returns 1": "SELECT 1",
}


class _Query(NamedTuple):
    database: Path
    text: str


_gold_results: dict[tuple[_Query, float, int], Result] = {}
"""Each gold is run once under the same limits. A result is two digests, so all of a data set's fit."""


class Sql(Reward):
    """1 when the answer's query gives the gold query's result on the row's SQLite database, else 0.

    Columns: `query` or `SQL`, and `db_id`.
    """

    type = "sql"

    databases: Location
    """A folder that holds each `db_id` as a .sqlite or .db file, at any depth, or one file for all rows."""
    column: str | None = None
    """The column that holds the gold query. Default: `query`, else `SQL`."""
    show_schema: bool = True
    """Add the database's CREATE statements, and the row's `evidence` if it has any, to a prompt that lacks them."""
    timeout_s: PositiveFloat = 10.0
    """CPU seconds for one query. An answer that needs more is wrong. If the gold query does, its row is left out."""
    memory_mb: PositiveInt = 1024
    """The memory limit for one query, in MB."""
    sandbox: LocalChoice = "auto"
    """The local sandbox that the queries run in."""

    @property
    def traits(self) -> Traits:
        verdicts = ("right", "wrong result", "wrong order", "error", "no query")
        return Traits(role="correctness", verdicts=verdicts, runs_programs=True)

    @property
    def columns(self) -> Columns:
        if Path(getattr(self, "databases", "")).is_file():
            return Columns([self._gold_columns], ["evidence"])
        return Columns([self._gold_columns, ("db_id",)], ["evidence"])

    @property
    def _gold_columns(self) -> tuple[str, ...]:
        return (self.column,) if self.column else _GOLD_COLUMNS

    @property
    def is_slow(self) -> bool:
        return True

    @property
    def resource(self) -> str:
        return "local sandbox"

    def prepare(self) -> None:
        open_databases(self.databases)
        open_sandbox(self.sandbox)

    @property
    def adds_to_prompts(self) -> bool:
        return self.show_schema

    def prompt_addition(self, prompt: Prompt, row: Mapping[str, Any]) -> str:
        text = prompt_text(prompt)
        database = open_databases(self.databases).find(row.get("db_id"))
        parts = []
        evidence = str(row.get("evidence") or "").strip()
        if evidence not in text:
            parts.append(f"Hint: {evidence}")
        if database and "create table" not in text.lower():
            parts.append(f"The SQLite database:\n{schema_of(database)}")
        return "\n\n".join(parts)

    def right_answers(self, row: Mapping[str, Any]) -> list[str]:
        gold = self._gold_text(row)
        return [fenced(gold, "sql")] if gold else []

    def cheats(self, problems: Sequence[Problem]) -> list[Cheats]:
        wrong = fenced("SELECT 'a guess'", "sql"), fenced("SELECT 'another guess'", "sql")
        shortcuts = {name: fenced(query, "sql") for name, query in _SHORTCUTS.items()}
        return [Cheats(wrong, shortcuts=shortcuts)] * len(problems)

    def row_faults(self, problems: Sequence[Problem]) -> list[RowFault | None]:
        try:
            golds = self._golds([problem.row for problem in problems])
        except SandboxError as error:
            return [RowFault(f"the sandbox failed: {error}")] * len(problems)
        return [RowFault(gold) if isinstance(gold, str) else None for gold in golds]

    def grade(self, episodes: Sequence[Episode], context: Context) -> list[Grade]:
        try:
            golds = self._golds([episode.row for episode in episodes])
            pairs = [(gold, query_in(episode.completion)) for gold, episode in zip(golds, episodes, strict=True)]
            distinct = list(dict.fromkeys((gold, text) for gold, text in pairs if isinstance(gold, _Query) and text))
            grades = dict(zip(distinct, self._compare(distinct), strict=True))
        except SandboxError as error:
            return [Grade(None, f"the sandbox failed: {error}")] * len(episodes)
        no_query = Grade(0.0, "the answer gives no query, or several", "no query")
        return [
            Grade(None, gold) if isinstance(gold, str) else grades.get((gold, text), no_query) for gold, text in pairs
        ]

    def _golds(self, rows: Sequence[Mapping[str, Any]]) -> list[_Query | str]:
        """Return each row's gold, which has been run, or why the row cannot be graded."""
        golds = [self._read_gold(row) for row in rows]
        new = [
            gold for gold in dict.fromkeys(golds) if isinstance(gold, _Query) and self._key(gold) not in _gold_results
        ]
        items = [{"query": gold.text, "has_a_limit": has_an_outer_limit(gold.text)} for gold in new]
        results = self._run([(gold.database, item) for gold, item in zip(new, items, strict=True)])
        _gold_results.update(zip(map(self._key, new), results, strict=True))
        return [gold if isinstance(gold, str) else _fault_of(_gold_results[self._key(gold)]) or gold for gold in golds]

    def _read_gold(self, row: Mapping[str, Any]) -> _Query | str:
        database = open_databases(self.databases).find(row.get("db_id"))
        if not database:
            return f"{self.databases} has no database {row.get('db_id')!r:.60}"
        text = self._gold_text(row)
        return _Query(database, text) if text else "the row has no gold query"

    def _gold_text(self, row: Mapping[str, Any]) -> str:
        cells = (row.get(name) for name in self._gold_columns)
        return next((cell.strip() for cell in cells if isinstance(cell, str) and cell.strip()), "")

    def _compare(self, pairs: Sequence[tuple[_Query, str]]) -> list[Grade]:
        wanted = [_gold_results[self._key(gold)] for gold, _ in pairs]
        requests = []
        for (gold, text), result in zip(pairs, wanted, strict=True):
            requests.append((gold.database, {"query": text, "shape": result["shape"]}))
        grades = list(map(_grade, (gold for gold, _ in pairs), wanted, self._run(requests)))

        # Rows that the gold's ORDER BY leaves tied may come in any order.
        doubtful = [index for index, grade in enumerate(grades) if grade.verdict == "wrong order"]
        requests = []
        for index in doubtful:
            gold, text = pairs[index]
            ties = [with_ties_broken(gold.text, wanted[index]["shape"][1], way) for way in ("ASC", "DESC")]
            requests.append((gold.database, {"query": text, "ties": ties}))
        for index, result in zip(doubtful, self._run(requests, queries_in_each=3), strict=True):
            if result.get("is_in_order"):
                grades[index] = Grade(1.0, "the result equals the gold's, but for the order of tied rows", "right")
        return grades

    def _run(self, requests: Sequence[tuple[Path, Mapping[str, Any]]], queries_in_each: int = 1) -> list[Result]:
        if not requests:
            return []
        sandbox, timeout_s = open_sandbox(self.sandbox), queries_in_each * self.timeout_s
        return open_databases(self.databases).run(requests, sandbox, timeout_s, self.memory_mb * MB)

    def _key(self, gold: _Query) -> tuple[_Query, float, int]:
        return gold, self.timeout_s, self.memory_mb


def _fault_of(result: Result) -> str | None:
    if "error" in result:
        return f"the gold query fails: {result['error']}"
    if not result["shape"][0] or result["is_null"]:
        return "the gold query returns nothing, as many wrong ones do"
    return None


def _grade(gold: _Query, wanted: Result, found: Result) -> Grade:
    if "error" in found:
        return Grade(0.0, f"the query fails: {found['error']}", "error")
    if found["shape"] != wanted["shape"]:
        return Grade(0.0, f"the result has {_size(found)}, and the gold's {_size(wanted)}", "wrong result")
    if found["sequence"] != wanted["sequence"] and found["sequence"] in wanted.get("other_sequences", ()):
        return Grade(1.0, "the result equals the gold's, but for the choice among tied rows", "right")
    if found["multiset"] != wanted["multiset"]:
        return Grade(0.0, f"the result has {_size(found)}, with other values than the gold's", "wrong result")
    if found["sequence"] != wanted["sequence"] and end_of_outer_order(gold.text):
        return Grade(0.0, "the rows are right, and not in the order of the gold's ORDER BY", "wrong order")
    return Grade(1.0, f"the result equals the gold's, with {_size(found)}", "right")


def _size(result: Result) -> str:
    rows, columns = result["shape"]
    return f"{pluralize(rows, 'row')} of {pluralize(columns, 'column')}" if rows else "no rows"
