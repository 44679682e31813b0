"""Generate the data of the recipes python_tool and game: `python scripts/make_episode_data.py recipes/data`."""

import json
import random
import sys
from pathlib import Path
from typing import Any

NAMES = ["Ana", "Ben", "Chen", "Dara", "Eli", "Femi", "Gus", "Hana", "Ivan", "Jo"]
THINGS = ["apples", "books", "coins", "eggs", "hats", "pens", "shells", "stamps"]
SUMS = [
    "{name} has {a} {things} and buys {b} more. How many are there now?",
    "One box holds {a} {things} and another holds {b}. How many is that in all?",
]
DIFFERENCES = [
    "{name} has {a} {things} and gives away {b}. How many are left?",
    "{name} had {a} {things} and lost {b}. How many remain?",
]
PRODUCTS = [
    "{name} packs {a} boxes with {b} {things} each. How many {things} is that?",
    "There are {a} rows of {b} {things}. How many {things} are there?",
]
EXAMPLE = [
    {"role": "user", "content": "What is 12 times 34?"},
    {"role": "assistant", "content": "```python\nprint(12 * 34)\n```"},
    {"role": "user", "content": "Output:\n408"},
    {"role": "assistant", "content": "408"},
]
"""A model this small makes no call at all, unless it is shown one."""


def word_problem(rng: random.Random) -> dict[str, Any]:
    a, b = sorted(rng.sample(range(1000, 10_000), 2), reverse=True)
    templates, answer = rng.choice([(SUMS, a + b), (DIFFERENCES, a - b), (PRODUCTS, None)])
    if answer is None:
        a, b = rng.sample(range(23, 1000), 2)
        answer = a * b
    question = rng.choice(templates).format(name=rng.choice(NAMES), things=rng.choice(THINGS), a=a, b=b)
    return {"prompt": [*EXAMPLE, {"role": "user", "content": question}], "answer": str(answer)}


def write(folder: Path, rows: list[dict[str, Any]], held_out: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, split in {"test": rows[:held_out], "train": rows[held_out:]}.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in split), encoding="utf-8")


def main(folder: Path) -> None:
    rng = random.Random(0)
    write(folder / "python_tool", [word_problem(rng) for _ in range(300)], held_out=60)
    games = [{"low": low, "high": low + 4, "secret": low + offset} for low in range(1, 61) for offset in range(5)]
    write(folder / "game", rng.sample(games, len(games)), held_out=40)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
