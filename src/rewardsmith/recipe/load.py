"""Load a recipe, without TRL."""

import difflib
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rewardsmith.errors import Faults, nearest, suggest
from rewardsmith.recipe import open_r1
from rewardsmith.recipe.defaults import OUR_DEFAULTS, trl_defaults
from rewardsmith.recipe.document import read_document
from rewardsmith.recipe.schema import ModelKeys, Settings
from rewardsmith.redaction import MARK, redacted_keys, remember_environment, remember_secrets
from rewardsmith.rewards.decoding import Decoder
from rewardsmith.rewards.function import Reader
from rewardsmith.rewards.metrics import Scaling
from rewardsmith.rewards.signal import Signal

log = logging.getLogger(__name__)

OUR_KEYS = (*Settings.model_fields, "rewards", "extends", *open_r1.KEYS)
_SCORING_KEYS = (
    "rewards", "reward_funcs", "reward_weights", "extends", "layout", "dataset_columns", "model_name_or_path",
    "model_revision", "trust_remote_code", "max_completion_length", "chat_template_kwargs",
)  # fmt: skip


@dataclass(frozen=True)
class Recipe:
    path: Path
    settings: Settings
    signal: Signal
    model: ModelKeys
    trl: dict[str, Any]
    """Every key that is not ours, still as text. Training checks them against the installed TRL."""
    environment: dict[str, str]
    """The variables that training sets, such as WANDB_PROJECT."""
    defaults: Mapping[str, object]
    """The values of the keys in `defaults.py` where the recipe does not set them."""

    @property
    def scaling(self) -> Scaling:
        if self.model.multi_objective_aggregation == "normalize_then_sum":
            return "each reward"
        scale = self.defaults["scale_rewards"] if self.model.scale_rewards is None else self.model.scale_rewards
        return "the total" if scale in (True, "group") else "nothing"

    @property
    def tokenizer_options(self) -> dict[str, Any]:
        options = {"revision": self.model.model_revision, "trust_remote_code": self.model.trust_remote_code}
        return options | ({"chat_template": self.settings.chat_template} if self.settings.chat_template else {})

    def reader(self, decoder: Decoder | None = None) -> Reader:
        return Reader(self.settings.layout, self.model.max_completion_length, decoder)


def load_recipe(path: str | os.PathLike[str], overrides: Sequence[str] = (), quiet: bool = False) -> Recipe:
    """`quiet` is for a launcher: the training that it starts reports how Open R1's keys were translated."""
    with Faults() as faults:
        return salvage_recipe(Path(path), overrides, faults, quiet)


def load_stored_recipe(path: Path) -> Recipe:
    """A run's own copy, to read and compare. It has no secrets, and a key that it does not name had TRL's default."""
    with Faults() as faults:
        recipe = salvage_recipe(path, (), faults, quiet=True, needs_secrets=False)
    return replace(recipe, defaults=trl_defaults(recipe.settings.trainer == "async"))


def salvage_recipe(
    path: Path, overrides: Sequence[str], faults: Faults, quiet: bool = False, needs_secrets: bool = True
) -> Recipe:
    """Add each mistake to `faults`, and return the recipe without it. Only a file that cannot be read raises."""
    where = f"{path}: "
    written = read_document(path, overrides)
    remember_environment()
    remember_secrets(written.values)
    for key in redacted_keys(written.values) if needs_secrets else ():
        faults.add(f"{where}{key} holds {MARK}, because a stored recipe keeps no secret. Pass --{key} with its value.")
    translation = open_r1.translate(written, where)
    document = translation.values
    others = {key: value for key, value in document.items() if key not in OUR_KEYS}
    # Only training knows TRL's keys, but a slip in one of these would change the scores.
    for key in [key for key in others if key not in ModelKeys.model_fields]:
        if difflib.get_close_matches(key.lower(), _SCORING_KEYS, cutoff=0.82):
            faults.add(f"{where}unknown key {key!r}. {suggest(key, _SCORING_KEYS)}", *nearest(key, _SCORING_KEYS))
            del others[key]
    entries = {name: entry for name, entry in (document.get("rewards") or {}).items() if entry is not False}
    if not entries and "rewards" not in faults.keys:
        faults.add(f"{where}no rewards are named. Add some, such as `rewards: {{accuracy: 1.0}}`.", "rewards")
    settings = Settings.salvage({key: document[key] for key in Settings.model_fields if key in document}, where, faults)
    if settings is None:
        faults.keys.add("datasets")
    signal = Signal.salvage(entries, f"{where}rewards.", faults)
    given = {key: others[key] for key in ModelKeys.model_fields if others.get(key) is not None}
    model = ModelKeys.salvage(given, where, faults)
    if not quiet and not faults.errors and os.environ.get("RANK", "0") == "0":
        for level, note in translation.notes:
            log.log(level, "%s: %s", path.name, note)
    settings = settings or Settings()
    defaults = trl_defaults(settings.trainer == "async") if translation.is_open_r1 else OUR_DEFAULTS
    return Recipe(path, settings, signal, model or ModelKeys(), others, translation.environment, defaults)
