"""Stages a build on one node: gets its image, and mounts its library over the image's copies."""

from __future__ import annotations

import difflib
import posixpath
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Optional

from gate.containers import elf
from gate.containers.cache import image_cache
from gate.containers.launch import run_in_image, runtime_of
from gate.containers.runtime import HeldImage
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.files import cache_key, hash_file, make_once, temporary_folder
from gate.core.plan import Build, Library, Mount, NodeSite
from gate.core.processes import require_success, run_command
from gate.core.rundir import load, save

RCCL, NCCL = "librccl.so", "libnccl.so"
KPACK = ".kpack"
# A build may want a newer release of this than the image has, and works with the older one.
STAND_IN = "libamd_smi.so"

# Every program has these, or they have become part of the C library.
_ALWAYS_THERE = r"(ld-linux.*|lib(c|m|dl|rt|pthread|util|gcc_s|stdc\+\+))\.so[.\d]*"

# PyTorch, rccl-tests, a network plugin or a build script reads these.
_READ_BY_OTHERS = (
    r"[NR]CCL_((TESTS|OFI)_\w+|ASYNC_ERROR_HANDLING|AVOID_RECORD_STREAMS|BLOCKING_WAIT"
    r"|DESYNC_DEBUG|ENABLE_TIMING|HOME|ROOT|VERSION)"
)

# Copies each library named $1 out of the image. Its text is part of the key of cached surveys.
_FIND = rf"""
find / -xdev ! -type d \( -name "$1*" -o -name '{STAND_IN}.*' -o -name 'lib[rn]ccl-*.so*' \) \
    >found 2>/dev/null
count=0
while IFS= read -r path; do
    case ${{path##*/}} in
    {STAND_IN}.*) [ -e "$path" ] && echo "${{path##*/}}" >>stand-ins ;;
    lib[rn]ccl-*) tr '\000' '\n' <"$path" | grep -aoE '{elf.VARIABLE}' >>plugin-variables ;;
    *)
        [ -L "$path" ] && continue
        count=$((count + 1))
        cp "$path" "$count.so" && printf %s "$path" >"$count.path" || exit 1
        ;;
    esac
done <found
touch stand-ins plugin-variables
"""

# This is all that ldd does, and an image need not have ldd.
_TRACE = """
for loader in /lib64/ld-linux*.so* /lib/ld-linux*.so*; do [ -x "$loader" ] && break; done
for path; do
    LD_TRACE_LOADED_OBJECTS=1 "$loader" "$path" 2>&1
    printf '%s\\0' $?
done
"""


@dataclass(frozen=True)
class StagedBuild:
    """A build that is ready to launch on one node."""

    image: str  # what to run
    digest: str  # of the base image
    image_id: str  # equal on all nodes, unless each had to build the image for itself
    mounts: tuple[Mount, ...] = ()
    hashes: tuple[str, ...] = ()  # of each copy of the library, as the container sees it
    version: Optional[str] = None
    commit: Optional[str] = None
    warnings: tuple[str, ...] = ()
    shared: bool = True  # False if the leader could not put the image into the shared cache
    packages: dict[str, str] = field(default_factory=dict, hash=False)  # versions by name


def library_name(site: NodeSite) -> str:
    """Return the name of the collective library that the site's GPUs use."""
    return NCCL if site.gpu_vendor == "nvidia" else RCCL


def stage_build(
    site: NodeSite,
    build: Build,
    folder: Path,
    tools: Path,
    leader: bool,
    variables: Sequence[str] = (),
) -> StagedBuild:
    """Get a build ready on this node, before its first launch.

    The leader goes first and alone: it pins the digest and fills the shared cache.
    `folder` is on local scratch. `variables` are the names that the launch sets.
    """
    if not build.image:
        raise GateError(CauseKind.IMAGE, f"the build {build.label} has no image")
    library = build.library
    name = library.name if library else library_name(site)
    try:
        image = runtime_of(site).hold(build.image, leader)
        found = _survey_image(site, image, name, folder)
        if library and not found.copies:
            raise GateError(CauseKind.LIBRARY, f"{build.image.reference} has no {name} to replace")
        if library:
            seen = _replace_library(site, image, found, library, folder, tools)
        else:
            seen = Replacement((), found.copies, ())
    except OSError as error:
        raise GateError(CauseKind.STORAGE, f"cannot prepare {build.label}: {error}") from error
    unknown = _unknown_variables([*variables, *build.env], seen.copies, found.plugin_variables)
    return StagedBuild(
        image=image.image,
        digest=image.digest,
        image_id=image.image_id,
        mounts=seen.mounts,
        hashes=tuple(copy.sha256 for copy in seen.copies),
        version=_common_value(copy.elf.version for copy in seen.copies),
        commit=_common_value(copy.elf.commit for copy in seen.copies),
        warnings=(*image.warnings, *seen.warnings, *unknown),
        shared=image.shared,
    )


