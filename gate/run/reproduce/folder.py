"""Writes the whole folder, or nothing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from gate.builds.patterns import expand_user
from gate.core.enums import Side
from gate.core.errors import input_error, storage_errors
from gate.core.files import temporary_folder
from gate.core.plan import Plan
from gate.core.rundir import RunFolder, file_name
from gate.run.reproduce.contents import PackedSide, pack_cpu_trainers, pack_files, pack_side
from gate.run.reproduce.launches import GATE_PYTHON, LaunchWriter
from gate.run.reproduce.readme import write_readme
from gate.run.reproduce.secrets import Secrets
from gate.run.reproduce.settings import write_directives, write_settings
from gate.run.stored_run import find_suspects, read_pinned_plan
from gate.store.home import Home

SCRIPT = "reproduce.sbatch"
_FETCH_HEAD = ("#!/bin/bash", "set -e -o pipefail", 'source "$FOLDER/settings.sh"')


@dataclass(frozen=True)
class Reproduction:
    """What was written, as `gate reproduce --json` gives it."""

    run: str
    folder: str
    script: str
    variants: tuple[str, ...]  # that the script launches unless told otherwise
    variables: tuple[str, ...]  # the secrets, which whoever runs it must export
    warnings: tuple[str, ...]


def write_reproduction(source: RunFolder, home: Home, out: Path | None) -> Reproduction:
    """Write a run's folder for other people into `out`, which must be new or empty."""
    plan = read_pinned_plan(source)
    out = Path(expand_user(str(out or f"reproduce-{plan.run}"))).absolute()
    candidate, suspects = find_suspects(plan, source)
    names = _name_recipes(plan)
    variants = [names[recipe.name] for recipe in suspects], list(names.values())
    with storage_errors(), _fill(out) as draft:
        builds = ((Side.BASELINE, 0), (Side.CANDIDATE, candidate))
        sides = [pack_side(plan, side, index, source, home, draft) for side, index in builds]
        secrets = Secrets(plan.site)
        for recipe in plan.recipes:  # what a command shows to be a secret may be in a file too
            secrets.hide(" ".join(recipe.command))
        packed = pack_files(plan, source, home, secrets, draft / "files")
        if GATE_PYTHON in plan.recipes[0].env:
            pack_cpu_trainers(plan, draft / "files", draft / "python")
        writer = LaunchWriter(plan, packed, secrets)
        _write_launches(writer, sides, names, draft)
        _write(draft / "settings.sh", write_settings(writer, sides, variants, source, home))
        head = ["#!/bin/bash", *write_directives(plan, source, writer.secrets)]
        _write(draft / SCRIPT, "\n".join([*head, _read_template("job.sh")]), mode=0o777)
        _write(draft / "task.sh", _read_template("task.sh"))
        _write(draft / "README.md", write_readme(writer, sides, variants, source.result()))
    variables = tuple(dict.fromkeys((*plan.site.secrets, *writer.secrets.places)))
    warnings = tuple(dict.fromkeys(_warn(writer, sides)))
    script = str(out / SCRIPT)
    return Reproduction(plan.run, str(out), script, tuple(variants[0]), variables, warnings)


@contextmanager
def _fill(out: Path) -> Iterator[Path]:
    """Yield a draft whose entries become those of `out`, which may be the user's own cwd."""
    if out.is_symlink() and not out.exists():
        raise input_error("out", f"{out} is a link that leads nowhere", "name another with --out")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        cause = f"{out} exists, and is not an empty folder"
        raise input_error("out", cause, "name a new one with --out; nothing is overwritten")
    if file := next((parent for parent in out.parents if parent.is_file()), None):
        raise input_error("out", f"{file} is a file, and not a folder", "name another with --out")
    new = [folder for folder in (out, *out.parents) if not folder.exists()]
    try:
        with temporary_folder(out) as draft:
            yield draft
            for entry in list(draft.iterdir()):
                entry.rename(out / entry.name)
    finally:
        for folder in new:
            with suppress(OSError):  # it is filled
                folder.rmdir()


def _name_recipes(plan: Plan) -> dict[str, str]:
    """Give each recipe a name that a file can have, and that no other has."""
    names: dict[str, str] = {}
    for number, recipe in enumerate(plan.recipes, 1):
        name = file_name(recipe.name)
        names[recipe.name] = f"{name}.{number}" if name in names.values() else name
    return names


def _write_launches(
    writer: LaunchWriter, sides: Sequence[PackedSide], names: dict[str, str], draft: Path
) -> None:
    folder = draft / "launches"
    folder.mkdir()
    for packed in sides:
        for recipe in writer.plan.recipes:
            script, entry = writer.write_script(recipe, packed)
            _write(folder / f"{names[recipe.name]}-{packed.side}.sh", script)
            if entry:
                _write(draft / "entry.sh", entry)
        if packed.image and packed.image.fetch:
            lines = (*_FETCH_HEAD, *packed.image.fetch, "")
            _write(folder / f"get-{packed.side}-image.sh", "\n".join(lines))


def _warn(writer: LaunchWriter, sides: Sequence[PackedSide]) -> Iterator[str]:
    if names := ", ".join(writer.files.private):
        yield f"left out, since a secret may be in it: {names}"
    if names := ", ".join(writer.files.large):
        yield f"not copied, being large or hidden, and used from where it lies: {names}"
    yield from (side.image.warning for side in sides if side.image and side.image.warning)


def _read_template(name: str) -> str:
    return (files("gate.run.reproduce") / name).read_text()


def _write(file: Path, text: str, mode: int = 0o666) -> None:
    file.touch(mode)
    file.write_text(text, encoding="utf-8", errors="surrogateescape")
