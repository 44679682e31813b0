"""List, seal and remove a run's checkpoints. A manifest, written last, tells whether one is complete."""

import json
import os
import re
import shutil
import tempfile
from pathlib import Path

from rewardsmith.runs.files import write_atomically

_MANIFEST = "complete.json"
_TIMED_MARKER = "saved_by_the_clock"
_MOST_TIMED = 2


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def list_checkpoints(run: Path) -> list[Path]:
    """Return the run's checkpoints, complete or not, oldest first."""
    folders = (path for path in run.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name))
    return sorted(folders, key=step_of)


def seal(checkpoint: Path) -> None:
    """Flush a checkpoint to disk, and write its manifest. Call this once every rank has written its part."""
    files = [file for file in sorted(checkpoint.rglob("*")) if file.is_file() and file.name != _MANIFEST]
    for file in files:
        with file.open("rb") as written:
            os.fsync(written.fileno())
    sizes = {str(file.relative_to(checkpoint)): file.stat().st_size for file in files}
    write_atomically(checkpoint / _MANIFEST, json.dumps({"step": step_of(checkpoint), "sizes": sizes}, indent=2))


def is_complete(checkpoint: Path) -> bool:
    """Return whether the checkpoint was sealed, and still has every file at the size that it had then."""
    try:
        manifest = json.loads((checkpoint / _MANIFEST).read_bytes())
        intact = all((checkpoint / name).stat().st_size == size for name, size in manifest["sizes"].items())
    except (FileNotFoundError, json.JSONDecodeError):
        return False
    return intact and manifest["step"] == step_of(checkpoint)


def newest_complete(run: Path) -> Path | None:
    for checkpoint in reversed(list_checkpoints(run)):
        if is_complete(checkpoint):
            return checkpoint
    return None


def was_sealed(checkpoint: Path) -> bool:
    return (checkpoint / _MANIFEST).exists()


def engine_of(checkpoint: Path) -> str | None:
    """Return the sharding engine that saved the checkpoint, under accelerate's name for it."""
    if any(checkpoint.glob("global_step*")):
        return "DEEPSPEED"
    return "FSDP" if any(checkpoint.glob("pytorch_model_fsdp*")) else None


def planned_steps(checkpoint: Path) -> int:
    """Return the length of the schedule that the checkpoint was trained under."""
    return int(json.loads((checkpoint / "trainer_state.json").read_bytes())["max_steps"])


def discard(checkpoint: Path) -> None:
    """Delete a half-written checkpoint, or move it to damaged/ if it might be of value.

    One that was whole once, and has lost a file since, may still hold good weights. A folder that holds none of the
    files with which a save begins may have been made by the user.
    """
    save_was_begun = any(checkpoint.glob("*.safetensors")) or any(checkpoint.glob("*config.json"))
    if not was_sealed(checkpoint) and (save_was_begun or not any(checkpoint.iterdir())):
        shutil.rmtree(checkpoint)
        return
    damaged = checkpoint.with_name("damaged")
    damaged.mkdir(exist_ok=True)
    checkpoint.rename(tempfile.mkdtemp(prefix=f"{checkpoint.name}-", dir=damaged))


def remove_oldest(run: Path, keep: int, spare: str | None) -> None:
    """Apply `save_total_limit`, but keep `spare`, which is the best checkpoint."""
    _remove(list_checkpoints(run)[:-keep], spare)


def mark_as_timed(checkpoint: Path, spare: str | None) -> None:
    """Mark a checkpoint that was saved because of the time, and remove all but the newest few of those.

    Over days, they would otherwise fill the disk.
    """
    (checkpoint / _TIMED_MARKER).touch()
    timed = [other for other in list_checkpoints(checkpoint.parent) if (other / _TIMED_MARKER).exists()]
    _remove(timed[:-_MOST_TIMED], spare)


def _remove(checkpoints: list[Path], spare: str | None) -> None:
    for checkpoint in checkpoints:
        if spare is None or checkpoint.name != Path(spare).name:
            shutil.rmtree(checkpoint)
