"""Write and read the files of a run folder, which is a training's `output_dir`."""

import fcntl
import json
import logging
import math
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from itertools import count, groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

from rewardsmith.answers.completion import Layout
from rewardsmith.errors import InputError, read_text
from rewardsmith.options import locate
from rewardsmith.recipe.load import Recipe, load_stored_recipe
from rewardsmith.rollouts.records import Group, Rollout
from rewardsmith.runs.checkpoints import newest_complete
from rewardsmith.runs.files import append_records, read_records, write_atomically, write_records

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
TRAINED_PROMPTS = "trained_prompts.bin"
_LOGS = (
    "recipe.yaml", "metrics.jsonl", "eval_metrics.jsonl", "eval.json", "guards.jsonl", "left_out.jsonl", "report.html",
    "rollouts", "held_out_rollouts", "completions", "verifiers", "reward_code",
)  # fmt: skip
_WEIGHTS = ("model*.safetensors", "adapter_model.safetensors", "pytorch_model*.bin")
MODEL_FILES = (
    *_WEIGHTS, "*.safetensors.index.json", "config.json", "adapter_config.json", "generation_config.json", "README.md",
    "training_args.bin", "tokenizer.json", "tokenizer_config.json", "tokenizer.model", "spiece.model", "tekken.json",
    "sentencepiece.bpe.model", "*.tiktoken", "special_tokens_map.json", "added_tokens.json", "vocab.json", "vocab.txt",
    "merges.txt", "chat_template.jinja", "additional_chat_templates/*.jinja", "modeling_*.py", "configuration_*.py",
    "tokenization_*.py",
)  # fmt: skip
"""What transformers writes when it saves a model."""


