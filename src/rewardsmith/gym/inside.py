"""Run reasoning-gym's generators and graders. Several graders evaluate an answer as Python, which is forbidden here."""

import ast
import base64
import json
import pickle
import random
import sys
from functools import cache
from importlib import import_module
from typing import Any
from unittest.mock import Mock

import numpy
import sympy
from sympy.parsing import sympy_parser

from rewardsmith.sandbox.each import serve

# One dependency imports matplotlib for plots that no task draws. That takes a second, and needs a folder to write in.
_PLOTTING = "matplotlib", "matplotlib.pyplot", "matplotlib.animation", "matplotlib.collections", "mpl_toolkits.mplot3d"
sys.modules.update(dict.fromkeys(_PLOTTING, Mock()))
reasoning_gym = import_module("reasoning_gym")

_ARITHMETIC = (ast.Expression, ast.Constant, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop, ast.Load)
_MAKERS = {"Symbol", "Integer", "Float", "Rational", "Function", "sqrt", "cbrt"}
_evaluate_by_sympy = sympy_parser.eval_expr


def main() -> None:
    sympy_parser.eval_expr = _evaluate_a_formula
    serve(_answer)


def _answer(item: dict[str, Any]) -> dict[str, Any]:
    if "task" not in item:
        return {"tasks": sorted(reasoning_gym.factory.DATASETS.keys() - {"composite"})}
    dataset = _dataset(item["task"], item.get("options") or "{}", item.get("seed", 0), item.get("size", 1))
    if "index" in item:
        _seed_globally(item["seed"] + item["index"])
        entry = dataset[item["index"]]
        return {"question": entry["question"], "answer": entry["answer"], "entry": _packed(entry)}

    entry = item["entry"]
    if isinstance(entry, str):
        entry = pickle.loads(base64.b64decode(entry))
    module = vars(sys.modules[type(dataset).__module__])
    module["eval"] = _evaluate_a_literal
    return {"score": float(dataset.score_answer(item["answer"], entry))}


@cache
def _dataset(task: str, options: str, seed: int, size: int) -> Any:
    _seed_globally(seed)
    return reasoning_gym.create_dataset(task, **json.loads(options), seed=seed, size=size)


def _seed_globally(seed: int) -> None:
    """Seed the global random generators, which a few of reasoning-gym's tasks use."""
    random.seed(seed)
    numpy.random.seed(seed % 2**32)


def _packed(entry: dict[str, Any]) -> str:
    """Pickle an entry as text, since most would not survive JSON. It is only ever unpickled in the sandbox."""
    return base64.b64encode(pickle.dumps(entry)).decode()


def _evaluate_a_literal(text: str) -> Any:
    """Stand in for a grader's `eval`, allowing only constants, arithmetic, lists and tuples.

    With the real one, an answer could read the gold from its caller's frame, or be an object that equals anything.
    """
    tree = ast.parse(text.strip(), mode="eval")
    if not all(isinstance(node, (*_ARITHMETIC, ast.List, ast.Tuple)) for node in ast.walk(tree)):
        raise ValueError("the answer is a program")
    return eval(compile(tree, "answer", "eval"), {"__builtins__": {}})


def _evaluate_a_formula(code: str, local_names: dict[str, Any], global_names: dict[str, Any]) -> Any:
    """Allow numbers, symbols and functions such as sin. `integrate(...)` would have the grader do the task."""
    tree = ast.parse(code.strip(), mode="eval")
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            value = local_names.get(node.id, global_names.get(node.id))
            is_allowed = node.id in _MAKERS or isinstance(value, sympy.FunctionClass | sympy.Atom)
        else:
            is_allowed = isinstance(node, (*_ARITHMETIC, ast.Call))
        if not is_allowed:
            raise ValueError("the answer is not a plain formula")
    return _evaluate_by_sympy(code, local_names, global_names)
