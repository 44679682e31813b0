"""A report on 1,000,000 rollouts, and the cost of writing rollouts: `python scripts/bench_report.py QUICKSTART_RUN`."""

import argparse
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

from rewardsmith.runs.files import append_records
from rewardsmith.runs.folder import RunFolder


def enlarge(run, large, rollouts, characters):
    """Steps of 256 rollouts, made of the run's groups, each completion lengthened with the text of others."""
    groups = [group for file in run.rollout_files() for group in run.read_groups(file)]
    text = " ".join(rollout["completion"] for group in groups for rollout in group)
    metrics, guards, dice = list(run.read_log("metrics.jsonl")), next(run.read_log("guards.jsonl")), random.Random(0)
    per_step = 256 // len(groups[0])
    steps = -(-rollouts // 256)
    for name in ("recipe.yaml", "eval.json"):
        shutil.copy(run.path / name, large.path)
    large.write_info(run.read_info() | {"steps": steps})
    for step in range(1, steps + 1):
        records = []
        for number, group in enumerate(dice.choices(groups, k=per_step)):
            for rollout in group:
                padding = text[dice.randrange(len(text) - characters) :][:characters]
                records.append(rollout | {"step": step, "group": number, "completion": padding + rollout["completion"]})
        append_records(large.path / f"rollouts/step-{step:06d}.jsonl", records)
        large.log_metrics(step, metrics[step * len(metrics) // (steps + 1)] | {"step": step})
        large.log_guards(guards | {"step": step})


def seconds_to_write_a_step(run, folder):
    """Through the trainer's own logger, which also builds the records."""
    from rewardsmith.training.callbacks import RolloutLogger

    recipe, times = run.load_recipe(), []
    logger = RolloutLogger(folder, recipe.signal, is_main=True)
    for step, file in enumerate(run.rollout_files(), start=1):
        groups = list(run.read_groups(file, recipe.settings.layout))
        started = time.perf_counter()
        logger.add(step, groups, [rollout.advantage for group in groups for rollout in group])
        times.append(time.perf_counter() - started)
    return fmean(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, nargs="?", default=Path("runs/quickstart"))
    parser.add_argument("--rollouts", type=int, default=1_000_000)
    parser.add_argument("--characters", type=int, default=2000, help="Added to each completion.")
    options = parser.parse_args()
    run = RunFolder(options.run)
    with tempfile.TemporaryDirectory() as folder:
        enlarge(run, large := RunFolder(Path(folder)), options.rollouts, options.characters)
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "rewardsmith", "report", folder, "-o", large.report], check=True)
        seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        logs = sum(file.stat().st_size for file in large.rollout_files())
        print(f"{logs / 1e9:.1f} GB of rollouts: {seconds:.0f} s, {peak / 1024:.0f} MB of memory, ", end="")
        print(f"a page of {large.report.stat().st_size / 1e6:.1f} MB")
    with tempfile.TemporaryDirectory() as folder:
        writing = seconds_to_write_a_step(run, RunFolder(Path(folder)))
    step = fmean(record["step_time"] for record in run.read_log("metrics.jsonl"))
    print(f"Writing a step's rollouts: {writing * 1000:.2f} ms, or {writing / step:.3%} of the run's {step:.1f} s")


if __name__ == "__main__":
    main()
