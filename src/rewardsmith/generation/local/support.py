"""Say why a model cannot use our decoder or our attention. Each function gives the reason, or None."""

from typing import Any

import torch
from transformers import GenerationConfig

from rewardsmith.generation.local.decode import resolved

ARCHITECTURES = (
    "cohere", "gemma", "gemma3_text", "granite", "llama", "mistral", "mixtral", "olmo2", "phi3", "qwen2", "qwen2_moe",
    "qwen3", "qwen3_moe", "smollm3", "starcoder2",
)  # fmt: skip
"""Their tokens meet only in causal attention, through transformers' interface. The tests compare each with TRL."""

# Options that are read by our loop, or by a processor that keeps nothing about a row from one token to the next.
_SAMPLING_KEYS = {
    "do_sample", "max_new_tokens", "max_length", "min_new_tokens", "bos_token_id", "eos_token_id", "pad_token_id",
    "temperature", "top_k", "top_p", "top_h", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff",
    "repetition_penalty", "no_repeat_ngram_size", "suppress_tokens", "begin_suppress_tokens", "bad_words_ids",
    "sequence_bias", "forced_eos_token_id", "remove_invalid_values", "renormalize_logits", "use_cache",
    "cache_implementation", "disable_compile", "output_attentions", "output_hidden_states", "transformers_version",
    "_from_model_config",
}  # fmt: skip


def why_not_our_decoder(model: Any, generation_config: Any, device: torch.device) -> str | None:
    config = resolved(model, generation_config)
    defaults = GenerationConfig._get_default_generation_params()
    for key, value in config.to_dict().items():
        if key not in _SAMPLING_KEYS and value is not None and value != defaults.get(key):
            return f"the generation option {key} is set"
    if config.cache_implementation not in (None, "dynamic", "static"):
        return f"cache_implementation is {config.cache_implementation}"
    if not config.max_new_tokens:
        return "max_completion_length is not set"
    return why_not_our_attention(model, device)


def why_not_our_attention(model: Any, device: torch.device) -> str | None:
    config = model.config
    if config.model_type not in ARCHITECTURES or not is_from_transformers(model):
        return f"the architecture {config.model_type} is not among those that were compared with TRL"
    if config._attn_implementation == "eager":
        return "attn_implementation is eager"
    if getattr(config, "use_bidirectional_attention", False) or getattr(config, "attn_logit_softcapping", None):
        return "the model's attention is not plain causal attention"
    if config.model_type == "qwen2_moe" and config.use_sliding_window:
        return "the model's layers do not tell their attention about its sliding window"
    if rotates_by_length(config):
        return "the model's rotary embeddings depend on the length of a batch"
    if len(set(getattr(model, "hf_device_map", {}).values())) > 1:
        return "the model is split across devices"
    if torch.version.hip:
        return "the device is ROCm"
    if device.type not in ("cpu", "cuda"):
        return f"the device is {device.type}"
    return None


def is_from_transformers(model: Any) -> bool:
    """Return whether the model's code is transformers' own, and not that of its repository."""
    return type(model).__module__.startswith("transformers.models.")


def rotates_by_length(config: Any) -> bool:
    """Return whether the rotary embeddings depend on the length of a batch."""
    parameters = str(getattr(config, "rope_parameters", None))
    return "dynamic" in parameters or "longrope" in parameters
