"""The packages that a recipe's keys need, beyond those that rewardsmith always installs."""

from importlib.util import find_spec

from rewardsmith.cluster.plan import launcher_config
from rewardsmith.errors import Faults
from rewardsmith.installation import install_command
from rewardsmith.recipe.load import Recipe
from rewardsmith.training.hardware import engine_asked_for
from rewardsmith.training.trl_config.keys import TrlSettings


def check_extras(recipe: Recipe, trl: TrlSettings, accelerator: str | None) -> None:
    keys, attention = trl.complete, trl.complete["attn_implementation"] or ""
    shards = b"DEEPSPEED" in launcher_config(accelerator).read_bytes() if accelerator else False
    is_async = recipe.settings.trainer == "async"
    # What asks for it, whether it does, the modules of which one is enough, and how to get it.
    needs = [
        (
            "trainer: async",
            is_async,
            ["kernels"],
            "a FlashAttention kernel from the Hub. Run: pip install kernels",
        ),
        (
            "trainer: async" if is_async else "use_vllm",
            keys["use_vllm"],
            ["vllm"],
            f"vLLM. Run: {install_command('vllm')}",
        ),
        ("deepspeed", keys["deepspeed"], ["deepspeed"], f"DeepSpeed. Run: {install_command('deepspeed')}"),
        (f"--accelerator {accelerator}", shards, ["deepspeed"], f"DeepSpeed. Run: {install_command('deepspeed')}"),
        ("load_in_4bit", keys["load_in_4bit"], ["bitsandbytes"], "bitsandbytes. Run: pip install bitsandbytes"),
        ("load_in_8bit", keys["load_in_8bit"], ["bitsandbytes"], "bitsandbytes. Run: pip install bitsandbytes"),
        ("use_liger_kernel", keys["use_liger_kernel"], ["liger_kernel"], "Liger. Run: pip install liger-kernel"),
        (
            f"attn_implementation: {attention}",
            "flash_attention" in attention or "/" in attention,
            ["kernels"] if "/" in attention else ["kernels", "flash_attn", "flash_attn_interface"],
            "a kernel that is not installed. Use sdpa, or run: pip install kernels",
        ),
    ]
    with Faults() as faults:
        if is_async and (shards or engine_asked_for() == "DEEPSPEED"):
            faults.add(f"{recipe.path}: trainer: async cannot shard with DeepSpeed. Use fsdp2 or ddp.")
        for what, is_wanted, modules, remedy in needs:
            if is_wanted and not any(map(find_spec, modules)):
                faults.add(f"{recipe.path}: {what} needs {remedy}")
