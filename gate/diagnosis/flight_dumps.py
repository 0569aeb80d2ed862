"""Reads a dump of PyTorch's flight recorder, JSON or a pickle, and keeps what a hang needs."""

from __future__ import annotations

import io
import json
import math
import pickle
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn, Optional

from gate.core.errors import InputError
from gate.diagnosis.traces.names import element_bytes, name_collective
from gate.logs.base import read_chunks

_PICKLE = b"\x80"
_KEYS = re.compile(rb"pg_config|pg_status|collective_seq_id")
_PEER = re.compile(r"\d+(?:->|<-)(\d+)")  # by its place in the group
_RANK = re.compile(r"(\d+)(?:\.[a-z]+)*$")


@dataclass(frozen=True)
class Group:
    description: str = ""
    ranks: tuple[int, ...] = ()  # empty under gloo


@dataclass(frozen=True)
class Operation:
    """A collective, or a send or receive, that a rank has begun and not finished."""

    group: str
    number: int  # among the group's collectives, or among the rank's sends and receives in it
    name: str
    bytes: Optional[int] = None
    peers: tuple[int, ...] = ()  # of the sends and receives that were begun together
    is_p2p: bool = False


@dataclass(frozen=True)
class RankDump:
    """What one rank was doing."""

    rank: int
    node: Optional[str] = None
    groups: dict[str, Group] = field(default_factory=dict)
    latest: dict[str, int] = field(default_factory=dict)  # by group, the last collective's number
    pending: tuple[Operation, ...] = ()  # oldest first
    is_silent: bool = False  # it wrote no dump
    problem: Optional[str] = None  # why its dump cannot be read


class _PlainData(pickle.Unpickler):
    """Loads lists, dictionaries and numbers. A pickle that names a class could run any code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it names {module}.{name}, and only plain data is loaded")


def is_dump(file: Path) -> bool:
    """Tell by its content whether a file is a flight recorder's dump."""
    with suppress(InputError):
        head = next(read_chunks(file), b"").removeprefix(b"\xef\xbb\xbf").lstrip()
        is_data = head.startswith((_PICKLE, b"{")) and b"traceEvents" not in head
        return is_data and b"entries" in head and _KEYS.search(head) is not None
    return False


def rank_in_name(file: Path) -> int | None:
    """Return the rank that PyTorch appends to a dump's name. The dump itself does not hold it."""
    match = _RANK.search(file.name)
    return int(match[1]) if match else None


def read_dump(file: Path, rank: int, node: str | None = None) -> RankDump:
    """Read and reduce a dump. One that is damaged gives a record with its `problem`."""
    try:
        content = b"".join(read_chunks(file))
        is_pickle = content.startswith(_PICKLE)
        dump = _PlainData(io.BytesIO(content)).load() if is_pickle else json.loads(content)
        return _reduce(dump, rank, node)
    except Exception as error:  # noqa: BLE001  # a damaged pickle can raise nearly anything
        return RankDump(rank, node, problem=str(error) or type(error).__name__)


def _reduce(dump: dict[str, Any], rank: int, node: str | None) -> RankDump:
    groups = {
        str(name): Group(each.get("desc", ""), tuple(map(int, re.findall(r"\d+", str(members)))))
        for name, each in (dump.get("pg_config") or {}).items()
        if name and (members := each.get("ranks"))
    }
    entries = dump.get("entries") or []
    latest: dict[str, int] = {}
    for entry in entries:
        name, description = map(str, entry["process_group"])
        groups.setdefault(name, Group(description))
        latest[name] = max(latest.get(name, 0), _number(entry, "collective_seq_id"))
    pending: dict[tuple[str, bool, int], list[dict[str, Any]]] = {}
    finished = {_batch_of(entry) for entry in entries if _is_finished(entry, dump)}
    for entry in entries:
        # Of calls that were coalesced, only the entry for all of them is ever marked as finished.
        if (batch := _batch_of(entry)) not in finished:
            pending.setdefault(batch, []).append(entry)
    operations = [_describe(*batch, own, groups[batch[0]]) for batch, own in pending.items()]
    return RankDump(rank, node, groups, latest, tuple(operations))


def _number(entry: dict[str, Any], key: str) -> int:
    return int(entry[key] if key in entry else entry["seq_id"])  # the one counter until PyTorch 2.3


def _batch_of(entry: dict[str, Any]) -> tuple[str, bool, int]:
    is_p2p = bool(entry.get("is_p2p"))
    number = _number(entry, "p2p_seq_id" if is_p2p else "collective_seq_id")
    return str(entry["process_group"][0]), is_p2p, number


def _is_finished(entry: dict[str, Any], dump: dict[str, Any]) -> bool:
    if entry.get("retired") or entry.get("state") == "completed":
        return True
    # A dump of active entries alone lacks the one that finished a batch, but the group is idle.
    status = (dump.get("pg_status") or {}).get(str(entry.get("pg_id")), {})
    counts = {str(status.get(f"last_{key}_collective")) for key in ("enqueued", "completed")}
    return bool(status) and bool(entry.get("is_p2p")) and len(counts) == 1


def _describe(
    group: str, is_p2p: bool, number: int, entries: Sequence[dict[str, Any]], members: Group
) -> Operation:
    first = entries[0]
    places = [int(m[1]) for each in entries if (m := _PEER.search(each["profiling_name"]))]
    peers = [members.ranks[place] for place in places if place < len(members.ranks)]
    size = element_bytes(next(iter(first.get("input_dtypes") or ()), ""))
    elements = sum(map(math.prod, first.get("input_sizes") or ()))
    name = name_collective(first["profiling_name"])
    return Operation(group, number, name, size and size * elements, tuple(peers), is_p2p)
