"""Tell complete checkpoints from half-written ones, by a manifest that is written last."""

import json
import os
import re
import shutil
import tempfile
from pathlib import Path

from rewardsmith.runs.files import write_atomically

_MANIFEST = "complete.json"
_TIMED = "saved_by_the_clock"
_TIMED_KEPT = 2


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def list_checkpoints(run: Path) -> list[Path]:
    """Complete or not, oldest first."""
    folders = (path for path in run.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name))
    return sorted(folders, key=step_of)


def seal(checkpoint: Path) -> None:
    """Call this once every rank has written its part."""
    files = [file for file in sorted(checkpoint.rglob("*")) if file.is_file() and file.name != _MANIFEST]
    for file in files:
        with file.open("rb") as written:
            os.fsync(written.fileno())
    sizes = {str(file.relative_to(checkpoint)): file.stat().st_size for file in files}
    write_atomically(checkpoint / _MANIFEST, json.dumps({"step": step_of(checkpoint), "sizes": sizes}, indent=2))


def is_complete(checkpoint: Path) -> bool:
    try:
        manifest = json.loads((checkpoint / _MANIFEST).read_bytes())
        intact = all((checkpoint / name).stat().st_size == size for name, size in manifest["sizes"].items())
    except (FileNotFoundError, json.JSONDecodeError):
        return False
    return intact and manifest["step"] == step_of(checkpoint)


def newest_complete(run: Path) -> Path | None:
    return next(filter(is_complete, reversed(list_checkpoints(run))), None)


def was_sealed(checkpoint: Path) -> bool:
    return (checkpoint / _MANIFEST).exists()


def planned_steps(checkpoint: Path) -> int:
    """The length of the schedule that the checkpoint was trained under."""
    return int(json.loads((checkpoint / "trainer_state.json").read_bytes())["max_steps"])


def discard(checkpoint: Path) -> None:
    """One that was whole once, and has lost a file since, may still hold good weights. It is only moved aside.

    So is a folder that holds none of the files with which a save begins, since the user may have made it.
    """
    was_begun = any(checkpoint.glob("*.safetensors")) or any(checkpoint.glob("*config.json"))
    if not was_sealed(checkpoint) and (was_begun or not any(checkpoint.iterdir())):
        shutil.rmtree(checkpoint)
        return
    shelf = checkpoint.with_name("damaged")
    shelf.mkdir(exist_ok=True)
    checkpoint.rename(tempfile.mkdtemp(prefix=f"{checkpoint.name}-", dir=shelf))


def remove_oldest(run: Path, keep: int, spare: str | None) -> None:
    """Apply `save_total_limit`, sparing the best checkpoint."""
    _remove(list_checkpoints(run)[:-keep], spare)


def mark_as_timed(checkpoint: Path, spare: str | None) -> None:
    """Only the newest few that the clock asked for are kept. Over days, they would otherwise fill the disk."""
    (checkpoint / _TIMED).touch()
    timed = [other for other in list_checkpoints(checkpoint.parent) if (other / _TIMED).exists()]
    _remove(timed[:-_TIMED_KEPT], spare)


def _remove(checkpoints: list[Path], spare: str | None) -> None:
    for checkpoint in checkpoints:
        if spare is None or checkpoint.name != Path(spare).name:
            shutil.rmtree(checkpoint)
