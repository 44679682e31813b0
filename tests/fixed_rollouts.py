"""Train stock TRL and ours on the same rollouts, and keep each step's gradients.

As a script, under a launcher, it compares the two for each JSON object of settings that it is given. Its `model`
is the folder of the model.
"""

import json
import sys
import tempfile
import zlib
from random import Random
from types import SimpleNamespace

import tiny_model
import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoConfig, AutoModelForCausalLM, PrinterCallback, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from rewardsmith.episodes import Conversation
from rewardsmith.generation.policy import TurnRequest
from rewardsmith.generation.tokenizer import ChatTokenizer
from rewardsmith.training.policy import policy_of
from rewardsmith.training.trl_overrides import PackedGRPOTrainer

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "initializer_range": 0.2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16, "router_aux_loss_coef": 0.0}
ROUTED_EXPERTS = {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
ROUTED_EXPERTS |= {"first_k_dense_replace": 1, "n_group": 1, "topk_group": 1}
LATENT_ATTENTION = {"q_lora_rank": 16, "kv_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8}
LATENT_ATTENTION |= {"v_head_dim": 8, "num_key_value_heads": 4}
LINEAR_ATTENTION = {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 2}
LINEAR_ATTENTION |= {"linear_num_value_heads": 4, "linear_key_head_dim": 8, "linear_value_head_dim": 8}
QUIRKS = {
    "mistral": {"sliding_window": 5},
    "gemma3_text": {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]},
    "qwen2": {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1},
    "phi3": {"sliding_window": 7},
    "starcoder2": {"sliding_window": 3},
    "granite": {"logits_scaling": 3.0, "attention_multiplier": 0.5},
    "smollm3": {"no_rope_layers": [1, 0], "tie_word_embeddings": True},
    "mixtral": {"num_local_experts": 4, "router_aux_loss_coef": 0.0, "sliding_window": 6},
    "qwen2_moe": EXPERTS | {"shared_expert_intermediate_size": 16},
    "qwen3_moe": EXPERTS,
    "gemma2": {"sliding_window": 4},
    "olmo3": {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2, "router_aux_loss_coef": 0.0, "sliding_window": 4},
    "glm4_moe": ROUTED_EXPERTS,
    "deepseek_v3": ROUTED_EXPERTS | LATENT_ATTENTION,
    "lfm2": {"layer_types": ["conv", "full_attention"], "block_multiple_of": 16},
    "qwen3_5_text": LINEAR_ATTENTION,
    "qwen3_5_moe_text": LINEAR_ATTENTION | EXPERTS | {"shared_expert_intermediate_size": 16},
    "qwen3_next": LINEAR_ATTENTION | EXPERTS | {"shared_expert_intermediate_size": 16},
    "gpt2": {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
}
PROMPTS = ["7", *(" ".join(Random(n).choices(tiny_model.WORDS, k=2 + 3 * (n % 5))) for n in range(15))]


def save_model(folder, architecture, **changes):
    tokenizer = tiny_model.build_tokenizer()
    tokens = {"vocab_size": len(tokenizer), "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, **SIZES | tokens | QUIRKS.get(architecture, {}) | changes)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def reward(prompts, completion_ids, **_):
    """Flat for about half of the prompts, and None for a few completions."""
    flat = [zlib.crc32(prompt.encode()) % 2 for prompt in prompts]
    return [
        1.0 if equal else None if len(ids) == 4 else ids[0] % 3 for equal, ids in zip(flat, completion_ids, strict=True)
    ]


class Gradients(TrainerCallback):
    def __init__(self):
        self.steps = []

    def on_pre_optimizer_step(self, args, state, control, model, **_):
        trained = [each for name, each in model.named_parameters() if each.requires_grad and ".visual." not in name]
        self.steps.append(torch.cat([each.grad.flatten() for each in trained]))


def build(kind, model, folder, lora=False, reward_funcs=reward, **keys):
    batch = {"num_generations": 4, "per_device_train_batch_size": 6, "gradient_accumulation_steps": 2, "max_steps": 2}
    plain = {"optim": "sgd", "learning_rate": 0.02, "max_grad_norm": 0, "bf16": False, "gradient_checkpointing": False}
    quiet = {"use_cpu": True, "report_to": "none", "save_strategy": "no", "disable_tqdm": True, "logging_steps": 1}
    args = GRPOConfig(folder, **batch | plain | quiet | {"max_completion_length": 9, "temperature": 0.8} | keys)
    adapter = LoraConfig(target_modules="all-linear", init_lora_weights=False, task_type="CAUSAL_LM") if lora else None
    torch.manual_seed(0)
    data, tokenizer = Dataset.from_dict({"prompt": PROMPTS}), tiny_model.build_tokenizer()
    trainer = kind(model, reward_funcs, args, data, processing_class=tokenizer, peft_config=adapter)
    trainer.remove_callback(PrinterCallback)
    return trainer


def generate(trainer, prompts):
    """The completions of stock TRL's engine, or of our policy."""
    if not isinstance(trainer, PackedGRPOTrainer):
        return trainer._generate_single_turn(trainer._tokenize_prompts(prompts)[0], None, 1)[0]
    policy = policy_of(trainer, ChatTokenizer(trainer.processing_class, {}))
    requests = [TurnRequest(Conversation(prompt)) for prompt in prompts]
    policy.generate(requests, greedy=False)
    return [request.turn.result().token_ids for request in requests]


def train(kind, model, folder, as_if_vllm=False, env_mask=False, **keys):
    trainer, chance = (
        build(kind, model, folder, **keys),
        Random(torch.distributed.is_initialized() and torch.distributed.get_rank()),
    )

    def rollouts(prompt_ids, *_):
        ids = [[chance.randrange(3, 27) for _ in range(chance.randrange(12))] for _ in prompt_ids]
        ids = [[*each, 1][:9] for each in ids]
        if not as_if_vllm:
            return ids, None, None
        candidates = [[[token, 2, 27][: 2 + token % 2] for token in each] for each in ids]
        return ids, [[-chance.random() for _ in each] for each in ids], candidates

    def rollout_func(prompts, trainer):
        prompt_ids, _ = trainer._tokenize_prompts(prompts)
        ids, logprobs, candidates = rollouts(prompt_ids)
        output = {"prompt_ids": prompt_ids, "completion_ids": ids, "logprobs": logprobs, "sampling_mask": candidates}
        if env_mask:
            output["env_mask"] = [[1, *(int(chance.random() < 0.6) for _ in each[1:])] for each in ids]
        return output

    # Stock TRL takes candidate sets only from its own generation, and an env_mask only from a rollout_func.
    if kind is GRPOTrainer and not env_mask:
        trainer._generate_single_turn = rollouts
    else:
        trainer.rollout_func = rollout_func
    if as_if_vllm:
        engine = SimpleNamespace(sleep=lambda: None, sync_weights=lambda: None)
        trainer.use_vllm, trainer.vllm_generation, trainer._last_loaded_step = True, engine, -1
    trainer.add_callback(gradients := Gradients())
    trainer.train()
    return trainer, gradients.steps


def compare(model, folder, **keys):
    """Return our trainer, and the largest error of a step's gradient, relative to its norm."""
    (_, stock), (trainer, ours) = (train(kind, model, folder, **keys) for kind in (GRPOTrainer, PackedGRPOTrainer))
    assert any(step.norm() > 0 for step in stock)
    errors = [(mine - theirs).norm() / theirs.norm().clamp(min=1e-9) for mine, theirs in zip(ours, stock, strict=True)]
    return trainer, float(max(errors))


if __name__ == "__main__":
    for settings in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            trainer, error = compare(folder=scratch, **json.loads(settings))
        print(json.dumps({"ranks": trainer.args.world_size, "error": error}), flush=True)