class RunFolder:
    """The folder of one run. It need not exist yet."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.recipe = path / "recipe.yaml"
        self.report = path / "report.html"
        self.code = path / "reward_code"
        self._lock: int | None = None

    def check_writable(self) -> None:
        """Raise an error if the folder could not be written to. This does not create it."""
        ancestry = (self.path, *self.path.absolute().parents)
        existing = next(path for path in ancestry if os.access(path, os.F_OK))
        if not existing.is_dir():
            cause = "is not a folder"
        elif not os.access(existing, os.W_OK | os.X_OK):
            cause = "is not writable"
        else:
            return
        raise InputError(f"output_dir: cannot write to {self.path}: {existing} {cause}. Choose another.")

    def lock(self) -> None:
        """Hold the folder until `unlock`, or until this process ends in any way."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self.path / ".lock", os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise InputError(f"output_dir: cannot write to {self.path}: {error.strerror}. Choose another.") from None
        try:
            # A record lock, unlike flock, does not live on in forked data-loader workers.
            fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise InputError(
                f"output_dir: another process is training in {self.path}. Wait for it, or choose another folder."
            ) from None
        except OSError:
            pass  # Some cluster file systems have no locks, and training is still possible there.

    def unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def read_info(self) -> dict[str, Any] | None:
        """Return the contents of run.json, or None for a folder that holds no run yet."""
        info = self._read_json("run.json")
        if info is None:
            self._refuse_foreign_files()
        elif info.get("format_version") != FORMAT_VERSION:
            raise InputError(
                f"{self.path}: the run has format version {info.get('format_version')}, and this rewardsmith reads "
                f"{FORMAT_VERSION}. Upgrade rewardsmith, or choose another output_dir."
            )
        return info

    def require_info(self) -> dict[str, Any]:
        """Return the contents of run.json, for a command that cannot do without a run."""
        if not (self.path / "run.json").is_file():
            cause = "has no run.json, so it is not a run" if self.path.is_dir() else "is not a folder"
            raise InputError(f"{self.path} {cause}. Name the output_dir of a training.")
        return self.read_info() or {}

    def write_info(self, info: Mapping[str, Any]) -> None:
        self._write_json("run.json", {"format_version": FORMAT_VERSION, **info})

    def update_info(self, **changes: Any) -> None:
        self.write_info(self.require_info() | changes)

    def read_evaluation(self) -> dict[str, Any]:
        return self._read_json("eval.json") or {}

    def write_evaluation(self, evaluation: Mapping[str, Any]) -> None:
        self._write_json("eval.json", evaluation)

    def began_with_0_1(self) -> bool:
        """Return whether the run began under release 0.1, which found and typed some rows differently."""
        return not self.require_info().get("reads_data_as_it_is")

    def read_left_out(self) -> dict[str, str]:
        """Return the reason for each row that the run has left out from its start, by the row's id."""
        records = self.read_log("left_out.jsonl")
        return {record["row_id"]: record["why"] for record in records if "step" not in record}

    def write_left_out(self, reasons: Mapping[str, str], drawn_until: int) -> None:
        """Write the rows that are left out from the start, and keep those that were drawn until a step."""
        drawn = [record for record in self.read_log("left_out.jsonl") if record.get("step", math.inf) <= drawn_until]
        records = [{"row_id": row_id, "why": why} for row_id, why in reasons.items()]
        write_records(self.path / "left_out.jsonl", records + drawn)

    def log_left_out(self, step: int, reasons: Mapping[str, str]) -> None:
        records = ({"row_id": row_id, "why": why, "step": step} for row_id, why in reasons.items())
        append_records(self.path / "left_out.jsonl", records)

    def read_code(self) -> dict[str, str]:
        """Return the run's copies of the user's files, under the keys that `code_of_signal` gives them."""
        files = [file for file in sorted(self.code.glob("*/**/*")) if file.is_file()]
        return {str(file.relative_to(self.code)): read_text(file) for file in files}

    def has_edited_code(self) -> bool:
        """Return whether the run was resumed with edited code, so that its earlier steps ran other code."""
        return any(self.path.glob(f"earlier/until-step-*/{self.code.name}"))

    def write_code(self, sources: Mapping[str, str]) -> None:
        for name, source in sources.items():
            file = self.code / name
            file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(file, source)

    def archive(self, names: Iterable[str], title: str) -> Path:
        """Move files into a new folder, earlier/TITLE-NUMBER, and return that."""
        candidates = (self.path / "earlier" / f"{title}-{number}" for number in count(1))
        archive = next(path for path in candidates if not path.exists())
        archive.mkdir(parents=True)
        for name in names:
            if (self.path / name).exists():
                (self.path / name).rename(archive / name)
        return archive

    def archive_attempt(self) -> Path:
        """Move a run that has no checkpoint to a new folder, where it can still be reported on and replayed."""
        archive = self.archive(_LOGS, "attempt")
        shutil.copy(self.path / "run.json", archive)
        return archive

    def load_recipe(self) -> Recipe:
        return load_stored_recipe(self.recipe)

    def newest_weights(self) -> Path:
        """Return the folder of the latest model, which is a checkpoint if the run is not finished.

        The run folder itself may then hold the final model from before the run was extended.
        """
        is_unfinished = (self.path / "run.json").is_file() and not self.require_info()["finished"]
        if is_unfinished:
            return newest_complete(self.path) or self.path
        return self.path

    def verifier(self, name: str) -> Path:
        """Return where the verifier that was synthesized for a reward is kept."""
        return self.path / "verifiers" / f"{name}.py"

    def has_model(self) -> bool:
        return self._first_match(_WEIGHTS) is not None

    def log_metrics(self, step: int, metrics: Mapping[str, Any], of_validation: bool = False) -> None:
        finite = {key: _finite_or_none(value) for key, value in metrics.items()}
        name = "eval_metrics.jsonl" if of_validation else "metrics.jsonl"
        append_records(self.path / name, [{"step": step, **finite}])

    def log_rollouts(self, step: int, rollouts: Iterable[Rollout], with_token_ids: bool) -> None:
        records = (rollout.as_record(with_token_ids) for rollout in rollouts)
        append_records(self.path / "rollouts" / f"step-{step:06d}.jsonl", records)

    def held_out_file(self, moment: str) -> Path:
        """Return where the held-out completions are kept. `moment` is "before" or "after"."""
        return self.path / "held_out_rollouts" / f"{moment}.jsonl"

    def log_guards(self, record: Mapping[str, Any]) -> None:
        append_records(self.path / "guards.jsonl", [record])

    def read_log(self, name: str) -> Iterator[dict[str, Any]]:
        return read_records(self.path / name)

    def rollout_files(self) -> list[Path]:
        """Return the file of each step's rollouts, in order."""
        files = (file for file in self.path.glob("rollouts/*") if re.fullmatch(r"step-\d+\.jsonl", file.name))
        return sorted(files, key=_step_of)

    def last_step(self) -> int:
        """Return the last step that has rollouts or, as under SFT, metrics. It is 0 if there is none."""
        steps = [*map(_step_of, self.rollout_files())] or [record["step"] for record in self.read_log("metrics.jsonl")]
        return max(steps, default=0)

    def read_groups(self, file: Path, layout: Layout) -> Iterator[Group]:
        rollouts = (Rollout.from_record(record, layout) for record in read_records(file))
        for _, group in groupby(rollouts, attrgetter("step", "group")):
            yield list(group)

    def rewind_logs(self, step: int) -> None:
        """Forget the steps after `step`, which are about to be trained again, and any line that a crash cut short."""
        for name in ("metrics.jsonl", "eval_metrics.jsonl", "guards.jsonl"):
            if (self.path / name).exists():
                write_records(self.path / name, [record for record in self.read_log(name) if record["step"] <= step])
        for file in self.rollout_files():
            if _step_of(file) > step:
                file.unlink()

    def _refuse_foreign_files(self) -> None:
        """Raise an error if a folder without run.json holds a file that training would overwrite."""
        foreign = self._first_match([*MODEL_FILES, *_LOGS, "checkpoint-*"])
        if foreign:
            raise InputError(
                f"output_dir: {self.path} is not a rewardsmith run, and training would overwrite its {foreign.name}. "
                "Choose another folder."
            )

    def _read_json(self, name: str) -> dict[str, Any] | None:
        file = self.path / name
        if not file.exists():
            return None
        try:
            return dict(json.loads(read_text(file)))
        except (json.JSONDecodeError, TypeError):
            raise InputError(f"{file}: the file is damaged. Restore it, or choose another output_dir.") from None

    def _write_json(self, name: str, contents: Mapping[str, Any]) -> None:
        write_atomically(self.path / name, json.dumps(contents, indent=2) + "\n")

    def _first_match(self, patterns: Iterable[str]) -> Path | None:
        for pattern in patterns:
            for file in self.path.glob(pattern):
                return file
        return None


def newest_weights_of(model: str) -> str:
    """Return a model's name as it is, unless it names a run that is not finished."""
    folder = Path(locate(model))
    newest = RunFolder(folder).newest_weights()
    if newest == folder:
        return model
    log.warning("%s is not finished, so its newest checkpoint, %s, is used.", model, newest.name)
    return str(newest)


def _step_of(rollout_file: Path) -> int:
    return int(rollout_file.stem.removeprefix("step-"))


def _finite_or_none(value: Any) -> Any:
    """Replace NaN and infinity, which JSON cannot hold."""
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
