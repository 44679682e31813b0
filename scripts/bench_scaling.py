"""Time and memory at a large input and at ten times that: `python scripts/bench_scaling.py`.

Each case runs in a process of its own, after a small one that pays for imports and start-up.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rewardsmith.evaluation.completion_files import open_completions, score_table
from rewardsmith.recipe.load import load_recipe

TEXT = "rewards: {accuracy: 1, format: 1, reasoning_structure: 1, repetition_penalty: 1}\n"
CODE = "rewards: {code_execution: 1}\n"
ECHO = "```python\nprint(input())\n```"


def recipe_keys(count):
    return TEXT + "chat_template_kwargs:\n" + "".join(f"  key_{n}: value\n" for n in range(count)), rows(1)[1]


def rows(count):
    return TEXT, [{"completion": f"Step 1: add them up. It is {n}.", "answer": n} for n in range(count)]


def completion_characters(count):
    steps = "".join(f"Step {n}: add {n} to the sum.\n" for n in range(count // 20))
    return TEXT, [{"completion": f"<think>{steps[:count]}</think>7", "answer": 7}]


def row_characters(count):
    line = "x" * (count // 2)
    return CODE, [{"completion": ECHO, "input_output": {"inputs": [line], "outputs": [line]}}]


def tests_in_a_row(count):
    lines = list(map(str, range(count)))
    return CODE, [{"completion": ECHO, "input_output": {"inputs": lines, "outputs": lines}}]


CASES = {
    recipe_keys: 1000,
    rows: 10_000,
    completion_characters: 390_000,
    row_characters: 9_000_000,
    tests_in_a_row: 1000,
}


def score(folder):
    started = time.perf_counter()
    recipe = load_recipe(Path(folder, "recipe.yaml"))
    for result in score_table(open_completions(Path(folder, "rows.jsonl"), recipe), recipe, recipe.context()):
        assert result.correct, result
    status = Path("/proc/self/status").read_text()  # ru_maxrss would start at the parent's peak.
    return time.perf_counter() - started, int(status.partition("VmHWM:")[2].split()[0]) / 1024


def measure(case, size):
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        for folder, (recipe, table) in ((small, case(20)), (large, case(size))):
            Path(folder, "recipe.yaml").write_text(recipe)
            Path(folder, "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in table))
        (_, base), (seconds, peak) = json.loads(subprocess.check_output([sys.executable, __file__, small, large]))
    return seconds, peak - base


def main():
    for case, size in CASES.items():
        (seconds, memory), (more_seconds, more_memory) = measure(case, size), measure(case, 10 * size)
        print(
            f"{case.__name__}, {size:,} and ten times that: {seconds:.2f} s and {more_seconds:.2f} s "
            f"({more_seconds / seconds:.1f}x); {memory:.0f} MB and {more_memory:.0f} MB more memory"
        )


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(list(map(score, sys.argv[1:]))))
    else:
        main()
