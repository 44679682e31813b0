"""Gather what the memory plan needs: the model's shape, the engine, and the GPUs of this job or of a planned one."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

import torch
from accelerate import PartialState
from transformers import GenerationConfig

from rewardsmith.cluster.allocation import Allocation, find_allocation, imagined_allocation
from rewardsmith.cluster.plan import launcher_config, plan_launch, server_of_this_launch
from rewardsmith.errors import InputError
from rewardsmith.preflight.findings import Findings
from rewardsmith.preflight.memory.engine import Engine, engine_of_environment, engine_of_file, engine_of_recipe
from rewardsmith.preflight.memory.remedies import Choices
from rewardsmith.preflight.memory.report import report_memory
from rewardsmith.preflight.memory.workload import GB, Layout, Savings, Workload, asks_for_eager_attention
from rewardsmith.recipe.load import Recipe
from rewardsmith.training.architecture import most_positions
from rewardsmith.training.hardware import device_defaults, engine_asked_for
from rewardsmith.training.model_shape import empty_model, measure_shape
from rewardsmith.training.packing import support
from rewardsmith.training.packing.varlen import Kernel
from rewardsmith.training.trl_config.keys import TrlSettings

_ASSUMED_GB = 80
_SHARDING_CONFIGS = ("zero2", "zero3", "fsdp2")


@dataclass(frozen=True)
class Hardware:
    """The GPUs that a run is planned for."""

    layout: Layout
    engine: Engine
    """The launcher's."""
    gpu_bytes: float | None
    """None if no GPU is visible, and nobody gave its size."""
    keys: Mapping[str, Any] = field(default_factory=dict)
    """The TRL keys that the hardware or the launch decide."""


def planned_hardware(
    trl: TrlSettings, allocation: Allocation | None, accelerator: str | None, gpu_memory: float | None
) -> Hardware | None:
    """Return the GPUs that `check` plans for, or None for a run on the CPU."""
    if trl.complete["use_cpu"] or (allocation and not allocation.gpus):
        return None
    allocation = allocation or find_allocation()
    nodes = len(allocation.nodes)
    layout = Layout(nodes, gpus_per_node=1, processes=nodes)  # A login node, perhaps.
    if allocation.gpus:
        layout = _lay_out(trl, nodes, len(allocation.gpus), {}) or layout
    engine = engine_of_file(launcher_config(accelerator or "ddp"))
    if gpu_memory:
        return Hardware(layout, engine, gpu_memory * GB)
    return Hardware(layout, engine, _smallest_visible_gpu())


