"""Generate the quick start's word problems: `python scripts/make_quickstart_data.py recipes/data/quickstart`."""

import itertools
import json
import random
import sys
from pathlib import Path

NAMES = ["Ana", "Ben", "Chen", "Dara", "Eli", "Femi", "Gus", "Hana", "Ivan", "Jo"]
THINGS = ["apples", "books", "coins", "eggs", "hats", "pens", "shells", "stamps"]
GAINS = [
    "{name} has {a} {things} and buys {b} more. How many {things} does {name} have now?",
    "{name} finds {a} {things}, then {b} more. How many {things} is that in total?",
    "One box holds {a} {things} and another holds {b}. How many {things} are there altogether?",
]
LOSSES = [
    "{name} has {a} {things} and gives away {b}. How many {things} are left?",
    "There are {a} {things} in a bag. {name} takes out {b}. How many {things} remain?",
    "{name} had {a} {things} and lost {b}. How many {things} does {name} have now?",
]
HELD_OUT_SUMS = 22


def problems(sums: list[tuple[int, int]], rng: random.Random) -> list[dict[str, str]]:
    """Word each sum x + y = z once per template, as an addition or as the subtraction z - y = x."""
    rows = []
    for x, y in sums:
        for templates, a, answer in ((GAINS, x, x + y), (LOSSES, x + y, x)):
            for template in templates:
                question = template.format(name=rng.choice(NAMES), things=rng.choice(THINGS), a=a, b=y)
                rows.append({"question": question, "answer": str(answer)})
    rng.shuffle(rows)
    return rows


def main(folder: Path) -> None:
    rng = random.Random(0)
    sums = list(itertools.product(range(2, 11), repeat=2))
    rng.shuffle(sums)
    # Splitting by operands keeps a held-out problem from being a training problem in other words.
    splits = {"test": problems(sums[:HELD_OUT_SUMS], rng)[:64], "train": problems(sums[HELD_OUT_SUMS:], rng)}
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in splits.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
