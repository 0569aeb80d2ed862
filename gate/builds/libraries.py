"""Finds the library that `lib:PATH` names, and keeps it by its hash, with its kernels."""

import hashlib
import os
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Self

from gate.builds.patterns import find_newest
from gate.builds.spec import BuildSpec, by_hash, missing_build, spec_error
from gate.containers import elf
from gate.containers.library_swap import KPACK, NCCL, RCCL, library_name
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.files import hash_file, make_once, write_bytes
from gate.core.plan import Library, NodeSite

KEPT_FILE = f"lib/{RCCL}"  # NCCL too is kept under this name: its soname says what it is
_NAMES = (RCCL, NCCL)
# What an archive may unpack to. There is room for a whole ROCm tree.
_MOST_ENTRIES, _MOST_BYTES, _MOST_KEPT_BYTES = 200_000, 64 << 30, 16 << 30
_LONGEST_HEADER = 1 << 20
_EXTENDED_HEADERS = (b"L", b"K", b"x", b"X", b"g")  # GNU's long names, and pax's


def find_library(
    spec: BuildSpec, home: Path, base: Path, store: bool, site: NodeSite | None = None
) -> tuple[Library, float]:
    """Return the spec's library and when it was built. With `store`, copy it into `home`."""
    usual = library_name(site) if site else RCCL
    library, made = _find(spec, usual, home, base, store)
    if site and site.gpu_vendor and library.name != usual:
        cause = f"{spec.library} is a {library.name}, and the cluster's GPUs use {usual}"
        raise spec_error(cause, f"name a {usual}, or another cluster")
    return library, made


def _find(
    spec: BuildSpec, usual: str, home: Path, base: Path, store: bool
) -> tuple[Library, float]:
    """Find a library of either name. The `usual` one is taken where a build has both."""
    text, libraries = spec.library or "", home.absolute() / "libraries"
    try:
        if spec.library_hash is not None:
            return _find_by_hash(spec.library_hash, usual, libraries)
        path = find_newest(text, base)
        if not path.name.endswith(".tar.zst"):
            file = _library_in(path, path, usual) if path.is_dir() else path
            return _keep(file, path, usual, libraries, store)
        with tempfile.TemporaryDirectory(prefix="gate-build-") as unpacked:
            _unpack(path, Path(unpacked))
            file = _library_in(Path(unpacked), path, usual)
            library, made = _keep(file, path, usual, libraries, store)
            # A reproducible archive dates its files to 1970 or 1980.
            return library, made if made > 1e9 else path.stat().st_mtime
    except OSError as error:
        raise GateError(CauseKind.STORAGE, f"cannot keep the library {text}: {error}") from error


def _find_by_hash(digits: str, usual: str, libraries: Path) -> tuple[Library, float]:
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise spec_error(f"{by_hash(digits)} is not a hash", "give all 64 digits")
    file = libraries / digits / KEPT_FILE
    if not file.is_file():
        cause = f"no library {digits} is kept in {libraries}"
        raise missing_build(cause, "give it by its path again")
    library, made = _keep(file, file, usual, libraries, store=False)
    if Path(library.folder).name != digits:
        cause = f"{libraries / digits} is damaged"
        raise missing_build(cause, "remove it, and give the library by its path")
    return library, made


def _unpack(archive: Path, folder: Path) -> None:
    """Extract the libraries and kernels: only plain files, and never outside `folder`."""
    import zstandard

    try:
        with (
            archive.open("rb") as file,
            zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True) as stream,
            tarfile.open(fileobj=stream, mode="r|", tarinfo=_Header) as tar,
        ):
            for member in _wanted_members(tar):
                _extract(tar, member, folder)
    except _TooLarge as error:
        fix = f"pack only the library and its {KPACK} folder, or unpack it and name the folder"
        raise spec_error(f"{archive} is not unpacked: it has {error}", fix) from error
    except (tarfile.TarError, zstandard.ZstdError, RecursionError) as error:
        raise spec_error(f"cannot unpack {archive}: {error}", "fetch or pack it again") from error


class _TooLarge(Exception):
    """An archive is beyond a limit."""


class _Header(tarfile.TarInfo):
    """Refuses an overlong name or attribute, which tarfile would read into memory whole."""

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> Self:
        header = super().frombuf(buf, encoding, errors)
        if header.type in _EXTENDED_HEADERS and header.size > _LONGEST_HEADER:
            raise _TooLarge(f"a header of more than {_LONGEST_HEADER >> 20} MiB")
        return header


def _wanted_members(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """Yield the libraries and kernels. The limits go by the headers, before any data is read."""
    total = kept = 0
    for count, member in enumerate(tar, 1):
        name = Path(member.name)
        wanted = member.isfile() and (name.name.startswith(_NAMES) or name.parent.name == KPACK)
        total, kept = total + member.size, kept + wanted * member.size
        if count > _MOST_ENTRIES:
            raise _TooLarge(f"more than {_MOST_ENTRIES:,} entries")
        if kept > _MOST_KEPT_BYTES:
            raise _TooLarge(f"more than {_MOST_KEPT_BYTES >> 30} GiB of libraries and kernels")
        if total > _MOST_BYTES:
            raise _TooLarge(f"more than {_MOST_BYTES >> 30} GiB in all")
        if wanted:
            yield member


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    # Python 3.11 has tarfile's filters only from 3.11.4.
    if ".." in Path(member.name).parts:
        raise tarfile.TarError(f"{member.name} leads out of the archive")
    member.name = member.name.lstrip("/")
    tar.extraction_filter = lambda checked, _: checked
    tar.extract(member, folder, set_attrs=False)
    os.utime(folder / member.name, (member.mtime, member.mtime))


def _library_in(folder: Path, origin: Path, usual: str) -> Path:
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
    file: Path, origin: Path, usual: str, libraries: Path, store: bool
) -> tuple[Library, float]:
    """Check and hash a library with its kernels, and with `store` copy them to `libraries`."""
    facts = elf.read(file)
    if not facts:
        where = "" if file == origin else f"{file.name} in "
        cause = f"{where}{origin} is not a whole 64-bit ELF shared library"
        raise spec_error(cause, f"name a {usual}, or a folder or .tar.zst that holds one")
    kernels = _kernels(file) if facts.uses_kpack else []
    if facts.uses_kpack and not kernels:
        cause = f"{origin} loads its kernels from ../{KPACK} and has none, so the image's would run"
        raise spec_error(cause, f"keep the build's {KPACK} folder beside its lib folder")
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
    target.chmod(0o755)
