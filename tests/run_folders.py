"""Read what a training run left behind."""

import json

import torch
from safetensors.torch import load_file

from rewardsmith.user_code import loading


def read_lines(*paths):
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


def rollouts(run):
    return read_lines(*sorted(run.glob("rollouts/*.jsonl")))


def logged_steps(run):
    return [record["step"] for record in read_lines(run / "metrics.jsonl")]


def weight_distance(first, second):
    one, other = (load_file(next(folder.glob("*model.safetensors"))) for folder in (first, second))
    return max(torch.max(torch.abs(one[name] - other[name])).item() for name in one.keys() & other.keys())


HOSTILE = (
    "</script><script>alert(1)</script><!--<img src=x onerror=alert(1)> \x1b[31m [bold red]{{ 7 * 7 }}[/] \u202e \ud800"
)


def edit_rollouts(run, changes):
    for file in run.glob("rollouts/*.jsonl"):
        file.write_text("".join(json.dumps(rollout | changes(rollout)) + "\n" for rollout in read_lines(file)))


def forget_functions():
    """A process imports a user's file once. Here the next launch shares the process."""
    loading.load_function.cache_clear()
    loading._import_file.cache_clear()
