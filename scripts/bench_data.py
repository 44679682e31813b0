"""Memory and time on large data sets: `python scripts/bench_data.py`. It needs 4 GB of disk.

The exit code is 1 if a target is missed.
"""

import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import psutil
import transformers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_GROWTH_MB, MAX_SECOND_CHECK_S = 200, 20
WORDS = [f"{letter}{number}" for letter in "abcdefgh" for number in range(500)]


def code_rows(megabytes):
    """Each row has 100 kB of tests."""
    for number in range(10 * megabytes):
        line = random.randbytes(12_500).hex()
        tests = {"inputs": [line, line[::-1]], "outputs": [line, line[::-1]]}
        yield {"prompt": f"Echo {number}, in a fence.", "input_output": json.dumps(tests)}


def math_rows(count):
    for number in range(count):
        yield {"prompt": f"{' '.join(random.choices(WORDS, k=40))}. What is {number} + 1?", "answer": number + 1}


def save_small_model(folder):
    """A real tokenizer and random weights, so that the model's memory hides nothing of the data's."""
    config = transformers.AutoConfig.from_pretrained(MODEL)
    config.update({"num_hidden_layers": 1, "hidden_size": 36, "head_dim": 4, "intermediate_size": 36})
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder / "model")
    transformers.AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder / "model")


def write_case(folder, rows, reward):
    with (folder / "rows.jsonl").open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    recipe = {
        "model_name_or_path": str(folder / "model"),
        "dataset_name": "rows.jsonl",
        "rewards": {reward: 1},
        "max_prompt_length": 512,
        "max_completion_length": 4,
        "dataset_test_size": 16,
        "max_steps": 1,
        "output_dir": tempfile.mkdtemp(dir=folder),
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))


def run(folder, command):
    """Return the seconds that a command takes, and the peak of its resident memory in MB, mapped files included."""
    environment = os.environ | {"REWARDSMITH_CACHE": str(folder / "cache")}
    arguments = [sys.executable, "-m", "rewardsmith", command, "--config", folder / "recipe.yaml"]
    started = time.perf_counter()
    peak = 0
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(arguments, env=environment, stdout=output, stderr=output)
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        output.seek(0)
        assert process.returncode == 0, output.read()
    return time.perf_counter() - started, peak / 2**20


def growth(folder, title, cases, reward):
    peaks = []
    for rows in cases:
        write_case(folder, rows, reward)
        seconds, peak = run(folder, "train")
        peaks.append(peak)
        print(f"  one step of training, with an empty cache: {seconds:.0f} s, {peak:.0f} MB", flush=True)
    print(f"{title}: a rank grows by {peaks[1] - peaks[0]:.0f} MB", flush=True)
    return peaks[1] - peaks[0] < MAX_GROWTH_MB


def second_check(folder):
    write_case(folder, math_rows(1_000_000), "accuracy")
    (first_s, first_mb), (second_s, second_mb) = run(folder, "check"), run(folder, "check")
    print(
        f"check on 1,000,000 rows: {first_s:.0f} s and {first_mb:.0f} MB, then {second_s:.1f} s and {second_mb:.0f} MB"
    )
    return second_s < MAX_SECOND_CHECK_S


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_small_model(folder)
        met = [
            growth(folder, "From 100 MB to 1 GB of tests", map(code_rows, (100, 1000)), "code_execution"),
            growth(folder, "From 40,000 to 400,000 rows", map(math_rows, (40_000, 400_000)), "accuracy"),
            second_check(folder),
        ]
    sys.exit(0 if all(met) else 1)
