"""Reads a shared library's dependencies, search path, version and variables."""

from __future__ import annotations

import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Optional

_HEADER = struct.Struct("<6s10xH22xQ12xHH")  # magic, type, and where the sections are listed
_SECTION = struct.Struct("<I20xQQ24x")  # name, offset, size
_MAGIC, _SHARED = b"\x7fELF\x02\x01", 3
_NEEDED, _SONAME, _RPATH, _RUNPATH = 1, 14, 15, 29

VARIABLE = r"[NR]CCL_[A-Z0-9_]+"


@dataclass(frozen=True)
class Elf:
    needed: tuple[str, ...]
    search_kind: Optional[str]  # "RPATH", "RUNPATH" or None
    search_path: str
    uses_kpack: bool
    version: Optional[str]
    commit: Optional[str]
    variables: tuple[str, ...]
    soname: str = ""


def read(path: Path) -> Elf | None:
    """Describe a shared library. Return None for anything but a whole 64-bit one."""
    try:
        with path.open("rb") as file:
            return _describe(file)
    except (struct.error, LookupError, ValueError, OverflowError):
        return None


def _describe(file: BinaryIO) -> Elf | None:
    length = file.seek(0, 2)

    def part(offset: int, size: int) -> bytes:
        if offset + size > length:
            raise ValueError("the file is cut short")
        file.seek(offset)
        return file.read(size)

    magic, kind, table, count, names_at = _HEADER.unpack(part(0, _HEADER.size))
    if (magic, kind) != (_MAGIC, _SHARED):
        return None
    listed = list(_SECTION.iter_unpack(part(table, count * _SECTION.size)))
    names = part(*listed[names_at][1:])
    sections = {_string(names, name): (offset, size) for name, offset, size in listed}
    strings = part(*sections[".dynstr"])
    dynamic = list(struct.iter_unpack("<qQ", part(*sections[".dynamic"])))
    paths = {tag: _string(strings, at) for tag, at in dynamic if tag in (_RPATH, _RUNPATH)}
    text = part(*sections.get(".rodata", (0, 0))).decode("latin-1")
    return Elf(
        needed=tuple(_string(strings, at) for tag, at in dynamic if tag == _NEEDED),
        # The loader ignores RPATH beside RUNPATH.
        search_kind="RUNPATH" if _RUNPATH in paths else "RPATH" if paths else None,
        search_path=paths.get(_RUNPATH, paths.get(_RPATH, "")),
        uses_kpack=".rocm_kpack_ref" in sections,
        version=_sole_match(r"RCCL version *:? *(\d+\.\d+\.\d+)", text)
        or _sole_match(r"NCCL version (\d+\.\d+\.\d+)\S*\+cuda", text)
        or _sole_match(r"\0(2\.\d+\.\d+)(?=\0)", f"\0{text}"),
        commit=_sole_match(r"\0([\w./-]{1,200}:[0-9a-f]{7,40}\+?)(?=\0)", f"\0{text}"),
        variables=tuple(sorted(set(re.findall(VARIABLE, text)))),
        soname=next((_string(strings, at) for tag, at in dynamic if tag == _SONAME), ""),
    )


def _string(table: bytes, offset: int) -> str:
    return table[offset : table.index(b"\0", offset)].decode()


def _sole_match(pattern: str, text: str) -> str | None:
    """Return the match if there is just one: a guess would make a right banner look wrong."""
    found = set(re.findall(pattern, text, re.ASCII))
    return found.pop() if len(found) == 1 else None
