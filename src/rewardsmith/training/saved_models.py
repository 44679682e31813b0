"""Load the saved or served models that `eval` and `filter` sample from, and the recipe's data splits."""

import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import PeftConfig
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig
from trl import get_quantization_config

from rewardsmith.cluster.allocation import visible_gpus
from rewardsmith.cluster.local_server import serving
from rewardsmith.cluster.parallelism import fill_gpus
from rewardsmith.cluster.plan import SERVER_DEADLINE_S
from rewardsmith.cluster.vllm import lora_options
from rewardsmith.data.problems import Problems
from rewardsmith.data.splits import build_splits, rows_without_a_prompt
from rewardsmith.errors import InputError
from rewardsmith.generation.adapters import with_a_config
from rewardsmith.generation.endpoint import REQUESTS_AT_ONCE, EndpointPolicy, VllmServerPolicy
from rewardsmith.generation.local.policy import LocalPolicy, end_tokens
from rewardsmith.generation.policy import Policy, Sampling
from rewardsmith.generation.servers import check_that_it_samples, software_of
from rewardsmith.generation.tokenizer import ChatTokenizer, load_tokenizer
from rewardsmith.generation.transcriber import Transcriber
from rewardsmith.installation import install_command
from rewardsmith.options import locate
from rewardsmith.preparation.data import data_spec, open_sources
from rewardsmith.preparation.episodes import load_setups, require_chat
from rewardsmith.preparation.verifiers import ready_to_grade
from rewardsmith.recipe.load import Recipe
from rewardsmith.runs.folder import newest_weights_of
from rewardsmith.training.architecture import most_positions
from rewardsmith.training.hardware import device_defaults, tune_cpu
from rewardsmith.training.trl_config.build import validate_configs
from rewardsmith.training.trl_config.keys import read_trl_settings

log = logging.getLogger(__name__)

_PROMPTS_TO_TRY = 500
_REQUESTS_PER_REPLICA = 120
"""Enough to keep a GPU busy. With 8 replicas, it stays below the 1,000 connections of the client."""