def running_hardware(trl: TrlSettings) -> Hardware | None:
    """Return the GPUs that this process and its peers train on, or None if the plan does not cover the device."""
    gpu_bytes = _smallest_visible_gpu()
    if gpu_bytes is None or trl.complete["use_cpu"]:
        return None
    processes = PartialState().num_processes
    if processes == 1 and torch.cuda.device_count() > 1 and not engine_asked_for():
        return None  # TRL spreads a lone process's model over all the GPUs that it sees.
    gpus = int(os.environ.get("LOCAL_WORLD_SIZE", processes))
    nodes = max(processes // gpus, 1)
    given = {key: value for key, value in trl.given.items() if value is not None}
    keys = {key: value for key, value in device_defaults(given).items() if key in ("bf16", "fp16")}
    server_host = urlsplit(server_of_this_launch().get("vllm_server_base_url", "")).hostname
    if server_host == "127.0.0.1":
        gpus += trl.complete["vllm_tensor_parallel_size"]
    elif server_host:
        nodes += 1
    elif trl.complete["vllm_mode"] == "server":
        keys["vllm_server_host"] = trl.complete["vllm_server_host"]  # It takes none of the job's GPUs.
    return Hardware(Layout(nodes, gpus, processes), engine_of_environment(os.environ), gpu_bytes, keys)


def check_memory(
    recipe: Recipe, trl: TrlSettings, config: Any, prompt: int, hardware: Hardware, findings: Findings
) -> None:
    """Describe each GPU's need, and warn if the run does not fit. `prompt` is the longest one's length in tokens."""
    trl = replace(trl, given=trl.given | dict(hardware.keys))
    try:
        workload = build_workload(recipe, trl, config, prompt, hardware)
    except InputError:
        raise
    except Exception as error:  # Any architecture's code runs here, and an estimate is no reason to refuse a run.
        reason = str(error).partition("\n")[0]
        findings.facts.append(f"Memory: not estimated, because the model could not be measured: {reason}")
        return
    engines = {}
    if engine_of_recipe(workload.keys) is None:
        engines = {name: engine_of_file(launcher_config(name)) for name in _SHARDING_CONFIGS}
    choices = Choices(engines, partial(_lay_out, trl))
    report_memory(workload, choices, hardware.gpu_bytes is None, f"{recipe.path}: ", findings)


def build_workload(recipe: Recipe, trl: TrlSettings, config: Any, prompt: int, hardware: Hardware) -> Workload:
    keys = trl.complete | dict(hardware.keys)
    if recipe.rules.has_several_turns and recipe.settings.method == "grpo":
        context = keys["vllm_max_model_length"] or most_positions(config.get_text_config(), {}) or math.inf
        keys["max_completion_length"] = max(min(recipe.rules.max_episode_length, context - prompt), 1)
    engine = engine_of_recipe(keys) or hardware.engine
    model = empty_model(config, recipe.model.trust_remote_code)
    savings = _savings(recipe, keys, model)
    shape = measure_shape(model, keys)
    return Workload(shape, keys, engine, hardware.layout, savings, prompt, hardware.gpu_bytes or _ASSUMED_GB * GB)


def _savings(recipe: Recipe, keys: Mapping[str, Any], model: Any) -> Savings:
    """Ask the trainer's own rules which savings it would use."""
    if not recipe.settings.savings or recipe.settings.trainer_kind != "sync" or asks_for_eager_attention(keys):
        return Savings(packs=False, rebalances=False, decodes=False)
    config = model.config.get_text_config()
    coefficient = keys["router_aux_loss_coef"]
    if coefficient is None:
        coefficient = getattr(config, "router_aux_loss_coef", 0)
    facts = support.TrainerFacts(
        has_auxiliary_loss=hasattr(config, "output_router_logits") and bool(coefficient),
        has_entropy_bonus=bool(keys["entropy_coef"] or keys["use_adaptive_entropy"]),
        is_sharded=False,
        is_tensor_parallel=False,
    )
    args = SimpleNamespace(**keys, device=torch.device("cuda"))
    is_our_pass = not (support.why_not_our_pass(args, model, facts) or facts.has_auxiliary_loss)
    packs = is_our_pass and not support.why_not_packed(args, model, _kernel(keys, model))
    rebalances = is_our_pass and not support.why_not_rebalanced(args, facts)
    if keys["use_vllm"]:
        return Savings(packs, rebalances, decodes=False)
    options = {"do_sample": True, "max_new_tokens": keys["max_completion_length"]}
    options["cache_implementation"] = keys["cache_implementation"]
    generation = GenerationConfig(**options | (keys["generation_kwargs"] or {}))
    return Savings(packs, rebalances, decodes=not support.why_not_decoded(args, model, generation, facts))


def _kernel(keys: Mapping[str, Any], model: Any) -> Kernel | None:
    """Return the attention kernel that packing would need. A CPU needs none."""
    if keys["use_cpu"]:
        return None
    is_fp32 = keys["bf16"] is False and not keys["fp16"] and keys["dtype"] == "float32"
    return Kernel(model.config, torch.float32 if is_fp32 else torch.bfloat16, torch.device("cuda"))


def _lay_out(trl: TrlSettings, nodes: int, gpus_per_node: int, changed: Mapping[str, Any]) -> Layout | None:
    """Divide a job as `launch` would, with these keys changed."""
    keys = {**trl.complete, "output_dir": ".", **changed}
    try:
        plan = plan_launch(imagined_allocation(nodes, gpus_per_node), keys, {**trl.given, **changed}, None, [])
    except InputError:
        return None
    return Layout(nodes, gpus_per_node, plan.processes, plan.server.tensor_parallel_size if plan.server else None)


def _smallest_visible_gpu() -> int | None:
    if not torch.cuda.is_available():
        return None
    return min(torch.cuda.get_device_properties(index).total_memory for index in range(torch.cuda.device_count()))
