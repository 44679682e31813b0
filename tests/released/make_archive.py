"""Store what a release writes for its users: `python tests/released/make_archive.py CHECKOUT ARCHIVE.tar.xz`.

CHECKOUT holds that release's source. The archive gets a LoRA run that was stopped after step 2 of 4, a verifier file,
and `filter`'s output, with the tiny model, the data and the recipe that they came from. The folder that they were
written in is spelled ROOT in their text files.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
import tiny_model

RECIPE = """\
model_name_or_path: model
dataset_name: sums.jsonl
dataset_test_size: 4
rewards:
  correct: {type: verifier}
  even: {type: python, function: parity.py:even, role: correctness}
  tag_count: 0.5
use_peft: true
lora_r: 2
num_generations: 4
max_completion_length: 8
learning_rate: 0.01
max_steps: 4
bf16: false
output_dir: run
"""
FUNCTION = """\
import os, signal

def even(completion_ids, trainer_state):
    if trainer_state.global_step == 1 and "STOP_IN_STEP_2" in os.environ:
        os.kill(os.getpid(), signal.SIGUSR1)
    return [1 - ids[0] % 2 for ids in completion_ids]
"""
# `filter` stores a digest of each reward's options, and a file's whole path is one of those.
WITHOUT_PATHS = ("--rewards.correct", "off", "--rewards.even.function", "parity:even")


def anonymous(member):
    member.uname = member.gname = ""
    return member


def main(checkout, archive):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()

        def rewardsmith(*words, **variables):
            environment = os.environ | {"PYTHONPATH": f"{checkout}/src", "PYTHONDONTWRITEBYTECODE": "1"} | variables
            subprocess.run([sys.executable, "-m", "rewardsmith", *words], cwd=folder, env=environment)

        tiny_model.save_model(folder / "model")
        rows = [{"prompt": f"What is {a} + {b} ?", "answer": a + b} for a in range(5) for b in range(5)]
        (folder / "sums.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (folder / "recipe.yaml").write_text(RECIPE)
        (folder / "parity.py").write_text(FUNCTION)
        rewardsmith("train", "--config", "recipe.yaml", STOP_IN_STEP_2="1")
        rewardsmith("synth", "sums.jsonl", "-o", "verifier.py")
        rewardsmith("filter", "--config", "recipe.yaml", "-o", "filtered", *WITHOUT_PATHS)
        for file in folder.rglob("*"):
            if file.suffix in (".json", ".jsonl", ".yaml", ".md"):
                file.write_text(file.read_text().replace(str(folder), "ROOT"))
        with tarfile.open(archive, "w:xz") as packed:
            packed.add(folder, ".", filter=anonymous)


if __name__ == "__main__":
    main(*sys.argv[1:])
