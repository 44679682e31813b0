"""Time the task families beside their usual graders: `python scripts/bench_tasks.py FOLDER`. It exits with 1 on a miss.

The folder holds ifeval.jsonl, natural_questions.jsonl, geography.jsonl and geography.sqlite. Ours are called through
`load_signal`. IFEval's checkers are those of lm-eval, and are left out if that is not installed.
"""

import json
import random
import re
import sqlite3
import string
import sys
import tempfile
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

from bench_rewards import signal_of

from rewardsmith.gym.tasks import generate_rows

GROUP = 8
IN_A_SANDBOX = 3


def compare(name, signal, usual, rows, allowed=1):
    """Each side is warmed up on the first two groups, and then grades the others once."""
    first, rows = rows[: 2 * GROUP], rows[2 * GROUP :]
    seconds = {}
    for side, grade in {"ours": partial(ours, signal), "usual": lambda rows: list(map(usual, rows))}.items():
        grade(first)
        started = time.perf_counter()
        grade(rows)
        seconds[side] = time.perf_counter() - started
    ratio = seconds["ours"] / seconds["usual"]
    print(
        f"{name:<34}{len(rows):>6} completions: {1000 * seconds['ours']:8.1f} ms against "
        f"{1000 * seconds['usual']:8.1f} ms, {ratio:5.2f} times as long",
        flush=True,
    )
    return ratio <= allowed


def ours(signal, rows):
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    return signal(completions=columns.pop("completion"), prompts=columns.pop("prompt", None), **columns)


def time_ifeval(rows):
    try:
        with patch("nltk.download"):
            from lm_eval.tasks.ifeval.instructions_registry import INSTRUCTION_DICT
    except ImportError:
        print("ifeval: lm-eval is not installed")
        return []

    def usual(row):
        for name, arguments in zip(row["instruction_id_list"], row["kwargs"], strict=True):
            with suppress(LookupError):  # Two checkers need NLTK's data. Without it they fail early, in their favour.
                instruction = INSTRUCTION_DICT[name](name)
                instruction.build_description(**arguments)
                instruction.check_following(row["completion"])

    long = [row | {"completion": row["completion"] * 20} for row in rows]
    return [
        compare(f"ifeval, {size}", signal_of("ifeval"), usual, these)
        for size, these in (("real", rows), ("20 times as long", long))
    ]


def exact_match(row):
    """As in Search-R1: the last answer in tags, or else the text, without case, punctuation and articles."""

    def normalized(text):
        punctuation = set(string.punctuation)
        text = "".join(character for character in text.lower() if character not in punctuation)
        return " ".join(re.sub(r"\b(a|an|the)\b", " ", text).split())

    answer = (re.findall(r"<answer>(.*?)</answer>", row["completion"], re.DOTALL) or [row["completion"]])[-1]
    return normalized(answer) in map(normalized, row["answer"])


def time_short_answer(rows):
    thought = "<think>" + "Let me recall what I know about this. " * 200 + "</think>"
    tagged = [row | {"completion": f"{thought}<answer>{row['completion']}</answer>"} for row in rows]
    sizes = {"real": rows, "after long reasoning": tagged}
    return [
        compare(f"short_answer, {size}", signal_of("short_answer"), exact_match, these) for size, these in sizes.items()
    ]


def plain_sqlite(file, row):
    """As in BIRD: connect, run both queries, and compare sets."""
    with closing(sqlite3.connect(file)) as database, suppress(sqlite3.Error):
        return set(database.execute(row["completion"])) == set(database.execute(row["query"]))


def time_sql(folder, rows, scratch):
    def in_groups(queries):
        return [{"query": query, "completion": f"{query} /* {n} */"} for query in queries for n in range(GROUP)]

    large, rng = scratch / "large.sqlite", random.Random(0)
    with closing(sqlite3.connect(large)) as database, database:
        database.execute("CREATE TABLE sales (shop INTEGER, day INTEGER, amount REAL)")
        sales = ((rng.randrange(500), rng.randrange(365), rng.random()) for _ in range(500_000))
        database.executemany("INSERT INTO sales VALUES (?, ?, ?)", sales)
    real = [row["query"].rstrip("; ") for row in rows]
    cases = {
        "one step, 64 KB": (folder / "geography.sqlite", real[:8]),
        "all rows, 64 KB": (folder / "geography.sqlite", real[8:]),
        "sums over 500,000 rows": (
            large,
            [f"SELECT shop, sum(amount) FROM sales WHERE day < {day} GROUP BY 1" for day in (50, 90)],
        ),
        "results of 50,000 rows": (large, [f"SELECT * FROM sales WHERE shop < {shop}" for shop in (50, 51)]),
    }
    return [
        compare(
            f"sql, {size}",
            signal_of("sql", databases=str(file)),
            partial(plain_sqlite, file),
            in_groups(["SELECT 1", "SELECT 2", *queries]),
            IN_A_SANDBOX,
        )
        for size, (file, queries) in cases.items()
    ]


def time_reasoning_gym():
    import reasoning_gym

    met = []
    for task in ("countdown", "simple_integration", "sudoku", "chain_sum"):
        dataset = reasoning_gym.create_dataset(task, seed=0, size=64)
        pairs = zip(generate_rows(task, 64, 0, {}), dataset, strict=True)
        rows = [
            row | {"entry": entry, "completion": row["answer"] + "0" * n} for row, entry in pairs for n in range(GROUP)
        ]
        usual = partial(lambda dataset, row: dataset.score_answer(row["completion"], row["entry"]), dataset)
        met.append(compare(f"reasoning_gym, {task}", signal_of("reasoning_gym"), usual, rows, IN_A_SANDBOX))
    return met


def main(folder):
    def read(name):
        return [json.loads(line) for line in (folder / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()]

    met = time_ifeval(read("ifeval")) + time_short_answer(read("natural_questions"))
    with tempfile.TemporaryDirectory() as scratch:
        met += time_sql(folder, read("geography"), Path(scratch))
    return all(met + time_reasoning_gym())


if __name__ == "__main__":
    sys.exit(0 if main(Path(sys.argv[1]).resolve()) else 1)
