"""Reads and de-duplicates a node's output on that node, and sends the loop what comes of it.

The log is written on the node's own disk, under its cap, and the loop keeps a copy of it
(`job/archive.py`). So when the loop is slow, nothing piles up but that one file.
"""

from __future__ import annotations

import time
from pathlib import Path

from gate.core.plan import LaunchSettings
from gate.core.records import Reading
from gate.core.secrets import redact
from gate.diagnosis import COLLECTORS
from gate.job.link import Link
from gate.job.protocol import OUTPUT, REPORT, Piece, Report, json_line
from gate.job.spool import Block, Spool
from gate.logs.base import NOTE, last_lines, read_chunks
from gate.logs.dedup import DedupedLog, Sieve, skim
from gate.logs.formats import FORMATS, format_for
from gate.logs.quoting import quote
from gate.logs.reader import LogReader

_RECORD_CHANNELS = {collector.name for collector in COLLECTORS if collector.gives_records}
_PIECE_BYTES = 1 << 16
_QUOTED_LINES = 4
_QUEUE_BYTES = 1 << 18  # of the log, ahead of any report
_REPORT_EVERY_SECONDS = 1  # with no news, so that the loop knows how far behind the scribe is
_LOOK_EVERY_SECONDS = 0.5  # for files handed in
# Only a scribe that is behind by both of these skims.
_FAR_BEHIND_BYTES, _FAR_BEHIND_SECONDS = 64 << 20, 10


class Scribe:
    """Turns the spool's blocks into the node's log and its reading.

    It keeps the logs in `folder`, where the tasks hand in files named `RANK-NUMBER.CHANNEL`.
    """

    def __init__(self, link: Link, settings: LaunchSettings, folder: Path, spool: Spool) -> None:
        self._link, self._folder, self._spool, self._cap = link, folder, spool, settings.log_cap
        name, metrics = settings.log_format, settings.metrics
        # A test suite has no format: its results are XML files.
        self._format = format_for(name, metrics) if name in FORMATS else None
        self._reader = LogReader(name, metrics) if self._format else None
        self._logs: dict[str, _SentLog] = {}
        self._skimmed = 0  # bytes passed over, of which the log has no note yet
        self._looked_at = 0.0
        # The intake's thread reports these, since this one can be busy for seconds.
        self._glance = self._reported = Reading(), 0
        self._working_on: float | None = None  # when the block in hand was printed
        self._reported_at = 0.0

    def run(self) -> None:
        """Work until the spool is exhausted and the loop has been sent everything."""
        while not self._spool.exhausted:
            has_more = self._send_pieces()
            if block := self._spool.take(0.01 if has_more else _LOOK_EVERY_SECONDS):
                self._take(block)
            if time.monotonic() - self._looked_at >= _LOOK_EVERY_SECONDS:
                self._take_files(with_output=False)
            if self._spool.is_closed:
                self.report()  # the intake has ended
        self._note_skimming()
        self._take_files(with_output=True)
        for log in self._logs.values():
            log.file.close()
        if self._reader:
            self._reader.close()
        while self._send_pieces():
            self.report()
            time.sleep(0.005)
        self._link.send(REPORT, json_line(self._final_report()))

    def _final_report(self) -> Report:
        reading = self._reader.reading() if self._reader else Reading()
        lines = last_lines(self._logs[OUTPUT].path, _QUOTED_LINES) if OUTPUT in self._logs else []
        return Report(
            reading,
            len(reading.points),
            final=True,
            last_lines=tuple(map(quote, lines)),
            lost=self._spool.dropped,
        )

    def report(self) -> None:
        """Tell the loop how far the log has come, if that is news or a second has passed."""
        now, glance, printed_at = time.monotonic(), self._glance, self._working_on
        is_due = glance is not self._reported or now - self._reported_at >= _REPORT_EVERY_SECONDS
        if is_due and self._link.queued < 2 * _QUEUE_BYTES:
            self._reported, self._reported_at = glance, now
            report = Report(*glance, lag=now - printed_at if printed_at else 0)
            self._link.send(REPORT, json_line(report))

    def _take(self, block: Block) -> None:
        self._working_on = block.printed_at
        if block.gap:
            self._note(f"{block.gap} bytes lost above: the node had no room for them")
        data, lag = block.data, time.monotonic() - block.printed_at
        if self._spool.waiting > _FAR_BEHIND_BYTES and lag > _FAR_BEHIND_SECONDS:
            known = self._format
            data = skim(data, known.cue, known.wants) if known else skim(data, None)
            self._skimmed += len(block.data) - len(data)
        else:
            self._note_skimming()
        data = redact(data, self._link.secrets)
        for start in range(0, len(data), _PIECE_BYTES):
            self._write(OUTPUT, data[start : start + _PIECE_BYTES])
            self._send_pieces()
        if not self._spool.waiting:
            self._working_on = None

    def _note_skimming(self) -> None:
        if self._skimmed:
            self._note(f"{self._skimmed} bytes passed over above, to keep up with the command")
            self._skimmed = 0

    def _note(self, text: str) -> None:
        self._write(OUTPUT, f"{NOTE}{text}]\n".encode())

    def _take_files(self, with_output: bool) -> None:
        """Add the files that tasks have handed in. Those for the log wait until its end."""
        self._looked_at = time.monotonic()
        for file in sorted(self._folder.glob("[0-9]*")):
            channel = file.name.partition(".")[2]
            if with_output or channel != OUTPUT:
                for chunk in read_chunks(file):
                    self._write(channel, chunk)
                    if with_output:
                        self.report()
                file.unlink()

    def _write(self, channel: str, data: bytes) -> None:
        if not data:
            return
        reader = self._reader if channel == OUTPUT else None
        if channel not in self._logs:
            path = self._folder / f"{channel}.log"
            sieve = reader.sieve if reader else None
            self._logs[channel] = _SentLog(path, self._cap, sieve, channel in _RECORD_CHANNELS)
        if reader:
            reader.feed(data)
            if (glance := reader.glance()) != self._glance:
                self._glance = glance
        self._logs[channel].file.write(data)

    def _send_pieces(self) -> bool:
        """Send as much of the logs as the line has room for, and return whether more is left."""
        for channel, log in self._logs.items():
            while log.has_unsent():
                if self._link.on_hold or self._link.queued > _QUEUE_BYTES:
                    return True
                self._link.send(channel, log.next_piece().pack())
        return False


class _WholeFile:
    """Writes a collector's records, of which none may be folded or cut."""

    def __init__(self, path: Path) -> None:
        self._file, self.size = path.open("wb"), 0

    def write(self, chunk: bytes) -> None:
        self.size += self._file.write(chunk)
        self._file.flush()

    def close(self) -> None:
        self._file.close()


class _SentLog:
    """A log on the node's disk, and how much of it the loop's copy has."""

    def __init__(self, path: Path, cap: int, sieve: Sieve | None, as_is: bool) -> None:
        self.path, self._sent = path, 0
        self.file = (
            _WholeFile(path) if as_is else DedupedLog(path, cap, sieve, self._send_again_from)
        )

    def _send_again_from(self, offset: int) -> None:
        self._sent = min(self._sent, offset)

    def has_unsent(self) -> bool:
        return self._sent < self.file.size

    def next_piece(self) -> Piece:
        with self.path.open("rb") as log:
            piece = Piece(log.seek(self._sent), self.file.size, log.read(_PIECE_BYTES))
        self._sent += len(piece.data)
        return piece
