"""A model, a checkpoint or a LoRA adapter on this machine, sampled as training samples it."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from peft import PeftConfig
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM, GenerationConfig
from trl import GRPOConfig, ModelConfig, get_quantization_config
from trl.chat_template_utils import get_chat_template_end_of_turn_token_id

from rewardsmith.data.problems import Problem
from rewardsmith.errors import InputError
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.base import Sample
from rewardsmith.rewards.decoding import Decoder, load_tokenizer
from rewardsmith.training.device import device_defaults, tune_cpu
from rewardsmith.training.lean import obstacles
from rewardsmith.training.lean.decoding import generate
from rewardsmith.training.lean.precision import in_bfloat16
from rewardsmith.training.settings import TrlSettings

SAMPLING_KEYS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


class LocalPolicy:
    def __init__(
        self,
        name: str,
        recipe: Recipe,
        trl: TrlSettings,
        configs: tuple[GRPOConfig, ModelConfig],
        as_chat: bool,
        completions_at_once: int,
    ) -> None:
        self.completions_at_once = completions_at_once
        hardware = device_defaults(trl.given) | {key: value for key, value in trl.given.items() if value is not None}
        self._is_rounded = bool(hardware.get("bf16"))
        if hardware.get("use_cpu"):
            tune_cpu()
        tokenizer = _load_own_tokenizer(name, recipe)
        if as_chat and not tokenizer.chat_template:
            raise InputError(f"{name} has no chat template, and the recipe's prompts are chat. Set chat_template.")
        self.model = _load_model(name, recipe, *configs, self._is_rounded, bool(hardware.get("use_cpu")))
        self.stops = _end_tokens(self.model, tokenizer, as_chat)
        self.config = _generation_config(trl.complete, tokenizer, self.stops)
        self.decoder = Decoder(tokenizer, recipe.model.chat_template_kwargs or {}, self.stops)
        self.reader = recipe.reader(self.decoder)
        self._is_lean = recipe.settings.savings and not obstacles.to_decoding(
            self.model, self.config, self.model.device
        )
        torch.manual_seed(trl.complete["seed"])

    def sample(self, problems: Sequence[Problem], greedy: bool) -> list[Sample]:
        config = copy.deepcopy(self.config)
        config.update(**{"top_k": 1} if greedy else {})
        distinct = {problem.id: problem for problem in problems}
        prompts = {id_: self.decoder.prompt_ids(problem.prompt) for id_, problem in distinct.items()}
        rows = {id_: problem.row() for id_, problem in distinct.items()}
        try:
            with torch.no_grad(), in_bfloat16(self.model) if self._is_rounded else nullcontext():
                completions = self._generate([prompts[problem.id] for problem in problems], config)
        except torch.OutOfMemoryError:
            raise InputError(f"{len(problems)} completions at once do not fit in memory. Lower --batch-size.") from None
        return [
            self.reader.sample(problem.prompt[:0], problem.prompt, ids, rows[problem.id], problem.id)
            for problem, ids in zip(problems, completions, strict=True)
        ]

    def _generate(self, prompts: Sequence[list[int]], config: Any) -> list[list[int]]:
        if self._is_lean:
            return generate(self.model, prompts, config, self.stops)
        width = max(map(len, prompts))
        padded = [[config.pad_token_id] * (width - len(prompt)) + prompt for prompt in prompts]
        mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
        inputs, attention = (torch.tensor(each, device=self.model.device) for each in (padded, mask))
        rows = self.model.generate(inputs, config, attention_mask=attention)[:, width:].tolist()
        return [row[: next((at + 1 for at, token in enumerate(row) if token in self.stops), None)] for row in rows]


def _load_own_tokenizer(name: str, recipe: Recipe) -> Any:
    """An adapter may have been saved without one."""
    own = recipe.model.model_name_or_path
    if own and (name == own or (Path(name).is_dir() and not any(Path(name).glob("tokenizer*")))):
        return load_tokenizer(own, **recipe.tokenizer_options)
    return load_tokenizer(name, **recipe.tokenizer_options | {"revision": None})


def _load_model(name: str, recipe: Recipe, args: GRPOConfig, model: ModelConfig, bf16: bool, on_cpu: bool) -> Any:
    options = dict(args.model_init_kwargs) | {"trust_remote_code": recipe.model.trust_remote_code}
    options |= {} if _base_of(name) == recipe.model.model_name_or_path else {"revision": None}
    options |= {"dtype": "bfloat16"} if bf16 and not on_cpu else {}
    options |= {"device_map": None if on_cpu else "auto"}
    if quantization := get_quantization_config(model):
        options["quantization_config"] = quantization
    try:
        loaded, found = AutoModelForCausalLM.from_pretrained(name, output_loading_info=True, **options)
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        raise InputError(f"{name}: cannot be loaded as a model: {str(error).strip().splitlines()[0]}") from None
    if missing := sorted(found["missing_keys"]):
        raise InputError(f"{name}: {len(missing)} weights are missing, such as {missing[0]}. Name a whole model.")
    return loaded.eval()


def _base_of(name: str) -> str:
    """The model that `model_revision` would apply to."""
    is_adapter = Path(name, "adapter_config.json").is_file()
    return str(PeftConfig.from_pretrained(name).base_model_name_or_path) if is_adapter else name


def _end_tokens(model: Any, tokenizer: Any, as_chat: bool) -> list[int]:
    """Those of TRL: the tokenizer's, the model's, and the one with which the template ends a turn."""
    declared = model.generation_config.eos_token_id
    ends = [tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])]
    ends += [get_chat_template_end_of_turn_token_id(tokenizer)] if as_chat else []
    return [token for token in dict.fromkeys(ends) if token is not None]


def _generation_config(keys: Mapping[str, Any], tokenizer: Any, stops: list[int]) -> Any:
    padding = stops[0] if tokenizer.pad_token_id is None else tokenizer.pad_token_id
    options = {"pad_token_id": padding, "bos_token_id": tokenizer.bos_token_id, "eos_token_id": stops}
    options |= {"do_sample": True, "max_new_tokens": keys["max_completion_length"], "disable_compile": True}
    return GenerationConfig(**options | {key: keys[key] for key in SAMPLING_KEYS} | (keys["generation_kwargs"] or {}))
