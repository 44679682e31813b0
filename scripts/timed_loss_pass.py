"""Time the loss pass of stock TRL and of rewardsmith, on a random model of a real shape. Nothing is downloaded.

Both trainers live in one process, and take turns at the same made-up rollouts. A step is timed from its start to just
before the optimizer's, and generates nothing. On a CPU the clock is the process's CPU time.
"""

import copy
import gc
import tempfile
import time
from random import Random
from statistics import median

import torch
from datasets import Dataset
from tokenizers import Tokenizer, models
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast, PrinterCallback, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from rewardsmith.training.hardware import device_defaults, tune_cpu
from rewardsmith.training.trl_overrides import PackedGRPOTrainer

GROUPS, GROUP = 2, 4
CASES = {"equal lengths": (1.0, 0), "mixed lengths": (0.5, 0), "half the groups flat": (0.5, 1)}
"""For each, the shortest completion as a share of the longest, and the number of flat groups. Without padding, as in
the first, stock TRL gets its fastest attention."""
NOISE = 0.05


class Rollouts:
    """The rollouts of the next step, which both trainers get."""

    def draw(self, tokens, case, seed, vocabulary):
        """A row has at most `tokens` tokens, of which an eighth are its prompt."""
        chance, (shortest, flat_groups) = Random(seed), CASES[case]
        prompt_length, longest = tokens // 8, tokens - tokens // 8
        self.prompts, self.completions, self.rewards = [], [], []
        for group in range(GROUPS):
            self.prompts += [chance.choices(range(2, vocabulary), k=prompt_length)] * GROUP
            for place in range(GROUP):
                length = chance.randint(int(shortest * longest), longest)
                self.completions.append([*chance.choices(range(2, vocabulary), k=length - 1), 1])
                self.rewards.append(float(place % 2 and group >= flat_groups))

    def generate(self, prompts, trainer):
        return {"prompt_ids": self.prompts, "completion_ids": self.completions, "logprobs": None}

    def reward(self, **_):
        return self.rewards


class Timer(TrainerCallback):
    """Has a trainer take one step, and keeps its seconds, its gradient's norm and its peak of GPU memory."""

    def __init__(self, trainer):
        self.trainer, self.on_gpu = trainer, trainer.args.device.type == "cuda"
        trainer.add_callback(self)

    def step(self):
        self.trainer.train()
        gc.collect()
        return self.result

    def now(self):
        if not self.on_gpu:
            return time.process_time()
        torch.cuda.synchronize()
        return time.perf_counter()

    def on_step_begin(self, *_, **__):
        if self.on_gpu:
            torch.cuda.reset_peak_memory_stats()
            self.resident = torch.cuda.memory_allocated()
        self.started = self.now()

    def on_pre_optimizer_step(self, args, state, control, model, **_):
        self.result = {"seconds": self.now() - self.started}
        if self.on_gpu:
            self.result["mb"] = (torch.cuda.max_memory_allocated() - self.resident) / 2**20
        gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
        self.result["norm"] = torch.nn.utils.get_total_norm(gradients).item()


def build_timers(shape, rollouts, folder, keys):
    """Return a timer for each trainer. Apart from `keys`, they have TRL's defaults and this machine's precision."""
    words = Tokenizer(models.WordLevel({"<pad>": 0, "<end>": 1}, unk_token="<pad>"))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<end>")
    config = AutoConfig.for_model(**shape, pad_token_id=0, eos_token_id=1, bos_token_id=None)
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = AutoModelForCausalLM.from_config(config)
    step = {"num_generations": GROUP, "max_steps": 1, "optim": "sgd", "learning_rate": 0.0, "max_grad_norm": 0}
    quiet = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True}
    timers = {}
    for side, kind, own_model in (("stock", GRPOTrainer, model), ("ours", PackedGRPOTrainer, copy.deepcopy(model))):
        args = GRPOConfig(folder, **device_defaults({}) | step | quiet | keys)
        data = Dataset.from_dict({"prompt": ["<pad>"] * GROUPS})
        trainer = kind(own_model, rollouts.reward, args, data, processing_class=tokenizer)
        trainer.rollout_func = rollouts.generate
        trainer.remove_callback(PrinterCallback)
        timers[side] = Timer(trainer)
    return timers


def compare_loss_passes(shape, lengths, micro_batch, rounds):
    """Print a line for each length and case. Return whether ours is never slower, and finds the same gradient."""
    tune_cpu()
    rollouts, met = Rollouts(), True
    keys = {"per_device_train_batch_size": micro_batch, "gradient_accumulation_steps": GROUPS * GROUP // micro_batch}
    with tempfile.TemporaryDirectory() as folder:
        timers = build_timers(shape, rollouts, folder, keys | {"max_completion_length": max(lengths)})
        describe(timers["ours"].trainer)

        def play(tokens, case, seed):
            rollouts.draw(tokens, case, seed, shape["vocab_size"])
            return {side: timers[side].step() for side in sorted(timers, reverse=bool(seed % 2))}

        for case in CASES:  # Kernels are loaded and compiled.
            play(min(*lengths, 256), case, seed=0)
        for tokens in lengths:
            for case in CASES:
                met &= report(f"{tokens:,} tokens, {case}", [play(tokens, case, seed) for seed in range(rounds)])
    return met


def describe(trainer):
    args, model = trainer.args, trainer.model
    device = torch.cuda.get_device_name() if args.device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    print(
        f"{model.num_parameters() / 1e6:,.0f}M weights, {device}, torch {torch.__version__}, bf16: {args.bf16}, "
        f"attention: {model.config._attn_implementation}, packed: {trainer.plan.packs}. {GROUPS} groups of {GROUP}, "
        f"in micro-batches of {args.per_device_train_batch_size}.",
        flush=True,
    )


def report(name, rounds):
    speedup = median(sides["stock"]["seconds"] / sides["ours"]["seconds"] for sides in rounds)
    gap = max(abs(sides["ours"]["norm"] / sides["stock"]["norm"] - 1) for sides in rounds)
    line = f"{name:<36}"
    for side in ("stock", "ours"):
        line += f"  {side} {median(sides[side]['seconds'] for sides in rounds):6.2f} s"
        if "mb" in rounds[0][side]:
            line += f" {max(sides[side]['mb'] for sides in rounds):6,.0f} MB"
    print(f"{line}  {speedup:5.2f}x, gradient norms within {gap:.2%}", flush=True)
    return speedup > 1 - NOISE and gap < NOISE
