"""Remember which prompts a run trains on, so that a run that starts from its weights does not hold them out."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from rewardsmith.data.problems import Numbers, Problems
from rewardsmith.data.splits import Splits
from rewardsmith.drafts import replacing
from rewardsmith.generation.adapters import run_of
from rewardsmith.recipe.schema import Settings
from rewardsmith.runs.folder import TRAINED_PROMPTS

_SEED = Settings().dataset_seed
"""A prompt's key depends on the seed. The file always uses the default, whose keys are usually computed already."""


def read_trained(model: Path) -> Numbers:
    """Return the keys of the prompts that a run, or one of its checkpoints, has trained on. Other models have none."""
    file = run_of(model) / TRAINED_PROMPTS
    return np.fromfile(file, "<u8") if file.is_file() else np.zeros(0, "<u8")


def write_trained(run: Path, train: Problems, inherited: Numbers) -> None:
    """Store the keys of a run's training prompts, with those `inherited` from the run that it starts from."""
    with replacing(run / TRAINED_PROMPTS) as draft:
        np.union1d(_keys_of(train), inherited).astype("<u8").tofile(draft)


def held_out_but_trained(splits: Splits, trained: Numbers) -> Problems:
    """Return the held-out and validation problems whose prompts are among the `trained` keys."""
    evaluated = splits.held_out + splits.validation
    return evaluated[np.isin(_keys_of(evaluated), trained)] if len(trained) else Problems()


def _keys_of(problems: Problems) -> Numbers:
    tables = tuple(table if table.seed == _SEED else replace(table, seed=_SEED) for table in problems.tables)
    return replace(problems, tables=tables).prompt_keys
