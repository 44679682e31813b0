"""The policy of a transformers model that is not being trained."""

import copy
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from typing import Any

import torch
from transformers import GenerationConfig

from rewardsmith.episodes import Prompt, Sampling, Turn
from rewardsmith.errors import InputError, PromptTooLongError
from rewardsmith.generation.local.decode import decode
from rewardsmith.generation.local.precision import in_bfloat16
from rewardsmith.generation.local.support import why_not_our_decoder
from rewardsmith.generation.stop_strings import without_stop_strings
from rewardsmith.generation.tokenizer import ChatTokenizer

GREEDY = {"top_k": 1}
"""Keeping only the likeliest token is greedy decoding, and leaves the other sampling options valid."""


class LocalPolicy:
    """It samples as training does: by our decoder if `savings` is set and the model allows, else by transformers."""

    def __init__(
        self,
        model: Any,
        tokenizer: ChatTokenizer,
        stop_ids: list[int],
        sampling: Sampling,
        capacity: int,
        positions: int | None,
        bf16: bool,
        savings: bool,
    ) -> None:
        self.model = model
        self.tokenizer = tokenizer.with_stops(stop_ids)
        self.stop_ids = stop_ids
        self.config = _generation_config(sampling, tokenizer.tokenizer, stop_ids)
        self.capacity = capacity
        self.positions = positions
        """The most tokens that the model can attend to, if that is known."""
        self.bf16 = bf16
        self.uses_our_decoder = savings and not why_not_our_decoder(model, self.config, model.device)

    def generate(self, prompts: Sequence[Prompt], greedy: bool) -> list[Future[Turn]]:
        config = copy.deepcopy(self.config)
        if greedy:
            config.update(**GREEDY)
        prompt_ids = [self.tokenizer.prompt_ids(prompt) for prompt in prompts]
        fitting = [ids for ids in prompt_ids if self._fits(len(ids) + 1)]
        precision = in_bfloat16(self.model) if self.bf16 else nullcontext()
        try:
            with torch.no_grad(), precision:
                completions = iter(self._complete(fitting, config) if fitting else [])
        except torch.OutOfMemoryError:
            raise InputError(f"{len(prompts)} completions at once do not fit in memory. Lower --batch-size.") from None

        turns: list[Future[Turn]] = [Future() for _ in prompts]
        for turn, prompt, ids in zip(turns, prompts, prompt_ids, strict=True):
            completion = next(completions) if self._fits(len(ids) + 1) else []
            if completion and self._fits(len(ids) + len(completion)):
                turn.set_result(self.tokenizer.turn(prompt, completion))
            else:
                cause = f"it has {len(ids):,} tokens, and the model {self.positions:,} positions"
                turn.set_exception(PromptTooLongError(cause))
        return turns

    def _fits(self, tokens: int) -> bool:
        return self.positions is None or tokens <= self.positions

    def _complete(self, prompts: Sequence[list[int]], config: Any) -> list[list[int]]:
        if self.uses_our_decoder:
            return decode(self.model, prompts, config, self.stop_ids, self.tokenizer.has_just_stopped)
        width = max(map(len, prompts))
        padded = [[config.pad_token_id] * (width - len(prompt)) + prompt for prompt in prompts]
        mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
        input_ids = torch.tensor(padded, device=self.model.device)
        attention_mask = torch.tensor(mask, device=self.model.device)
        sequences = self.model.generate(input_ids, config, attention_mask=attention_mask)
        return [self._through_first_stop(ids) for ids in sequences[:, width:].tolist()]

    def _through_first_stop(self, ids: list[int]) -> list[int]:
        for index, token in enumerate(ids):
            if token in self.stop_ids:
                return ids[: index + 1]
        return ids


def _generation_config(sampling: Sampling, tokenizer: Any, stop_ids: list[int]) -> Any:
    options = {
        "pad_token_id": stop_ids[0] if tokenizer.pad_token_id is None else tokenizer.pad_token_id,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": stop_ids,
        "do_sample": True,
        "disable_compile": True,
        "max_new_tokens": sampling.max_completion_length,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "top_k": sampling.top_k,
        "min_p": sampling.min_p,
        "repetition_penalty": sampling.repetition_penalty,
    }
    return GenerationConfig(**options | without_stop_strings(sampling.generation_kwargs))
