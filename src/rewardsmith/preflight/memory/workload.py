"""All that an estimate depends on, and what TRL's keys mean for sizes and precisions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rewardsmith.preflight.memory.engine import Engine, read_count, read_options
from rewardsmith.preflight.memory.shape import Adapter, ModelShape
from rewardsmith.recipe.batches import REPEATED_PROMPT, BatchPlan

GB = 2**30
"""As GPUs are sold: one of 80 GB has about 80 of these."""


@dataclass(frozen=True)
class Layout:
    """The GPUs of a job, and how a launch divides them."""

    nodes: int
    gpus_per_node: int
    processes: int
    server_split: int | None = None
    """Across how many GPUs the launch's vLLM server splits the model, if it starts one."""


@dataclass(frozen=True)
class Savings:
    """Which of our savings apply to a recipe and its model, as long as the weights are not sharded."""

    packs: bool
    rebalances: bool
    decodes: bool


@dataclass(frozen=True)
class Workload:
    """A run in its worst case, in which every prompt and every completion has the greatest length."""

    shape: ModelShape
    keys: Mapping[str, Any]
    """Every TRL key."""
    engine: Engine
    layout: Layout
    savings: Savings
    prompt: int
    """The tokens of the longest prompt."""
    gpu_bytes: float

    @property
    def is_async(self) -> bool:
        return "token_budget" in self.keys

    @cached_property
    def batches(self) -> BatchPlan:
        keys = self.keys
        return BatchPlan(
            keys["per_device_train_batch_size"],
            self.layout.processes,
            keys["gradient_accumulation_steps"],
            keys["num_generations"],
            keys["steps_per_generation"],
            keys["generation_batch_size"],
            keys["num_iterations"],
        )

    @property
    def completion(self) -> int:
        """The tokens of the longest completion. Without a limit, it may fill the context."""
        return int(self.keys["max_completion_length"] or max(self.context - self.prompt, 1))

    @property
    def sequence(self) -> int:
        return self.prompt + self.completion

    @property
    def context(self) -> int:
        """The longest sequence that vLLM must have room for."""
        longest = self.prompt + (self.keys["max_completion_length"] or 0)
        return int(self.keys["vllm_max_model_length"] or self.shape.positions or longest)

    @property
    def token_budget(self) -> int:
        """The tokens in one pass of the async trainer."""
        return int(self.keys["token_budget"] or self.context)

    @property
    def generated_rows(self) -> int:
        """How many completions one process generates at once."""
        return int(max(self.batches.completions // self.layout.processes, self.keys["per_device_eval_batch_size"]))

    @property
    def rows_per_pass(self) -> int:
        """The most rows of full length in a micro-batch. Packed rows fill the tokens that TRL's padded ones take."""
        batches = self.batches
        rows = batches.per_device
        if not (self.savings.packs and self.savings.rebalances):
            return rows
        most = min(batches.rows_per_step, batches.completions) // batches.processes
        while rows < most and self._packed_memory(rows + 1) <= batches.per_device * self.sequence:
            rows += 1
        return rows

    def _packed_memory(self, rows: int) -> float:
        prompts = math.ceil(rows / self.batches.num_generations)
        return rows * self.completion + self.prompt * (prompts + (rows - prompts) * REPEATED_PROMPT)

    @property
    def prompts_per_pass(self) -> int:
        """The most distinct prompts in a micro-batch. Rebalancing keeps a group's rows together."""
        batches = self.batches
        rows = self.rows_per_pass if self.savings.rebalances else batches.completions // batches.processes
        return min(self.rows_per_pass, math.ceil((rows - 1) / batches.num_generations) + 1)

    @property
    def colocates_vllm(self) -> bool:
        return bool(self.keys["use_vllm"]) and self.keys["vllm_mode"] == "colocate"

    @property
    def adapter(self) -> Adapter | None:
        return self.shape.adapter if self.keys["use_peft"] else None

    @property
    def trained_parameters(self) -> int:
        return self.adapter.parameters if self.adapter else self.shape.parameters

    @property
    def trains_embeddings(self) -> bool:
        return self.adapter is None or self.adapter.trains_embeddings

    @property
    def is_mixed(self) -> bool:
        """Whether the run computes in 16 bits. Left unset, `bf16` is on."""
        return self.keys["bf16"] is not False or bool(self.keys["fp16"])

    @cached_property
    def loaded_bytes(self) -> int:
        """The size of a weight as it is loaded."""
        dtype = self._options("model_init_kwargs").get("dtype", self.keys["dtype"])
        if dtype in (None, "auto"):
            return self.shape.stored_bytes
        return 4 if dtype == "float32" else 2

    @cached_property
    def hidden_bytes(self) -> int:
        """The size of a weight as a layer sees it, and so of the hidden state. DeepSpeed and FSDP cast the weights."""
        if self.is_mixed and self.engine.library != "ddp":
            return 2
        return self.loaded_bytes

    @cached_property
    def compute_bytes(self) -> int:
        """The size of a number that a matrix product takes or gives."""
        return 2 if self.is_mixed else self.hidden_bytes

    @property
    def autocasts(self) -> bool:
        """Whether each matrix product first makes 16-bit copies of its input and its weight."""
        return self.compute_bytes < self.hidden_bytes

    @cached_property
    def quantized_bytes(self) -> float | None:
        """The size of a linear layer's weight with its scales, if it is quantized."""
        bits = self.shape.stored_bits
        if self.keys["load_in_4bit"]:
            bits = 4
        elif self.keys["load_in_8bit"]:
            bits = 8
        if bits is None:
            return None
        scale_bytes = 1 if self.keys["use_bnb_nested_quant"] else 4
        return bits / 8 + scale_bytes / 64

    @cached_property
    def checkpointed_layers(self) -> int:
        if self.keys["gradient_checkpointing"] is False and not self.engine.checkpoints:
            return 0
        every = read_count(self._options("gradient_checkpointing_kwargs").get("every_n_layers"), 1)
        return math.ceil(self.shape.layers / max(every, 1))

    @property
    def offloads_checkpoints(self) -> bool:
        return bool(self._options("gradient_checkpointing_kwargs").get("offload"))

    @property
    def reduces_each_pass(self) -> bool:
        """Whether gradients are reduced after every micro-batch, and not only after a step's last."""
        accumulation = self._options("accelerator_config").get("gradient_accumulation_kwargs") or {}
        return self.batches.accumulation == 1 or bool(accumulation.get("sync_each_batch"))

    @property
    def has_eager_attention(self) -> bool:
        return asks_for_eager_attention(self.keys)

    def _options(self, key: str) -> dict[str, Any]:
        return read_options(self.keys[key], key)


def asks_for_eager_attention(keys: Mapping[str, Any]) -> bool:
    loading = read_options(keys["model_init_kwargs"], "model_init_kwargs")
    return bool(loading.get("attn_implementation", keys["attn_implementation"]) == "eager")
