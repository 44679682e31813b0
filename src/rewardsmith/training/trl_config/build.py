"""Build TRL's configs from a recipe's settings."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import trl as trl_library
from transformers import Trainer, get_scheduler
from transformers.integrations import get_reporting_integration_callbacks
from trl import GRPOConfig, ModelConfig

from rewardsmith.cluster.plan import server_of_this_launch
from rewardsmith.errors import Faults, InputError
from rewardsmith.evaluation.metrics import headline, metric_name
from rewardsmith.generation.stop_strings import for_vllm, without_stop_strings
from rewardsmith.recipe.load import Recipe
from rewardsmith.recipe.stages import BATCH_KEYS
from rewardsmith.training.hardware import device_defaults
from rewardsmith.training.trl_config import sft_keys
from rewardsmith.training.trl_config.fields import CONFIGS
from rewardsmith.training.trl_config.installed import ConfigName, keys_of
from rewardsmith.training.trl_config.keys import (
    LOGGING_DEFAULTS,
    TrlSettings,
    check_batches,
    check_deepspeed_file,
    export_hub_token,
)

_HARDWARE_KEYS = (
    "deepspeed", "fsdp", "tf32", "ddp_backend", "torch_compile", "torch_compile_backend", "torch_compile_mode",
)  # fmt: skip


def build_configs(recipe: Recipe, trl: TrlSettings) -> tuple[GRPOConfig, ModelConfig]:
    """Return the configs to train with on this machine. This joins the process group, but loads no weights."""
    with Faults() as faults:
        check_batches(recipe, trl, int(os.environ.get("WORLD_SIZE", "1")), faults)
    given = dict(trl.stored)
    if given.get("bf16") is None:
        given.pop("bf16", None)  # Null leaves it to the device.
    values = device_defaults(given) | given | server_of_this_launch()
    if recipe.settings.trainer == "async" and not values.get("vllm_server_base_url"):
        host = values.get("vllm_server_host", "localhost")
        port = values.get("vllm_server_port", trl.complete["vllm_server_port"])
        values["vllm_server_base_url"] = f"http://{host}:{port}"
    return _construct(recipe, values, with_extras=True)


def validate_configs(recipe: Recipe, trl: TrlSettings, with_extras: bool) -> tuple[GRPOConfig, ModelConfig]:
    """Let TRL check the keys that depend on neither this machine's hardware nor its number of processes."""
    given = {key: value for key, value in trl.stored.items() if key not in {*BATCH_KEYS, *_HARDWARE_KEYS}}
    if recipe.settings.trainer == "async":
        given["num_generations"] = trl.complete["num_generations"]
    check_deepspeed_file(trl)
    values = {"output_dir": ".", "bf16": False} | given | {"use_cpu": True}
    return _construct(recipe, values, with_extras)


def _construct(recipe: Recipe, given: dict[str, Any], with_extras: bool) -> tuple[GRPOConfig, ModelConfig]:
    """`with_extras` also tries the trackers and the optimizer, which may need packages that are not installed."""
    kind = recipe.settings.trainer_kind
    values = LOGGING_DEFAULTS | given
    if kind == "sft":
        values = sft_keys.DEFAULTS | values | sft_keys.ALREADY_DONE
    values["output_dir"] = str(Path(values["output_dir"] or ".").expanduser())
    if recipe.model.validates and not recipe.signal.entries:
        values["metric_for_best_model"] = "eval_" + values.get("metric_for_best_model", "loss").removeprefix("eval_")
    elif recipe.model.validates:
        metric = values.get("metric_for_best_model") or headline(recipe.signal)
        values["metric_for_best_model"] = metric_name(metric)
    # The evaluation is ours, so TRL's rule that its groups fill its batches has no use.
    values["num_generations_eval"] = 1
    if values.get("generation_kwargs"):
        translate = for_vllm if values.get("use_vllm") else without_stop_strings
        values["generation_kwargs"] = translate(values["generation_kwargs"])
    # transformers pickles its arguments into every checkpoint, so a token travels in the environment instead.
    export_hub_token(values)
    values.pop("hub_token", None)
    loading = dict(values.pop("model_init_kwargs", None) or {})
    loading.pop("token", None)

    with Faults() as faults:
        with _as_input_error(recipe):
            args = _instance_of(CONFIGS[kind], values)
            model = _instance_of("ModelConfig", values)
        for attempt in _built_after_loading(args, with_extras):
            with faults.collecting(), _as_input_error(recipe):
                attempt()

    from_model_keys = {"revision": model.model_revision, "dtype": model.dtype}
    if kind != "async":
        from_model_keys["attn_implementation"] = model.attn_implementation
    args.model_init_kwargs = from_model_keys | loading
    return args, model


def _instance_of(config: ConfigName, values: dict[str, Any]) -> Any:
    """Build one of TRL's configs from those of the values that it has a key for."""
    return getattr(trl_library, config)(**{key: values[key] for key in keys_of(config) if key in values})


@contextmanager
def _as_input_error(recipe: Recipe) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, ImportError, OSError, RuntimeError) as error:
        raise InputError(f"{recipe.path}: {error}") from None


def _built_after_loading(args: GRPOConfig, with_extras: bool) -> list[Callable[[], object]]:
    """Return functions that try out what the trainer builds only after it has loaded the weights."""

    def trackers() -> None:
        for tracker in get_reporting_integration_callbacks(args.report_to):
            if with_extras:
                tracker()

    def optimizer() -> None:
        with suppress(ValueError):  # Some optimizers must see the model. A missing package is an ImportError.
            Trainer.get_optimizer_cls_and_kwargs(args)

    def schedule() -> None:
        plain = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=args.learning_rate)
        get_scheduler(args.lr_scheduler_type, plain, 0, 10**9, args.lr_scheduler_kwargs)

    return [trackers, schedule, optimizer] if with_extras else [trackers, schedule]
