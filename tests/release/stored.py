"""What a release stored, a working copy of it, and the `gate` command called on that copy."""

import contextlib
import gc
import getpass
import io
import json
import os
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from gate.cli import main

RELEASES = sorted(Path(__file__).parent.glob("format-*"))
# Git keeps no file times, and `gate prune` goes by them. So every copy is made this old.
AGE_DAYS = 10


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


class Copy:
    """A site's folder and a GATE_HOME, side by side in a folder that may be written to."""

    def __init__(self, release, folder):
        self.release, self.folder = release, folder
        self.site, self.home = folder / "site", folder / "home"
        self.placeholders = {
            "@FOLDER@": str(folder),
            "@PYTHON@": sys.executable,
            "@HOST@": socket.gethostname(),
            "@USER@": getpass.getuser(),
        }
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("GATE_", "GITHUB_"))}
        # A Slurm client that finds no configuration would ask DNS for a controller.
        no_slurm = str(folder / "no-slurm.conf")
        self.env = inherited | {"GATE_HOME": str(self.home), "SLURM_CONF": no_slurm}

    def unpack(self, parts=("site", "home")):
        then = time.time() - AGE_DAYS * 24 * 3600
        for part in parts:
            for name, content in read_files(self.release / part).items():
                file = self.folder / part / name
                file.parent.mkdir(parents=True, exist_ok=True)
                filled = self.fill_in(content.decode()).encode() if is_text(content) else content
                file.write_bytes(filled)
                os.utime(file, (then, then))
        return self

    def fill_in(self, text):
        for placeholder, value in self.placeholders.items():
            text = text.replace(placeholder, value)
        return text

    def load(self, name):
        """Reads one of the release's JSON files, as it would be for this copy."""
        return json.loads(self.fill_in((self.release / name).read_text()))

    def call(self, *arguments, **env):
        """Runs `gate` in this process, which is ten times as quick as starting it."""
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
        with (
            mock.patch.dict(os.environ, self.env | env, clear=True),
            mock.patch.object(sys, "argv", ["gate", *map(str, arguments)]),
            # The command expects to own its process: leave pytest's settings as they are.
            mock.patch.object(signal, "signal"),
            mock.patch.object(gc, "disable"),
            contextlib.chdir(self.site),
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
        ):
            try:
                status = main()
            except SystemExit as ending:
                status = ending.code
        return Outcome(status or 0, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())

    def start(self, *arguments):
        """Runs `gate` as a process of its own, for the commands that start the local Slurm."""
        command = [sys.executable, "-m", "gate", *arguments]
        done = subprocess.run(
            command,
            cwd=self.site,
            env=self.env,
            input="",
            capture_output=True,
            text=True,
            timeout=240,
        )
        return Outcome(done.returncode, done.stdout, done.stderr)


def read_files(folder):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def is_text(content):
    return b"\0" not in content


def read_json(file):
    return json.loads(file.read_text())
