"""Time a training step beside stock TRL's: `python scripts/bench_steps.py [MAWPS folder] [--tune N ...] [--model M]`.

Each has 4 prompts x 8 completions. With `--shape qwen2.5-1.5b`, it times the loss pass alone, at long lengths, on a
random model of that shape, and downloads nothing. The exit code is 1 if a target is missed.
"""

import argparse
import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

import yaml
from model_shapes import SHAPES
from timed_run import TUNED_ALLOCATOR, timed_run

GROUP, ROWS = 8, 32
WORDS = "the farmer sold some apples and bought more eggs from a shop near town then gave half to her son"
ALWAYS_DIFFERS = "def score(completion_ids):\n    return [sum(ids) % 1009 for ids in completion_ids]\n"
TARGETS = {"100 + 100 tokens": 5, "MAWPS": 13, "30 + 512 tokens": 1}
# The micro-batch at which --tune found stock TRL fastest. We take the same, but keep the MAWPS recipe's own.
BEST = {"100 + 100 tokens": 8, "MAWPS": 4, "30 + 512 tokens": 2}


def fixed_lengths(folder, words, tokens, steps):
    """Every completion has this many tokens, and every group carries a gradient."""
    chance, data = random.Random(0), folder / f"{words}.jsonl"
    rows = ({"question": " ".join(chance.choices(WORDS.split(), k=words)), "answer": 1} for _ in range(40))
    data.write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "reward.py").write_text(ALWAYS_DIFFERS)
    reward = {"accuracy": False, "differs": {"type": "python", "function": f"{folder}/reward.py:score"}}
    lengths = {"max_completion_length": tokens, "generation_kwargs": {"min_new_tokens": tokens}}
    return {"dataset_name": str(data), "system_prompt": "Go on.", "rewards": reward, "max_steps": steps} | lengths


def micro_batches(size):
    return {"per_device_train_batch_size": size, "gradient_accumulation_steps": ROWS // size}


def arithmetic_rate():
    """FLOP/s of a large matrix product, in the precision that training would use here."""
    import torch

    from rewardsmith.training.hardware import device_defaults

    device, size = ("cuda", 8192) if torch.cuda.is_available() else ("cpu", 2048)
    matrix = torch.randn(size, size, device=device, dtype=torch.bfloat16 if device_defaults({})["bf16"] else None)

    def once():
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        return time.perf_counter() - started

    return 2 * size**3 / min(once() for _ in range(20))


def floor(run, rate):
    """Seconds a step for 2 FLOPs a weight to generate a token, and 6 to train on it, with each prompt counted once."""
    steps = run["steps"]
    completions = ROWS * fmean(step["completions/mean_length"] for step in steps)
    tokens = completions + (steps[-1]["num_tokens"] / len(steps) - completions) / GROUP
    return run["parameters"] * tokens * (2 + 6 * fmean(step["computed_rows"] for step in steps)) / rate


def compare(name, keys, rate, folder):
    theirs = keys | micro_batches(BEST[name])
    # Stock TRL would take half an hour over the whole MAWPS run. It takes steps from the middle of each third instead.
    stages = {step: f"{folder}/step-{step}" for step in (10, 30, 50) if step < keys["max_steps"]}
    starts = [{"model_name_or_path": path, "seed": step, "max_steps": 2} for step, path in stages.items()] or [{}]

    def stock(environment=()):
        parts = [timed_run("stock", theirs | start, environment) for start in starts]
        steps = [step for part in parts for step in part["steps"]]
        return {"steps": steps, "peak_mb": max(part["peak_mb"] for part in parts)}

    runs = {
        "ours": timed_run("ours", keys if name == "MAWPS" else theirs, saves=stages),
        "stock": stock(),
        "stock, our allocator": stock(TUNED_ALLOCATOR),
    }
    least = floor(runs["ours"], rate)
    print(f"\n{name}: the floor is {least:.2f} s a step")
    speedups = {}
    for side, run in runs.items():
        steps = run["steps"]
        seconds, generation, tokens = (
            fmean(step[key] for step in steps) for key in ("seconds", "generation", "completions/mean_length")
        )
        speedups[side] = seconds / fmean(step["seconds"] for step in runs["ours"]["steps"])
        print(
            f"  {side:<21} {len(steps):2} steps of {seconds:6.1f} s ({generation:5.1f} generating), "
            f"{tokens:3.0f} tokens, {seconds / least:5.1f}x the floor, {speedups[side]:4.1f}x ours, "
            f"{run['peak_mb']:6,.0f} MB",
            flush=True,
        )
    is_no_larger = runs["ours"]["peak_mb"] <= runs["stock"]["peak_mb"] or TARGETS[name] > 1
    return speedups["stock"] >= TARGETS[name] and is_no_larger


def tune(name, keys, sizes):
    """Of stock TRL's other settings, bf16 and no checkpointing are plainly faster, and the recipe has those."""
    for size in sizes:
        (step,) = timed_run("stock", keys | micro_batches(size) | {"max_steps": 1})["steps"]
        print(f"{name}, micro-batches of {size}: {step['seconds'] - step['generation']:.1f} s beside generation")


def time_the_loss_pass(options):
    # Given several GPUs, transformers would spread each micro-batch over them.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    from timed_loss_pass import compare_loss_passes

    changes = {key: yaml.safe_load(value) for key, value in (change.split("=", 1) for change in options.set)}
    return compare_loss_passes(SHAPES[options.shape] | changes, options.tokens, options.micro_batch, options.rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mawps", nargs="?", type=Path, help="Without it, that scenario is left out.")
    parser.add_argument("--tune", type=int, nargs="+", help="Time stock TRL at these micro-batch sizes instead.")
    parser.add_argument("--model", help="Default: that of recipes/mawps.yaml.")
    parser.add_argument("--only", choices=TARGETS)
    loss_pass = parser.add_argument_group("the loss pass alone")
    loss_pass.add_argument("--shape", choices=SHAPES)
    loss_pass.add_argument("--tokens", type=int, nargs="+", default=[2000, 8000], help="The longest row's.")
    loss_pass.add_argument("--micro-batch", type=int, choices=[1, 2, 4, 8], default=4)
    loss_pass.add_argument("--rounds", type=int, default=3, help="Each figure is the median of so many.")
    loss_pass.add_argument(
        "--set", nargs="+", default=[], metavar="KEY=VALUE", help="Change the shape, as in num_hidden_layers=2."
    )
    options, met = parser.parse_args(), True
    if options.shape:
        return time_the_loss_pass(options)
    with tempfile.TemporaryDirectory() as folder:
        scenarios = {"100 + 100 tokens": fixed_lengths(Path(folder), 83, 100, steps=4)}
        scenarios |= {"MAWPS": {"dataset_name": str(options.mawps.resolve()), "max_steps": 60}} if options.mawps else {}
        scenarios |= {"30 + 512 tokens": fixed_lengths(Path(folder), 13, 512, steps=1)}
        rate = arithmetic_rate()
        print(f"Matrix products run at {rate / 1e9:,.0f} GFLOP/s.", flush=True)
        for name, keys in scenarios.items():
            keys |= {"model_name_or_path": options.model} if options.model else {}
            if options.only in (None, name) and options.tune:
                tune(name, keys, options.tune)
            elif options.only in (None, name):
                met &= compare(name, keys, rate, folder)
    return met


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
