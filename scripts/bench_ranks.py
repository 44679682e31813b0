"""Count the loss pass's tokens on the slowest rank: `python scripts/bench_ranks.py`.

The batch sizes are those of the shipped GPU recipes, and the lengths are simulated. Ranks meet after each micro-batch,
so a step's count is the sum of each round's largest. The exit code is 1 if ours is over 1.1 times an even share.
"""

import sys
from pathlib import Path
from random import Random

from rewardsmith.recipe.load import load_recipe
from rewardsmith.training.packing.balancing import Size, balance_by_tokens, slowest_tokens
from rewardsmith.training.trl_config.keys import read_trl_settings

RECIPES = {"math": (8, 150), "math_7b": (16, 150), "codeforces": (16, 900)}
"""The ranks that train, and the median prompt's tokens."""
STEPS = 20


def simulate(keys, ranks, median_prompt, flat_share, chance):
    """Return a step's rows in TRL's order, and for each whether its group is flat. Lengths are log-normal."""
    limit, group = keys["max_completion_length"], keys["num_generations"]
    per_rank = keys["per_device_train_batch_size"] * keys["gradient_accumulation_steps"]
    rows = []
    for prompt in range(ranks * per_rank // group):
        tokens, usual = (
            round(median_prompt * chance.lognormvariate(0, 0.4)),
            0.4 * limit * chance.lognormvariate(0, 0.5),
        )
        is_flat = chance.random() < flat_share
        for _ in range(group):
            completion = min(round(usual * chance.lognormvariate(0, 0.4)), limit)
            rows.append((Size(len(rows) // per_rank, prompt, tokens, completion), is_flat))
    return rows


def count(keys, ranks, rows):
    """Return the tokens of stock TRL's slowest rank, of ours, and of an even share."""
    size, rounds = keys["per_device_train_batch_size"], keys["gradient_accumulation_steps"]
    # TRL sorts a rank's rows by length. It pads completions to their micro-batch's longest, and prompts to the rank's.
    widths = []
    for rank in range(ranks):
        held = [row for row, _ in rows if row.holder == rank]
        longest = sorted(row.completion_tokens for row in held)[size - 1 :: size]
        widths.append([max(row.prompt_tokens for row in held) + tokens for tokens in longest])
    budget = size * max(map(max, widths))
    stock = size * sum(map(max, zip(*widths, strict=True)))
    live = [row for row, is_flat in rows if not is_flat]
    prompts = {row.prompt: row.prompt_tokens for row in live}
    even = (sum(prompts.values()) + sum(row.completion_tokens for row in live)) / ranks
    return stock, slowest_tokens(balance_by_tokens(live, ranks, budget, rounds)), even


def main():
    worst = 0
    for name, (ranks, median_prompt) in RECIPES.items():
        keys = read_trl_settings(load_recipe(Path(__file__).parents[1] / f"recipes/{name}.yaml")).complete
        for flat_share in (0, 0.3, 0.6):
            chance = Random(0)
            steps = [count(keys, ranks, simulate(keys, ranks, median_prompt, flat_share, chance)) for _ in range(STEPS)]
            stock, ours, even = map(sum, zip(*steps, strict=True))
            print(
                f"{name}, {flat_share:.0%} flat: {ours / even:.2f} x an even share; stock has {stock / ours:.2f} x ours"
            )
            worst = max(worst, ours / even)
    return worst <= 1.1


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