def _common_value(values: Iterable[str | None]) -> str | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def _unknown_variables(
    names: Sequence[str], copies: Sequence[Copy], plugins: Sequence[str]
) -> list[str]:
    """Warn of each RCCL variable that nothing reads. A library holds the names that it reads."""
    if not copies:
        return []
    known = {name for copy in copies for name in copy.elf.variables}.union(plugins)
    warnings = []
    for name in sorted(set(names) - known):
        if name.startswith(("NCCL_", "RCCL_")) and not re.fullmatch(_READ_BY_OTHERS, name):
            near = difflib.get_close_matches(name, known, n=1, cutoff=0.85)
            hint = f"; it has {near[0]}" if near else ""
            warnings.append(f"{name} is set, but the library does not contain that name{hint}")
    return warnings


# Finding the copies of the library in an image.


@dataclass(frozen=True)
class Copy:
    path: str
    sha256: str
    elf: elf.Elf


@dataclass(frozen=True)
class Survey:
    """What an image holds. It is cached as JSON."""

    copies: tuple[Copy, ...]
    stand_ins: tuple[str, ...]  # the file names of the image's releases of STAND_IN
    plugin_variables: tuple[str, ...]


def survey_file(cache: Path, image_id: str, name: str) -> Path:
    """Return where a cache keeps what an image holds of the library with this name."""
    return cache / f"survey-{cache_key(image_id, name, _FIND)}" / "survey.json"


def _survey_image(site: NodeSite, image: HeldImage, name: str, scratch: Path) -> Survey:
    """Find the library's copies in an image. That is slow, so all nodes share the answer."""

    def survey_in(folder: Path) -> Survey:
        file = survey_file(folder, image.image_id, name)
        make_once(
            file.parent, lambda new: save(new / file.name, _search(site, image, name, scratch))
        )
        return load(file, Survey)

    if site.shared_cache:
        with suppress(OSError):  # a cache that cannot be written only costs time
            return survey_in(image_cache(site))
    return survey_in(scratch)


def _search(site: NodeSite, image: HeldImage, name: str, scratch: Path) -> Survey:
    with temporary_folder(scratch) as out:
        run_in_image(site, image.image, ["/bin/sh", "-c", _FIND, "find", name], out)
        copies = [
            Copy(file.with_suffix(".path").read_text(), hash_file(file), described)
            for file in out.glob("*.so")
            if (described := elf.read(file))
        ]
        return Survey(
            copies=tuple(sorted(copies, key=lambda copy: copy.path)),
            stand_ins=_words(out / "stand-ins"),
            plugin_variables=_words(out / "plugin-variables"),
        )


def _words(file: Path) -> tuple[str, ...]:
    return tuple(sorted(set(file.read_text().split())))


# Patching the build's library to fit each copy, and mounting it there.


@dataclass(frozen=True)
class Replacement:
    """The mounts that swap the library in, and the copies that a container then sees."""

    mounts: tuple[Mount, ...]
    copies: tuple[Copy, ...]
    warnings: tuple[str, ...]


def _replace_library(
    site: NodeSite, image: HeldImage, found: Survey, library: Library, scratch: Path, tools: Path
) -> Replacement:
    """Make and check the replacements, once for each image and library on this node."""

    def fill(draft: Path) -> None:
        made = make_replacement(found, library, draft, tools)
        lacking = _check_dependencies(site, image, found, _mounts_in(draft, made.mounts), scratch)
        save(draft / "made.json", replace(made, warnings=made.warnings + lacking))

    name = f"library-{cache_key(image.image_id, Path(library.folder).name)}"
    entry = make_once(scratch / name, fill)
    made = load(entry / "made.json", Replacement)
    return replace(made, mounts=_mounts_in(entry, made.mounts))


def _mounts_in(folder: Path, mounts: tuple[Mount, ...]) -> tuple[Mount, ...]:
    return tuple(replace(mount, source=str(folder / mount.source)) for mount in mounts)


