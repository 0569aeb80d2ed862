"""Copies into the folder what the launches need: each side's build, and the workload's files."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from gate.builds.libraries import install_tools
from gate.containers.cache import image_cache
from gate.containers.library_swap import Survey, make_replacement, survey_file
from gate.core.enums import Side
from gate.core.errors import GateError, input_error
from gate.core.files import list_tree, temporary_folder
from gate.core.plan import Build, Library, Mount, Plan
from gate.core.records import PreparedBuild
from gate.core.rundir import RunFolder, load
from gate.plan.snapshot import Snapshot
from gate.run.library_mounts import find_surveys
from gate.run.reproduce.images import PinnedImage, pin_image
from gate.run.reproduce.secrets import Secrets
from gate.run.stored_run import locate_library, read_snapshot
from gate.store.home import Home


@dataclass(frozen=True)
class PackedSide:
    """One side, as the folder has it."""

    side: Side
    index: int  # of its build in the plan
    build: Build
    image: PinnedImage | None = None
    mounts: tuple[Mount, ...] = ()  # of its library, from `libraries/SIDE/fitted`
    hashes: tuple[str, ...] = ()  # of the copies of the library that its container sees


@dataclass(frozen=True)
class PackedFiles:
    """What the folder lacks of the workload's files, each by its place there and its path here."""

    private: dict[str, str]  # they may hold a secret
    large: dict[str, str]
    carried: tuple[str, ...]  # the paths of those that a run only links, and the folder has


def pack_side(
    plan: Plan, side: Side, index: int, source: RunFolder, home: Home, out: Path
) -> PackedSide:
    """Put a side's library and image into `out`. Raise InputError if one is pruned or changed."""
    build = locate_library(plan.builds[index], source, home)
    if not build.image:
        return PackedSide(side, index, build)
    attempts = (each.loaded.get(str(index)) for each in reversed(source.allocations()))
    loaded = next(filter(None, attempts), PreparedBuild())
    seen = tuple(dict.fromkeys(each for node in loaded.hashes.values() for each in node))
    image = pin_image(build.image, plan.site, out, plan.run)
    if not (library := build.library):
        return PackedSide(side, index, build, image, hashes=seen)
    folder = out / "libraries" / side
    # Not as hard links: a developer's next build is likely to be copied over these.
    shutil.copytree(library.folder, folder / "built", copy_function=shutil.copyfile)
    (folder / "fitted").mkdir()
    with temporary_folder(out) as tools:
        install_tools(tools)
        survey = _find_survey(plan, build, library, loaded, home)
        made = make_replacement(survey, library, folder / "fitted", tools)
    return PackedSide(side, index, build, image, made.mounts, tuple(c.sha256 for c in made.copies))


def _find_survey(
    plan: Plan, build: Build, library: Library, loaded: PreparedBuild, home: Home
) -> Survey:
    """Return where the image has the library, as this run's nodes or another's found it."""
    assert build.image
    with suppress(OSError, GateError):
        file = survey_file(image_cache(plan.site), loaded.image_id or "", library.name)
        return load(file, Survey)
    for _, survey in find_surveys(build.image, library.name, plan.site, home):
        return survey
    cause = f"the cache does not say where {build.image.reference} has its {library.name}"
    raise input_error("run", cause, f"`gate run --from {plan.run}` finds that out again")


def pack_files(
    plan: Plan, source: RunFolder, home: Home, secrets: Secrets, target: Path
) -> PackedFiles:
    """Copy the launch script's folder. No link leads out of the copy: `zip` would follow it."""
    stored = read_snapshot(source)
    fetched = [
        link
        for link in stored.linked
        if link.resolve().is_relative_to(home.sources.resolve())
        and link.exists()
        and not link.name.startswith(".")
    ]
    linked = tuple(link for link in stored.linked if link not in fetched)
    snapshot = Snapshot((*stored.copied, *fetched), linked).without_secrets(plan.site.secrets)
    snapshot.write(target)
    secret = {*plan.site.secret_files, *snapshot.secret_files}
    mounted = {mount.source for mount in plan.launcher.container.mounts}
    private, large = {}, {}
    for link in list(_links_out_of(target)):
        name, path = str(link.relative_to(target)), str(link.readlink())
        link.unlink()
        if path in secret:
            private[name] = path
        elif path in mounted or not any(build.image for build in plan.builds):
            large[name] = path
    for file in [path for path in list_tree(target) if not path.is_symlink()]:
        if file.is_file() and secrets.are_in_file(file):
            name = str(file.relative_to(target))
            private[name] = str(source.files / name)
            file.unlink()
    large = {n: path for n, path in large.items() if not home.path.is_relative_to(path)}
    return PackedFiles(private, large, tuple(str(link.resolve()) for link in fetched))


def _links_out_of(folder: Path) -> Iterator[Path]:
    for path in list_tree(folder):
        if path.is_symlink() and not path.resolve().is_relative_to(folder.resolve()):
            yield path


def pack_cpu_trainers(plan: Plan, scripts: Path, target: Path) -> None:
    """Copy the scaled-down trainers if a launch starts one: they are modules of the gate's."""
    texts = [file.read_bytes() for file in list_tree(scripts) if file.is_file()]
    texts += [os.fsencode(word) for recipe in plan.recipes for word in recipe.command]
    if not any(b"gate.cpu" in text for text in texts):
        return
    package = Path(str(files("gate")))
    modules = (*package.glob("cpu/**/*.py"), *package.glob("core/*.py"), package / "__init__.py")
    for module in modules:
        copy = target / module.relative_to(package.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(module, copy)
