"""Time a step of episodes beside TRL's `tools=`: `python scripts/bench_episodes.py`. It exits with 1 on a miss.

An episode has three turns: two calls of a tool that takes 0.2 s, and an answer. TRL needs a template with a format for
tools, so SmolLM2-135M gets Qwen2.5's, and a short fine-tuning teaches it that pattern. Both sides then sample freely.

With `--learning`, train recipes/python_tool.yaml on three seeds instead, with its tool and without.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

from bench_steps import micro_batches
from timed_run import TUNED_ALLOCATOR, timed_run

ROOT = Path(__file__).parents[1]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TARGETS = {"plain": 4, "async": 2}
TOOL = '''
import asyncio, random, time

{prefix}def add(a: int, b: int) -> int:
    """Add two numbers.

    Args:
        a: The first.
        b: The second.
    """
    {sleep}(0.2)
    return a + b

def differs(completion_ids, **_):
    return [random.random() for _ in completion_ids]
'''
FORMS = {"plain": {"prefix": "", "sleep": "time.sleep"}, "async": {"prefix": "async ", "sleep": "await asyncio.sleep"}}


def question(a, b, c):
    return f"What is {a} + {b} + {c}?"


def call(a, b):
    return {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"function": {"name": "add", "arguments": {"a": a, "b": b}}}],
    }


def teach_the_pattern(folder, tool):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer
    from trl.chat_template_utils import qwen2_5_chat_template

    tokenizer = AutoTokenizer.from_pretrained(MODEL, chat_template=qwen2_5_chat_template)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    optimizer, chance = torch.optim.AdamW(model.parameters(), lr=1e-4), random.Random(0)
    for _ in range(60):
        a, b, c = chance.sample(range(10, 100), 3)
        messages = [{"role": "user", "content": question(a, b, c)}, call(a, b), {"role": "tool", "content": str(a + b)}]
        messages += [call(a + b, c), {"role": "tool", "content": str(a + b + c)}]
        messages.append({"role": "assistant", "content": f"The sum is {a + b + c}."})
        ids = tokenizer.apply_chat_template(messages, tools=[tool], return_tensors="pt")["input_ids"]
        model(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def time_steps(folder, micro_batch):
    from rewardsmith.user_code.loading import load_function

    for form, parts in FORMS.items():
        (folder / f"{form}.py").write_text(TOOL.format(**parts))
    teach_the_pattern(folder / "model", load_function(f"{folder}/plain.py:add"))
    chance = random.Random(1)
    rows = [{"question": question(*chance.sample(range(10, 100), 3)), "answer": 0} for _ in range(40)]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    met = True
    for form, target in TARGETS.items():
        keys = {"model_name_or_path": f"{folder}/model", "dataset_name": f"{folder}/rows.jsonl", "system_prompt": None}
        keys |= {"tools": {"add": f"{folder}/{form}.py:add"}, "max_turns": 3, "max_completion_length": 256}
        keys |= {
            "rewards": {"accuracy": False, "differs": {"type": "python", "function": f"{folder}/{form}.py:differs"}}
        }
        keys |= {"max_steps": 2, "learning_rate": 1e-7}
        runs = {
            "ours": timed_run("ours", keys | micro_batches(8)),
            "stock, our allocator": timed_run("stock", keys | micro_batches(micro_batch), TUNED_ALLOCATOR),
        }
        seconds = {side: fmean(step["seconds"] for step in run["steps"]) for side, run in runs.items()}
        for side, run in runs.items():
            generation, calls, tokens = (
                fmean(step[key] for step in run["steps"])
                for key in ("generation", "tools/call_frequency", "completions/mean_length")
            )
            print(
                f"{form:<6} {side:<21} {seconds[side]:5.1f} s a step ({generation:4.1f} playing), {calls:.2f} calls, "
                f"{tokens:.0f} tokens, {seconds[side] / seconds['ours']:.1f}x ours",
                flush=True,
            )
        met &= seconds["stock, our allocator"] >= target * seconds["ours"]
    return met


def compare_learning(folder):
    met = True
    for seed in (1, 2, 3):
        after = {}
        for side, words in {"with the tool": [], "without": ["--tools.python", "off"]}.items():
            run, started = folder / f"{seed}-{len(words)}", time.monotonic()
            command = [sys.executable, "-m", "rewardsmith", "train", "--config", ROOT / "recipes/python_tool.yaml"]
            command += ["--seed", str(seed), "--save_strategy", "no", "--output_dir", run, *words]
            subprocess.run(command, check=True, capture_output=True)
            evaluation = json.loads((run / "eval.json").read_text())
            before, after[side] = (evaluation[moment]["figures"]["accuracy"]["mean"] for moment in ("before", "after"))
            print(
                f"seed {seed}, {side}: {before:.1%} to {after[side]:.1%}, in {time.monotonic() - started:.0f} s",
                flush=True,
            )
        met &= after["with the tool"] > after["without"]
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--learning", action="store_true")
    parser.add_argument("--micro-batch", type=int, default=4, help="Stock TRL's. Ours holds one group.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        met = compare_learning(Path(scratch)) if options.learning else time_steps(Path(scratch), options.micro_batch)
    sys.exit(0 if met else 1)
