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
TIMES = ("seconds", "seconds/generation", "seconds/grading")
MODES = {"plain": {}, "threaded": {"threaded": True}, "per_completion": {"per_completion": True}}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mawps", type=Path)
    parser.add_argument("--vllm", action="store_true", help="Generate on a colocated vLLM, on both sides.")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--generation", type=float, help="The seconds of a batch, if they are known.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "grader.py").write_text(GRADER)
        keys = {"dataset_name": str(options.mawps.resolve()), "max_completion_length": 128, "learning_rate": 0}
        keys |= {"max_steps": options.steps, "per_device_train_batch_size": 4, "gradient_accumulation_steps": 8}
        keys |= ON_VLLM if options.vllm else {}

        def run(side, seconds, mode, environment=()):
            """Return the mean of each of a step's times."""
            slow = {"type": "python", "function": f"{folder}/grader.py:slow", "kwargs": {"seconds": seconds}, **mode}
            steps = timed_run(side, keys | {"rewards": {"slow": slow}}, environment)["steps"]
            return {name: fmean(step.get(name, 0) for step in steps) for name in TIMES}

        generation = options.generation or run("ours", 0, {})["seconds/generation"]
        grading = generation / 2
        print(f"The grader takes {grading:.1f} s.", flush=True)
        hidden, whole = {}, {}
        for name in dict.fromkeys([*options.modes, "per_completion"]):
            times = run("ours", grading / ROWS, MODES[name])
            hidden[name], whole[name] = 1 - times["seconds/grading"] / grading, times["seconds"]
            spent = f"{times['seconds/generation']:.1f} s generating, {times['seconds/grading']:.1f} s waiting"
            print(f"{name}: {hidden[name]:.0%} hidden; {spent}, in a step of {whole[name]:.1f} s", flush=True)
        for name, environment in {"stock, our allocator": TUNED_ALLOCATOR, "stock": {}}.items():
            seconds = run("stock", grading / ROWS, {}, environment)["seconds"]
            print(f"{name}: a step of {seconds:.1f} s, {seconds / whole['per_completion']:.1f}x ours", flush=True)
    return hidden["per_completion"] >= 0.7


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
