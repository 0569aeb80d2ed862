"""Unpacks the libraries and kernels of a zip or a tarball, which is known by its content."""

import lzma
import os
import re
import shutil
import stat
import tarfile
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from gzip import BadGzipFile
from pathlib import Path
from typing import IO, Self

from gate.builds.spec import spec_error
from gate.containers.library_swap import KPACK, NCCL, RCCL

# What an archive may unpack to. There is room for a whole ROCm tree.
_MOST_ENTRIES, MOST_BYTES, _MOST_KEPT_BYTES = 200_000, 64 << 30, 16 << 30
_LONGEST_HEADER = 1 << 20
_EXTENDED_HEADERS = (b"L", b"K", b"x", b"X", b"g")  # GNU's long names, and pax's
_HEAD_BYTES = 512
_ZIP = re.compile(rb"PK(?:\x03\x04|\x05\x06)")
_ZSTD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")  # pzstd starts with the second
_TAR = re.compile(rb"\x1f\x8b|\xfd7zXZ|BZh|(?!\x7fELF).{257}ustar", re.DOTALL)
# RuntimeError is zipfile's for a password or an unknown compression.
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, BadGzipFile, zlib.error, lzma.LZMAError),
    *(EOFError, RuntimeError),
)


def is_archive(file: Path) -> bool:
    return file.name.endswith(".tar.zst") or _starts_archive(_read_head(file))


def _read_head(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(_HEAD_BYTES)


def _starts_archive(head: bytes) -> bool:
    return any(magic.match(head) for magic in (_ZIP, _ZSTD, _TAR))


def unpack(archive: Path, folder: Path, shown: str) -> None:
    """Extract the libraries and kernels: only plain files, and never outside `folder`.

    A zip with no library stands for the archives in it, since GitHub zips whatever is uploaded.
    `shown` is the archive's name in errors.
    """
    import zstandard

    try:
        _Unpacker().unpack(archive, folder, nested=False)
    except _TooLarge as error:
        fix = f"pack only the library and its {KPACK} folder, or unpack it and name the folder"
        raise spec_error(f"{shown} is not unpacked: it has {error}", fix) from error
    except (*_DAMAGE, zstandard.ZstdError) as error:
        reason = str(error).splitlines()[0] if str(error) else "it is damaged"
        raise spec_error(f"cannot unpack {shown}: {reason}", "fetch or pack it again") from error


class _TooLarge(Exception):
    """An archive is beyond a limit."""


@dataclass
class _Unpacker:
    """Holds an archive, with those in it, to the limits. They go by headers, before any data."""

    entries: int = 0
    total: int = 0
    kept: int = 0

    def unpack(self, archive: Path, folder: Path, nested: bool) -> None:
        if _ZIP.match(_read_head(archive)):
            self._unzip(archive, folder, nested)
            return
        with _open_tar(archive) as tar:
            for member in tar:
                wanted = member.isfile() and _is_wanted(member.name)
                self._count(member.size, wanted)
                if wanted and (content := tar.extractfile(member)):
                    _write(content, _target(folder, member.name), member.mtime)

    def _unzip(self, archive: Path, folder: Path, nested: bool) -> None:
        with zipfile.ZipFile(archive) as bundle:
            files = [each for each in bundle.infolist() if _is_plain_file(each)]
            wanted = {each for each in files if _is_wanted(each.filename)}
            for each in bundle.infolist():
                self._count(each.file_size, each in wanted)
            for each in wanted:
                _extract(bundle, each, folder)
            if nested or any(_is_library(each.filename) for each in wanted):
                return
            for each in files:
                with bundle.open(each) as content:
                    head = content.read(_HEAD_BYTES)
                if _starts_archive(head):
                    self._unpack_inner(_extract(bundle, each, folder), len(files) == 1)

    def _unpack_inner(self, archive: Path, is_alone: bool) -> None:
        """Replace an archive with a folder of its name. Beside others, it may be a packed log."""
        moved = archive.rename(archive.with_name(f".{archive.name}.packed"))
        try:
            self.unpack(moved, archive, nested=True)
        except tarfile.ReadError:
            if is_alone or archive.exists():
                raise
        moved.unlink()

    def _count(self, size: int, wanted: bool) -> None:
        self.entries += 1
        self.total += size
        self.kept += size if wanted else 0
        if self.entries > _MOST_ENTRIES:
            raise _TooLarge(f"more than {_MOST_ENTRIES:,} entries")
        if self.kept > _MOST_KEPT_BYTES:
            raise _TooLarge(f"more than {_MOST_KEPT_BYTES >> 30} GiB of libraries and kernels")
        if self.total > MOST_BYTES:
            raise _TooLarge(f"more than {MOST_BYTES >> 30} GiB in all")


class _Header(tarfile.TarInfo):
    """Refuses an overlong name or attribute, which tarfile would read into memory whole."""

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> Self:
        header = super().frombuf(buf, encoding, errors)
        if header.type in _EXTENDED_HEADERS and header.size > _LONGEST_HEADER:
            raise _TooLarge(f"a header of more than {_LONGEST_HEADER >> 20} MiB")
        return header


@contextmanager
def _open_tar(archive: Path) -> Iterator[tarfile.TarFile]:
    import zstandard

    if not _ZSTD.match(_read_head(archive)):
        with tarfile.open(archive, tarinfo=_Header) as tar:
            yield tar
        return
    with (
        archive.open("rb") as file,
        zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True) as stream,
        tarfile.open(fileobj=stream, mode="r|", tarinfo=_Header) as tar,
    ):
        yield tar


def _is_library(name: str) -> bool:
    return bool(re.fullmatch(rf"(?:{RCCL}|{NCCL})[.\d]*", Path(name).name))


def _is_wanted(name: str) -> bool:
    return _is_library(name) or Path(name).parent.name == KPACK


def _is_plain_file(entry: zipfile.ZipInfo) -> bool:
    """Tell a file from a folder or a link. A link without its mode is a file of a few bytes."""
    is_link = stat.S_ISLNK(entry.external_attr >> 16)
    was_link = _is_library(entry.filename) and entry.file_size < _HEAD_BYTES
    return not (entry.is_dir() or is_link or was_link)


def _extract(bundle: zipfile.ZipFile, entry: zipfile.ZipInfo, folder: Path) -> Path:
    target = _target(folder, entry.filename)
    with bundle.open(entry) as content:
        _write(content, target, time.mktime((*entry.date_time, 0, 0, -1)))
    return target


def _target(folder: Path, name: str) -> Path:
    if ".." in Path(name).parts:
        raise tarfile.TarError(f"{name} leads out of the archive")
    return folder / name.lstrip("/")


def _write(content: IO[bytes], target: Path, made: float) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        shutil.copyfileobj(content, file)
    os.utime(target, (made, made))
