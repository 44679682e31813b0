"""The policy of a transformers model that is not being trained."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from transformers import GenerationConfig
from trl.chat_template_utils import get_chat_template_end_of_turn_token_id

from rewardsmith.errors import InputError
from rewardsmith.generation.local.batch import Batch
from rewardsmith.generation.local.precision import in_bfloat16
from rewardsmith.generation.local.support import why_not_our_decoder
from rewardsmith.generation.policy import Sampling, TurnRequest
from rewardsmith.generation.stop_strings import without_stop_strings
from rewardsmith.generation.tokenizer import ChatTokenizer
from rewardsmith.generation.transcriber import Transcriber

GREEDY = {"top_k": 1}
"""Keeping only the likeliest token is greedy decoding, and leaves the other sampling options valid."""


class LocalPolicy:
    """It samples as training does: by our decoder if `savings` is set and the model allows, else by transformers."""

    works_in_batches = True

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
        self.transcriber = Transcriber(tokenizer.with_stops(stop_ids))
        self.stop_ids = stop_ids
        self.config = _generation_config(sampling, tokenizer.tokenizer, stop_ids)
        self.capacity = capacity
        self.positions = positions
        """The most tokens that the model can attend to, if that is known."""
        self.bf16 = bf16
        self.uses_our_decoder = savings and not why_not_our_decoder(model, self.config, model.device)

    def generate(self, requests: Sequence[TurnRequest], greedy: bool) -> None:
        if not requests:
            return
        config = copy.deepcopy(self.config)
        if greedy:
            config.update(**GREEDY)
        batch = Batch(requests, self.transcriber, self.config.max_new_tokens, self.positions)
        precision = in_bfloat16(self.model) if self.bf16 else nullcontext()
        try:
            with torch.no_grad(), precision:
                if self.uses_our_decoder:
                    batch.decode(self.model, config, self.stop_ids)
                else:
                    self._generate_by_transformers(batch, config)
        except torch.OutOfMemoryError:
            raise InputError(f"{len(requests)} completions at once do not fit in memory. Lower --batch-size.") from None

    def rest(self) -> None:
        """It holds nothing between episodes."""

    def _generate_by_transformers(self, batch: Batch, config: Any) -> None:
        if not batch.contexts:
            return
        prompts = [context.ids for context in batch.contexts]
        config.max_new_tokens = batch.max_tokens
        width = max(map(len, prompts))
        padded = [[config.pad_token_id] * (width - len(prompt)) + prompt for prompt in prompts]
        mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
        input_ids = torch.tensor(padded, device=self.model.device)
        attention_mask = torch.tensor(mask, device=self.model.device)
        sequences = self.model.generate(input_ids, config, attention_mask=attention_mask)
        for index, ids in enumerate(sequences[:, width:].tolist()):
            batch.answer(index, self._through_first_stop(ids))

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
        "use_cache": True,  # A checkpoint's config has it off.
        "disable_compile": True,
        "max_new_tokens": sampling.max_completion_length,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "top_k": sampling.top_k,
        "min_p": sampling.min_p,
        "repetition_penalty": sampling.repetition_penalty,
    }
    return GenerationConfig(**options | without_stop_strings(sampling.generation_kwargs))


def end_tokens(generation_config: Any, tokenizer: Any, is_chat: bool) -> list[int]:
    """Return TRL's end tokens: the tokenizer's, the model's, and the one with which the template ends a turn."""
    declared = generation_config.eos_token_id
    ids = [tokenizer.eos_token_id]
    ids += declared if isinstance(declared, list) else [declared]
    if is_chat:
        ids.append(get_chat_template_end_of_turn_token_id(tokenizer))
    return [token for token in dict.fromkeys(ids) if token is not None]
