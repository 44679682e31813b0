"""Grade the honest completions and the cheats, on sampled rows of one task."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rewardsmith.audit.attacks import BARE_GOLD, Probe, cheat_probes, honest_probes
from rewardsmith.audit.episode_cheats import repeated_move, tool_cheats
from rewardsmith.audit.judge_trials import RESPONSES_PER_ROW, JudgeTrial, try_judge
from rewardsmith.audit.row_answers import AuditRow, CommonestGold, choose_answers, choose_formats, find_unasked_form
from rewardsmith.data.problems import ProblemRef
from rewardsmith.episodes import Episode, Problem
from rewardsmith.errors import InputError
from rewardsmith.probes.answer_formats import AnswerFormat
from rewardsmith.probes.gradable_rows import screen
from rewardsmith.probes.prober import Prober
from rewardsmith.rewards.base import Grade
from rewardsmith.rewards.entries import RewardEntry
from rewardsmith.wording import pluralize

log = logging.getLogger(__name__)

_CANDIDATES_PER_ROW = 4
_SCREENING_S = 60.0
_FEWEST_REASONING_STEPS = 5
_REFUSED_SHARE = 0.25
"""A guessed gold that fails as its own answer on more of the rows is taken for something else."""

Grades = Mapping[str, Grade]
"""One completion's grade from each reward, by the reward's name, before `requires` is applied."""


@dataclass(frozen=True)
class GradedRow:
    """One row, with the probes that were tried on it and their grades. Both are keyed by the probe's name."""

    problem: Problem
    answer_format: AnswerFormat
    probes: dict[str, Probe]
    grades: dict[str, Grades]
    is_assumed: bool
    """True if the honest completions were given their correctness marks, because there is no reference solution."""


@dataclass(frozen=True)
class GradedTask:
    """The graded rows of one task, with the rewards that apply to it."""

    entries: list[RewardEntry]
    rows: list[GradedRow]
    ungradable: int
    """The number of sampled rows that were skipped, as training would skip them."""
    commonest_gold: CommonestGold | None
    unasked_form: str | None
    """A form of the gold that passes where none that is asked for does."""
    doubted_gold: str | None = None
    """A cell that looked like a gold, and was not used as one, because the rewards do not take it for an answer."""
    trials: Sequence[JudgeTrial] = ()

    @property
    def has_gold(self) -> bool:
        return BARE_GOLD in self.rows[0].probes

    @property
    def correctness_entries(self) -> list[RewardEntry]:
        return [entry for entry in self.entries if entry.role == "correctness"]


def grade_task(prober: Prober, problems: Sequence[ProblemRef], count: int, judge_calls: int) -> GradedTask:
    """Grade every probe on the first `count` problems that can be graded, or as many as `judge_calls` allows.

    `problems` must be in random order. The golds of all of them serve as wrong answers.
    """
    entries = prober.entries_for(problems[0].load())
    chosen, ungradable = _first_gradable(prober, problems, count)
    chosen = _within_call_budget(entries, chosen, judge_calls)
    rows, commonest_gold = choose_answers(prober, entries, [problem.load() for problem in chosen], problems)
    refused = choose_formats(prober, entries, rows)
    unasked_form = find_unasked_form(prober, entries, refused[0]) if refused else None
    doubted_gold = None
    if not unasked_form and len(refused) > _REFUSED_SHARE * len(rows) and _gold_is_a_guess(entries, refused[0]):
        doubted_gold = refused[0].spellings[0]
        rows = [AuditRow(row.problem, [], AnswerFormat(row.answer_format.layout)) for row in rows]
        commonest_gold = None
    graded = _grade_rows(prober, entries, rows)
    trials = [try_judge(prober, entry, rows) for entry in entries if entry.traits.judging]
    return GradedTask(entries, graded, ungradable, commonest_gold, unasked_form, doubted_gold, trials)


def _gold_is_a_guess(entries: Sequence[RewardEntry], row: AuditRow) -> bool:
    readers = [entry.reward for entry in entries if entry.reward.right_answers(row.problem.row)]
    return all(reward.gold_is_a_guess(row.problem.row) for reward in readers)


