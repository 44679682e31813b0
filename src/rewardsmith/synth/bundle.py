"""Copy chosen definitions from rewardsmith's source, with everything that they use, into one standalone module."""

import ast
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

_PACKAGE = "rewardsmith"

Name = tuple[str, str]
"""A module, and a name at its top level."""
_Import = tuple[str | None, str]
"""The `x` and `y` of `from x import y`. For a plain `import y`, the first is None."""


@dataclass(frozen=True)
class _Definition:
    """A top-level function, class or constant, with the comments above it."""

    source: str
    uses: tuple[str, ...]
    is_block: bool
    """True for a function or a class, which needs two blank lines around it."""


@dataclass
class _Module:
    title: str
    """The first line of the module's docstring."""
    definitions: dict[str, _Definition] = field(default_factory=dict)
    imports: dict[str, _Import] = field(default_factory=dict)


def bundle(wanted: Iterable[Name], defined_elsewhere: Collection[str] = ()) -> tuple[str, str]:
    """Return two pieces of source: the imports from outside rewardsmith, and the definitions.

    Names in `defined_elsewhere` are not copied, because the caller writes its own definitions of them.
    """
    used: dict[str, set[str]] = defaultdict(set)
    external: set[_Import] = set()
    pending = list(wanted)
    while pending:
        module_name, name = pending.pop()
        module = _parse_module(module_name)
        if name in module.imports:
            origin, imported = module.imports[name]
            if origin and origin.startswith(_PACKAGE):
                pending.append((origin, imported))
            else:
                external.add((origin, imported))
        elif name in module.definitions and name not in used[module_name] and name not in defined_elsewhere:
            used[module_name].add(name)
            pending += [(module_name, dependency) for dependency in module.definitions[name].uses]

    names = [name for module_names in used.values() for name in module_names]
    names += [name for _, name in external]
    names += defined_elsewhere
    clashes = {name for name in names if names.count(name) > 1}
    assert not clashes, f"these names would stand for two things in one file: {clashes}"

    ordered = _in_import_order(sorted(used))
    sections = [_section(module_name, used[module_name]) for module_name in ordered if used.get(module_name)]
    return _import_lines(external), "\n\n\n".join(sections)


def _section(module_name: str, names: set[str]) -> str:
    """Return the source of the named definitions, in the module's own order, under a heading."""
    module = _parse_module(module_name)
    definitions = [definition for name, definition in module.definitions.items() if name in names]
    text = f"# ---- {module.title}"
    after_block = True
    for definition in dict.fromkeys(definitions):  # One statement can define several names.
        separator = "\n\n\n" if definition.is_block or after_block else "\n"
        text += separator + definition.source
        after_block = definition.is_block
    return text


def _in_import_order(module_names: Iterable[str]) -> list[str]:
    """List the modules and those that they import from rewardsmith, so that each comes after its imports."""
    ordered: list[str] = []
    for module_name in module_names:
        imports = _parse_module(module_name).imports.values()
        origins = {origin for origin, _ in imports if origin and origin.startswith(_PACKAGE)}
        ordered += _in_import_order(sorted(origins))
        ordered.append(module_name)
    return list(dict.fromkeys(ordered))


def _import_lines(imports: set[_Import]) -> str:
    lines = sorted(f"import {name}" for origin, name in imports if origin is None)
    for module_name in sorted({origin for origin, _ in imports if origin}):
        names = sorted(name for origin, name in imports if origin == module_name)
        lines.append(f"from {module_name} import {', '.join(names)}")
    return "\n".join(lines)


@cache
def _parse_module(module_name: str) -> _Module:
    """Read a module's imports and top-level definitions from its source file, without importing it."""
    path = Path(__file__).parents[2].joinpath(*module_name.split(".")).with_suffix(".py")
    source = path.read_text(encoding="utf-8")
    tree = ast.parse(source)
    lines = source.split("\n")
    docstring = ast.get_docstring(tree) or ""
    module = _Module(title=docstring.partition("\n")[0])

    start = 0
    for statement, following in zip(tree.body, [*tree.body[1:], None], strict=True):
        if isinstance(statement, ast.Expr) and start:
            continue  # This is a constant's docstring, which was copied with the constant.
        last = following if isinstance(following, ast.Expr) else statement
        end = last.end_lineno or 0
        text = "\n".join(lines[start:end]).strip("\n")
        start = end

        if isinstance(statement, ast.Import | ast.ImportFrom):
            origin = getattr(statement, "module", None)
            for alias in statement.names:
                module.imports[alias.name] = (origin, alias.name)
            continue
        name_nodes = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
        uses = tuple(node.id for node in name_nodes if isinstance(node.ctx, ast.Load))
        definition = _Definition(text, uses, is_block=isinstance(statement, ast.FunctionDef | ast.ClassDef))
        for name in _names_defined_by(statement):
            module.definitions[name] = definition
    return module


def _names_defined_by(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.AnnAssign(target=ast.Name(id=name)):
            return [name]
        case ast.Assign(targets=[target]):
            return [node.id for node in ast.walk(target) if isinstance(node, ast.Name)]
    return []
