"""One timed training run, in a process of its own, by stock TRL or by rewardsmith. The step benchmarks share it.

Both sides read the same recipe, and get the same model, prompts and signal. Stock TRL is `GRPOTrainer` as its own docs
use it, in an untouched environment.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from rewardsmith.imports import ask_for_huge_pages

MAWPS = Path(__file__).parents[1] / "recipes/mawps.yaml"
ON_VLLM = {"use_vllm": True, "vllm_max_model_length": 384}
TUNED_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**31 - 1), "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}
TUNED_ALLOCATOR["THP_MEM_ALLOC_ENABLE"] = "1"


def timed_run(side, keys, environment=(), saves=None, clock="steps"):
    """`keys` change the MAWPS recipe. Return each step's seconds and metrics, and the peak memory.

    `saves` maps a reading of the clock to a folder for the model. On a clock of "seconds", the last one ends the run.
    """
    with tempfile.TemporaryDirectory() as folder:
        recipe, result = Path(folder, "recipe.yaml"), Path(folder, "result.json")
        quiet = {"extends": str(MAWPS), "output_dir": f"{folder}/run", "save_strategy": "no", "disable_tqdm": True}
        recipe.write_text(yaml.safe_dump(quiet | keys))
        job = json.dumps({"side": side, "recipe": str(recipe), "saves": saves or {}, "clock": clock})
        run = subprocess.run(
            [sys.executable, __file__, job, result], env=os.environ | dict(environment), capture_output=True, text=True
        )
        if run.returncode:
            sys.exit(run.stderr)
        return json.loads(result.read_text())


def prepare_run(path):
    """Return what training starts from, TRL's arguments, and our trainer's builder."""
    from rewardsmith.preflight.findings import Findings
    from rewardsmith.recipe.load import load_recipe
    from rewardsmith.runs.folder import RunFolder
    from rewardsmith.training.callbacks import RolloutLogger
    from rewardsmith.training.checks import prepare
    from rewardsmith.training.run import build_trainer
    from rewardsmith.training.trl_config.build import build_configs
    from rewardsmith.training.trl_config.keys import read_trl_settings

    recipe = load_recipe(path)
    trl = read_trl_settings(recipe)
    args, model = build_configs(recipe, trl)
    prepared = prepare(recipe, trl, Findings())
    logger = RolloutLogger(RunFolder(Path(args.output_dir)), recipe.signal, is_main=True)
    return prepared, args, lambda: build_trainer(prepared, args, model, logger)


def build(side, path):
    from datasets import Dataset
    from trl import GRPOTrainer

    from rewardsmith import load_signal
    from rewardsmith.user_code.loading import load_function

    prepared, args, build_ours = prepare_run(path)
    if side == "ours":
        return build_ours()
    rows = [{"prompt": problem.prompt, "answer": problem.load().row["answer"]} for problem in prepared.splits.train]
    model, tokenizer = prepared.recipe.model.model_name_or_path, prepared.tokenizer.tokenizer
    tools = [load_function(tool.function) for tool in prepared.recipe.settings.tools.values()]
    if tools:
        args.max_tool_calling_iterations = prepared.recipe.settings.max_turns - 1
    data = Dataset.from_list(rows)
    return GRPOTrainer(model, load_signal(path, tokenizer), args, data, None, tokenizer, tools=tools or None)


def main(side, recipe, saves, clock):
    if side == "ours":
        ask_for_huge_pages()
    import torch
    from transformers import TrainerCallback

    trainer, steps, due = build(side, recipe), [], {float(at): path for at, path in saves.items()}

    generate = trainer._generate  # For us this includes grading.

    def timed_generate(*arguments):
        started = time.perf_counter()
        completions = generate(*arguments)
        steps[-1]["generation"] += time.perf_counter() - started
        return completions

    class Timer(TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            steps.append({"generation": 0})
            self.started = time.perf_counter()

        def on_step_end(self, args, state, control, **_):
            if args.device.type == "cuda":
                torch.cuda.synchronize()
            steps[-1]["seconds"] = time.perf_counter() - self.started
            now = len(steps) if clock == "steps" else sum(step["seconds"] for step in steps)
            for at in [at for at in due if at <= now]:
                trainer.save_model(due.pop(at))
            control.should_training_stop |= clock == "seconds" and not due

        def on_log(self, args, state, control, logs, **_):
            steps[-1] |= {} if "train_runtime" in logs else logs

    trainer._generate = timed_generate
    trainer.add_callback(Timer())
    trainer.train()
    on_gpu = trainer.args.device.type == "cuda"
    peak = torch.cuda.max_memory_allocated() if on_gpu else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {"steps": steps, "peak_mb": peak / 2**20, "parameters": trainer.model.num_parameters()}


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(main(**json.loads(sys.argv[1]))))
