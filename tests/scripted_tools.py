"""Train by TRL's own tool loop and by ours, on the same scripted turns, and compare each step's gradient.

As a script, under a launcher, it takes the path of a recipe.
"""

import json
import sys
import zlib
from collections import Counter
from pathlib import Path
from random import Random

from datasets import Dataset
from fixed_rollouts import Gradients
from tool_model import call
from transformers import AutoTokenizer, PrinterCallback
from trl import GRPOTrainer

from rewardsmith.preflight.findings import Findings
from rewardsmith.recipe.load import load_recipe
from rewardsmith.runs.folder import RunFolder
from rewardsmith.training.callbacks import RolloutLogger
from rewardsmith.training.checks import prepare
from rewardsmith.training.run import build_trainer
from rewardsmith.training.trl_config.build import build_configs
from rewardsmith.training.trl_config.keys import read_trl_settings
from rewardsmith.user_code.loading import load_function

KEYS = {"optim": "sgd", "max_grad_norm": 0, "max_steps": 2, "max_completion_length": 1500, "max_turns": 9}
KEYS |= {"dataset_test_size": 0, "save_strategy": "no", "gradient_checkpointing": False, "disable_tqdm": True}


def scripted(tokenizer):
    """Return a stand-in for an engine. A turn depends on its context, and on how often that has come up."""
    seen = Counter()

    def generate(contexts, *_, **__):
        turns = []
        for ids in contexts:
            text = tokenizer.decode(ids)
            seen[text] += 1
            chance = Random(zlib.crc32(f"{text}{seen[text]}".encode()))
            calls = chance.choice([0, 1, 1, 2]) if text.count("<tool_response>") < 3 else 0
            turn = f"<think>\nHm{'m' * chance.randrange(9)}.\n</think>\n"
            turn += "".join(call("add", a=chance.randrange(99), b=7) for _ in range(calls)) or " 3"
            turns.append([*tokenizer.encode(turn), tokenizer.eos_token_id])
        return turns, None, None

    return generate


def gradients(trainer):
    trainer._generate_single_turn = scripted(trainer.processing_class)
    trainer.decodes = False
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(recorded := Gradients())
    trainer.train()
    return recorded.steps


def compare(path):
    """Return the largest error of a step's gradient, relative to its norm, and each side's calls an episode."""
    recipe = load_recipe(path)
    trl = read_trl_settings(recipe)
    args, model = build_configs(recipe, trl)
    prepared = prepare(recipe, trl, Findings())
    logger = RolloutLogger(RunFolder(Path(args.output_dir)), recipe.signal, is_main=False)
    ours = build_trainer(prepared, args, model, logger)

    data = Dataset.from_dict({"prompt": prepared.splits.train.prompts()})
    reward = load_function(recipe.signal.entries["turns"].reward.function)
    tools = [load_function(recipe.settings.tools["add"].function)]
    tokenizer = AutoTokenizer.from_pretrained(model.model_name_or_path)
    stock = GRPOTrainer(
        model.model_name_or_path, reward, build_configs(recipe, trl)[0], data, None, tokenizer, tools=tools
    )

    pairs = zip(gradients(ours), gradients(stock), strict=True)
    error = max(float((mine - theirs).norm() / theirs.norm()) for mine, theirs in pairs)
    return error, [trainer.state.log_history[0]["tools/call_frequency"] for trainer in (ours, stock)]


def recipe_keys(keys):
    """Narrow `tool_model.recipe_keys` to what TRL's loop has too."""
    turns = keys["rewards"]["turns"] | {"weight": 1}
    return keys | KEYS | {"tools": {"add": keys["tools"]["add"]}, "rewards": {"turns": turns}}


if __name__ == "__main__":
    print(json.dumps(compare(sys.argv[-1])), flush=True)
