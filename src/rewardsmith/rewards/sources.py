"""Read the source of a user's function, without running it."""

import ast
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rewardsmith.redaction import redact_settings, remember_secrets


def read_sources(first: Path) -> dict[str, str]:
    """The text of a file and of those that it imports from its own folder. Their secrets are noted, and redacted."""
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


def _imported_files(tree: ast.AST, own_folder: Path, root: Path) -> Iterator[Path]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= 1:
            modules = [node.module or "", *(f"{node.module or ''}.{alias.name}" for alias in node.names)]
        else:
            continue
        for module in modules:
            # The folder may be a package, whose files import each other by its name.
            parts = module.removeprefix(f"{root.name}.").split(".")
            stem = (own_folder if getattr(node, "level", 0) else root).joinpath(*parts)
            candidates = (stem.parent / f"{stem.name}.py", stem / "__init__.py")
            yield from (file for file in candidates if file.is_relative_to(root) and file.is_file())


def _named_texts(tree: ast.AST) -> Iterator[dict[str, str]]:
    """Each string literal with the name that it is given: as a variable, a keyword, a default or a mapping's key."""
    for node in ast.walk(tree):
        pairs: list[tuple[str, ast.expr | None]] = []
        match node:
            case ast.Assign(targets=[target, *_], value=value) | ast.AnnAssign(target=target, value=value):
                pairs = [(ast.unparse(target), value)]
            case ast.keyword(arg=str(name), value=value):
                pairs = [(name, value)]
            case ast.arguments(args=parameters, defaults=defaults):
                pairs = [(each.arg, value) for each, value in zip(parameters[::-1], defaults[::-1], strict=False)]
            case ast.Dict(keys=keys, values=values):
                pairs = [(ast.unparse(key), value) for key, value in zip(keys, values, strict=True) if key]
            case ast.Call(args=[ast.Constant(value=str(name)), value]):  # As in os.getenv("API_KEY", "...").
                pairs = [(name, value)]
        for name, value in pairs:
            if isinstance(value, ast.Constant) and isinstance(value.value, str):
                yield {name: value.value}
