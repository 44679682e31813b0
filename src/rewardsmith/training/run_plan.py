"""Find the rows that a run can train on, and plan the run on them: its steps, and what a resume must match."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rewardsmith.data.conversations import COLUMNS
from rewardsmith.data.fingerprints import change_since
from rewardsmith.data.problems import Problems
from rewardsmith.data.splits import Splits, digest_of_data
from rewardsmith.errors import InputError
from rewardsmith.generation.tokenizer import ChatTokenizer
from rewardsmith.preflight.findings import Findings
from rewardsmith.preflight.judges import try_judges
from rewardsmith.preflight.plan import describe_plan
from rewardsmith.preflight.prompts import describe_sources, leave_out_overlap
from rewardsmith.preflight.rows import Screener, find_ungradable, shuffled_problems, try_rewards
from rewardsmith.preparation.data import no_training_data
from rewardsmith.preparation.verifiers import ready_to_grade, saved_verifiers
from rewardsmith.probes.prober import Prober
from rewardsmith.recipe.load import Recipe
from rewardsmith.rollouts.flat_prompts import PASS_RATE
from rewardsmith.runs.code import code_of_setups, code_of_signal
from rewardsmith.runs.folder import RunFolder
from rewardsmith.runs.forks import checkpoint_to_fork
from rewardsmith.runs.resume import Plan, holds_training
from rewardsmith.training import sft_plan
from rewardsmith.training.ranks import on_main_process
from rewardsmith.training.sft_data import Examples
from rewardsmith.training.trained_prompts import held_out_but_trained, read_trained
from rewardsmith.training.trl_config.keys import (
    TrlSettings,
    resolved_recipe,
)


@dataclass(frozen=True)
class Data:
    """A recipe's prompts, once they are read and split, and before any row is graded."""

    recipe: Recipe
    """It has only the rewards that can grade."""
    splits: Splits
    tokenizer: ChatTokenizer | None
    longest_prompt: int | None
    examples: Examples | None = None
    """The tokenized rows, under `method: sft`."""


@dataclass(frozen=True)
class GradableRows:
    """The data without the rows that the rewards cannot grade, and the plan of a run on it."""

    recipe: Recipe
    """It is ready to grade."""
    splits: Splits
    left_out: dict[str, str]
    """Why each of the other rows is left out, by its id."""
    plan: Plan
    screened: frozenset[str]


def examine_rows(data: Data, trl: TrlSettings, processes: int, screener: Screener, findings: Findings) -> GradableRows:
    """Make the rewards ready to grade, leave out the rows that they cannot grade, and plan the run on the rest."""
    folder = RunFolder(output_dir_of(trl))
    is_resumed = False
    parent = None
    if findings.passed("output_dir"):
        with findings.collecting():
            is_resumed = on_main_process(lambda: holds_training(folder))
            parent = None if is_resumed else on_main_process(lambda: _parent_of(folder, trl))

    # A resumed run keeps its verifiers and its rows, whatever a new look at them would find.
    saved = on_main_process(lambda: saved_verifiers(data.recipe, folder)) if is_resumed else {}
    signal = on_main_process(lambda: ready_to_grade(data.recipe, data.splits.origins, saved).signal)
    recipe = replace(data.recipe, signal=signal)
    screened: frozenset[str] = frozenset()
    if is_resumed:
        left_out = on_main_process(folder.read_left_out)
        describe_sources(recipe, data.splits.without(left_out), findings)
        if left_out:
            findings.facts.append(
                f"Rows: the run in {folder.path} resumes, without the {len(left_out):,} that it left out."
            )
    else:
        _refuse_stale_weights(recipe, findings)
        left_out, screened = _choose_rows(recipe, data, screener, findings)
    if parent and on_main_process(lambda: _has_the_rows_of(parent, data.splits)):
        left_out = on_main_process(parent.read_left_out)  # Any other list would reshuffle the epoch.
    if not is_resumed and recipe.settings.decontaminate is not False:
        source = parent.path if parent else Path(trl.complete["model_name_or_path"] or ".")
        left_out |= _leave_out_trained(data.splits.without(left_out), source, findings)
    if data.examples:
        left_out = data.examples.faults() | left_out

    splits = data.splits.without(left_out)
    steps = _count_steps(replace(data, splits=splits), trl, processes, findings)
    has_a_judge = any(entry.traits.judging for entry in signal.entries.values())
    if has_a_judge and steps and not is_resumed and recipe.settings.method == "grpo":
        completions = _count_completions(recipe, trl, processes, steps, splits)
        try_judges(recipe, shuffled_problems(splits), completions, findings)
    settings = resolved_recipe(recipe, trl.complete)
    code = code_of_signal(recipe.signal) | code_of_setups(recipe.rules.setups)
    plan = Plan(settings, steps, processes, splits.digest, code, recipe.settings.allow_reward_edits)
    if recipe.settings.method == "sft":
        plan = replace(plan, data_digest=digest_of_data(data.splits, {*recipe.signal.columns(), "prompt", *COLUMNS}))
    elif is_resumed or parent:
        info = on_main_process((parent or folder).read_info) or {}
        plan = replace(plan, digest_as_stored=_digest_as_stored(data.splits, recipe.signal.columns(), info))
    return GradableRows(recipe, splits, left_out, plan, screened)


