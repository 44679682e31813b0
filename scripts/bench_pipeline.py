"""Run the pipeline of docs/pipeline.md, beside GRPO alone for the same time: `python scripts/bench_pipeline.py`.

With `--step`, time a step of SFT beside stock SFTTrainer's instead, and exit with 1 if ours is slower.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

from timed_run import TUNED_ALLOCATOR

from rewardsmith.imports import ask_for_huge_pages

TEACHER, STUDENT = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("360M", "135M"))
COMMAND = [sys.executable, "-m", "rewardsmith"]
STAGES = {
    "traces": f"generate --config recipe.yaml --model {TEACHER} -k 4 -o data/traces",
    "sft": "train --config data/traces/recipe.yaml --num_train_epochs 1 --learning_rate 1e-4 --output_dir runs/sft",
    "grpo": "train --config recipe.yaml --model_name_or_path runs/sft --max_steps 20 --output_dir runs/grpo",
}
STEPS, ROWS_PER_STEP = 8, 8


def run(words):
    started = time.monotonic()
    printed = subprocess.run([*COMMAND, *words.split()], check=True, capture_output=True, text=True).stdout
    return time.monotonic() - started, printed


def compare_pipelines():
    run("init quickstart")
    total = 0
    for name, words in STAGES.items():
        seconds, printed = run(words)
        total += seconds
        print(f"{name}, in {seconds:.0f} s: {printed}", flush=True)

    words = "train --config recipe.yaml --max_steps 10000 --output_dir runs/alone"
    with subprocess.Popen([*COMMAND, *words.split()], stderr=subprocess.DEVNULL) as alone:
        time.sleep(total)
        alone.send_signal(signal.SIGINT)
    steps = len(Path("runs/alone/metrics.jsonl").read_text().splitlines())
    _, printed = run("eval --config recipe.yaml --model runs/alone --model runs/grpo")
    print(f"A is GRPO alone, for {total:.0f} s and {steps} steps. B is the pipeline.\n{printed}")


def time_one_side(side):
    """Print the median seconds from the end of one step to the end of the next."""
    if side == "ours":
        ask_for_huge_pages()
    from transformers import Trainer

    ends, log = [], Trainer.log

    def timed_log(trainer, logs, *others):
        if "loss" in logs:
            ends.append(time.perf_counter())
        log(trainer, logs, *others)

    Trainer.log = timed_log
    keys = {"max_steps": STEPS, "per_device_train_batch_size": ROWS_PER_STEP, "save_strategy": "no", "logging_steps": 1}
    keys |= {"gradient_checkpointing": False, "lr_scheduler_type": "constant", "output_dir": tempfile.mkdtemp(dir=".")}
    if side == "ours":
        from rewardsmith.recipe.load import load_recipe
        from rewardsmith.training.run import train

        keys |= {"method": "sft", "model_name_or_path": STUDENT, "dataset_name": "rows.jsonl", "dataset_test_size": 0}
        Path("sft.yaml").write_text(json.dumps(keys))
        train(load_recipe("sft.yaml", to_train=True))
    else:
        from datasets import Dataset
        from trl import SFTConfig, SFTTrainer

        from rewardsmith.training.hardware import device_defaults

        rows = Dataset.from_list([json.loads(line) for line in Path("rows.jsonl").read_text().splitlines()])
        args = SFTConfig(**keys, **device_defaults({}), disable_tqdm=True)
        SFTTrainer(STUDENT, args, train_dataset=rows).train()
    print(json.dumps(median(later - earlier for earlier, later in pairwise(ends))))


def compare_steps():
    rng = random.Random(0)

    def message(role, most_words):
        words = rng.choices(
            ["add", "the", "two", "numbers", "and", "then", "take", "away", "what", "is", "left", "of", "them"],
            k=rng.randint(most_words // 2, most_words),
        )
        return [{"role": role, "content": " ".join(words)}]

    rows = [
        {"prompt": message("user", 60), "completion": message("assistant", 160)} for _ in range(STEPS * ROWS_PER_STEP)
    ]
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    seconds = {}
    for name, variables in {"ours": {}, "stock": {}, "stock, our allocator": TUNED_ALLOCATOR}.items():
        command = [sys.executable, __file__, "--side", name.partition(",")[0]]
        printed = subprocess.run(command, env=os.environ | variables, check=True, capture_output=True, text=True).stdout
        seconds[name] = float(printed.split()[-1])
        print(f"{name:<21} {seconds[name]:5.2f} s a step, {seconds[name] / seconds['ours']:.2f}x ours", flush=True)
    return seconds["ours"] == min(seconds.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--step", action="store_true")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        sys.exit(time_one_side(options.side))
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        sys.exit(not compare_steps() if options.step else compare_pipelines())
