"""A recipe as nested text: one YAML file, its `extends` chain, and overrides from the command line."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import yaml

from rewardsmith import limits
from rewardsmith.errors import InputError, read_text
from rewardsmith.options import Scalar, locate, typed

_NULLS = ("", "~", "null", "Null", "NULL")
ONE_SOURCE = ("dataset_name", "dataset_config", "dataset_test_name")


@dataclass(frozen=True)
class Document:
    values: dict[str, Any]
    files: list[set[str]]
    """The keys that each file of the `extends` chain sets, starting with its base."""
    overridden: set[str]

    def rank(self, key: str) -> int:
        """Higher for a key that was set later: by a file further down the chain, or on the command line."""
        return max((number for number, keys in enumerate([*self.files, self.overridden]) if key in keys), default=-1)


def read_document(path: Path, overrides: Sequence[str] = ()) -> Document:
    chain = _read_chain(path, ())
    document, overridden = reduce(_merge, chain), set()
    for key, value in _parse_overrides(overrides):
        if key == "extends":
            raise InputError("--extends cannot be overridden. Name that recipe with --config, or edit `extends:`.")
        if key.count(".") >= limits.RECIPE_NESTING:
            raise InputError(f"--{key[:60]}: nested too deeply, past {limits.RECIPE_NESTING} levels.")
        if value is None and re.fullmatch(r"rewards\.[^.]+", key):
            value = False  # In a file, a name with no value takes the defaults. Here null can only mean "remove".
        document = _merge(document, _expand_weights(_nest(document, key.split("."), value, key), "--"))
        overridden.add(key.partition(".")[0])
    return Document(document, [set(file) for file in chain], overridden)


def _read_chain(path: Path, children: tuple[Path, ...]) -> list[dict[str, Any]]:
    if path.resolve() in (child.resolve() for child in children):
        raise InputError(f"`extends` forms a cycle: {' -> '.join(map(str, (*children, path)))}. Remove one of them.")
    if len(children) == limits.RECIPE_FILES:
        raise InputError(
            f"{children[0]}: `extends` leads through more than {len(children)} files, the limit. Merge some."
        )
    document = _parse(read_text(path, limits.RECIPE_BYTES), str(path), path.resolve().parent)
    if not isinstance(document, dict):
        raise InputError(f"{path}: a recipe holds `key: value` lines, such as `rewards: {{accuracy: 1.0}}`.")
    document = _expand_weights(document, f"{path}: ")
    if (parent := document.pop("extends", None)) is None:
        return [document]
    if not isinstance(parent, str) or not Path(locate(parent)).is_file():
        raise InputError(f"{path}: extends: no file {parent!r} beside the recipe or in the working folder.")
    return [*_read_chain(Path(locate(parent)), (*children, path)), document]


def _parse(text: str, name: str, folder: Path | None) -> Any:
    values = characters = 0
    too_deep = f"{name}: nested too deeply, past {limits.RECIPE_NESTING} levels, or an alias refers to itself."

    def build(node: yaml.Node, depth: int) -> Any:
        nonlocal values, characters
        values, characters = values + 1, characters + len(node.value)
        if values > limits.RECIPE_VALUES or characters > limits.RECIPE_CHARACTERS:
            most = f"{limits.RECIPE_VALUES:,} values or {limits.RECIPE_CHARACTERS:,} characters"
            raise InputError(f"{name}: holds more than {most}, counting aliases. Shorten it.")
        if depth > limits.RECIPE_NESTING:
            raise InputError(too_deep)
        if isinstance(node, yaml.ScalarNode):
            return None if not node.style and node.value in _NULLS else Scalar(node.value, bool(node.style), folder)
        if isinstance(node, yaml.SequenceNode):
            return [build(item, depth + 1) for item in node.value]
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        # Open R1's Codeforces recipe says `do_eval: false` twice.
        may_repeat = any(key.value == "reward_funcs" for key, _ in node.value)
        for key, value in node.value:
            where = f"{name}, line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{where}: a key must be a word. If this is text with braces, put it in quotes.")
            built = build(value, depth + 1)
            if key.value in own and not (may_repeat and built == own[key.value]):
                raise InputError(f"{where}: duplicate key {key.value!r}. Keep one of them.")
            merged = built if isinstance(built, list) else [built]
            if key.value == "<<" and all(isinstance(mapping, dict) for mapping in merged):
                inherited = {key: mapping[key] for mapping in reversed(merged) for key in mapping}
            else:
                own[key.value] = built
        return inherited | own

    try:
        root = yaml.compose(text, yaml.BaseLoader)
        return root and build(root, 0)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(
            f"{name}{line}: not valid YAML: {error.problem}. Indent with spaces, and quote text that holds `: `."
        ) from None
    except yaml.YAMLError as error:
        raise InputError(f"{name}: not valid YAML: {str(error).splitlines()[0]}.") from None
    except RecursionError:
        raise InputError(too_deep) from None


def _expand_weights(document: dict[str, Any], where: str) -> dict[str, Any]:
    """Write `format: 0.1` out as `format: {weight: 0.1}`, so that it merges like any other option."""
    rewards = document.get("rewards")
    if rewards is None:
        return document
    if not isinstance(rewards, dict):
        raise InputError(f"{where}rewards: expected names with weights, such as `rewards: {{accuracy: 1.0}}`.")

    def expand(entry: Any) -> Any:
        if typed(entry) is False:
            return False
        return {} if entry is None or typed(entry) is True else entry if isinstance(entry, dict) else {"weight": entry}

    return document | {"rewards": {name: expand(entry) for name, entry in rewards.items()}}


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Mappings merge key by key; anything else is replaced. So is one way of naming the data by the other."""
    replaced = ONE_SOURCE if changes.get("datasets") else ("datasets",) if changes.get("dataset_name") else ()
    return merge_mappings({key: base[key] for key in base if key not in replaced}, changes)


