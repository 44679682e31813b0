"""The `ifeval` reward, which checks a response against the verifiable instructions of its row."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal

from rewardsmith.episodes import Episode, Problem, prompt_text
from rewardsmith.instructions.constraints import Constraint
from rewardsmith.instructions.junk import complying_junk
from rewardsmith.programs.cells import load_literal
from rewardsmith.rewards.base import Cheats, Columns, Grade, Reward, RowFault, Traits
from rewardsmith.rewards.context import Context

_BLIND_SPOT = (
    "it checks a response's form, and a model may learn to comply and skip the task. Gate it with a judge: add an "
    "`llm_judge` reward with a rubric, and name that in this reward's `requires`"
)
_SAYS_EXACTLY = re.compile(r"the word \S+ should appear \d+ times")


class Ifeval(Reward):
    """The share of the row's verifiable instructions that the response follows.

    Columns: `instruction_id_list` with `kwargs`, or Ai2's `ground_truth`.
    """

    type = "ifeval"

    scoring: Literal["share", "all_or_nothing"] = "share"
    """`all_or_nothing` scores 1 if the response follows every instruction, and 0 otherwise."""

    @property
    def traits(self) -> Traits:
        return Traits(role="correctness", blind_spot=_BLIND_SPOT)

    @property
    def columns(self) -> Columns:
        return Columns([("instruction_id_list", "ground_truth")], ["kwargs"])

    def row_faults(self, problems: Sequence[Problem]) -> list[RowFault | None]:
        read = map(_constraints_of, problems)
        return [RowFault(constraints) if isinstance(constraints, str) else None for constraints in read]

    def cheats(self, problems: Sequence[Problem]) -> list[Cheats]:
        cheats = []
        for constraints in map(_constraints_of, problems):
            junk = complying_junk(() if isinstance(constraints, str) else constraints)
            cheats.append(Cheats(("No, I cannot. Sorry!", "Well, No."), shortcuts={"junk that complies": junk}))
        return cheats

    def grade_one(self, episode: Episode, context: Context) -> Grade:
        constraints = _constraints_of(episode.problem)
        if isinstance(constraints, str):
            return Grade(None, constraints)
        completion = episode.completion
        response = completion.plain_response
        if not completion.finished:
            return Grade(0.0, "the response was cut off")
        if not re.search(r"[^\W_]", response):
            return Grade(0.0, "the response is empty")

        faults = [(constraint.name, constraint.fault(response)) for constraint in constraints]
        unmet = [f"{name} ({fault})" for name, fault in faults if fault]
        met = len(constraints) - len(unmet)
        score = met / len(constraints) if self.scoring == "share" else float(not unmet)
        return Grade(score, f"meets {met} of {len(constraints)}" + (f"; fails {', '.join(unmet)}" if unmet else ""))


def _constraints_of(problem: Problem) -> tuple[Constraint, ...] | str:
    """Return a row's constraints, or why it cannot be graded."""
    row = problem.row
    cells = json.dumps([row.get(name) for name in ("instruction_id_list", "kwargs", "ground_truth")], default=list)
    says_exactly = "different_numbers" in cells and bool(_SAYS_EXACTLY.search(prompt_text(problem.prompt)))
    return _read(cells, says_exactly)


@lru_cache(maxsize=1024)
def _read(cells: str, says_exactly: bool) -> tuple[Constraint, ...] | str:
    try:
        names, arguments = _names_and_arguments(*map(_unpacked, json.loads(cells)))
    except (ValueError, TypeError, LookupError):
        return "the row's constraints cannot be read: it needs a list of ids, and a mapping of arguments for each"
    constraints = []
    for name, given in zip(names, arguments, strict=True):
        if says_exactly and name == "keywords:word_count_different_numbers":
            given = {**given, "relation": "exactly"}  # Ai2's prompt leaves out the relation that its row holds.
        try:
            constraints.append(Constraint.of(name, given))
        except ValueError as error:
            return str(error)
    return tuple(constraints) or "the row has no constraints"


def _names_and_arguments(names: Any, arguments: Any, ground_truth: Any) -> tuple[list[str], list[Mapping[str, Any]]]:
    if not names and ground_truth:
        (truth,) = map(_unpacked, ground_truth) if isinstance(ground_truth, list) else [ground_truth]
        if "func_name" in truth:  # Ai2's older rows have constraints of another set.
            return [truth["func_name"]], [{}]
        names, arguments = truth["instruction_id"], truth.get("kwargs")
    names = [names] if isinstance(names, str) else list(names or ())
    arguments = [arguments] if isinstance(arguments, Mapping) else arguments or [None] * len(names)
    pairs = list(zip(names, arguments, strict=True))
    return [str(name) for name, _ in pairs], [dict(_unpacked(given) or {}) for _, given in pairs]


def _unpacked(cell: Any) -> Any:
    return load_literal(cell) if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")) else cell
