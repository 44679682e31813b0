"""Limit what TRL and transformers pass on: to the Hub, to trackers, into checkpoints and to the terminal."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import transformers.trainer
from transformers.integrations import get_reporting_integration_callbacks
from transformers.utils.hub import hf_api
from trl.trainer import async_grpo_trainer, grpo_trainer
from trl.trainer.utils import redact_secrets

from rewardsmith.errors import printable
from rewardsmith.redaction import redact_data, redact_settings
from rewardsmith.runs.folder import MODEL_FILES
from rewardsmith.training.swapping import swapped

_UPLOADED = (*MODEL_FILES, "metrics.jsonl", "eval_metrics.jsonl", "eval.json", "runs/*.tfevents.*")
"""What push_to_hub may take from the run folder. None of it holds a prompt."""


@contextmanager
def keeping_secrets(trainer: Any) -> Iterator[None]:
    """Within the block, the trainer pickles a redacted copy of its arguments, and uploads only what is allowed."""

    def upload_folder(folder_path: str, **options: Any) -> Any:
        is_checkpoint = Path(folder_path) != Path(trainer.args.output_dir)
        allowed = None if is_checkpoint else list(_UPLOADED)
        return hf_api().upload_folder(folder_path=folder_path, allow_patterns=allowed, **options)

    # transformers would upload the whole run folder, and offers no option against that.
    api = SimpleNamespace(upload_folder=upload_folder, create_repo=hf_api().create_repo)
    with swapped(trainer, "args", _redacted(trainer.args)), swapped(transformers.trainer, "hf_api", lambda: api):
        yield


def redact_for_trackers(trainer: Any) -> None:
    """A tracker records the trainer's arguments when training begins."""
    trackers = tuple(get_reporting_integration_callbacks(trainer.args.report_to))
    for callback in trainer.callback_handler.callbacks:
        if isinstance(callback, trackers):
            callback.on_train_begin = partial(_with_redacted_args, callback.on_train_begin)


def clean_completion_tables() -> None:
    """Under log_completions, both of TRL's trainers pass every cell through one function before they show it."""
    grpo_trainer.redact_secrets = _clean_cells
    async_grpo_trainer.redact_secrets = _clean_cells


def _clean_cells(cells: Any) -> Any:
    return _printable_cells(redact_secrets(redact_data(cells)))


def _printable_cells(cells: Any) -> Any:
    if isinstance(cells, dict):
        return {key: _printable_cells(cell) for key, cell in cells.items()}
    if isinstance(cells, list):
        return [_printable_cells(cell) for cell in cells]
    return printable(cells) if isinstance(cells, str) else cells


def _redacted(args: Any) -> Any:
    redacted = copy.copy(args)
    for name, value in vars(args).items():
        if type(value) in (str, dict) and name != "output_dir" and not name.startswith("hub_"):
            setattr(redacted, name, redact_settings(value))
    return redacted


def _with_redacted_args(on_train_begin: Any, args: Any, *arguments: Any, **objects: Any) -> Any:
    return on_train_begin(_redacted(args), *arguments, **objects)
