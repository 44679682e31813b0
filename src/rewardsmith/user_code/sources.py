"""Read the source of a user's function, without running it."""

import ast
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rewardsmith.redaction import redact_settings, remember_secrets


def read_sources(first: Path) -> dict[str, str]:
    """Return the text of a file, and of those that it imports from its folder. Their secrets are noted and redacted."""
    sources: dict[str, str] = {}
    pending = [first]
    while pending:
        file = pending.pop()
        name = str(file.relative_to(first.parent))
        if name in sources:
            continue
        with suppress(SyntaxError, ValueError, OSError):  # Importing it has reported that, if it matters.
            with tokenize.open(file) as opened:
                source = opened.read()
            tree = ast.parse(source)
            remember_secrets(list(_named_texts(tree)))
            sources[name] = redact_settings(source)
            pending += _imported_files(tree, file.parent, first.parent)
    return sources


def _imported_files(tree: ast.AST, importers_folder: Path, root: Path) -> Iterator[Path]:
    """Yield the files under `root` that a module's import statements name."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            folder = root
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= 1:
            folder = importers_folder if node.level else root
            package = node.module or ""
            modules = [package] + [f"{package}.{alias.name}" for alias in node.names]
        else:
            continue
        for module in modules:
            # The folder may be a package, whose files import each other by its name.
            parts = module.removeprefix(f"{root.name}.").split(".")
            stem = folder.joinpath(*parts)
            for file in (stem.parent / f"{stem.name}.py", stem / "__init__.py"):
                if file.is_relative_to(root) and file.is_file():
                    yield file


def _named_texts(tree: ast.AST) -> Iterator[dict[str, str]]:
    """Yield each string literal under the name that the code gives it."""
    for node in ast.walk(tree):
        for name, value in _named_values(node):
            if isinstance(value, ast.Constant) and isinstance(value.value, str):
                yield {name: value.value}


def _named_values(node: ast.AST) -> list[tuple[str, ast.expr | None]]:
    """Return the values to which a node gives a name: as a variable, a keyword, a default or a mapping's key."""
    match node:
        case ast.Assign(targets=[target, *_], value=value) | ast.AnnAssign(target=target, value=value):
            return [(ast.unparse(target), value)]
        case ast.keyword(arg=str(name), value=value):
            return [(name, value)]
        case ast.arguments(args=parameters, defaults=defaults):
            from_the_last = zip(reversed(parameters), reversed(defaults), strict=False)
            return [(parameter.arg, default) for parameter, default in from_the_last]
        case ast.Dict(keys=keys, values=values):
            return [(ast.unparse(key), value) for key, value in zip(keys, values, strict=True) if key]
        case ast.Call(args=[ast.Constant(value=str(name)), value]):  # As in os.getenv("API_KEY", "...").
            return [(name, value)]
    return []
