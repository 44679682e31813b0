"""Load the saved or served models that `eval` and `filter` sample from, and the recipe's data splits."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rewardsmith.data.problems import Problems
from rewardsmith.data.splits import build_splits, rows_without_a_prompt
from rewardsmith.errors import InputError
from rewardsmith.generation.endpoint import REQUESTS_AT_ONCE, EndpointPolicy
from rewardsmith.generation.policy import Policy, Sampling
from rewardsmith.generation.servers import check_that_it_samples, software_of
from rewardsmith.generation.tokenizer import ChatTokenizer
from rewardsmith.generation.transcriber import Transcriber
from rewardsmith.imports import importing_much
from rewardsmith.installation import install_command
from rewardsmith.options import locate
from rewardsmith.preparation.data import data_spec, open_sources
from rewardsmith.preparation.episodes import load_setups, require_chat
from rewardsmith.preparation.verifiers import ready_to_grade
from rewardsmith.recipe.load import Recipe
from rewardsmith.runs.folder import newest_weights_of
from rewardsmith.training.recipe_checks import validate_with_trl
from rewardsmith.training.trl_config.keys import read_trl_settings

log = logging.getLogger(__name__)

_PROMPTS_TO_TRY = 500


class SavedModels:
    """The recipe's own model decides the splits, so that they are those of its training."""

    def __init__(self, recipe: Recipe, names: list[str], endpoint: str | None, batch_size: int | None) -> None:
        recipes_model = recipe.model.model_name_or_path
        if not recipes_model and not names:
            raise InputError(f"{recipe.path}: no model is named. Set model_name_or_path, or pass --model.")
        self.names = names or [str(recipes_model)]
        if not endpoint:
            self.names = [newest_weights_of(name) for name in self.names]
        self.endpoint = endpoint
        self.batch_size = batch_size

        # Training needs these two keys, and these commands do not.
        implied = {"model_name_or_path": self.names[0], "output_dir": "."}
        trainable = replace(recipe, trl=recipe.trl | {key: recipe.trl.get(key) or implied[key] for key in implied})
        self.trl = read_trl_settings(trainable)
        self.sampling = Sampling.from_keys(self.trl.complete)
        self._uses_vllm = (self.trl.complete | self.trl.given)["use_vllm"] and not endpoint
        if self._uses_vllm and not find_spec("vllm"):
            self._uses_vllm = False
            log.warning("warning: vLLM is not installed, so transformers generates. Run: %s", install_command("vllm"))
        validate_with_trl(trainable, self.trl, with_extras=False)

        self._tokenizer = self._load_tokenizer(recipe, recipes_model if recipes_model and names else self.names[0])
        load_setups(recipe)
        sources = open_sources(recipe)
        self.recipe = ready_to_grade(recipe, sources)
        splits = build_splits(data_spec(recipe), sources, self._tokenizer)
        require_chat(recipe, splits)
        self.splits = splits.without(splits.without_a_prompt)
        for warning in rows_without_a_prompt(splits):
            log.warning("warning: %s", warning)

    def what_decides_completions(self, name: str) -> dict[str, Any]:
        """A folder's weights may be replaced under the same name, so their times count too."""
        weights = sorted(Path(name).glob("*.safetensors"))
        return {
            "model": locate(name),
            "weights_saved_at": [int(file.stat().st_mtime) for file in weights],
            **asdict(self.sampling),
            "chat_template_kwargs": self.trl.complete["chat_template_kwargs"],
            "model_revision": self.trl.complete["model_revision"],
            "chat_template": self.recipe.settings.chat_template,
        }

    @contextmanager
    def policy(self, name: str, samples: int) -> Iterator[Policy]:
        """Load or serve a model for the length of the block, to take so many samples of each prompt."""
        if self.endpoint:
            yield self._endpoint_policy(self.endpoint, name, samples)
            return
        with importing_much():
            from rewardsmith.training.saved_engines import Engines
        engines = Engines(self.recipe, self.trl, not isinstance(self._problems[0].prompt, str), self.batch_size)
        if self._uses_vllm:
            with engines.vllm_policy(locate(name)) as policy:
                yield policy
        else:
            yield engines.local_policy(locate(name))

    def _endpoint_policy(self, url: str, name: str, samples: int) -> EndpointPolicy:
        with importing_much():
            from rewardsmith.generation.client import Client

        client = Client(url, os.environ.get("OPENAI_API_KEY", "").strip())
        policy = EndpointPolicy(
            client,
            name,
            self.sampling,
            seed=self.trl.complete["seed"],
            capacity=self.batch_size or REQUESTS_AT_ONCE,
            software=software_of(client, name),
            template_options=self.recipe.template_options,
            transcriber=Transcriber(self._tokenizer) if self._tokenizer else None,
            renders=bool(self.recipe.settings.chat_template),
        )
        if samples > 1 and not self.sampling.is_greedy:
            check_that_it_samples(policy, self._problems[:_PROMPTS_TO_TRY].prompts())
        return policy

    @property
    def _problems(self) -> Problems:
        return self.splits.held_out or self.splits.train

    def _load_tokenizer(self, recipe: Recipe, name: str) -> ChatTokenizer | None:
        """A served model can do without, unless the recipe renders or measures its prompts."""
        is_needed = not self.endpoint or recipe.settings.chat_template or recipe.settings.max_prompt_length
        if not (is_needed or recipe.rules.has_several_turns or recipe.model.trust_remote_code):
            with suppress(InputError), importing_much():
                return recipe.chat_tokenizer(recipe.load_tokenizer(locate(name), as_saved=True))
        try:
            with importing_much():
                tokenizer = recipe.load_tokenizer(locate(name))
        except InputError as error:
            if is_needed:
                raise
            log.warning("warning: %s Without it, a chat template that opens <think> goes unnoticed.", error)
            return None
        return recipe.chat_tokenizer(tokenizer)
