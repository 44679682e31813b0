"""The rows of a reasoning-gym task, and calls to its grader."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution, version
from pathlib import Path
from typing import Any

from rewardsmith.cache import remembered
from rewardsmith.errors import InputError, nearest, suggest
from rewardsmith.installation import install_command
from rewardsmith.sandbox.batches import Batch, Result, run_each
from rewardsmith.sandbox.choose import LocalChoice, open_sandbox
from rewardsmith.sandbox.jobs import SandboxError

SOURCE_NAME = "reasoning-gym"
_GENERATION_S = 30.0


@cache
def installed_version() -> str:
    try:
        return version(SOURCE_NAME)
    except PackageNotFoundError:
        raise InputError(f"{SOURCE_NAME} is not installed. Run: {install_command(SOURCE_NAME)}") from None


@cache
def _package_folder() -> tuple[str, ...]:
    """Return reasoning-gym's folder, which must be made readable because the sandbox would hide its data files."""
    folder = Path(str(distribution(SOURCE_NAME).locate_file("reasoning_gym")))
    return str(folder), str(folder.resolve())


def ask(items: Sequence[Mapping[str, Any]], timeout_s: float, sandbox: LocalChoice = "auto") -> list[Result]:
    """Have `inside.py` answer each item. Raise SandboxError if the sandbox fails."""
    batch = Batch(f"{__package__}.inside", items, timeout_s, readable=_package_folder())
    (results,) = run_each(open_sandbox(sandbox), [batch])
    return results


def generate_rows(task: str | None, size: int, seed: int, options: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Generate a task's rows in the sandbox, and cache them.

    The sandbox fixes the hash seed, so that `seed` gives the same rows in every process.
    """
    depends_on = SOURCE_NAME, installed_version(), task, size, seed, json.dumps(options, sort_keys=True)
    try:
        return remembered(depends_on, lambda: _generate(task, size, seed, json.dumps(options)))
    except SandboxError as error:
        raise InputError(f"{SOURCE_NAME} cannot run in the sandbox: {error}") from None


def _generate(task: str | None, size: int, seed: int, options: str) -> list[dict[str, Any]]:
    (listing,) = ask([{}], _GENERATION_S)
    if "error" in listing:
        raise InputError(f"{SOURCE_NAME} cannot list its tasks: {listing['error']}")
    known = listing["tasks"]
    if task not in known:
        is_a_typo = nearest(task or "", known)
        advice = suggest(task or "", known) if is_a_typo else f"Choose from: {', '.join(known)}."
        raise InputError(f"{SOURCE_NAME}: `config` must name a task, and is {task!r}. {advice}")
    # reasoning-gym adds a row's index to the seed, so seeds that are close would share rows.
    dataset = {"task": task, "options": options, "seed": seed * 10**7, "size": size}
    items = [{**dataset, "index": index} for index in range(size)]
    results = ask(items, _GENERATION_S)
    generated = [result for result in results if "error" not in result]
    if 2 * len(generated) < size:
        error = next(result["error"] for result in results if "error" in result)
        raise InputError(f"{SOURCE_NAME}: {task} cannot be generated: {error}. Check its `options`.")
    task_columns = {"task": task, "gym_task": task, "gym_options": options}
    return [
        {"prompt": row["question"], "answer": row["answer"], "gym_entry": row["entry"], **task_columns}
        for row in generated
    ]
