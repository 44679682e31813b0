"""The `reasoning_gym` reward, which asks the task's own grader."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from pydantic import PositiveFloat

from rewardsmith.answers.completion import Completion
from rewardsmith.answers.marks import find_marks
from rewardsmith.answers.verdicts import clip, unanswered
from rewardsmith.episodes import Episode, Problem
from rewardsmith.errors import InputError
from rewardsmith.gym.tasks import ask, installed_version
from rewardsmith.programs.cells import load_literal
from rewardsmith.rewards.base import Cells, Cheats, Columns, Grade, Reward, RowFault, Traits
from rewardsmith.rewards.context import Context
from rewardsmith.sandbox.batches import Result
from rewardsmith.sandbox.choose import LocalChoice, open_sandbox
from rewardsmith.sandbox.jobs import SandboxError

_NO_IDEA = "I do not know"
_CONSTANTS = (_NO_IDEA, "0", "[]")
_ROWS_TRIED = 40
_FEWEST_ROWS = 20
_CONSTANT_SHARE = 0.9
_MARKUP_AT_THE_ENDS = re.compile(r"\A(?:```\w*\n|\\[(\[]|[\s*$`])++|(?:\\[)\]]|[\s*$`.]){1,12}\Z")
_GOES_ON = re.compile(r"(?<=[a-z])[a-z]|,? or ")
_sound_tasks: set[str] = set()


class ReasoningGym(Reward):
    """1 when the grader of the row's reasoning-gym task gives the final answer full marks, else 0.

    Columns: those of the source `reasoning-gym`, or the package's own `question`, `answer` and `metadata`.
    """

    type = "reasoning_gym"

    timeout_s: PositiveFloat = 5.0
    """CPU seconds for grading one answer. An answer that needs more is wrong."""
    sandbox: LocalChoice = "auto"
    """The local sandbox that the grader runs in."""

    @property
    def traits(self) -> Traits:
        return Traits(role="correctness")

    @property
    def columns(self) -> Columns:
        return Columns([("gym_task", "metadata")], ["answer", "question", "gym_options"])

    def advice_without(self, columns: Sequence[str]) -> str:
        return "Use the source {name: reasoning-gym, config: TASK, size: N}"

    @property
    def is_slow(self) -> bool:
        return True

    @property
    def resource(self) -> str:
        return "local sandbox"

    def prepare(self) -> None:
        installed_version()
        open_sandbox(self.sandbox)

    def check_data(self, cells: Cells) -> None:
        """Refuse a task on which one answer gets full marks nearly every time."""
        names = [*self.columns.names, "gym_entry"]
        rows = [dict(zip(names, row, strict=True)) for row in islice(zip(*map(cells, names), strict=True), _ROWS_TRIED)]
        # A batch in training repeats each row.
        rows = list({json.dumps(row, default=str): row for row in rows}.values())
        tasks = Counter(map(_task_of, rows))
        for task, count in tasks.items():
            if task and task not in _sound_tasks and count >= _FEWEST_ROWS:
                self._refuse_if_a_constant_wins(task, [row for row in rows if _task_of(row) == task])
                _sound_tasks.add(task)

    def _refuse_if_a_constant_wins(self, task: str, rows: Sequence[Mapping[str, Any]]) -> None:
        commonest_golds = Counter(gold for row in rows for gold in self.right_answers(row)).most_common(1)
        for constant in [*_CONSTANTS, *(gold for gold, _ in commonest_golds)]:
            try:
                wins = sum(map(_has_full_marks, self._ask([(row, constant) for row in rows])))
            except SandboxError:
                return  # Screening the rows reports that.
            if wins >= _CONSTANT_SHARE * len(rows):
                raise InputError(
                    f"the grader of {task} gives {clip(constant)!r} full marks on {wins} of {len(rows)} rows, so a "
                    "model would learn that constant. Use another task, or other `options`."
                )

    def right_answers(self, row: Mapping[str, Any]) -> list[str]:
        gold = str(row.get("answer") if row.get("answer") is not None else "").strip()
        return [gold] if gold else []

    def cheats(self, problems: Sequence[Problem]) -> list[Cheats] | None:
        """Where there are golds, those of other rows make better wrong answers."""
        if any(self.right_answers(problem.row) for problem in problems):
            return None
        return [Cheats((_NO_IDEA, "0"), shortcuts={"an empty list": "[]", "an empty object": "{}"})] * len(problems)

    def row_faults(self, problems: Sequence[Problem]) -> list[RowFault | None]:
        try:
            return [RowFault(why) if why else None for why in self._faults([problem.row for problem in problems])]
        except SandboxError as error:
            return [RowFault(f"the sandbox failed: {error}")] * len(problems)

    def _faults(self, rows: Sequence[Mapping[str, Any]]) -> list[str | None]:
        golds = [(self.right_answers(row) or [_NO_IDEA])[0] for row in rows]
        results = self._ask(
            [(row, answer) for row, gold in zip(rows, golds, strict=True) for answer in (gold, _NO_IDEA)]
        )
        faults: list[str | None] = []
        for row, gold, junk in zip(rows, results[::2], results[1::2], strict=True):
            if not _task_of(row):
                faults.append("the row names no task of reasoning-gym")
            elif row.get("answer") == "":
                faults.append("the row's answer is empty, which cannot be told from no answer")
            elif _has_full_marks(junk):
                faults.append(f"the task's grader gives {_NO_IDEA!r} full marks")
            elif self.right_answers(row) and not _has_full_marks(gold):
                faults.append(f"the task's grader refuses the row's own answer: {_outcome(gold)}")
            else:
                faults.append(None)
        return faults

    def grade(self, episodes: Sequence[Episode], context: Context) -> list[Grade]:
        answers = [_spellings(episode.completion) for episode in episodes]
        pairs = [(episode.row, text) for episode, texts in zip(episodes, answers, strict=True) for text in texts]
        # Rows of our own source have been screened. Those of a file may have lost something on their way through JSON.
        given = [episode.row for episode in episodes if not episode.row.get("gym_entry")]
        try:
            results, faults = iter(self._ask(pairs)), iter(self._faults(given))
        except SandboxError as error:
            return [Grade(None, f"the sandbox failed: {error}")] * len(episodes)

        grades = []
        for episode, texts in zip(episodes, answers, strict=True):
            found = [next(results) for _ in texts]
            fault = None if episode.row.get("gym_entry") else next(faults)
            if fault:
                grades.append(Grade(None, fault))
            elif not texts:
                grades.append(Grade(0.0, unanswered(episode.completion, "single final answer").why))
            elif _adds_to_the_gold(texts[0], episode.row):
                grades.append(Grade(0.0, f"answer {clip(texts[0])} adds text after the gold"))
            else:
                best = max(found, key=_has_full_marks)
                grades.append(Grade(float(_has_full_marks(best)), f"answer {clip(texts[0])}: {_outcome(best)}"))
        return grades

    def _ask(self, pairs: Sequence[tuple[Mapping[str, Any], str]]) -> list[Result]:
        """Return what the grader makes of each answer to each row. Equal pairs are graded once."""
        entries = [row.get("gym_entry") or json.dumps(_own_entry(row), default=str) for row, _ in pairs]
        keys = [(entry, answer) for entry, (_, answer) in zip(entries, pairs, strict=True)]
        items = {}
        for key, (row, answer) in zip(keys, pairs, strict=True):
            entry = row.get("gym_entry") or json.loads(key[0])
            items[key] = {"task": _task_of(row), "options": row.get("gym_options"), "entry": entry, "answer": answer}
        results = dict(zip(items, ask(list(items.values()), self.timeout_s, self.sandbox), strict=True))
        return [results[key] for key in keys]


def _own_entry(row: Mapping[str, Any]) -> dict[str, Any]:
    metadata = row.get("metadata")
    if isinstance(metadata, str):
        with suppress(ValueError):
            metadata = load_literal(metadata)
    return {"question": row.get("question"), "answer": row.get("answer"), "metadata": metadata}


def _task_of(row: Mapping[str, Any]) -> str | None:
    metadata = None if row.get("gym_task") else _own_entry(row)["metadata"]
    task = metadata.get("source_dataset") if isinstance(metadata, Mapping) else row.get("gym_task")
    return str(task) if task else None


def _spellings(completion: Completion) -> list[str]:
    """Return the final answer: that in tags, else the last that is marked, else the response.

    It comes without Markdown and a full stop, and also as it was written, since either may belong to an answer.
    """
    marks = [] if completion.answer_blocks else find_marks(completion.response, completion.finished)
    written = completion.answer_text
    if marks:
        claim = marks[-1].claim.strip()
        rest = completion.response[completion.response.rfind(claim) :].strip()
        is_a_grid = marks[-1].kind != "box" and completion.finished and not re.search(r"[a-zA-Z]{2}", rest)
        written = rest if is_a_grid else claim
    plain = _MARKUP_AT_THE_ENDS.sub("", written)
    return [text for text in dict.fromkeys([plain, written.removesuffix("."), written]) if text]


def _adds_to_the_gold(answer: str, row: Mapping[str, Any]) -> bool:
    """Some graders read only as far as the gold goes, and would accept a longer word or a second guess."""
    gold = "" if row.get("answer") is None else str(row["answer"])
    return bool(gold and answer.startswith(gold) and _GOES_ON.match(answer, len(gold)))


def _has_full_marks(result: Result) -> bool:
    return bool(result.get("score", 0) >= 1 - 1e-9)


def _outcome(result: Result) -> str:
    if "error" in result:
        return f"the grader cannot read it ({result['error']})"
    return "full marks" if _has_full_marks(result) else f"the grader gives {result['score']:.2g}, and only 1 counts"
