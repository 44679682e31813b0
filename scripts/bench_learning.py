"""Held-out accuracy on MAWPS against training time: `python scripts/bench_learning.py MAWPS_FOLDER [--minutes 1 2]`.

Each trainer gets the same time, whatever number of steps that comes to. All models are then measured in the same way.
"""

import argparse
import tempfile
from itertools import accumulate
from pathlib import Path
from statistics import fmean

import yaml
from timed_run import MAWPS, prepare_run, timed_run

from rewardsmith.training.evaluate import measure_held_out

TRAINERS = {
    # Each has the micro-batch at which it is fastest.
    "stock TRL": ("stock", {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 8}),
    "ours": ("ours", {}),
    "ours, dynamic sampling": ("ours", {"dynamic_sampling": True}),
}


def accuracy(keys, samples):
    with tempfile.TemporaryDirectory() as folder:
        recipe = Path(folder, "recipe.yaml")
        keys = {"extends": str(MAWPS), "output_dir": f"{folder}/run", "eval_samples": samples, **keys}
        recipe.write_text(yaml.safe_dump(keys))
        prepared, _, build_trainer = prepare_run(recipe)
        return measure_held_out(prepared, build_trainer(), "after")["figures"]["accuracy"]["mean"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mawps", type=Path)
    parser.add_argument("--minutes", type=float, nargs="+", default=[1, 2])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--samples", type=int, default=2, help="For each held-out prompt.")
    options = parser.parse_args()
    data, results = {"dataset_name": str(options.mawps.resolve())}, {}
    print(f"Before training: {accuracy(data, options.samples):.1%}", flush=True)
    for seed in options.seeds:
        for name, (side, keys) in TRAINERS.items():
            with tempfile.TemporaryDirectory() as folder:
                saves = {60 * minutes: f"{folder}/{minutes}" for minutes in options.minutes}
                run = timed_run(side, data | keys | {"seed": seed, "max_steps": 10**6}, saves=saves, clock="seconds")
                times = list(accumulate(step["seconds"] for step in run["steps"]))
                for seconds, model in saves.items():
                    steps = 1 + sum(each < seconds for each in times)
                    share = accuracy(data | {"model_name_or_path": model}, options.samples)
                    results.setdefault((name, seconds), []).append(share)
                    print(f"{name}, seed {seed}: {share:.1%} after {steps} steps, {times[steps - 1]:.0f} s", flush=True)
    for (name, seconds), shares in results.items():
        print(f"{name}, {seconds / 60:g} min: {fmean(shares):.1%} ({', '.join(f'{share:.1%}' for share in shares)})")


if __name__ == "__main__":
    main()
