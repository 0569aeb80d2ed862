"""A build's library, fitted to each copy in an image and mounted over it."""

from __future__ import annotations

import posixpath
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from gate.allocation.containers import elf, folders, survey
from gate.allocation.containers.interface import HeldImage, attempt, checked
from gate.allocation.containers.survey import Copy, Survey
from gate.model import storage
from gate.model.build import Library
from gate.model.errors import GateError
from gate.model.nodes import Mount, NodeSite

KPACK = ".kpack"


@dataclass(frozen=True)
class Replacement:
    mounts: tuple[Mount, ...]
    copies: tuple[Copy, ...]
    warnings: tuple[str, ...]


def replacement(
    site: NodeSite, image: HeldImage, found: Survey, library: Library, scratch: Path, tools: Path
) -> Replacement:
    def fill(draft: Path) -> None:
        made = _make(found, library, draft, tools)
        lacking = _check_dependencies(site, image, found, _inside(draft, made.mounts), scratch)
        storage.save(draft / "made.json", replace(made, warnings=made.warnings + lacking))

    name = f"library-{folders.key(image.image_id, Path(library.folder).name)}"
    entry = folders.made_once(scratch / name, fill)
    made = storage.load(entry / "made.json", Replacement)
    return replace(made, mounts=_inside(entry, made.mounts))


def _inside(folder: Path, mounts: tuple[Mount, ...]) -> tuple[Mount, ...]:
    return tuple(replace(mount, source=str(folder / mount.source)) for mount in mounts)


def _make(found: Survey, library: Library, folder: Path, tools: Path) -> Replacement:
    """The sources of its mounts are relative to `folder`."""
    source = Path(library.folder, library.file)
    built = elf.read(source)
    if not built or folders.sha256(source) != library.sha256:
        raise GateError("library", f"{source} is no longer the library that was planned")
    kernels = sorted(Path(library.folder, KPACK).glob("*"))
    for file in kernels:
        shutil.copyfile(file, folder / file.name)
    sources, copies, warnings = {}, [], set()
    for number, copy in enumerate(found.copies):
        renamed = _stand_ins(built, copy, found)
        warnings |= {f"the build wants {new}, and gets the image's {old}" for new, old in renamed}
        file = folder / f"{number}.so"
        shutil.copyfile(source, file)
        file.chmod(0o755)
        _fit(file, built, copy.elf, renamed, tools / "patchelf")
        copies.append(Copy(copy.path, folders.sha256(file), built))
        sources[copy.path] = file.name
        # File by file, since the image's other libraries keep their kernels there too.
        beside = posixpath.normpath(f"{copy.path}/../../{KPACK}")
        sources.update({f"{beside}/{file.name}": file.name for file in kernels})
    mounts = tuple(Mount(name, target, read_only=True) for target, name in sources.items())
    return Replacement(mounts, tuple(copies), tuple(sorted(warnings)))


def _stand_ins(built: elf.Elf, copy: Copy, found: Survey) -> list[tuple[str, str]]:
    """Each release that the build wants and the image lacks, with the one to use."""
    release = re.compile(rf"{re.escape(survey.STAND_IN)}\.\d+")
    offered = list(filter(release.fullmatch, (*copy.elf.needed, *reversed(found.stand_ins))))
    wanted = filter(release.fullmatch, built.needed)
    return [(name, offered[0]) for name in wanted if offered and name not in offered]


def _fit(
    file: Path, built: elf.Elf, old: elf.Elf, renamed: list[tuple[str, str]], patchelf: Path
) -> None:
    edits = [["--replace-needed", *names] for names in renamed]
    search = (old.search_kind, old.search_path)
    if (built.search_kind, built.search_path) != search:
        edits += [["--remove-rpath"]] if built.search_kind else []
        if old.search_kind:
            kind = ["--force-rpath"] if old.search_kind == "RPATH" else []
            # Patchelf adds no empty search path, but it does empty one.
            paths = [old.search_path] if old.search_path else ["/", ""]
            edits += [[*kind, "--set-rpath", path] for path in paths]
    for edit in edits:
        done = attempt([str(patchelf), *edit, str(file)], seconds=600)
        checked(done, "library", f"patchelf {edit[0]} fails on the build's library")
    fitted = elf.read(file)
    if not fitted or (fitted.search_kind, fitted.search_path) != search:
        raise GateError("library", f"patchelf did not give the library the search path {search}")


def _check_dependencies(
    site: NodeSite, image: HeldImage, found: Survey, mounts: tuple[Mount, ...], scratch: Path
) -> tuple[str, ...]:
    paths = [copy.path for copy in found.copies]
    before = survey.dependencies(site, image.image, paths, (), scratch)
    after = survey.dependencies(site, image.image, paths, mounts, scratch)
    warnings = []
    for path, old, new in zip(paths, before, after):
        lost = [name for name in new.missing if name not in old.missing]
        if not lost:
            continue
        message = f"in place of {path} the build needs {', '.join(lost)}, which is not found there"
        # A copy that never resolved alone counts on what its program has loaded before it.
        if not old.missing or set(lost) & set(old.found):
            raise GateError("library", message)
        warnings.append(message)
    return tuple(warnings)