def make_replacement(found: Survey, library: Library, folder: Path, tools: Path) -> Replacement:
    """Write a patched library for each copy into `folder`, to which the mounts are relative."""
    source = Path(library.folder, library.file)
    built = elf.read(source)
    if not built or hash_file(source) != library.sha256:
        raise GateError(CauseKind.LIBRARY, f"{source} is no longer the library that was planned")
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
        _patch_library(file, built, copy.elf, renamed, tools / "patchelf")
        copies.append(Copy(copy.path, hash_file(file), built))
        sources[copy.path] = file.name
        # File by file, since the image's other libraries keep their kernels there too.
        beside = posixpath.normpath(f"{copy.path}/../../{KPACK}")
        sources.update({f"{beside}/{file.name}": file.name for file in kernels})
    mounts = tuple(Mount(name, target, read_only=True) for target, name in sources.items())
    return Replacement(mounts, tuple(copies), tuple(sorted(warnings)))


def _stand_ins(built: elf.Elf, copy: Copy, found: Survey) -> list[tuple[str, str]]:
    """Return each release that the build wants and the image lacks, with the one to use."""
    release = re.compile(rf"{re.escape(STAND_IN)}\.\d+")
    offered = list(filter(release.fullmatch, (*copy.elf.needed, *reversed(found.stand_ins))))
    wanted = filter(release.fullmatch, built.needed)
    return [(name, offered[0]) for name in wanted if offered and name not in offered]


def _patch_library(
    file: Path, built: elf.Elf, old: elf.Elf, renamed: list[tuple[str, str]], patchelf: Path
) -> None:
    """Give the file the search path of the copy that it replaces, and rename its dependencies."""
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
        done = run_command([str(patchelf), *edit, str(file)], timeout=600)
        require_success(done, CauseKind.LIBRARY, f"patchelf {edit[0]} fails on the build's library")
    fitted = elf.read(file)
    if not fitted or (fitted.search_kind, fitted.search_path) != search:
        reason = f"patchelf did not give the library the search path {search}"
        raise GateError(CauseKind.LIBRARY, reason)


def _check_dependencies(
    site: NodeSite, image: HeldImage, found: Survey, mounts: tuple[Mount, ...], scratch: Path
) -> tuple[str, ...]:
    """Refuse a replacement that lacks a dependency which the copy had; return lesser warnings."""
    paths = [copy.path for copy in found.copies]

    def trace(mounts: Sequence[Mount]) -> list[str]:
        """Ask the image's own loader what it finds for each of the paths."""
        command = ["/bin/sh", "-c", _TRACE, "trace", *paths]
        with temporary_folder(scratch) as out:
            return run_in_image(site, image.image, command, out, mounts).split("\0")[:-1]

    warnings = []
    for copy, before, after in zip(found.copies, trace(()), trace(mounts)):
        path = copy.path
        if dropped := _find_dropped(copy, after):
            warnings.append(
                f"the build does not load {', '.join(dropped)}, as the image's library does: "
                "a program that counts on that, as PyTorch may, fails with an undefined symbol"
            )
        never_found, found_before = _find_missing(before), re.findall(r"(\S+) => /", before)
        lost = sorted(_find_missing(after) - never_found)
        if not lost:
            continue
        message = f"in place of {path} the build needs {', '.join(lost)}, which is not found there"
        # A copy that never resolved alone counts on what its program has loaded before it.
        if not never_found or set(lost) & set(found_before):
            raise GateError(CauseKind.LIBRARY, message)
        warnings.append(message)
    return tuple(dict.fromkeys(warnings))


def _find_dropped(copy: Copy, trace: str) -> list[str]:
    """Return the copy's dependencies of which its replacement loads no release, even indirectly."""
    loaded = {name.partition(".so")[0] for name in re.findall(r"(\S+) => ", trace)}
    needed = [name for name in copy.elf.needed if not re.fullmatch(_ALWAYS_THERE, name)]
    # A trace with no library at all has failed, and shows nothing.
    return [name for name in needed if loaded and name.partition(".so")[0] not in loaded]


def _find_missing(trace: str) -> set[str]:
    """Return what a trace lacks: libraries, versions of their symbols, or the loader's words."""
    text, _, status = trace.rpartition("\n")
    missing = re.findall(r"(\S+) => not found", text)
    missing += re.findall(r": version `(\S+)' not found", text)
    if status != "0" and not missing:
        missing = [f"a file that the loader accepts ({text.strip() or f'status {status}'})"]
    return set(missing)
