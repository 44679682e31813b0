"""Compare the memory plan with the measured peaks of real training steps: `python scripts/bench_memory.py`.

Each case trains a small random model for two steps, with every completion at its limit, and measures the live bytes of
tensors in each phase of the second: by CUDA's allocator on a GPU, and by the profiler's record of allocations on a CPU.
With `--accelerator`, two processes train under that engine. The exit code is 1 if a peak is missed by too much.
"""

import argparse
import gc
import json
import os
import random
import subprocess
import sys
import tempfile
import weakref
from contextlib import ExitStack, nullcontext
from pathlib import Path
from unittest.mock import patch

import torch
import transformers
import yaml
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.distributed.tensor import DTensor
from torch.profiler import ProfilerActivity, profile, record_function
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rewardsmith.cluster.plan import launcher_config
from rewardsmith.preflight.findings import Findings
from rewardsmith.preflight.memory import activations
from rewardsmith.preflight.memory.engine import engine_of_environment
from rewardsmith.preflight.memory.estimate import peaks
from rewardsmith.preflight.memory.workload import Layout
from rewardsmith.recipe.load import load_recipe
from rewardsmith.runs.folder import RunFolder
from rewardsmith.training.callbacks import RolloutLogger
from rewardsmith.training.checks import prepare
from rewardsmith.training.memory import Hardware, build_workload
from rewardsmith.training.run import build_trainer
from rewardsmith.training.trl_config.build import build_configs
from rewardsmith.training.trl_config.keys import read_trl_settings

LOWEST_RATIO, HIGHEST_RATIO = 0.9, 1.2
"""The bounds of a step's estimated peak over its measured one."""
PHASES = ("generation", "the loss pass", "the update")
ON_GPU = torch.cuda.is_available()
TILE_VOCABULARY = 256
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 192}

# The architecture, the hidden size, the MLP's, the layers, the heads, the key heads, the vocabulary, and other keys.
SHAPES = {
    "qwen2": ("qwen2", 256, 1408, 4, 4, 1, 8192, {"tie_word_embeddings": True}),
    "llama": ("llama", 256, 704, 6, 4, 4, 4096, {"tie_word_embeddings": False}),
    "qwen3": ("qwen3", 192, 576, 8, 6, 2, 4096, {"head_dim": 64, "tie_word_embeddings": True}),
    "gemma3": ("gemma3_text", 256, 1024, 4, 4, 2, 8192, {"head_dim": 64}),
    "moe": ("qwen3_moe", 256, 512, 4, 4, 2, 4096, EXPERTS),
    "phi3": ("phi3", 320, 1024, 3, 5, 5, 4096, {}),
    "mistral": ("mistral", 128, 448, 10, 4, 2, 16384, {}),
}  # fmt: skip
SHORT = {"prompt": 8, "max_completion_length": 16}
LONG = {"prompt": 96, "max_completion_length": 320}
LORA = {"use_peft": True, "lora_target_modules": "all-linear"}
BF16 = {"dtype": "bfloat16"}
MANY_ROWS = {"prompt": 32, "max_completion_length": 64, "gradient_accumulation_steps": 12}
KEPT = {"gradient_checkpointing": False}
CASES = {
    "short": ("qwen2", SHORT),
    "short, one pass a step": ("llama", SHORT | {"gradient_accumulation_steps": 1, "num_generations": 4}),
    "short, beta": ("llama", SHORT | {"beta": 0.04}),
    "short, bf16 weights": ("qwen3", SHORT | BF16),
    "short, SGD": ("qwen2", SHORT | {"optim": "sgd"}),
    "short, LoRA": ("qwen2", SHORT | LORA),
    "short, MoE": ("moe", SHORT),
    "middling, no checkpointing": ("phi3", KEPT | {"prompt": 16, "max_completion_length": 48}),
    "long": ("qwen2", LONG),
    "long, no checkpointing": ("qwen2", LONG | KEPT),
    "long, fp32, no checkpointing": ("llama", LONG | KEPT | {"bf16": False}),
    "long, bf16 weights, beta": ("qwen3", LONG | BF16 | {"beta": 0.04}),
    "long, bf16 weights, no checkpointing": ("qwen3", LONG | BF16 | KEPT),
    "long, LoRA": ("qwen2", LONG | LORA | BF16),
    "long, LoRA, beta, no checkpointing": ("llama", LONG | LORA | BF16 | KEPT | {"beta": 0.04}),
    "long, LoRA on 2 matrices, no checkpointing": ("qwen2", LONG | KEPT | {"use_peft": True}),
    "long, no savings": ("qwen2", LONG | {"savings": False}),
    "long, eager attention": ("llama", LONG | {"attn_implementation": "eager"}),
    "long, MoE, no checkpointing": ("moe", LONG | KEPT),
    "long, 4 norms, no checkpointing": ("gemma3", LONG | KEPT),
    "long, fused matrices": ("phi3", LONG),
    "long, deep": ("mistral", LONG),
    "large generation batch": ("llama", LORA | MANY_ROWS),
}  # fmt: skip
ENGINE_CASES = ("short, beta", "short, LoRA")


