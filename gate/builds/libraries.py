"""Finds the library that `lib:` names, and keeps it by its hash, with its kernels."""

import hashlib
import os
import re
import shutil
import tempfile
from importlib import metadata
from pathlib import Path

from gate.builds.archives import is_archive, unpack
from gate.builds.patterns import find_newest
from gate.builds.spec import BuildSpec, by_hash, missing_build, spec_error
from gate.builds.urls import Downloads, hide_signature, is_url
from gate.containers import elf
from gate.containers.library_swap import KPACK, NCCL, RCCL, library_name
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.files import cache_key, hash_file, make_once, write_bytes
from gate.core.plan import Library, NodeSite
from gate.core.team import share

KEPT_FILE = f"lib/{RCCL}"  # NCCL too is kept under this name: its soname says what it is
_NAMES = (RCCL, NCCL)


def find_library(
    spec: BuildSpec,
    home: Path,
    base: Path,
    store: bool,
    site: NodeSite | None = None,
    downloads: Downloads | None = None,
) -> tuple[Library, float]:
    """Return the spec's library and when it was built. With `store`, copy it into `home`."""
    usual = library_name(site) if site else RCCL  # which is taken where a build has both
    text, libraries = spec.library or "", home.absolute() / "libraries"
    shown = spec.public.library
    try:
        if spec.library_hash is not None:
            library, made = _find_by_hash(spec.library_hash, usual, libraries)
        elif is_url(text):
            library, made = _fetch(text, downloads or Downloads(), usual, libraries, store)
        else:
            path = find_newest(text, base)
            library, made = _read(path, str(path), usual, libraries, store)
    except OSError as error:
        raise GateError(CauseKind.STORAGE, f"cannot keep the library {shown}: {error}") from error
    if site and site.gpu_vendor and library.name != usual:
        cause = f"{shown} is a {library.name}, and the cluster's GPUs use {usual}"
        raise spec_error(cause, f"name a {usual}, or another cluster")
    return library, made


def stand_in_for(spec: BuildSpec, home: Path, site: NodeSite) -> Library:
    """Return what a preview shows for a library that is not downloaded."""
    name = f"<{cache_key(spec.library)[:10]}>"
    return Library(library_name(site), str(home / "libraries" / name), KEPT_FILE, name)


def _fetch(
    url: str, downloads: Downloads, usual: str, libraries: Path, store: bool
) -> tuple[Library, float]:
    from gate.builds.downloads import download  # late, as HTTP's modules are slow to import

    if url not in downloads.found:
        with tempfile.TemporaryDirectory(prefix="gate-build-") as folder:
            download(url, downloads.tokens, file := Path(folder, "download"))
            downloads.found[url] = _read(file, hide_signature(url), usual, libraries, store)
    return downloads.found[url]


def _read(
    path: Path, origin: str, usual: str, libraries: Path, store: bool
) -> tuple[Library, float]:
    """Take the library from a file, a folder or an archive. `origin` is what the user named."""
    if path.is_dir():
        return _keep(_library_in(path, origin, usual), origin, usual, libraries, store, inside=True)
    if not is_archive(path):
        return _keep(path, origin, usual, libraries, store)
    with tempfile.TemporaryDirectory(prefix="gate-build-") as unpacked:
        unpack(path, Path(unpacked), origin)
        library, made = _read(Path(unpacked), origin, usual, libraries, store)
    # A reproducible archive dates its files to 1970 or 1980.
    return library, made if made > 1e9 else path.stat().st_mtime


def _find_by_hash(digits: str, usual: str, libraries: Path) -> tuple[Library, float]:
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise spec_error(f"{by_hash(digits)} is not a hash", "give all 64 digits")
    file = libraries / digits / KEPT_FILE
    if not file.is_file():
        cause = f"no library {digits} is kept in {libraries}"
        raise missing_build(cause, "give it by its path again")
    library, made = _keep(file, str(file), usual, libraries, store=False)
    if Path(library.folder).name != digits:
        cause = f"{libraries / digits} is damaged"
        raise missing_build(cause, "remove it, and give the library by its path")
    return library, made


