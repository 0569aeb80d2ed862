"""Unpacks the libraries and kernels of a zip or a tarball, which is known by its content."""

import bz2
import errno
import gzip
import io
import lzma
import os
import re
import shutil
import stat
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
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
_OPENERS: dict[bytes, Callable[[Path], io.BufferedIOBase]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7": lzma.open,
    b"BZ": bz2.open,
}
# RuntimeError is zipfile's for a password or an unknown compression.
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(EOFError, RuntimeError, ValueError, OverflowError, OSError),
)
# Bad data, a bad offset and names that no folder can hold. Any other OSError is the disk's.
_DAMAGE_ERRNOS = (None, errno.EINVAL, errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG)


def is_archive(file: Path) -> bool:
    return file.name.endswith(".tar.zst") or _starts_archive(_read_head(file))


def _read_head(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(_HEAD_BYTES)


def _starts_archive(head: bytes) -> bool:
    return any(magic.match(head) for magic in (_ZIP, _ZSTD, _TAR))


def unpack(archive: Path, folder: Path, shown: str) -> None:
    """Extract the libraries and kernels: only plain files, and never outside `folder`.

    The archives in a zip are unpacked too, since GitHub zips whatever is uploaded.
    `shown` is the archive's name in errors.
    """
    import zstandard

    try:
        _Unpacker().unpack(archive, folder, nested=False)
    except _TooLarge as error:
        fix = f"pack only the library and its {KPACK} folder, or unpack it and name the folder"
        raise spec_error(f"{shown} is not unpacked: it has {error}", fix) from error
    except _Unfit as error:
        cause, fix = error.args
        raise spec_error(f"{shown} holds {cause}", fix) from error
    except (*_DAMAGE, zstandard.ZstdError) as error:
        if isinstance(error, OSError) and error.errno not in _DAMAGE_ERRNOS:
            raise
        reason = str(error).splitlines()[0] if str(error) else "it is damaged"
        raise spec_error(f"cannot unpack {shown}: {reason}", "fetch or pack it again") from error


class _TooLarge(Exception):
    """An archive is beyond a limit."""


class _Unfit(Exception):
    """A sound archive cannot be used. The arguments are what it holds, and what to do."""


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
        if _is_compressed_file(archive):
            raise _Unfit(
                "a compressed file that is no tarball", "decompress it, or pack it with tar"
            )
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
            chosen = (e for e in files if e in wanted or (not nested and _is_packed(bundle, e)))
            for each in _drop_copies(chosen, folder):
                file = _extract(bundle, each, folder)
                if each not in wanted:
                    self._unpack_inner(file)

    def _unpack_inner(self, archive: Path) -> None:
        """Replace an archive with a folder of its name. A compressed log is only removed."""
        moved = archive.rename(archive.with_name(f".{archive.name}.packed"))
        if _is_library(archive.stem) or not _is_compressed_file(moved):
            self.unpack(moved, archive, nested=True)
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


def _is_compressed_file(file: Path) -> bool:
    """Tell a single compressed file from an archive."""
    import zstandard

    head = _read_head(file)
    if _ZSTD.match(head):
        with zstandard.ZstdDecompressor().stream_reader(
            file.open("rb"), read_across_frames=True
        ) as stream:
            if not (head := stream.read(_HEAD_BYTES)):  # unlike the others, it raises no error
                raise EOFError("it is cut short")
    elif opener := _OPENERS.get(head[:2]):
        with opener(file) as content:
            head = content.read(_HEAD_BYTES)
    else:
        return False
    return not (head[257:].startswith(b"ustar") or tarfile.is_tarfile(io.BytesIO(head)))


def _is_library(name: str) -> bool:
    return bool(re.fullmatch(rf"(?:{RCCL}|{NCCL})[.\d]*", Path(name).name))


def _is_wanted(name: str) -> bool:
    return _is_library(name) or Path(name).parent.name == KPACK


def _is_plain_file(entry: zipfile.ZipInfo) -> bool:
    """Tell a file from a folder or a link. A link without its mode is a file of a few bytes."""
    is_link = stat.S_ISLNK(entry.external_attr >> 16)
    was_link = _is_library(entry.filename) and entry.file_size < _HEAD_BYTES
    return not (entry.is_dir() or is_link or was_link)


def _is_packed(bundle: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bool:
    with bundle.open(entry) as content:
        return _starts_archive(content.read(_HEAD_BYTES))


def _drop_copies(entries: Iterable[zipfile.ZipInfo], folder: Path) -> Iterable[zipfile.ZipInfo]:
    """Return one entry for each name. A zip may repeat a name, and does not say which counts."""
    by_target: dict[Path, zipfile.ZipInfo] = {}
    for entry in entries:
        if by_target.setdefault(_target(folder, entry.filename), entry).CRC != entry.CRC:
            raise _Unfit(f"libraries that differ: {entry.filename} twice", "pack one of them")
    return by_target.values()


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
