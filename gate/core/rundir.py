"""The layout of a run's folder, and the one codec between records and JSON files."""

from __future__ import annotations

import dataclasses
import errno
import json
import math
import re
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from enum import EnumMeta
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast, get_args, get_origin, get_type_hints

from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.files import write_bytes
from gate.core.records import RELEASED_FIGURES, Allocation, Launch, Result, Score, Submission

if TYPE_CHECKING:
    from gate.core.plan import Plan

FORMAT = 1
_LAST_SECOND = 253402300800  # of the year 9999, beyond which no date can be printed
_FIGURE_TYPES = (int, float, type(None))
_DAMAGE = (ValueError, TypeError, KeyError, OverflowError, RecursionError, IsADirectoryError)
# Any other number may be null, which stands for one that was not finite.
_TIMES = ("created", "started", "submitted")

T = TypeVar("T")
Decoder = Callable[[Any], Any]


class DamagedRecord(GateError):
    """A record's file is there, and does not hold such a record."""

    def __init__(self, path: Path, why: object) -> None:
        super().__init__(CauseKind.STORAGE, f"{path} is damaged: {why}")


def file_name(text: str) -> str:
    """Replace what a file's name should not hold."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", text)[:80]


@dataclass(frozen=True)
class RunFolder:
    """The paths in one run's folder, and the records stored there."""

    path: Path

    @property
    def plan_file(self) -> Path:
        return self.path / "plan.json"

    @property
    def result_file(self) -> Path:
        return self.path / "result.json"

    @property
    def finished_file(self) -> Path:
        """Return the file that exists once the submit host is done with the run."""
        return self.path / "finished.json"

    @property
    def pruned_file(self) -> Path:
        return self.path / "pruned.json"

    @property
    def libraries(self) -> Path:
        return self.path / "libraries"

    @property
    def loop(self) -> Path:
        return self.path / "loop.pyz"

    @property
    def files(self) -> Path:
        return self.path / "files"

    @property
    def tools(self) -> Path:
        return self.path / "tools"

    @property
    def reserve(self) -> Path:
        """Return the file that holds room for the result, in case the disk fills up."""
        return self.path / "reserve"

    def attempt(self, number: int) -> Path:
        return self.path / f"attempt-{number}"

    def submission_file(self, attempt: int) -> Path:
        return self.attempt(attempt) / "submission.json"

    def allocation_file(self, attempt: int) -> Path:
        return self.attempt(attempt) / "allocation.json"

    def progress_file(self, attempt: int) -> Path:
        return self.attempt(attempt) / "progress.json"

    def launch(self, launch: Launch) -> Path:
        name = f"{launch.number:02}-{file_name(launch.recipe)}-{launch.side}"
        return self.attempt(launch.attempt) / (f"{name}-traced" if launch.traced else name)

    def launch_file(self, launch: Launch) -> Path:
        # A traced launch has another name, so that nothing ever scores it.
        return self.launch(launch) / ("traced.json" if launch.traced else "launch.json")

    def output(self, launch: Launch) -> Path:
        return self.launch(launch) / "output"

    def log(self, launch: Launch, node: str) -> Path:
        return self.launch(launch) / f"{node}.log"

    def evidence(self, launch: Launch, node: str, collector: str) -> Path:
        return self.launch(launch) / f"{node}.{collector}.log"

    def evidence_by_node(self, launch: Launch, collector: str) -> dict[str, Path]:
        """Return the files that a collector has gathered of a launch."""
        suffix = f".{collector}.log"
        files = sorted(self.launch(launch).glob(f"*{suffix}"))
        return {file.name.removesuffix(suffix): file for file in files}

    def checksums(self, launch: Launch) -> dict[str, int]:
        """Compute the CRC-32 of each file that a launch was judged from, as far as it then went."""
        sums = dict.fromkeys(launch.file_sizes, 0)
        for name, size in launch.file_sizes.items():
            with (self.launch(launch) / name).open("rb") as file:
                while block := file.read(min(size - file.tell(), 1 << 20)):
                    sums[name] = zlib.crc32(block, sums[name])
        return sums

    def plan(self) -> Plan:
        from gate.core.plan import Plan  # slow to import, and `gate list` needs only the codec

        return load(self.plan_file, Plan, strict=True)

    def result(self) -> Result | None:
        """Read the result, or return None if there is none yet."""
        return load_if_present(self.result_file, Result)

    def submissions(self) -> list[Submission]:
        found = self._load_all("attempt-*/submission.json", Submission)
        return sorted(found, key=lambda submission: submission.attempt)

    def allocations(self) -> list[Allocation]:
        found = self._load_all("attempt-*/allocation.json", Allocation)
        return sorted(found, key=lambda allocation: allocation.attempt)

    def launches(self) -> list[Launch]:
        found = self._load_all("attempt-*/*/launch.json", Launch)
        return sorted(found, key=lambda launch: (launch.attempt, launch.number))

    def traced_launches(self) -> list[Launch]:
        found = self._load_all("attempt-*/*/traced.json", Launch)
        return sorted(found, key=lambda launch: (launch.attempt, launch.number))

    def _load_all(self, pattern: str, kind: type[T]) -> list[T]:
        return [load(path, kind, strict=True) for path in self.path.glob(pattern)]