def _library_in(folder: Path, origin: str, usual: str) -> Path:
    """Return the one library in a folder. `origin` is what the user named."""
    found = {name: _files_named(folder, name) for name in _NAMES}
    named = found[usual] or set().union(*found.values())
    if not named:
        cause = f"{origin} holds no {usual}"
        raise missing_build(cause, "name the build's library, folder or archive")
    # Copying a folder often turns the library's links into equal files.
    if len({hash_file(path) for path in named}) > 1:
        names = ", ".join(sorted(os.path.relpath(path, folder) for path in named))
        raise spec_error(f"{origin} holds libraries that differ: {names}", "name one of them")
    return min(named, key=lambda path: (not _kernels(path), path))


def _files_named(folder: Path, name: str) -> set[Path]:
    return {
        path.resolve()
        for path in folder.rglob(f"{name}*")
        if re.fullmatch(r"[.\d]*", path.name.removeprefix(name)) and path.is_file()
    }


def _kernels(library: Path) -> list[Path]:
    """Return the library's kernel files, less other libraries' in a whole ROCm tree."""
    files = sorted(path for path in (library.parent.parent / KPACK).glob("*") if path.is_file())
    return [path for path in files if "rccl" in path.name] or files


def _keep(
    file: Path, origin: str, usual: str, libraries: Path, store: bool, inside: bool = False
) -> tuple[Library, float]:
    """Check and hash a library with its kernels, and with `store` copy them to `libraries`."""
    facts = elf.read(file)
    if not facts:
        where = f"{file.name} in " if inside else ""
        cause = f"{where}{origin} is not a whole 64-bit ELF shared library"
        raise spec_error(cause, f"name a {usual}, or a folder, zip or tarball that holds one")
    kernels = _kernels(file) if facts.uses_kpack else []
    if facts.uses_kpack and not kernels:
        cause = f"{origin} loads its kernels from ../{KPACK} and has none, so the image's would run"
        fix = (
            f"keep the build's {KPACK} folder beside its lib folder; "
            "GitHub's upload-artifact leaves it out without `include-hidden-files: true`"
        )
        raise spec_error(cause, fix)
    # The file may have been renamed; programs ask for it by its soname.
    own = next(filter(facts.soname.startswith, _NAMES), usual)
    files = {KEPT_FILE: file} | {f"{KPACK}/{path.name}": path for path in kernels}
    hashes = {name: hash_file(path) for name, path in files.items()}
    key = hashlib.sha256(repr(hashes).encode()).hexdigest() if kernels else hashes[KEPT_FILE]
    if store:
        make_once(libraries / key, lambda draft: _copy(files, hashes, draft))
    library = Library(
        own, str(libraries / key), KEPT_FILE, hashes[KEPT_FILE], facts.version, facts.commit
    )
    return library, file.stat().st_mtime


def _copy(files: dict[str, Path], hashes: dict[str, str], folder: Path) -> None:
    for name, path in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copy2(path, folder / name)
        if hash_file(folder / name) != hashes[name]:
            reason = f"{path} changed while it was read: is it still being built?"
            raise GateError(CauseKind.STORAGE, reason)


def install_tools(folder: Path) -> None:
    """Put the PyPI package's static patchelf, which nodes may lack, into a folder that all see."""
    try:
        files = metadata.files("patchelf") or []
        content = next(file for file in files if file.name == "patchelf").read_binary()
    except (metadata.PackageNotFoundError, StopIteration, OSError) as error:
        raise GateError(CauseKind.LIBRARY, "patchelf is missing: install the gate again") from error
    folder.mkdir(parents=True, exist_ok=True)
    target = folder / "patchelf"
    if not target.is_file() or target.read_bytes() != content:
        write_bytes(target, content)
    if not os.access(target, os.X_OK):  # only its owner may change a teammate's copy
        target.chmod(0o755)
        share(target)
