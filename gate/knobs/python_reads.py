"""Finds the environment variables that Python code reads by a literal name."""

import ast
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

from gate.knobs.syntax import Place

Reads = list[tuple[str, Place]]


def is_readable(path: Path) -> bool:
    return os.access(path, os.R_OK) and path.is_file()


def module_files(root: Path, module: str) -> list[Path]:
    """Return the files under `root` that importing or running `module` may load."""
    base = root.joinpath(*module.split("."))
    paths = [Path(f"{base}.py"), base / "__init__.py", base / "__main__.py"]
    return [path for path in paths if "\0" not in module and is_readable(path)]


def reads_of_file(script: Path, known: dict[Path, Reads]) -> Reads:
    """Return the reads of a script and of its imports beside it, and cache them in `known`."""
    if script not in known:
        known[script], files = [], [script]
        for file in files:
            tree = _parse(file.read_bytes())
            known[script] += _reads(tree, Place(file, 1))
            files += sorted(set(_imports(tree, file, script.parent)).difference(files))
    return known[script]


def reads_of_code(code: str, start: Place) -> Reads:
    return list(_reads(_parse(code.encode(errors="replace")), start))


def _parse(code: bytes) -> ast.AST:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def _imports(tree: ast.AST, file: Path, root: Path) -> Iterator[Path]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from module_files(root, alias.name)
        elif isinstance(node, ast.ImportFrom):
            base = file.parents[min(node.level, len(file.parents)) - 1] if node.level else root
            for name in ("", *(alias.name for alias in node.names)):
                yield from module_files(base, f"{node.module or ''}.{name}")


def _reads(tree: ast.AST, start: Place) -> Iterator[tuple[str, Place]]:
    nodes = list(ast.walk(tree))
    environs = {"environ"}
    for node in nodes:
        if isinstance(node, ast.Assign) and _last_name(node.value) == "environ":
            environs.update(map(_last_name, node.targets))
    # A helper such as `def setting(name): return os.environ[name]` reads what it is given.
    getters = {"getenv"}
    for node in nodes:
        if isinstance(node, ast.FunctionDef) and node.args.args:
            keys = (_key(inner, environs, getters) for inner in ast.walk(node))
            if any(isinstance(key, ast.Name) and key.id == node.args.args[0].arg for key in keys):
                getters.add(node.name)
    for node in nodes:
        key = _key(node, environs, getters)
        if isinstance(key, ast.Constant) and isinstance(key.value, str):
            yield key.value, Place(start.file, start.line + key.lineno - 1)


def _key(node: ast.AST, environs: set[str], getters: set[str]) -> ast.AST | None:
    """Return the expression that names the variable, if `node` reads one."""
    match node:
        case ast.Subscript(value=owner, slice=key, ctx=ast.Load()):
            pass
        case ast.Compare(left=key, ops=[ast.In() | ast.NotIn()], comparators=[owner]):
            pass
        case ast.Call(func=ast.Attribute(owner, "get" | "pop" | "setdefault"), args=[key, *_]):
            pass
        case ast.Call(func=function, args=[key, *_]) if _last_name(function) in getters:
            return key
        case _:
            return None
    return key if _last_name(owner) in environs - {""} else None


def _last_name(node: ast.AST) -> str:
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))
