"""Check for the packages that a recipe's keys need, beyond those that rewardsmith always installs."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import NamedTuple

from rewardsmith.cluster.plan import launcher_config
from rewardsmith.errors import Faults
from rewardsmith.installation import install_command
from rewardsmith.recipe.load import Recipe
from rewardsmith.training.hardware import engine_asked_for
from rewardsmith.training.trl_config.keys import TrlSettings


class _Need(NamedTuple):
    asked_by: str
    modules: list[str]
    """One of them is enough."""
    remedy: str
    """What is missing, and how to get it."""


def check_extras(recipe: Recipe, trl: TrlSettings, accelerator: str | None) -> None:
    """Raise InputError for every package that is needed and missing. `accelerator` is the value of that option."""
    is_async = recipe.settings.trainer == "async"
    deepspeed_accelerator = None
    if accelerator and b"DEEPSPEED" in launcher_config(accelerator).read_bytes():
        deepspeed_accelerator = accelerator
    with Faults() as faults:
        if is_async and (deepspeed_accelerator or engine_asked_for() == "DEEPSPEED"):
            faults.add(f"{recipe.path}: trainer: async cannot shard with DeepSpeed. Use fsdp2 or ddp.")
        for need in _needs(trl, is_async, deepspeed_accelerator):
            if not any(map(find_spec, need.modules)):
                faults.add(f"{recipe.path}: {need.asked_by} needs {need.remedy}")


def _needs(trl: TrlSettings, is_async: bool, deepspeed_accelerator: str | None) -> Iterator[_Need]:
    keys = trl.complete
    if is_async:
        yield _Need("trainer: async", ["kernels"], "a FlashAttention kernel from the Hub. Run: pip install kernels")
    if keys["use_vllm"]:
        asked_by = "trainer: async" if is_async else "use_vllm"
        yield _Need(asked_by, ["vllm"], f"vLLM. Run: {install_command('vllm')}")

    get_deepspeed = f"DeepSpeed. Run: {install_command('deepspeed')}"
    if keys["deepspeed"]:
        yield _Need("deepspeed", ["deepspeed"], get_deepspeed)
    if deepspeed_accelerator:
        yield _Need(f"--accelerator {deepspeed_accelerator}", ["deepspeed"], get_deepspeed)

    for key in ("load_in_4bit", "load_in_8bit"):
        if keys[key]:
            yield _Need(key, ["bitsandbytes"], "bitsandbytes. Run: pip install bitsandbytes")
    if keys["use_liger_kernel"]:
        yield _Need("use_liger_kernel", ["liger_kernel"], "Liger. Run: pip install liger-kernel")

    attention = keys["attn_implementation"] or ""
    get_a_kernel = "a kernel that is not installed. Use sdpa, or run: pip install kernels"
    if "/" in attention:  # It names a kernel on the Hub.
        yield _Need(f"attn_implementation: {attention}", ["kernels"], get_a_kernel)
    elif "flash_attention" in attention:
        modules = ["kernels", "flash_attn", "flash_attn_interface"]
        yield _Need(f"attn_implementation: {attention}", modules, get_a_kernel)
