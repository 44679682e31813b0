"""Time the rewards: `python scripts/bench_rewards.py [model_solutions.jsonl]`.

The file holds rows of `completion`, `answer` and `correct`; with it, `accuracy` is timed beside TRL's accuracy_reward.
The exit code is 1 if a target is missed.
"""

import gc
import json
import sys
import tempfile
import time
from pathlib import Path

import yaml

from rewardsmith import load_signal
from rewardsmith.rewards.registry import reward_types

MIN_SPEEDUP = 20
SIZES = (100_000, 1_000_000)
MAX_GROWTH = 25  # For ten times the text, linear work takes 10 times as long and quadratic work 100 times.
NOISE_FLOOR_S = 0.002
SHAPES = {
    "prose": "Step {n}: add {n} to the total, which gives {n} + 1.\n",
    "digits": "1",
    "spaces": " ",
    "newlines": "\n",
    "no spaces": "我们再算一遍{n}",
    "candidates": "{n}, ",
    "boxes": "\\boxed{{{n}}} or ",
    "open boxes": "\\boxed{{",
    "open brackets": "(\\(\\[",
    "dollars": "$1 ",
    "tags": "<think><answer></think>",
    "statements": "the answer is ",
    "markers": "#### {n}\n",
    "steps": "First, - 1. ",
    "fences": "```python\n",
}
FRAMES = ("{}", "<think>{}</think><answer>7</answer>", "<think>Add.</think><answer>{}</answer>", "The answer is {}")


def signal_of(reward, **options):
    with tempfile.TemporaryDirectory() as folder:
        recipe = Path(folder, "recipe.yaml")
        recipe.write_text(yaml.safe_dump({"rewards": {reward: options or 1}}))
        return load_signal(recipe)


def timed(function, **batch):
    start = time.perf_counter()
    result = function(**batch)
    return time.perf_counter() - start, result


def against_trl(path):
    from trl.rewards import accuracy_reward

    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    completions = [[{"role": "assistant", "content": row["completion"]}] for row in rows]
    seconds = {}
    for name, function in {"rewardsmith": signal_of("accuracy"), "trl": accuracy_reward}.items():
        function(completions=[[{"content": "\\boxed{\\sqrt{4}}"}]], solution=["2"])  # Start each side's worker.
        gc.collect()  # Neither side should pay for collecting what the imports left.
        seconds[name], scores = timed(function, completions=completions, solution=[row["answer"] for row in rows])
        agreed = sum((score == 1) == row["correct"] for score, row in zip(scores, rows, strict=True))
        print(f"{name:<12} {seconds[name]:6.2f} s, agrees with {agreed} of {len(rows)} labels")
    speedup = seconds["trl"] / seconds["rewardsmith"]
    print(f"accuracy is {speedup:.1f}x as fast as TRL's (target: {MIN_SPEEDUP}x)\n")
    return speedup >= MIN_SPEEDUP


def growth():
    texts = {}
    for shape, unit in SHAPES.items():
        body = "".join(unit.format(n=n) for n in range(SIZES[-1] // len(unit.format(n=0)) + 1))
        texts |= {(shape, frame): [frame.format(body[:size]) for size in SIZES] for frame in FRAMES}
    print(f"{'reward':<26} {'worst time(1 MB) / time(100 kB)':<34} slowest 1 MB")
    linear = True
    for reward in sorted(set(reward_types()) - {"python", "code_execution", "codeforces", "ioi", "verifier"}):
        signal, ratios, slowest = signal_of(reward), {}, {}
        for case, pair in texts.items():
            batches = [{"completions": [text], "completion_ids": [[0]], "answer": ["7"]} for text in pair]
            small, large = (min(timed(signal, **batch)[0] for _ in range(2)) for batch in batches)
            ratios[case], slowest[case] = large / max(small, NOISE_FLOOR_S), large
        worst, slow = max(ratios, key=ratios.get), max(slowest, key=slowest.get)
        print(f"{reward:<26} {f'{ratios[worst]:.1f} ({worst[0]})':<34} {slowest[slow]:.3f} s ({slow[0]})", flush=True)
        linear &= ratios[worst] <= MAX_GROWTH
    return linear


if __name__ == "__main__":
    fast = against_trl(Path(sys.argv[1])) if len(sys.argv) > 1 else True
    sys.exit(0 if growth() and fast else 1)
