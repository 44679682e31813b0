"""Check the rows of a fine-tuning run, and count its steps."""

import math
from statistics import median

from rewardsmith.data.splits import Splits
from rewardsmith.generation.tokenizer import ChatTokenizer
from rewardsmith.preflight.findings import Findings
from rewardsmith.recipe.defaults import OUR_DEFAULTS
from rewardsmith.recipe.load import Recipe
from rewardsmith.training.sft_data import TOO_LONG, Examples, LengthLimit, tokenize
from rewardsmith.training.trl_config.keys import TrlSettings
from rewardsmith.training.trl_config.sft_keys import unused_keys
from rewardsmith.wording import examples as some_of
from rewardsmith.wording import pluralize

ROWS_CHECKED = 1000


def examples_of(
    recipe: Recipe, trl: TrlSettings, splits: Splits, tokenizer: ChatTokenizer, positions: int | None, most: int | None
) -> Examples:
    """Tokenize the training rows, or `most` of them. Without rewards, the held-out rows are needed for their loss."""
    problems = splits.distinct_train
    if most and len(problems) > most:
        problems = problems.shuffled()[:most]
    if not recipe.signal.entries:
        problems += splits.held_out + splits.validation
    return tokenize(problems, recipe, tokenizer, LengthLimit.of(trl.complete, trl.given, positions))


def leave_out_unusable(recipe: Recipe, examples: Examples, splits: Splits, findings: Findings) -> dict[str, str]:
    """Report the rows that cannot be trained on, and return why each is left out."""
    faults = examples.faults()
    for table in splits.tables:
        tried = examples.problems.of_table(table.table)
        faulty = tried.only(faults)
        if not faulty:
            continue
        count = (
            f"{table.table.name}: {len(faulty):,} of the {pluralize(len(tried), 'row')} tried cannot be fine-tuned on"
        )
        shown = some_of((f"{problem.place}: {faults[problem.id]}" for problem in faulty), len(faulty))
        too_long = sum(faults[problem.id].startswith(TOO_LONG) for problem in faulty)
        advice = "Fix them"
        if too_long:
            advice = f"For the {too_long:,} that are too long, raise max_length, or set truncation_mode: keep_start"
        is_trained_on = table.table is table.origin.train
        if is_trained_on and (
            len(faulty) == len(tried) or len(faulty) - too_long > recipe.settings.guards.left_out * len(tried)
        ):
            findings.add(f"{count}. {advice}.{shown}")
        else:
            findings.warn(f"{count}, and are left out. {advice}.{shown}")
    return faults


def count_steps(trl: TrlSettings, processes: int, examples: Examples, splits: Splits, findings: Findings) -> int:
    """Describe the run, and return its optimizer steps. With packing, a sample of the rows gives an estimate."""
    keys, batches = trl.complete, trl.batch_plan(processes)
    lengths = examples.lengths(splits.train)
    if not len(lengths):
        return 0
    rows = len(splits.train)
    if keys["packing"] and len(lengths) == rows:
        rows = len(examples.dataset(splits.train, keys))
    elif keys["packing"]:
        rows = math.ceil(rows * lengths.mean() / keys["max_length"])
    steps_per_epoch = math.ceil(rows / batches.rows_per_step)
    steps = int(keys["max_steps"] if keys["max_steps"] > 0 else math.ceil(keys["num_train_epochs"] * steps_per_epoch))

    epochs = pluralize(steps / steps_per_epoch, "epoch")
    noun = "packed row" if keys["packing"] else "row"
    findings.facts += [
        f"Conversations: a median of {median(lengths):,.0f} tokens, and at most {max(lengths):,} "
        f"(measured: {len(lengths):,}).",
        f"Step: {pluralize(batches.rows_per_step, noun)} ({batches.per_device} per device x "
        f"{pluralize(processes, 'process')} x {pluralize(batches.accumulation, 'accumulation step')}).",
        f"Run: {pluralize(steps, 'step')} of SFT, {epochs} of {pluralize(rows, noun)}.",
    ]
    unused = [key for key in unused_keys(trl.given) if key not in OUR_DEFAULTS]  # A run's own recipe has those.
    if unused:
        findings.facts.append(f"SFT does not use: {', '.join(unused)}.")
    return steps