class SavedModels:
    """The recipe's own model decides the splits, so that they are those of its training."""

    def __init__(self, recipe: Recipe, names: list[str], endpoint: str | None, batch_size: int | None) -> None:
        transformers.logging.disable_progress_bar()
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
        self._args, self._model_config = validate_configs(trainable, self.trl, with_extras=False)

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
        elif self._uses_vllm:
            with self._vllm_policy(locate(name)) as policy:
                yield policy
        else:
            yield self._local_policy(locate(name))

    def _endpoint_policy(self, url: str, name: str, samples: int) -> EndpointPolicy:
        from rewardsmith.generation.client import Client  # Its SDK takes half a second to import.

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

    @contextmanager
    def _vllm_policy(self, name: str) -> Iterator[VllmServerPolicy]:
        """Serve the model on every visible GPU. An adapter is served on top of its base."""
        from rewardsmith.generation.client import Client

        tokenizer = self._tokenizer_of(name)
        base = with_a_config(name, None)[0]
        keys: dict[str, Any] = self.trl.complete | {"model_name_or_path": base}
        if base != self.recipe.model.model_name_or_path:
            keys["model_revision"] = None
        options = ["--served-model-name", "model"]
        if base != name:
            adapter = PeftConfig.from_pretrained(name)
            rank = max([adapter.r, *adapter.rank_pattern.values()])
            options = [*lora_options(rank), "--lora-modules", json.dumps({"name": "model", "path": name})]

        gpus = max(len(visible_gpus()), 1)
        # A colocated engine has had that many GPUs, so the model fits. A server's number may be left to us.
        tensor = (keys if keys["vllm_mode"] == "colocate" else self.trl.given).get("vllm_tensor_parallel_size")
        parallelism = fill_gpus(base, keys["model_revision"], gpus, tensor if (tensor or 0) <= gpus else None)
        stop_ids = end_tokens(_generation_config_of(base, keys), tokenizer.tokenizer, self._is_chat)
        deadline_s = self.trl.given.get("vllm_server_timeout", SERVER_DEADLINE_S)
        with serving(keys, parallelism, options, deadline_s) as url:
            yield VllmServerPolicy(
                Client(url, is_ours=True),
                "model",
                self.sampling,
                seed=keys["seed"],
                capacity=self.batch_size or _REQUESTS_PER_REPLICA * parallelism.replicas,
                transcriber=Transcriber(tokenizer.with_stops(stop_ids)),
                stop_ids=stop_ids,
            )

    @property
    def _problems(self) -> Problems:
        return self.splits.held_out or self.splits.train

    @property
    def _is_chat(self) -> bool:
        return not isinstance(self._problems[0].prompt, str)

    def _tokenizer_of(self, name: str) -> ChatTokenizer:
        tokenizer = _load_own_tokenizer(name, self.recipe)
        if self._is_chat and not tokenizer.chat_template:
            raise InputError(f"{name} has no chat template, and the recipe's prompts are chat. Set chat_template.")
        return self.recipe.chat_tokenizer(tokenizer)

    def _local_policy(self, name: str) -> LocalPolicy:
        keys = self.trl.complete
        given = {key: value for key, value in self.trl.given.items() if value is not None}
        hardware = device_defaults(given) | given
        bf16 = bool(hardware.get("bf16"))
        on_cpu = bool(hardware.get("use_cpu"))
        if on_cpu:
            tune_cpu()

        tokenizer = self._tokenizer_of(name)
        model = self._load_model(name, bf16, on_cpu)
        torch.manual_seed(keys["seed"])
        # As in training, where a generation batch is known to fit in memory.
        training_batch = max(self.trl.batch_plan(1).completions, keys["per_device_eval_batch_size"])
        return LocalPolicy(
            model,
            tokenizer,
            end_tokens(model.generation_config, tokenizer.tokenizer, self._is_chat),
            self.sampling,
            capacity=self.batch_size or training_batch,
            positions=most_positions(model.config.get_text_config(), {}),
            bf16=bf16,
            savings=self.recipe.settings.savings,
        )

    def _load_model(self, name: str, bf16: bool, on_cpu: bool) -> Any:
        options = dict(self._args.model_init_kwargs)
        options["trust_remote_code"] = self.recipe.model.trust_remote_code
        options["device_map"] = None if on_cpu else "auto"
        whole, revision = with_a_config(name, None)
        if whole != self.recipe.model.model_name_or_path:
            options["revision"] = revision
        if bf16 and not on_cpu:
            options["dtype"] = "bfloat16"
        quantization = get_quantization_config(self._model_config)
        if quantization:
            options["quantization_config"] = quantization
        try:
            model, loading = AutoModelForCausalLM.from_pretrained(whole, output_loading_info=True, **options)
            missing = set(loading["missing_keys"])
            if whole != name:
                missing |= set(model.load_adapter(name).missing_keys)
        except (OSError, ValueError, ImportError, SafetensorError) as error:
            raise InputError(f"{name}: cannot be loaded as a model: {str(error).strip().splitlines()[0]}") from None
        if missing:
            raise InputError(f"{name}: {len(missing)} weights are missing, such as {min(missing)}. Name a whole model.")
        return model.eval()

    def _load_tokenizer(self, recipe: Recipe, name: str) -> ChatTokenizer | None:
        """A served model can do without, unless the recipe renders or measures its prompts."""
        try:
            tokenizer = recipe.load_tokenizer(locate(name))
        except InputError as error:
            if not self.endpoint or recipe.settings.chat_template or recipe.settings.max_prompt_length:
                raise
            log.warning("warning: %s Without it, a chat template that opens <think> goes unnoticed.", error)
            return None
        return recipe.chat_tokenizer(tokenizer)


def _load_own_tokenizer(name: str, recipe: Recipe) -> Any:
    """An adapter may have been saved without one. It then gets the recipe's."""
    recipes_model = recipe.model.model_name_or_path
    has_none = Path(name).is_dir() and not any(Path(name).glob("tokenizer*"))
    if recipes_model and (name == recipes_model or has_none):
        return recipe.load_tokenizer(recipes_model)
    return load_tokenizer(name, **recipe.tokenizer_options | {"revision": None})


def _generation_config_of(name: str, keys: Mapping[str, Any]) -> Any:
    """Return the generation config that the model would have if it were loaded."""
    try:
        return GenerationConfig.from_pretrained(name, revision=keys["model_revision"])
    except OSError:
        pass  # A model need not have the file.
    try:
        options = {"revision": keys["model_revision"], "trust_remote_code": keys["trust_remote_code"]}
        return GenerationConfig.from_model_config(AutoConfig.from_pretrained(name, **options))
    except (OSError, ValueError) as error:
        raise InputError(f"{name}: cannot be loaded as a model: {str(error).strip().splitlines()[0]}") from None
