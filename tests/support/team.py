"""Real accounts that share one GATE_HOME, each with its own primary group and umask.

As a program, it is one account's gate: it runs each line of its input as a command, in-process.
"""

import json
import os
import shutil
import stat
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import gate
from tests.support.inprocess import call_gate
from tests.support.workspace import Outcome, Workspace

TEAM = 54320
_PROJECT = Path(gate.__file__).parents[1]


class Account:
    def __init__(self, team, uid, umask, **identity):
        self.team, self.uid = team, uid
        self.identity = {"user": uid, "group": uid, "extra_groups": [TEAM], "umask": umask}
        self.identity |= identity
        self.own = team.folder / f"own-{uid}"
        self.own.mkdir()
        os.chown(self.own, uid, uid)
        state = {"HOME": str(self.own), "USER": "wrong", "LOGNAME": "wrong", "TMPDIR": "/tmp"}
        self.env = team.space.env | state
        self._worker = None

    def start(self, *command, **env):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = {"cwd": self.team.space.root, "env": self.env | env, "text": True}
        process = subprocess.Popen(list(map(str, command)), **streams, **options, **self.identity)
        self.team.cleanup.enter_context(process)
        self.team.cleanup.callback(process.kill)
        return process

    def do(self, *command, **env):
        return self.team.space.finish(self.start(*command, **env))

    def start_gate(self, *arguments, **env):
        return self.start(self.team.python, "-m", "gate", *arguments, **env)

    def gate(self, *arguments, **env):
        if not self.team.space.in_process:
            return self.team.space.finish(self.start_gate(*arguments, **env))
        self._worker = self._worker or self.start(self.team.python, "-m", "tests.support.team")
        print(json.dumps([list(map(str, arguments)), env]), file=self._worker.stdin, flush=True)
        answer = self._worker.stdout.readline()
        assert answer, self._worker.stderr.read()
        return Outcome(*json.loads(answer))

    def ok(self, *arguments, **env):
        done = self.gate(*arguments, **env)
        assert done.status == 0, done.text
        return done


class Team:
    """The site's folder and GATE_HOME are group-writable, with no setgid bit."""

    def __init__(self, folder, in_process, cleanup):
        self.folder, self.cleanup = folder, cleanup
        self.python = _python_for_anyone(folder / "venv")
        self.space = Workspace(folder, in_process)
        self.home = self.space.home
        for shared in (self.home.path, self.space.root, self.space.state):
            shared.mkdir(exist_ok=True)
            os.chown(shared, 0, TEAM)
            shared.chmod(0o770)

    def workload(self, **keys):
        self.space.workload(**{**keys, "env": {"STATE": "", **keys.get("env", {})}})

    def account(self, uid, umask, **more):
        return Account(self, uid, umask, **more)

    def closed(self):
        """Where the team has less than the owner in GATE_HOME, less each one's own scratch."""
        paths = (p for p in self.home.path.rglob("*") if not p.is_symlink())
        return [
            f"{stat.filemode(status.st_mode)} {status.st_gid} {name}"
            for status, name in ((p.stat(), p.relative_to(self.home.path)) for p in paths)
            if (status.st_gid, status.st_mode & 0o060) != (TEAM, status.st_mode >> 3 & 0o060)
            and not str(name).startswith(("scratch/gate-", "local-cluster/"))
        ]


def _python_for_anyone(folder):
    """Make an environment with the tests' packages, whose own Python may lie in a closed home."""
    name = f"python{sys.version_info.major}.{sys.version_info.minor}"
    packages = sysconfig.get_path("purelib")
    probe = f"import sys; sys.path += {[packages, str(_PROJECT)]}; import gate.cli, yaml"
    for python in filter(None, (sys.executable, shutil.which(name, path=os.defpath))):
        try:
            subprocess.run(
                [python, "-c", probe], user=TEAM, cwd="/", check=True, capture_output=True
            )
        except (OSError, subprocess.CalledProcessError):
            continue
        subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True, umask=0o022)
        (folder / "lib" / name / "site-packages/tests.pth").write_text(f"{packages}\n{_PROJECT}\n")
        return folder / "bin/python"
    pytest.skip(f"no {name} with the gate's packages can be run by another account")


@contextmanager
def working_team(in_process):
    if os.getuid():
        pytest.skip("only root can act as two other accounts")
    # Not in tmp_path, which is closed to other accounts.
    with tempfile.TemporaryDirectory(prefix="gate-team-", dir="/tmp") as name, ExitStack() as stack:
        Path(name).chmod(0o755)
        stack.callback(os.umask, os.umask(0o022))
        yield Team(Path(name), in_process, stack)


if __name__ == "__main__":
    for line in sys.stdin:
        arguments, env = json.loads(line)
        print(json.dumps(call_gate(arguments, Path.cwd(), os.environ | env)), flush=True)
