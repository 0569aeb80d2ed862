"""Brings what a task wrote into the run's folder, as the user and without secrets."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from gate.allocation import wire
from gate.allocation.commands import RUN_DIRECTORY
from gate.allocation.node.link import Link
from gate.allocation.redacting import redacted
from gate.allocation.wire import LaunchOrder
from gate.logs.lines import LineBuffer, chunks


def collect(link: Link, order: LaunchOrder, folder: Path) -> tuple[str, ...]:
    """Returns the result files that the loop will read."""
    launcher, work = order.launcher, folder / "work"
    _send(link, wire.EVIDENCE, (folder / "control" / "debug").iterdir())
    if order.shared and launcher.evidence:
        _send(
            link, wire.EVIDENCE, Path(order.shared).glob(launcher.evidence.format(rank=link.rank))
        )
    if order.shared and launcher.results and link.rank == 0:
        _send(link, wire.OUTPUT, Path(order.shared).glob(launcher.results))
    task = f"{link.node}-{link.rank}" if launcher.task_per_gpu else link.node
    written = [file for file in sorted(work.rglob("*")) if _is_new(file, work, Path(order.files))]
    outputs = [file for file in written if file.is_relative_to(work / "output")]
    _copy(link, outputs, work / "output", Path(order.output) / task, launcher.log_cap)
    others = [file for file in written if not file.is_relative_to(work / "output")]
    _copy(link, others, work, Path(order.leftovers) / task, launcher.log_cap)
    return tuple(map(str, Path(order.output).rglob("*.xml")))


def _send(link: Link, channel: str, files: Iterable[Path]) -> None:
    for file in sorted(files):
        lines = LineBuffer()
        for chunk in chunks(file):
            link.send(channel, lines.whole_lines(chunk))
        link.send(channel, lines.last_line() + b"\n")


def _is_new(file: Path, work: Path, originals: Path) -> bool:
    if file.is_symlink() or not file.is_file() or "__pycache__" in file.parts:
        return False
    if not file.is_relative_to(work / RUN_DIRECTORY):
        return True
    return not (originals / file.relative_to(work / RUN_DIRECTORY)).exists()


def _copy(link: Link, files: list[Path], source: Path, target: Path, room: int) -> None:
    """Small files first: checkpoints and traces would fill the quota."""
    for file in sorted(files, key=lambda file: file.stat().st_size):
        room -= file.stat().st_size
        if room < 0:
            link.send(wire.OUTPUT, f"gate: {file.name} is too large to keep\n".encode())
            continue
        copy = target / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(redacted(file.read_bytes(), link.secrets))
