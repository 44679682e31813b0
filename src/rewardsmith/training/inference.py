"""What `eval` and `filter` start from: a recipe's splits, and any model under its sampling keys."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import transformers

from rewardsmith.data.problems import open_sources
from rewardsmith.data.splits import build_splits
from rewardsmith.errors import InputError
from rewardsmith.evaluation.endpoint import Endpoint
from rewardsmith.evaluation.policy import Policy
from rewardsmith.options import locate
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.decoding import Decoder, load_tokenizer
from rewardsmith.runs.folder import RunFolder
from rewardsmith.runs.verifiers import supply_verifiers
from rewardsmith.training.config import rehearse_configs
from rewardsmith.training.local_policy import SAMPLING_KEYS, LocalPolicy
from rewardsmith.training.settings import read_trl_settings

log = logging.getLogger(__name__)

_REQUESTS_AT_ONCE = 64


class Inference:
    def __init__(self, recipe: Recipe, models: list[str], endpoint: str | None, batch_size: int | None) -> None:
        """The recipe's own model decides the splits, so that they are those of its training."""
        transformers.logging.disable_progress_bar()
        own = recipe.model.model_name_or_path
        if not (own or models):
            raise InputError(f"{recipe.path}: no model is named. Set model_name_or_path, or pass --model.")
        self.models = [name if endpoint else _newest_weights(name) for name in models or [str(own)]]
        self.endpoint, self.batch_size = endpoint, batch_size
        implied = {"model_name_or_path": self.models[0], "output_dir": "."}
        self.recipe = replace(recipe, trl=recipe.trl | {key: recipe.trl.get(key) or implied[key] for key in implied})
        self.trl = read_trl_settings(self.recipe)
        self._configs = rehearse_configs(self.recipe, self.trl, with_extras=False)
        self._decoder = self._load_decoder(own if own and models else self.models[0])
        opened = open_sources(recipe)
        supply_verifiers(recipe, opened)
        self.splits = build_splits(recipe, opened, self._decoder)

    def sampling(self, model: str) -> dict[str, Any]:
        """What decides the completions. A folder's weights may be replaced under the same name."""
        weights = sorted(Path(model).glob("*.safetensors"))
        keys = (*SAMPLING_KEYS, "max_completion_length", "generation_kwargs", "chat_template_kwargs", "model_revision")
        return (
            {"model": locate(model), "weights_saved_at": [int(file.stat().st_mtime) for file in weights]}
            | {key: self.trl.complete[key] for key in keys}
            | {"chat_template": self.recipe.settings.chat_template}
        )

    def policy(self, model: str) -> Policy:
        recipe, keys = self.recipe, self.trl.complete
        if self.endpoint:
            reader, renders = recipe.reader(self._decoder), bool(recipe.settings.chat_template)
            return Endpoint(self.endpoint, model, keys, reader, renders, self.batch_size or _REQUESTS_AT_ONCE)
        # As in training, where a generation batch is known to fit in memory.
        usual = max(self.trl.batch_plan(1).completions, keys["per_device_eval_batch_size"])
        as_chat = not isinstance((self.splits.held_out or self.splits.train)[0].prompt, str)
        return LocalPolicy(locate(model), recipe, self.trl, self._configs, as_chat, self.batch_size or usual)

    def _load_decoder(self, model: str) -> Decoder | None:
        settings = self.recipe.settings
        try:
            tokenizer = load_tokenizer(locate(model), **self.recipe.tokenizer_options)
        except InputError as error:
            if not self.endpoint or settings.chat_template or settings.max_prompt_length:
                raise
            log.warning("warning: %s Without it, a chat template that opens <think> goes unnoticed.", error)
            return None
        return Decoder(tokenizer, self.recipe.model.chat_template_kwargs or {})


def _newest_weights(model: str) -> str:
    folder = Path(locate(model))
    newest = RunFolder(folder).newest_weights()
    if newest == folder:
        return model
    log.warning("%s is not finished, so its newest checkpoint, %s, is used.", model, newest.name)
    return str(newest)