def _leave_out_trained(splits: Splits, source: Path, findings: Findings) -> dict[str, str]:
    """Leave out the held-out problems that the run from which this one starts has trained on."""
    trained = held_out_but_trained(splits, read_trained(source))
    if trained:
        total = len(splits.held_out) + len(splits.validation)
        findings.warn(
            f"{len(trained):,} of the {total:,} held-out and validation prompts are left out, since {source} was "
            "trained on them. To keep them all, split the data as that run did."
        )
    return {problem.id: f"{source} was trained on its prompt" for problem in trained}


def _parent_of(folder: RunFolder, trl: TrlSettings) -> RunFolder | None:
    checkpoint = checkpoint_to_fork(trl.complete["resume_from_checkpoint"], folder.path)
    return RunFolder(checkpoint.parent) if checkpoint else None


def _has_the_rows_of(parent: RunFolder, splits: Splits) -> bool:
    """Whether a fork trains on its parent's rows, though perhaps under other rewards or another system prompt."""
    info = parent.require_info()
    sources = info.get("sources", [])
    if (
        len(sources) != len(splits.origins)
        or len(splits.without(parent.read_left_out()).train) != info["train_prompts"]
    ):
        return False
    return not any(change_since(old, new.train, {"prompt"}) for old, new in zip(sources, splits.origins, strict=True))


def _choose_rows(
    recipe: Recipe, data: Data, screener: Screener, findings: Findings
) -> tuple[dict[str, str], frozenset[str]]:
    """Return why each row that a new run leaves out is left out, and the ids of those that are known to be gradable."""
    overlap = leave_out_overlap(recipe, data.splits, findings)
    splits = data.splits.without(overlap | data.splits.without_a_prompt)
    describe_sources(recipe, splits, findings)
    left_out = splits.without_a_prompt | overlap
    if data.examples:
        left_out = sft_plan.leave_out_unusable(recipe, data.examples, splits, findings) | left_out
    graded = graded_splits(recipe, splits)
    if recipe.settings.method == "sft" and not shuffled_problems(graded):
        return left_out, frozenset()
    screening = find_ungradable(recipe, graded, screener, findings)
    usable = shuffled_problems(graded).without(screening.left_out)
    try_rewards(_prober(recipe, data.tokenizer), usable, findings)
    return left_out | screening.left_out, frozenset(screening.seen - screening.left_out.keys())


def graded_splits(recipe: Recipe, splits: Splits) -> Splits:
    """Return the splits with only those problems that the run will sample and grade."""
    if recipe.settings.method == "grpo":
        return splits
    if recipe.signal.entries:
        return replace(splits, parts=[])
    return replace(splits, parts=[], held_out=Problems(), validation=Problems())


