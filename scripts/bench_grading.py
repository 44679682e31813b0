"""Measure how much of a slow grader's time is hidden: `python scripts/bench_grading.py MAWPS_FOLDER [--vllm]`.

The grader sleeps for each completion, in all for half as long as a batch takes to generate. The learning rate is 0, so
every run of ours writes the same completions. The exit code is 1 if `per_completion` hides less than 70%.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from timed_run import ON_VLLM, TUNED_ALLOCATOR, timed_run

ROWS = 32
GRADER = """
import time

def slow(completion_ids, seconds):
    time.sleep(seconds * len(completion_ids))
    return [sum(ids) % 7 for ids in completion_ids]
"""
MODES = {"a plain function": {}, "threaded": {"threaded": True}, "per_completion": {"per_completion": True}}
STOCK = {"stock": {}, "stock, our allocator": TUNED_ALLOCATOR}
# Seconds until a batch is graded, those spent idle, the whole step's, and the share of completions that are cut off.
FIGURES = ("generation", "seconds/grading", "seconds", "completions/clipped_ratio")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mawps", type=Path)
    parser.add_argument("--vllm", action="store_true", help="Generate on a colocated vLLM, on both sides.")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--limit", type=int, default=128, help="The most tokens in a completion.")
    parser.add_argument("--without-stock", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "grader.py").write_text(GRADER)
        keys = {"dataset_name": str(options.mawps.resolve()), "learning_rate": 0}
        keys |= {"max_completion_length": options.limit}
        keys |= {"max_steps": options.steps, "per_device_train_batch_size": 4, "gradient_accumulation_steps": 8}
        keys |= ON_VLLM if options.vllm else {}

        def run(side, seconds, mode, environment=()):
            """Return the mean over the steps of each of `FIGURES`."""
            slow = {"type": "python", "function": f"{folder}/grader.py:slow", "kwargs": {"seconds": seconds}, **mode}
            steps = timed_run(side, keys | {"rewards": {"slow": slow}}, environment)["steps"]
            return [fmean(step.get(key, 0) for step in steps) for key in FIGURES]

        generation, _, _, cut_off = run("ours", 0, {})
        grading = generation / 2
        print(f"Generation takes {generation:.1f} s, and the grader {grading:.1f} s.")
        print(f"{cut_off:.0%} of the completions end together, at the length limit.", flush=True)
        hidden, whole = {}, {}
        for name, mode in MODES.items():
            graded, idle, whole[name], _ = run("ours", grading / ROWS, mode)
            hidden[name] = 1 - (graded - generation) / grading
            print(f"{name}: {hidden[name]:.0%} hidden, {idle:.1f} s idle, in a step of {whole[name]:.1f} s", flush=True)
        for name, environment in () if options.without_stock else STOCK.items():
            _, _, seconds, _ = run("stock", grading / ROWS, {}, environment)
            print(f"{name}: a step of {seconds:.1f} s, {seconds / whole['per_completion']:.1f}x ours", flush=True)
    return hidden["per_completion"] >= 0.7


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
