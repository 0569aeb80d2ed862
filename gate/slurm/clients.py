"""Runs Slurm's client programs, and tells silence from an answer."""

from __future__ import annotations

import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gate.model.errors import GateError
from gate.slurm.backend import CouldNotAsk

# Between the fields of a row. Names, reasons and features may hold any printable character.
SEPARATOR = "\x1f"

_NO_ANSWER = re.compile(
    r"timed out|unable to contact|connection (refused|reset|failure)|communication \w+ failure"
    r"|zero bytes were|(send|receive) failure|in standby mode|authentication (error|failure)"
    r"|munge (en|de)code failed|temporarily|try again|unexpected message|insane message"
    r"|unable to process configuration|could not establish a configuration",
    re.IGNORECASE,
)


class Refused(CouldNotAsk):
    """A client failed for a reason other than silence: to a question, that is no answer either."""


@dataclass(frozen=True)
class Clients:
    env: Mapping[str, str]
    timeout: float

    def run(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> str:
        """Its standard output. `env` stands in for the clients' whole environment."""
        name = Path(command[0]).name
        try:
            done = subprocess.run(
                [self._find(command[0]), *command[1:]],
                env={**self.env, "SLURM_TIME_FORMAT": "%s"} if env is None else env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=self.timeout,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise CouldNotAsk(f"{name} gave no answer in {self.timeout:g} s") from None
        words = "; ".join(done.stderr.splitlines()) or f"{name} exited with {done.returncode}"
        # A client that timed out may print no rows and still exit 0.
        unanswered = _NO_ANSWER.search(done.stderr) and (done.returncode or not done.stdout.strip())
        if unanswered or done.returncode < 0:
            raise CouldNotAsk(words)
        if done.returncode:
            raise Refused(words)
        return done.stdout

    def rows(
        self, command: Sequence[str], width: int, separator: str = SEPARATOR
    ) -> list[list[str]]:
        """The lines with `width` fields; a site's wrapper may print others."""
        rows = (line.split(separator) for line in self.run(command).split("\n"))
        return [[field.strip() for field in row[:width]] for row in rows if len(row) >= width]

    def _find(self, program: str) -> str:
        path = shutil.which(program, path=self.env.get("PATH"))
        if path is None:
            raise GateError(
                "cluster",
                f"{program} is not on PATH: run the gate on a host that can submit to Slurm, "
                "or try it with `--cluster local`",
            )
        return path