def _digest_as_stored(splits: Splits, read_now: set[str], info: Mapping[str, Any]) -> str | None:
    """A later release of a reward may read more columns. That must not make a run's data look changed."""
    newly_read = set()
    for origin, stored in zip(splits.origins, info.get("sources", []), strict=False):
        columns = origin.train.columns
        newly_read |= {name for name in read_now & columns.keys() if columns[name] not in stored["read"]}
    if not newly_read:
        return None
    return digest_of_data(splits, read_now - newly_read)


def _refuse_stale_weights(recipe: Recipe, findings: Findings) -> None:
    """Refuse to start from a run whose final model is older than its newest checkpoint."""
    source = RunFolder(Path(recipe.model.model_name_or_path or "."))
    with findings.collecting():
        if not source.has_model():
            return
        newest = source.newest_weights()
        if newest != source.path:
            findings.add(
                f"{recipe.path}: model_name_or_path is a run that is not finished, and its final model is from an "
                f"earlier end. Name {newest}, or finish that run."
            )


def _count_steps(data: Data, trl: TrlSettings, processes: int, findings: Findings) -> int:
    """Check that the splits suit the trainer, and return the run's optimizer steps, or 0 if they cannot be known."""
    splits = data.splits
    batches = trl.batch_plan(processes)
    where = f"{data.recipe.path}: "
    if not splits.parts:
        raise InputError(no_training_data(data.recipe))
    if not findings.passed("batch keys") or not all(part.train for part in splits.parts):
        findings.skipped.append("the plan")
        return 0
    if data.recipe.model.validates and not splits.validation:
        findings.add(f"{where}eval_strategy is set, but no prompt is left to validate on. Add rows to validation.")
    if data.recipe.settings.method == "sft":
        return sft_plan.count_steps(trl, processes, data.examples, splits, findings) if data.examples else 0
    is_async = data.recipe.settings.trainer == "async"
    if is_async and isinstance(splits.train[0].prompt, str):
        findings.add(f"{where}trainer: async takes only chat prompts. Set prompt_format: chat, or use trainer: sync.")
    if not is_async and len(splits.train) < batches.prompts:
        findings.add(
            f"{where}one generation batch needs {batches.prompts} prompts, but the training data has "
            f"{len(splits.train)}, without the rows that are held out or cannot be graded. Add rows, or use a smaller "
            "batch."
        )
        return 0
    keys = dict(trl.complete)
    if data.recipe.rules.has_several_turns:
        keys["max_completion_length"] = data.recipe.rules.max_episode_length
    findings.facts += describe_plan(batches, keys, len(splits.train), data.longest_prompt)
    if is_async:
        return int(trl.complete["max_steps"])
    steps = batches.total_steps(len(splits.train), trl.complete["num_train_epochs"], trl.complete["max_steps"])
    repeats_prompts = steps > batches.total_steps(len(splits.train), 1, -1)
    has_rates = any(PASS_RATE in origin.train.columns for origin in splits.origins)
    if data.recipe.settings.skip_flat_prompts and not (repeats_prompts or has_rates):
        findings.warn(
            f"{where}skip_flat_prompts has nothing to go by in a run of one epoch. Train for longer, or give the rows "
            "a pass_rate with `rewardsmith filter`."
        )
    return steps


def _count_completions(recipe: Recipe, trl: TrlSettings, processes: int, steps: int, splits: Splits) -> int:
    """Return about how many completions a run grades, with its held-out evaluations before and after."""
    batches = trl.batch_plan(processes)
    trained = steps * batches.rows_per_step // max(batches.num_iterations, 1)
    return trained + 2 * len(splits.held_out) * (recipe.settings.eval_samples + 1)


def _prober(recipe: Recipe, tokenizer: ChatTokenizer | None) -> Prober:
    if tokenizer is None:
        return Prober(recipe)
    return Prober(recipe, tokenizer.encode, tokenizer.starts_in_reasoning)


def output_dir_of(trl: TrlSettings) -> Path:
    return Path(trl.complete["output_dir"] or ".").expanduser()