def save_model(folder, shape):
    """Save a random model, with a tokenizer whose words are the numbers of its tokens."""
    architecture, hidden, mlp, layers, heads, key_heads, vocabulary, others = SHAPES[shape]
    config = transformers.AutoConfig.for_model(
        architecture,
        hidden_size=hidden,
        intermediate_size=mlp,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=key_heads,
        vocab_size=vocabulary,
        pad_token_id=0,
        eos_token_id=1,
        bos_token_id=None,
        **others,
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    words = ["<pad>", "<end>", *map(str, range(2, vocabulary))]
    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, unk_token="<pad>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>", eos_token="<end>")
    tokenizer.save_pretrained(folder / "tokenizer")


def write_case(folder, name):
    """Write a case's model, data and recipe. Its groups straddle the micro-batches, as in the plan's worst case."""
    shape, keys = CASES[name]
    keys = dict(keys)
    length = keys.pop("prompt")
    save_model(folder / "model", shape)
    chance = random.Random(0)
    rows = [{"prompt": " ".join(str(chance.randrange(2, 1000)) for _ in range(length))} for _ in range(32)]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "own.py").write_text(
        "def mean(completion_ids, **_):\n    return [sum(i) / 1e6 for i in completion_ids]\n"
    )
    recipe = {
        "model_name_or_path": str(folder / "model"),
        "dataset_name": "rows.jsonl",
        "dataset_test_size": 0,
        "prompt_format": "text",
        "rewards": {"mean": {"type": "python", "function": "own.py:mean"}},
        "generation_kwargs": {"suppress_tokens": [0, 1]},
        "num_generations": 6,
        "per_device_train_batch_size": 4,
        "per_device_eval_batch_size": 1,
        "gradient_accumulation_steps": 3,
        "bf16": True,
        "model_init_kwargs": {"device_map": None},  # A lone process would spread its model over all GPUs.
        "max_steps": 2,
        "save_strategy": "no",
        "disable_tqdm": True,
        "output_dir": str(folder / "run"),
    }
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe | keys))


class CudaMeter:
    """Gives the most bytes that were live between one mark and the next, by the first one's name."""

    def __enter__(self):
        self.peaks, self.phase = {}, None
        # cuBLAS keeps a workspace for each thread, forward and backward. The plan counts those as overhead.
        weight = torch.ones(64, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)
        torch.nn.functional.linear(weight, weight, weight[0]).sum().backward()
        self.before = torch.cuda.memory_allocated()
        return self

    def mark(self, phase):
        peak = torch.cuda.max_memory_allocated() - self.before
        self.peaks[self.phase] = max(self.peaks.get(self.phase, 0), peak)
        torch.cuda.reset_peak_memory_stats()
        self.phase = phase

    def __exit__(self, *error):
        self.mark(None)


class CpuMeter:
    """Like CudaMeter. It adds up the profiler's record of every allocation and release."""

    def __enter__(self):
        self.profiler = profile(activities=[ProfilerActivity.CPU], profile_memory=True)
        self.profiler.start()
        torch.autograd._enable_record_function(False)  # The operators' own events would take gigabytes.
        return self

    def mark(self, phase):
        torch.autograd._enable_record_function(True)
        with record_function(f"phase {phase}"):
            pass
        torch.autograd._enable_record_function(False)

    def __exit__(self, *error):
        torch.autograd._enable_record_function(True)
        self.profiler.stop()
        self.peaks, phase, live = {}, None, 0
        for event in sorted(self.profiler.profiler.kineto_results.events(), key=lambda event: event.start_ns()):
            if event.name() == "[memory]":
                live += event.nbytes()
            elif event.name().startswith("phase "):
                phase = event.name().removeprefix("phase ")
            self.peaks[phase] = max(self.peaks.get(phase, 0), live)