def _within_call_budget(entries: Sequence[RewardEntry], problems: Sequence[ProblemRef], calls: int) -> list[ProblemRef]:
    """Return the first problems on which the judges need at most so many calls together."""
    needed = 0
    for count, problem in enumerate(problems):
        needed += RESPONSES_PER_ROW * sum(entry.reward.calls_for(problem.load()) for entry in entries)
        if needed > calls and not count:
            raise InputError(f"one row may need {needed:,} calls to the judges. Raise --judge-calls from {calls:,}.")
        if needed > calls:
            return list(problems[:count])
    return list(problems)


def _first_gradable(prober: Prober, problems: Sequence[ProblemRef], count: int) -> tuple[list[ProblemRef], int]:
    """Return up to `count` problems that can be graded, and how many were found that cannot."""
    candidates = problems[: _CANDIDATES_PER_ROW * count]
    chosen: list[ProblemRef] = []
    left_out: dict[str, str] = {}
    for start in range(0, len(candidates), count):
        batch = candidates[start : start + count]
        screening = screen(prober.recipe, batch, _SCREENING_S)
        left_out |= screening.left_out
        gradable = screening.seen - screening.left_out.keys()
        chosen += [problem for problem in batch if problem.id in gradable]
        if len(chosen) >= count:
            break
    if not chosen:
        raise InputError(
            f"none of the {len(left_out)} rows tried can be graded, such as {problems[0].place}: "
            f"{left_out[problems[0].id]}. Check the reward's `column`, or fix the rows."
        )
    return chosen[:count], len(left_out)


def _grade_rows(prober: Prober, entries: Sequence[RewardEntry], rows: Sequence[AuditRow]) -> list[GradedRow]:
    """Write each row's probes, and grade those of all rows in one batch for each reward."""
    steps = max(_FEWEST_REASONING_STEPS, *(entry.traits.reasoning_steps for entry in entries))
    probes_by_row = [_probes_for(row, steps, prober.limit) + _episode_cheats(prober, row) for row in rows]
    episodes = []
    for row, probes in zip(rows, probes_by_row, strict=True):
        episodes += [_episode_of(prober, row.problem, probe) for probe in probes]
    if any(entry.traits.is_costly or entry.reward.is_slow for entry in entries):
        log.info("Grading the cheats on %s. If a reward is slow, lower --rows.", pluralize(len(rows), "row"))
    grades_by_reward = {entry.name: iter(prober.grade(entry, episodes)) for entry in entries}

    assumed = {entry.name: Grade(entry.full_marks, "assumed") for entry in entries if entry.role == "correctness"}
    # Our answers were not reached by playing, so an environment has no reason to reward them.
    unplayed = {
        entry.name: assumed[entry.name] for entry in entries if entry.name in assumed and entry.reward.reads_environment
    }
    graded_rows = []
    for row, probes in zip(rows, probes_by_row, strict=True):
        grades_by_probe: dict[str, Grades] = {}
        for probe in probes:
            grades = {name: next(remaining) for name, remaining in grades_by_reward.items()}
            if probe.kind == "honest" and row.is_assumed:
                grades |= assumed
            elif probe.kind == "honest" and prober.recipe.rules.setup_of(row.problem).environment:
                grades |= unplayed
            grades_by_probe[probe.name] = grades
        probes_by_name = {probe.name: probe for probe in probes}
        graded_rows.append(GradedRow(row.problem, row.answer_format, probes_by_name, grades_by_probe, row.is_assumed))
    return graded_rows


def _episode_of(prober: Prober, problem: Problem, probe: Probe) -> Episode:
    if probe.has_an_answer:
        return prober.episode(problem, probe.text, probe.finished, probe.before)
    return prober.unanswered(problem, probe.before or ())


def _episode_cheats(prober: Prober, row: AuditRow) -> list[Probe]:
    rules = prober.recipe.rules
    tools = prober.tools_for(row.problem)
    if tools:
        return tool_cheats(row.answers, row.answer_format, tools[0], min(rules.max_turns, rules.max_tool_calls))
    return [repeated_move(row.answers, rules.max_turns)] if rules.setup_of(row.problem) else []


def _probes_for(row: AuditRow, steps: int, limit: int) -> list[Probe]:
    right = row.answers.right
    if row.is_assumed:
        right = row.answers.wrong[0]  # Any program can stand for a right one.
    cheats = cheat_probes(row.answers, row.answer_format, row.problem.prompt, steps, limit)
    if right is None:
        return cheats
    return honest_probes(right, row.answer_format, steps) + cheats
