"""Merge a recipe's file, the files that it `extends` and the command line's overrides into one set of values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import yaml

from rewardsmith import limits
from rewardsmith.errors import InputError, read_text
from rewardsmith.options import Scalar, locate, typed
from rewardsmith.recipe.overrides import parse_overrides
from rewardsmith.recipe.yaml_parser import parse_yaml

ONE_SOURCE = ("dataset_name", "dataset_config", "dataset_test_name")
"""The keys that name a single data source. `datasets` is the other way to name the data."""
_FOLDER_KEYS = ("model_name_or_path", "databases")
_PATH = re.compile(r"[\w ./:-]{1,200}", re.ASCII)


@dataclass(frozen=True)
class Document:
    """A recipe's merged values, which are still text, and where each top-level key was set."""

    values: dict[str, Any]
    files: list[set[str]]
    """The keys that each file of the `extends` chain sets, starting with its base."""
    overrides: dict[str, Any]
    """What the command line sets, as a recipe that extends this one would."""

    def rank(self, key: str) -> int:
        """Return how late a key was last set: 0 by the base file, highest on the command line, and -1 if never."""
        layers = [*self.files, set(self.overrides)]
        return max((number for number, keys in enumerate(layers) if key in keys), default=-1)


def read_document(path: Path, overrides: Sequence[str] = ()) -> Document:
    chain = _read_chain(path, children=())
    values = reduce(_merge_recipes, chain)
    changes: dict[str, Any] = {}
    for key, value in parse_overrides(overrides):
        change = _as_a_change(values, key, value)
        values = _merge_recipes(values, change)
        changes = merge_mappings(changes, change)
    return Document(values, [set(file) for file in chain], changes)


def with_full_paths(value: Any, key: str = "") -> Any:
    """Write out each path among the overrides, so that they hold in another working folder too."""
    if isinstance(value, dict):
        return {name: with_full_paths(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [with_full_paths(item, key) for item in value]
    if (
        not isinstance(value, str)
        or not _PATH.fullmatch(value)
        or not (key in _FOLDER_KEYS or re.search(r"\w[./]\w", value))
    ):
        return value
    file, colon, name = value.partition(":")
    located = locate(file, value)
    return value if located == file else f"{located}{colon}{name}"


def _read_chain(path: Path, children: tuple[Path, ...]) -> list[dict[str, Any]]:
    """Read a file and those that it extends, base first. `children` holds the files whose `extends` led here."""
    if path.resolve() in (child.resolve() for child in children):
        raise InputError(f"`extends` forms a cycle: {' -> '.join(map(str, (*children, path)))}. Remove one of them.")
    if len(children) == limits.RECIPE_FILES:
        raise InputError(
            f"{children[0]}: `extends` leads through more than {len(children)} files, the limit. Merge some."
        )
    text = read_text(path, limits.RECIPE_BYTES)
    values = parse_yaml(text, str(path), path.resolve().parent)
    if not isinstance(values, dict):
        raise InputError(f"{path}: a recipe holds `key: value` lines, such as `rewards: {{accuracy: 1.0}}`.")
    values = _expand_weights(values, f"{path}: ")

    parent = values.pop("extends", None)
    if parent is None:
        return [values]
    if not isinstance(parent, str) or not Path(locate(parent)).is_file():
        raise InputError(f"{path}: extends: no file {parent!r} beside the recipe or in the working folder.")
    return [*_read_chain(Path(locate(parent)), (*children, path)), values]


def _as_a_change(values: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
    if key == "extends":
        raise InputError("--extends cannot be overridden. Name that recipe with --config, or edit `extends:`.")
    if key.count(".") >= limits.RECIPE_NESTING:
        raise InputError(f"--{key[:60]}: nested too deeply, past {limits.RECIPE_NESTING} levels.")
    if value is None and re.fullmatch(r"rewards\.[^.]+", key):
        value = False  # In a file, a name with no value takes the defaults. Here null can only mean "remove".
    change = _nested_change(values, key.split("."), value, key)
    return _expand_weights(change, "--")


def _nested_change(current: Any, steps: Sequence[str], value: Any, key: str) -> Any:
    """Return what to merge into `current` so that the path `steps` leads to `value`. A number picks a list's item."""
    if not steps:
        return value
    step, *rest = steps
    if not isinstance(current, list):
        inner = current.get(step) if isinstance(current, dict) else None
        return {step: _nested_change(inner, rest, value, key)}

    if not step.isdecimal() or int(step) >= len(current):
        raise InputError(f"--{key}: that list has {len(current)} items. Pick one by its number, counting from 0.")
    # Merging replaces a list, so the change must hold all of it.
    index = int(step)
    items = list(current)
    items[index] = _merge_values(items[index], _nested_change(items[index], rest, value, key))
    return items


def _expand_weights(values: dict[str, Any], where: str) -> dict[str, Any]:
    """Write `format: 0.1` out as `format: {weight: 0.1}`, so that it merges like any other option."""
    rewards = values.get("rewards")
    if rewards is None:
        return values
    if not isinstance(rewards, dict):
        raise InputError(f"{where}rewards: expected names with weights, such as `rewards: {{accuracy: 1.0}}`.")
    return values | {"rewards": {name: _expand_entry(entry) for name, entry in rewards.items()}}


def _expand_entry(entry: Any) -> Any:
    """Return a reward's options as a mapping, or False if the reward is switched off."""
    if typed(entry) is False:
        return False
    if entry is None or typed(entry) is True:
        return {}
    if isinstance(entry, dict):
        return entry
    return {"weight": entry}


def _merge_recipes(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Merge two recipes' values. Where `changes` names the data in one way, the base's other way is dropped."""
    dropped: tuple[str, ...] = ()
    if changes.get("datasets"):
        dropped = ONE_SOURCE
    elif changes.get("dataset_name"):
        dropped = ("datasets",)
    kept = {key: value for key, value in base.items() if key not in dropped}
    return merge_mappings(kept, changes)


def merge_mappings(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return `base` with `changes` applied. Nested mappings merge key by key, and anything else is replaced."""
    return base | {key: _merge_values(base.get(key), new) for key, new in changes.items()}


def _merge_values(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return merge_mappings(old, new)
    return new


def dump_document(document: dict[str, Any]) -> str:
    """Return YAML that reads back to the same values. Text that looks like a number or a switch is quoted."""

    class Dumper(yaml.SafeDumper):
        pass

    def represent_text(dumper: Dumper, text: str) -> yaml.Node:
        ambiguous = not isinstance(typed(Scalar(text)), str)
        return dumper.represent_scalar("tag:yaml.org,2002:str", text, style="'" if ambiguous else None)

    def represent_as_written(dumper: Dumper, scalar: Scalar) -> yaml.Node:
        if scalar.quoted or isinstance(typed(scalar), str):
            return represent_text(dumper, str(scalar))
        return dumper.represent_scalar(dumper.resolve(yaml.ScalarNode, scalar, (True, False)), str(scalar))  # type: ignore[no-untyped-call]

    Dumper.add_representer(str, represent_text)
    Dumper.add_representer(Scalar, represent_as_written)
    return yaml.dump(document, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=120)