class StorageMeter(TorchDispatchMode):
    """Like CudaMeter, for several processes on a CPU, where the profiler misses what gloo's threads release.

    It follows the storage of every operator's result.
    """

    def __enter__(self):
        self.peaks, self.phase, self.live, self.sizes = {}, None, 0, {}
        resize = torch.UntypedStorage.resize_

        def noting_resize(storage, size):  # FSDP frees a gathered weight in this way.
            resize(storage, size)
            self.note(storage)
            return storage

        self.resizing = patch.object(torch.UntypedStorage, "resize_", noting_resize)
        self.resizing.start()
        return super().__enter__()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented  # A sharded tensor calls again with its own part.
        results = operator(*args, **kwargs or {})
        for result in tree_leaves(results):
            if type(result) is torch.Tensor and result.is_cpu:
                self.note(result.untyped_storage())
        return results

    def note(self, storage):
        if id(storage) not in self.sizes:
            weakref.finalize(storage, self.release, id(storage))
        self.live += storage.nbytes() - self.sizes.get(id(storage), 0)
        self.sizes[id(storage)] = storage.nbytes()
        self.mark(self.phase)

    def release(self, key):
        self.live -= self.sizes.pop(key)

    def mark(self, phase):
        self.phase = phase
        self.peaks[phase] = max(self.peaks.get(phase, 0), self.live)

    def __exit__(self, *error):
        self.resizing.stop()
        return super().__exit__(*error)


def new_meter(processes):
    if ON_GPU:
        return CudaMeter()
    return StorageMeter() if processes > 1 else CpuMeter()


def as_on_a_gpu(patches):
    """Switch off what only a CPU does."""
    for name, value in {
        "rewardsmith.training.trl_overrides.PackedGRPOTrainer._fastest_head": lambda *_: nullcontext(),
        "rewardsmith.generation.local.precision._can_be_packed": lambda _: False,
        "rewardsmith.generation.local.attention._SHORT": 0,
        "transformers.training_args.is_torch_bf16_gpu_available": lambda: True,
    }.items():
        patches.enter_context(patch(name, value))
    if "WORLD_SIZE" in os.environ:
        from accelerate import DistributedType, PartialState

        # accelerate runs FSDP, and DeepSpeed in bf16, only where it believes that there are GPUs.
        if engine_of_environment(os.environ).library != "ddp":
            kind = DistributedType.MULTI_GPU if os.environ.get("ACCELERATE_USE_FSDP") else DistributedType.NO
            patches.enter_context(patch.dict(os.environ, ACCELERATE_TORCH_DEVICE="cpu"))
            patches.enter_context(patch.object(PartialState, "_prepare_backend", lambda *_, **__: ("gloo", kind)))


def mark_phases(trainer, meter):
    """Mark the phases of the second step, which is the first that has the optimizer's state."""
    generate = trainer.rollout_func

    def mark(phase):
        meter.mark(phase if trainer.state.global_step == 1 else None)

    def marked_generate(*arguments):
        mark("generation")
        played = generate(*arguments)
        mark("the loss pass")
        return played

    class Marks(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, *arguments, **objects):
            mark("the update")

        def on_step_end(self, *arguments, **objects):
            meter.mark(None)

    trainer.rollout_func = marked_generate
    trainer.add_callback(Marks())
    trainer.remove_callback(transformers.PrinterCallback)


