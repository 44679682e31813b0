"""Write a plain model folder from a run, a checkpoint or an adapter."""

import json
import logging
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import PeftModel
from safetensors import SafetensorError
from trl.trainer.utils import create_model_from_path

from rewardsmith.errors import InputError, first_line
from rewardsmith.generation.adapters import base_of, starting_model, with_a_tokenizer
from rewardsmith.generation.local.policy import end_tokens
from rewardsmith.generation.tokenizer import load_tokenizer
from rewardsmith.runs.base_model import describe_replacement, identify
from rewardsmith.training.hardware import loading_whole_models
from rewardsmith.training.weights import explaining_a_failed_save

log = logging.getLogger(__name__)

_MERGED_FROM = "merged_from.json"


def export_model(name: str, output: Path, dtype: str | None, revision: str | None, trust_remote_code: bool) -> None:
    """Write the folder at once, so that a crash leaves none. With no `dtype`, no weight is rounded."""
    transformers.logging.disable_progress_bar()
    model = _load_merged(name, revision, trust_remote_code, dtype)
    source, revision = with_a_tokenizer(name, revision)
    tokenizer = load_tokenizer(source, revision=revision, trust_remote_code=trust_remote_code)
    model.config.eos_token_id = tokenizer.eos_token_id
    model.config.use_cache = True  # Training switches it off.
    model.generation_config.eos_token_id = end_tokens(model.generation_config, tokenizer, bool(tokenizer.chat_template))

    output.parent.mkdir(parents=True, exist_ok=True)
    draft = output.with_name(f".{output.name}.{secrets.token_hex(4)}.draft")
    try:
        with explaining_a_failed_save("the model", output.parent):
            model.save_pretrained(draft)
            tokenizer.save_pretrained(draft)
            draft.replace(output)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _load_merged(name: str, revision: str | None, trust_remote_code: bool, dtype: str | None) -> Any:
    """An adapter is merged in float32, since most of a small update would round away in 16 bits."""
    base = base_of(name, revision)
    options = {"trust_remote_code": trust_remote_code, "device_map": None}
    replaced = base and describe_replacement(base.identity, identify(base.name, base.revision), base.name)
    if replaced:
        raise InputError(f"{name} was trained on other weights. Changed since: {replaced}. Restore them.")
    try:
        with loading_whole_models():
            if not base:
                return create_model_from_path(name, revision=revision, dtype=dtype or "auto", **options)
            model = create_model_from_path(base.name, revision=base.revision, dtype="float32", **options)
            merged = PeftModel.from_pretrained(model, name, revision=revision, torch_device="cpu").merge_and_unload()
    except (OSError, ValueError, RuntimeError, ImportError, SafetensorError) as error:
        raise InputError(f"{name}: cannot be loaded as a model: {first_line(error)}") from None
    return merged.to(getattr(torch, dtype or "float32"))


def merge_starting_model(keys: Mapping[str, Any]) -> str:
    """Return the model that a run with these TRL keys loads. An adapter is first merged into the run's folder."""
    name, revision = keys["model_name_or_path"], keys["model_revision"]
    model = starting_model(keys)
    if model == name:
        return model
    origin = json.dumps([name, identify(name, revision)])
    note = Path(model, _MERGED_FROM)
    if not note.is_file() or note.read_text() != origin:
        log.info("Merging the adapter %s into its base, as %s.", name, model)
        shutil.rmtree(model, ignore_errors=True)
        export_model(name, Path(model), None, revision, keys["trust_remote_code"])
        note.write_text(origin)
    return model
