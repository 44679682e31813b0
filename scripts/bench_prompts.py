"""Held-out accuracy against generated tokens, with and without skip_flat_prompts: `python scripts/bench_prompts.py`.

A quarter of the training prompts are the quick start's. An eighth the model soon always solves, and the rest never.
Accuracy is measured on the quick start's held-out prompts.

Screening a prompt with a few samples before the rest is replayed on the plain runs' rollouts.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path
from random import Random

import yaml

RECIPES = Path(__file__).parents[1] / "recipes"
GROUP = 8


def write_data(folder, prompts):
    chance = Random(0)
    learnable = (RECIPES / "data/quickstart/train.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in chance.sample(learnable, prompts // 4)]
    for number in chance.sample(range(10, 100), prompts // 8):
        rows.append({"question": f"Tom has {number} apples. How many apples does Tom have?", "answer": number})
    while len(rows) < prompts:
        boxes, pens = chance.randrange(113, 990), chance.randrange(113, 990)
        rows.append(
            {"question": f"A shop has {boxes} boxes of {pens} pens. How many pens is that?", "answer": boxes * pens}
        )
    (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "test.jsonl").write_text((RECIPES / "data/quickstart/test.jsonl").read_text())


def rewardsmith(*words):
    """Each run has one thread, and as many run at once as there are cores."""
    command = [sys.executable, "-m", "rewardsmith", *map(str, words)]
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True, capture_output=True)


def train(run, keys):
    """Return the run's groups."""
    shared = {"extends": str(RECIPES / "quickstart.yaml"), "dataset_name": str(run.parent), "output_dir": str(run)}
    shared |= {"rewards": {"repetition_penalty": False}, "save_only_model": True, "save_total_limit": None}
    shared |= {"gradient_checkpointing": False}
    run.with_suffix(".yaml").write_text(yaml.safe_dump(shared | keys | {"eval_max_prompts": 1}))
    rewardsmith("train", "--config", run.with_suffix(".yaml"))
    lines = [json.loads(line) for file in sorted(run.glob("rollouts/*")) for line in file.read_text().splitlines()]
    return [list(group) for _, group in groupby(lines, lambda line: (line["step"], line["group"]))]


def accuracy(model):
    figures = model.with_suffix(".json")
    rewardsmith("eval", "--config", RECIPES / "quickstart.yaml", "--model", model, "-o", figures)
    return json.loads(figures.read_text())["models"][0]["figures"]["accuracy"]["mean"]


def tokens(rollouts):
    return sum(rollout["tokens"] for rollout in rollouts)


def differs(rollouts):
    return len({rollout["correct"] for rollout in rollouts}) > 1


def tokens_for_a_useful_group(groups, screen):
    """A group is finished only if its first `screen` completions differ."""
    passes = [differs(group[:screen]) for group in groups]
    return sum(tokens(group if passed else group[:screen]) for group, passed in zip(groups, passes, strict=True)) / sum(
        passes
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--steps", type=int, nargs=2, default=[150, 60], help="Without skipping, and with it.")
    parser.add_argument("--prompts", type=int, default=96)
    options = parser.parse_args()
    kinds = {
        "plain": {"max_steps": options.steps[0]},
        "skipping": {"max_steps": options.steps[1], "skip_flat_prompts": True, "save_strategy": "no"},
    }
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(os.cpu_count()) as threads:
        folder = Path(name)
        write_data(folder, options.prompts)
        runs = {
            (kind, seed): threads.submit(train, folder / f"{kind}-{seed}", keys | {"seed": seed})
            for kind, keys in kinds.items()
            for seed in options.seeds
        }
        rows = []
        for seed in options.seeds:
            plain, skipping = runs["plain", seed].result(), runs["skipping", seed].result()
            # The plain run's first checkpoint that has generated at least as many tokens.
            parts = ([group for group in plain if group[0]["step"] <= step] for step in range(10, 10**4, 10))
            as_many = next(part for part in parts if sum(map(tokens, part)) >= sum(map(tokens, skipping)))
            checkpoint = folder / f"plain-{seed}/checkpoint-{as_many[-1][0]['step']}"
            rows += [("plain", seed, plain, threads.submit(accuracy, folder / f"plain-{seed}"))]
            rows += [("plain, stopped early", seed, as_many, threads.submit(accuracy, checkpoint))]
            rows += [("skipping", seed, skipping, threads.submit(accuracy, folder / f"skipping-{seed}"))]
        for kind, seed, groups, share in sorted(rows, key=lambda row: row[:2]):
            useful = f"{sum(map(differs, groups))} of {len(groups)} groups useful"
            print(f"{kind}, seed {seed}: {share.result():.1%} with {sum(map(tokens, groups)):,} tokens, {useful}")
    plain_groups = [group for seed in options.seeds for group in runs["plain", seed].result()]
    for screen in (2, 3, 4, GROUP):
        print(
            f"Screening by {screen}: {tokens_for_a_useful_group(plain_groups, screen):,.0f} tokens for a useful group"
        )


if __name__ == "__main__":
    main()
