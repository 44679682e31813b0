"""What each of Open R1's rewards, keys and defaults becomes here. `open_r1.py` applies these tables."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Equivalent:
    """The reward of ours that takes the place of one of Open R1's."""

    type: str
    options: dict[str, str] = field(default_factory=dict)
    """Our name for each global option that this reward reads."""
    fixed: dict[str, Any] = field(default_factory=dict)
    """The options that make our reward score as Open R1's does."""
    difference: str = ""
    """What the user is told about how the scores still differ."""


_CODE = {"code_provider": "sandbox", "parallel_code_exec_per_proc": "workers"}
_COSINE = ("min_value_wrong", "max_value_wrong", "min_value_correct", "max_value_correct", "max_len")
_WHOLE_OUTPUT = "The whole output must match, not only its first lines."
REWARDS = {
    "accuracy": Equivalent(
        "accuracy", difference="Only the final answer counts. The gold is `answer`, else `solution`."
    ),
    "format": Equivalent("format", difference="Trailing text, a second answer or an empty part scores 0."),
    "tag_count": Equivalent("tag_count", difference="Tags count only in order."),
    "reasoning_steps": Equivalent(
        "reasoning_structure", fixed={"target_steps": 3}, difference="A step needs new content."
    ),
    "cosine": Equivalent(
        "cosine",
        {f"cosine_{name}": name for name in _COSINE},
        difference="Length is in tokens, not characters, and the curve is level past max_len. min_value_wrong "
        "defaults to -1, since Open R1's 0 pays for giving up early.",
    ),
    "length": Equivalent("length", difference="It compares tokens within a group, not characters across the batch."),
    "repetition_penalty": Equivalent(
        "repetition_penalty", {"repetition_n_grams": "ngram_size", "repetition_max_penalty": "max_penalty"}
    ),
    "soft_overlong_punishment": Equivalent(
        "soft_overlong_punishment", {name: name for name in ("max_completion_len", "soft_punish_cache")}
    ),
    "code": Equivalent("code_execution", _CODE, difference=_WHOLE_OUTPUT),
    "binary_code": Equivalent("code_execution", _CODE, fixed={"scoring": "all_or_nothing"}, difference=_WHOLE_OUTPUT),
    "code_format": Equivalent("code_format", {"code_language": "language"}),
    "ioi_code": Equivalent("ioi", {"ioi_provider": "sandbox"}),
    "cf_code": Equivalent(
        "codeforces",
        {"code_eval_scoring_mode": "scoring", "code_language": "language"},
        difference="No code, or code that does not compile, scores 0 and not -1 or -0.1.",
    ),
}
REWARD_OPTIONS = {key for reward in REWARDS.values() for key in reward.options}
RUNS_PROGRAMS = ("code_execution", "ioi", "codeforces")

SFT_KEYS = {"max_length", "max_seq_length", "packing", "dataset_num_proc", "eos_token"}

RENAMED = {
    "torch_dtype": "dtype",
    "warmup_ratio": "warmup_steps",
    "wandb_log_unique_prompts": "log_unique_prompts",
    "vllm_guided_decoding_regex": "vllm_structured_outputs_regex",
    "evaluation_strategy": "eval_strategy",
    "no_cuda": "use_cpu",
    "max_seq_length": "max_length",
    "use_liger": "use_liger_kernel",
}
"""The installed TRL's name for each key that has been renamed."""

_NO_BRANCHES = "checkpoints get no Hub branches of their own. With push_to_hub, hub_revision names one branch"
IGNORED = {
    "benchmarks": "no benchmark is run. The held-out prompts are scored before and after training",
    "callbacks": "Open R1's callbacks are not run",
    "hub_model_revision": _NO_BRANCHES,
    "overwrite_hub_revision": _NO_BRANCHES,
    "push_to_hub_revision": _NO_BRANCHES,
    "code_eval_test_batch_size": "the reward's `workers` sets how many tests run at once",
    "e2b_router_url": "no router is used",
    "morph_router_url": "no router is used",
    "overwrite_output_dir": "a run that is already in output_dir is resumed",
    "vllm_device": "vllm_mode decides where vLLM runs",
    "use_liger_loss": "TRL has dropped it",
    "ignore_bias_buffers": "TRL has dropped it",
    "gradient_checkpointing_use_reentrant": "set use_reentrant under gradient_checkpointing_kwargs",
    "logging_dir": "set the variable TENSORBOARD_LOGGING_DIR",
    "save_safetensors": "weights are always saved as safetensors",
}
"""The keys that have no effect here, each with the reason."""

# What TRL 0.18 did when a recipe did not say, wherever that changes what the model learns or where it generates.
OLD_DEFAULTS = {"beta": "0.04", "loss_type": "bnpo", "max_completion_length": "256", "use_bias_correction_kl": "false"}
OLD_VLLM_DEFAULTS = {"vllm_mode": "server", "vllm_importance_sampling_correction": "false"}
