"""Time `check` and `audit` on a large math data set: `python scripts/bench_checks.py`.

The recipe is recipes/math.yaml without vLLM, on a small model's tokenizer. The exit code is 1 if a target is missed.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

ROWS, MAX_SECONDS, MAX_MB = 100_000, 30, 2048
RECIPE = Path(__file__).parents[1] / "recipes/math.yaml"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILLER = "A ledger lists what was bought and sold in each week of the year, and the totals must agree. "
GOLDS = {
    "numbers": ["{a}"],
    "half LaTeX": ["{a}", "{a}.5", r"{b}\sqrt{{{a}}}", r"\frac{{x^{b}}}{{{a}}}"],
}


def write_rows(path, golds):
    chance = random.Random(0)
    with path.open("w") as file:
        for number in range(ROWS):
            a, b = chance.randrange(10**5), chance.randrange(2, 10)
            gold = "proof" if number % 1000 == 0 else chance.choice(golds).format(a=a, b=b)
            problem = f"{FILLER * chance.randrange(1, 6)}Entry {number} has {a} items in {b} rows. What is its value?"
            print(json.dumps({"problem": problem, "answer": gold}), file=file)


def run(command, rows):
    """Return the seconds, the peak memory of the command and its workers in MB, and what it says that it sampled."""
    overrides = {"dataset_name": rows, "dataset_test_name": "null", "model_name_or_path": MODEL, "use_vllm": "false"}
    words = [str(word) for key, value in overrides.items() for word in (f"--{key}", value)]
    with tempfile.TemporaryFile("w+") as output:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(
            [sys.executable, "-m", "rewardsmith", command, "--config", RECIPE, *words], stdout=output, stderr=output
        )
        while process.poll() is None:
            try:
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.1)
        seconds = time.perf_counter() - start
        output.seek(0)
        said = output.read()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command, said)
    return seconds, peak / 2**20, [line for line in said.splitlines() if "at random" in line or "Rows:" in line]


def main():
    met = True
    with tempfile.TemporaryDirectory() as folder:
        rows = Path(folder, "rows.jsonl")
        for kind, golds in GOLDS.items():
            write_rows(rows, golds)
            for command in ("check", "audit"):
                seconds, megabytes, sampled = run(command, rows)
                print(f"{command}, {kind}: {seconds:.1f} s, {megabytes:.0f} MB", *sampled, sep="\n  ", flush=True)
                met &= seconds < MAX_SECONDS and megabytes < MAX_MB
    return met


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