# Records as JSON


def encode(value: Any) -> Any:
    """Turn a record into plain data for strict JSON: a number that is not finite becomes null."""
    if isinstance(value, Score):
        own = {"launches": value.launches, "unit": value.unit, "scores": value.scores}
        own["higher_is_better"] = value.higher_is_better
        return encode(dict.fromkeys(RELEASED_FIGURES) | value.figures | own)
    if dataclasses.is_dataclass(value):
        return {f.name: encode(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [encode(item) for item in value]
    return _finite(value) if isinstance(value, float) else value


def decode(kind: type[T], data: Any, strict: bool = False) -> T:
    """Build a record from plain data. Absent fields take their defaults; unknown keys are ignored.

    A value of another type than its field's raises TypeError if `strict`, and is otherwise kept.
    """
    return cast(T, _decoder(cast(Any, kind), strict)(data))


@cache
def _decoder(kind: Any, strict: bool) -> Decoder:
    """Build the function that decodes one type: once, since a history has thousands of results."""
    origin, arguments = get_origin(kind), get_args(kind)
    if isinstance(kind, EnumMeta):
        return kind
    if type(None) in arguments:
        inner = _decoder(arguments[0], strict)
        return lambda data: None if data is None else inner(data)
    if origin is tuple:
        inner = _decoder(arguments[0], strict)
        return _guard(list, strict, lambda data: tuple(map(inner, data)))
    if origin is dict:
        inner = _decoder(arguments[1], strict)
        return _guard(dict, strict, lambda data: {key: inner(data[key]) for key in data})
    if dataclasses.is_dataclass(kind):
        return _guard(dict, strict, partial(_decode_record, kind, strict))
    if strict and kind is float:
        return _finite
    return _guard(kind if strict else object, strict, lambda data: data)


def _guard(expected: type, strict: bool, convert: Decoder) -> Decoder:
    """Return a decoder that applies `convert` to data of the expected type only."""

    def decode_value(data: Any) -> Any:
        if isinstance(data, expected):
            return convert(data)
        if strict:
            raise TypeError(f"expected {expected.__name__}, not {data!r:.40}")
        return data

    return decode_value


def _decode_record(kind: Any, strict: bool, data: dict[str, Any]) -> Any:
    fields, values = _fields(kind, strict), {}
    # By the fields' own names: they are interned, which makes the call below much quicker.
    for name, (as_is, decoder) in fields.items():
        if name in data:
            item = data[name]
            values[name] = item if type(item) in as_is else decoder(item)
    if kind is Score:
        # A later release may add keys that are no figures.
        values["figures"] = {
            key: _finite(item)
            for key, item in data.items()
            if key in RELEASED_FIGURES or (key not in fields and type(item) in _FIGURE_TYPES)
        }
    return kind(**values)


@cache
def _fields(kind: Any, strict: bool) -> dict[str, tuple[set[type], Decoder]]:
    """Return, for each field of a record, the types that need no decoding and its decoder."""
    fields = {}
    for name, hint in get_type_hints(kind).items():
        choices = get_args(hint) if type(None) in get_args(hint) else (hint,)
        as_is = {str, int, bool, type(None)}.intersection(choices)
        is_time = strict and hint is float and name in _TIMES
        fields[name] = as_is, _time if is_time else _decoder(choices[0], strict)
    return fields


def _time(seconds: Any) -> Any:
    if type(seconds) not in (int, float) or not 0 <= seconds < _LAST_SECOND:
        raise ValueError(f"{seconds!r:.40} is not a time")
    return seconds


def _finite(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None


def to_document(record: Any) -> dict[str, Any]:
    """Encode a record, with the format's number."""
    return {"format": FORMAT, **encode(record)}


def save(path: Path, record: Any) -> None:
    """Write a record as JSON, by rename."""
    write_bytes(path, json.dumps(to_document(record), indent=1).encode() + b"\n")


def load(path: Path, kind: type[T], strict: bool = False) -> T:
    """Read a record. Raise GateError if the file is damaged or of a later format."""
    try:
        data = json.loads(_read_bytes(path))
        if data["format"] > FORMAT:
            message = f"{path} has format {data['format']}: upgrade the gate"
            raise GateError(CauseKind.STORAGE, message)
        return decode(kind, data, strict)
    except _DAMAGE as error:
        raise DamagedRecord(path, error) from error


def _read_bytes(path: Path) -> bytes:
    """Read a file, again where NFS says that another machine has just replaced it."""
    for pause in (0.1, 0.5, 2):
        try:
            return path.read_bytes()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
        time.sleep(pause)
    return path.read_bytes()


def load_if_present(path: Path, kind: type[T]) -> T | None:
    try:
        return load(path, kind, strict=True)
    except FileNotFoundError:
        return None