def merge_mappings(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: merge_mappings(base[key], new) if isinstance(new, dict) and isinstance(base.get(key), dict) else new
        for key, new in changes.items()
    }


def _parse_overrides(words: Sequence[str]) -> list[tuple[str, Any]]:
    given: list[tuple[str, list[str]]] = []
    for word in words:
        if option := re.fullmatch(r"--(\w[\w.-]*)(?:=(.*))?", word, re.DOTALL):
            first, dot, rest = option[1].partition(".")
            given.append((first.replace("-", "_") + dot + rest, [] if option[2] is None else [option[2]]))
        elif given:
            given[-1][1].append(word)
        else:
            raise InputError(f"unexpected argument {word!r}. Write an override as --key value.")
    overrides = []
    for key, texts in given:
        values = [_override_value(text) for text in texts or ["true"]]
        overrides.append((key, values if len(values) > 1 else values[0]))
    return overrides


def _override_value(text: str) -> Any:
    if re.fullmatch(r"\[.*\]|\{.*\}", text, re.DOTALL):
        with suppress(InputError):  # Then it is text in brackets, and an option that needs a list will say so.
            return _parse(text, "override", None)
    return None if text in (*_NULLS[1:], "None") else Scalar(text)


def _nest(current: Any, steps: Sequence[str], value: Any, key: str) -> Any:
    """The change that sets one dotted key. A number picks an item of a list."""
    if not steps:
        return value
    if not isinstance(current, list):
        return {steps[0]: _nest(current.get(steps[0]) if isinstance(current, dict) else None, steps[1:], value, key)}
    if not steps[0].isdecimal() or (index := int(steps[0])) >= len(current):
        raise InputError(f"--{key}: that list has {len(current)} items. Pick one by its number, counting from 0.")
    item = merge_mappings({"item": current[index]}, {"item": _nest(current[index], steps[1:], value, key)})["item"]
    return [*current[:index], item, *current[index + 1 :]]


def dump_document(document: dict[str, Any]) -> str:
    """YAML that reads back to the same values."""

    class Dumper(yaml.SafeDumper):
        pass

    def represent_text(dumper: Dumper, text: str) -> yaml.Node:
        ambiguous = not isinstance(typed(Scalar(text)), str)
        return dumper.represent_scalar("tag:yaml.org,2002:str", text, style="'" if ambiguous else None)

    Dumper.add_representer(str, represent_text)
    return yaml.dump(document, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=120)
