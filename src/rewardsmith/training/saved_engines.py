"""Run a saved model on this machine, by vLLM or by transformers."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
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
from rewardsmith.errors import InputError, first_line
from rewardsmith.generation.adapters import with_a_config
from rewardsmith.generation.endpoint import VllmServerPolicy
from rewardsmith.generation.local.policy import LocalPolicy, end_tokens
from rewardsmith.generation.policy import Sampling
from rewardsmith.generation.tokenizer import ChatTokenizer, load_tokenizer
from rewardsmith.generation.transcriber import Transcriber
from rewardsmith.recipe.load import Recipe
from rewardsmith.training.architecture import most_positions
from rewardsmith.training.hardware import device_defaults, tune_cpu
from rewardsmith.training.trl_config.build import validate_configs
from rewardsmith.training.trl_config.keys import TrlSettings

_REQUESTS_PER_REPLICA = 120
"""Enough to keep a GPU busy. With 8 replicas, it stays below the 1,000 connections of the client."""


class Engines:
    def __init__(self, recipe: Recipe, trl: TrlSettings, is_chat: bool, batch_size: int | None) -> None:
        transformers.logging.disable_progress_bar()
        self.recipe = recipe
        self.trl = trl
        self.sampling = Sampling.from_keys(trl.complete)
        self.batch_size = batch_size
        self._is_chat = is_chat
        self._args, self._model_config = validate_configs(recipe, trl, with_extras=False)

    @contextmanager
    def vllm_policy(self, name: str) -> Iterator[VllmServerPolicy]:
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

    def local_policy(self, name: str) -> LocalPolicy:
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
            raise InputError(f"{name}: cannot be loaded as a model: {first_line(error)}") from None
        if missing:
            raise InputError(f"{name}: {len(missing)} weights are missing, such as {min(missing)}. Name a whole model.")
        return model.eval()

    def _tokenizer_of(self, name: str) -> ChatTokenizer:
        tokenizer = _load_own_tokenizer(name, self.recipe)
        if self._is_chat and not tokenizer.chat_template:
            raise InputError(f"{name} has no chat template, and the recipe's prompts are chat. Set chat_template.")
        return self.recipe.chat_tokenizer(tokenizer)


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
        raise InputError(f"{name}: cannot be loaded as a model: {first_line(error)}") from None