def measure(folder, name):
    """Train the case that is written in a folder. Return the estimated and the measured bytes of each phase."""
    recipe = load_recipe(folder / "recipe.yaml")
    trl = read_trl_settings(recipe)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder / "model/tokenizer")
    with ExitStack() as patches:
        # transformers would choose a tokenizer's class by the architecture, and split the words again.
        patches.enter_context(patch("rewardsmith.recipe.load.load_tokenizer", lambda *_, **__: tokenizer))
        # The tile of TRL's head, and the plan's, shrink to suit a small model.
        patches.enter_context(patch("trl.trainer.utils._CHUNKED_LOGPROB_CHUNK_SIZE", TILE_VOCABULARY))
        patches.enter_context(patch.object(activations, "TILE_VOCABULARY", TILE_VOCABULARY))
        if not ON_GPU:
            as_on_a_gpu(patches)
        args, model_config = build_configs(recipe, trl)
        prepared = prepare(recipe, trl, Findings())
        hardware = Hardware(Layout(1, args.world_size, args.world_size), engine_of_environment(os.environ), None)
        config = transformers.AutoConfig.from_pretrained(folder / "model")
        workload = build_workload(recipe, trl, config, CASES[name][1]["prompt"], hardware)
        estimated = {peak.phase: sum(peak.tensors.values()) for peak in peaks(workload)}

        gc.collect()
        with new_meter(args.world_size) as meter:
            logger = RolloutLogger(RunFolder(folder / "run"), recipe.signal, is_main=False)
            trainer = build_trainer(prepared, args, model_config, logger)
            for model in filter(None, (trainer.model, trainer.ref_model)):
                for weight in model.parameters():
                    weight.data = weight.data.clone()  # A weight that is mapped from its file was never allocated.
            mark_phases(trainer, meter)
            trainer.train()
    measured = {phase: meter.peaks[phase] for phase in PHASES}
    if workload.engine.library == "deepspeed":
        # It updates the weights within the last backward pass, so the two phases are measured as one.
        for sizes in (estimated, measured):
            sizes["the loss pass"] = sizes["the update"] = max(sizes["the loss pass"], sizes["the update"])
    return estimated, measured


def launcher_file(accelerator, folder):
    """Return accelerate's config. DeepSpeed's buffers, of a gigabyte each, shrink to suit a small model."""
    config = yaml.safe_load(launcher_config(accelerator).read_text())
    if accelerator in ("zero2", "zero3"):
        sizes = {"reduce_bucket_size": 1_500_000, "stage3_max_live_parameters": 2_000_000}
        sizes |= {"stage3_max_reuse_distance": 2_000_000, "stage3_prefetch_bucket_size": 100_000}
        deepspeed = {
            "zero_optimization": {"stage": config["deepspeed_config"]["zero_stage"], **sizes},
            "bf16": {"enabled": "auto"},
            **dict.fromkeys(["gradient_accumulation_steps", "train_micro_batch_size_per_gpu"], "auto"),
        }
        (folder / "deepspeed.json").write_text(json.dumps(deepspeed))
        config["deepspeed_config"] = {"deepspeed_config_file": str(folder / "deepspeed.json")}
    (folder / "launcher.yaml").write_text(yaml.safe_dump(config))
    return folder / "launcher.yaml"


def run_case(name, accelerator=None):
    """Measure a case in this process, or under an engine in two others."""
    with tempfile.TemporaryDirectory() as directory:
        folder = Path(directory)
        write_case(folder, name)
        if accelerator is None:
            return measure(folder, name)
        file = launcher_file(accelerator, folder)
        launcher = [sys.executable, "-m", "accelerate.commands.launch", "--config_file", file]
        run = subprocess.run(
            [*launcher, "--num_processes", "2", __file__, "--rank-of", folder, name], capture_output=True, text=True
        )
        if not (folder / "result.json").exists():
            sys.exit(run.stderr)
        return json.loads((folder / "result.json").read_text())


def ratio(estimated, measured):
    return max(estimated.values()) / max(measured.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="Default: all, or a few under an engine.")
    parser.add_argument("--accelerator", help="ddp, zero2, zero3, fsdp2, or a file.")
    parser.add_argument("--rank-of", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if options.rank_of:
        result = measure(options.rank_of, options.cases[0])
        if os.environ["RANK"] == "0":
            (options.rank_of / "result.json").write_text(json.dumps(result))
        torch.distributed.barrier()
        return 0

    print("Estimated / measured MB.\n\n| Case | Model | Generation | Loss pass | Update | Ratio of the peaks |")
    print("|---|---|---|---|---|---|")
    ratios = []
    for name in options.cases or (ENGINE_CASES if options.accelerator else CASES):
        estimated, measured = run_case(name, options.accelerator)
        ratios.append(ratio(estimated, measured))
        cells = [f"{estimated[phase] / 2**20:.1f} / {measured[phase] / 2**20:.1f}" for phase in PHASES]
        print(f"| {name} | {CASES[name][0]} | {' | '.join(cells)} | {ratios[-1]:.2f} |", flush=True)
    return int(min(ratios) < LOWEST_RATIO or max(ratios) > HIGHEST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
