"""Check a model against the recipe from its config.json alone, without loading its weights."""

from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from rewardsmith.errors import suggest
from rewardsmith.generation.adapters import with_a_config
from rewardsmith.preflight.findings import Findings
from rewardsmith.recipe.load import Recipe
from rewardsmith.training.trl_config.keys import TrlSettings


def read_config(recipe: Recipe, trl: TrlSettings, findings: Findings) -> Any:
    """Return the model's config, or warn and return None."""
    model, revision = with_a_config(trl.complete["model_name_or_path"], recipe.model.model_revision)
    try:
        return AutoConfig.from_pretrained(model, revision=revision, trust_remote_code=recipe.model.trust_remote_code)
    except (OSError, ValueError) as error:
        findings.warn(
            f"{recipe.path}: model_name_or_path: its config.json cannot be read: {str(error).splitlines()[0]}"
        )
        return None


def check_architecture(config: Any, recipe: Recipe, trl: TrlSettings, findings: Findings) -> int | None:
    """Return the most tokens that the model can attend to, if its config says."""
    keys = trl.complete
    where = f"{recipe.path}: "
    targets = keys["lora_target_modules"]
    if config.is_encoder_decoder:
        findings.add(f"{where}model_name_or_path is an encoder-decoder ({config.model_type}). Name a causal model.")
    elif keys["use_peft"] and isinstance(targets, list) and targets != ["all-linear"]:
        _check_lora_targets(config, targets, recipe, findings)
    return most_positions(config.get_text_config(), keys["model_init_kwargs"] or {})


def most_positions(config: Any, overrides: dict[str, Any]) -> int | None:
    """The config's limit does not hold if its rotary embeddings are stretched, or if the recipe overrides it."""
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") in ("yarn", "dynamic", "linear"):
        return None
    if overrides.keys() & {"max_position_embeddings", "rope_parameters", "rope_scaling"}:
        return None
    return getattr(config, "max_position_embeddings", None)


def _check_lora_targets(config: Any, targets: list[str], recipe: Recipe, findings: Findings) -> None:
    try:
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(config, trust_remote_code=recipe.model.trust_remote_code)
    except (ValueError, ImportError):
        return  # TRL may build it as another class.
    leaves = [name for name, module in model.named_modules() if not list(module.children())]
    known = {name.rpartition(".")[2] for name in leaves}
    where = f"{recipe.path}: lora_target_modules"
    for target in targets:
        if target == "lm_head":
            findings.add(f"{where}: TRL would never train an adapter on lm_head. Remove it.")
        elif target.isidentifier() and target not in known:
            message = f"{where}: the model has no module {target!r}. {suggest(target, sorted(known))}"
            # A list that serves several architectures is fine, as long as some of it matches.
            if known.intersection(targets):
                findings.warn(message)
            else:
                findings.add(message)
