"""Parse a recipe's YAML within size limits, and keep each value as the text that was written.

`options.py` later gives a value the type of the option that it sets.
"""

from pathlib import Path
from typing import Any

import yaml

from rewardsmith import limits
from rewardsmith.errors import InputError
from rewardsmith.options import Scalar

NULL_SPELLINGS = ("~", "null", "Null", "NULL")
_MERGE_KEY = "<<"


def parse_yaml(text: str, name: str, folder: Path | None) -> Any:
    """Return nested dicts and lists of `Scalar` and None. `name` starts each error, and `folder` holds the file."""
    try:
        root = yaml.compose(text, yaml.BaseLoader)
        if root is None:
            return None
        return _Builder(name, folder).build(root, depth=0)
    except yaml.MarkedYAMLError as error:
        where = name
        if error.problem_mark:
            where += f", line {error.problem_mark.line + 1}"
        raise InputError(
            f"{where}: not valid YAML: {error.problem}. Indent with spaces, and quote text that holds `: `."
        ) from None
    except yaml.YAMLError as error:
        raise InputError(f"{name}: not valid YAML: {str(error).splitlines()[0]}.") from None
    except RecursionError:
        raise _too_deep(name) from None


class _Builder:
    """Turns the nodes of one YAML text into values. It counts them as it goes, since an alias repeats a node."""

    def __init__(self, name: str, folder: Path | None) -> None:
        self.name = name
        self.folder = folder
        self.values = 0
        self.characters = 0

    def build(self, node: yaml.Node, depth: int) -> Any:
        self._count(node)
        if depth > limits.RECIPE_NESTING:
            raise _too_deep(self.name)
        if isinstance(node, yaml.ScalarNode):
            return self._build_scalar(node)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        return self._build_mapping(node, depth)

    def _count(self, node: yaml.Node) -> None:
        self.values += 1
        self.characters += len(node.value)
        if self.values > limits.RECIPE_VALUES or self.characters > limits.RECIPE_CHARACTERS:
            most = f"{limits.RECIPE_VALUES:,} values or {limits.RECIPE_CHARACTERS:,} characters"
            raise InputError(f"{self.name}: holds more than {most}, counting aliases. Shorten it.")

    def _build_scalar(self, node: yaml.ScalarNode) -> Scalar | None:
        quoted = bool(node.style)
        if not quoted and node.value in ("", *NULL_SPELLINGS):
            return None
        return Scalar(node.value, quoted, self.folder)

    def _build_mapping(self, node: yaml.Node, depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        written: dict[str, Any] = {}
        # Open R1's Codeforces recipe says `do_eval: false` twice.
        may_repeat = any(key_node.value == "reward_funcs" for key_node, _ in node.value)
        for key_node, value_node in node.value:
            where = f"{self.name}, line {key_node.start_mark.line + 1}"
            if not isinstance(key_node, yaml.ScalarNode):
                raise InputError(f"{where}: a key must be a word. If this is text with braces, put it in quotes.")
            key = key_node.value
            value = self.build(value_node, depth + 1)
            if key in written and not (may_repeat and value == written[key]):
                raise InputError(f"{where}: duplicate key {key!r}. Keep one of them.")

            bases = value if isinstance(value, list) else [value]
            if key == _MERGE_KEY and all(isinstance(base, dict) for base in bases):
                inherited = {}
                for base in reversed(bases):  # In YAML, the earlier of two merged mappings wins.
                    inherited |= base
            else:
                written[key] = value
        return inherited | written


def _too_deep(name: str) -> InputError:
    return InputError(f"{name}: nested too deeply, past {limits.RECIPE_NESTING} levels, or an alias refers to itself.")
