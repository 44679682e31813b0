"""Held-out accuracy against generated tokens, with and without skip_flat_prompts: `python scripts/bench_prompts.py`.

A third of the training prompts are the quick start's. Half are too hard for the model, and the rest it soon always
solves. Accuracy is measured on the quick start's held-out prompts, at equal counts of generated tokens.

Screening a prompt with a few samples before the rest is replayed on the plain runs' rollouts.
"""

import argparse
import json
import subprocess
import sys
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


def train(folder, name, keys):
    """Return the run's held-out accuracy, and its groups."""
    recipe, run = folder / f"{name}.yaml", folder / name
    shared = {"extends": str(RECIPES / "quickstart.yaml"), "dataset_name": str(folder), "output_dir": str(run)}
    recipe.write_text(yaml.safe_dump(shared | {"rewards": {"repetition_penalty": False}, "save_strategy": "no"} | keys))
    subprocess.run([sys.executable, "-m", "rewardsmith", "train", "--config", recipe], check=True, capture_output=True)
    lines = [json.loads(line) for file in sorted(run.glob("rollouts/*")) for line in file.read_text().splitlines()]
    groups = [list(group) for _, group in groupby(lines, lambda line: (line["step"], line["group"]))]
    return json.loads((run / "eval.json").read_text())["after"]["figures"]["accuracy"]["mean"], groups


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
    parser.add_argument("--steps", type=int, default=80, help="Of the longer plain run.")
    parser.add_argument("--prompts", type=int, default=128)
    options = parser.parse_args()
    print("TODO")
