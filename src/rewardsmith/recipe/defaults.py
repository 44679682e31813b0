"""The TRL keys whose default we replace, because TRL's works against a weighted signal or wastes a run."""

from collections.abc import Mapping

OUR_DEFAULTS: Mapping[str, object] = {
    # Scaled by group, a shaping reward of any weight becomes a full-size advantage wherever all answers are wrong.
    "scale_rewards": "none",
    # A rate that decays to 0 ties a run to its planned length.
    "lr_scheduler_type": "constant",
    # Generation runs without dropout, so with it the loss pass scores another policy than the one that sampled.
    "lora_dropout": 0.0,
    # A product of thousands of token ratios is mostly near 0, which discards the gradient of long completions.
    "vllm_importance_sampling_mode": "token_truncate",
}
TRL_DEFAULTS: Mapping[str, object] = {
    "scale_rewards": "group",
    "lr_scheduler_type": "linear",
    "lora_dropout": 0.05,
    "vllm_importance_sampling_mode": "sequence_mask",
}
"""These hold for Open R1's recipes, and for a run whose stored recipe does not name the key."""


def trl_defaults(is_async: bool) -> Mapping[str, object]:
    """Return TRL's defaults for a trainer. The async trainer's learning rate is constant."""
    if is_async:
        return {**TRL_DEFAULTS, "lr_scheduler_type": "constant"}
    return TRL_DEFAULTS
