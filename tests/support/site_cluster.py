"""A real Slurm that is set up as sites set theirs up, and that the gate does not own.

It counts memory and grants little by default, schedules by backfill, preempts, runs an epilog, and
has a job_submit plugin where Slurm was built with Lua. As a program, it prints the path of its
slurm.conf and runs until its input ends.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from gate.core.processes import wait_until
from gate.slurm.local.daemons import Daemons, bind_address

_SETTINGS = """\
SchedulerType=sched/backfill
DefMemPerNode=64
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
Epilog={folder}/epilog
"""
_EPILOG = '#!/bin/sh\nwhile [ -e "{folder}/slow-epilog" ]; do sleep 0.1; done\n'
# A job's comment chooses what the site does to it.
_JOB_SUBMIT = """\
function slurm_job_submit(job, partitions, uid)
  if job.comment == "refuse" then
    slurm.log_user("This project is temporarily suspended; try again once it is renewed")
    return slurm.ERROR
  end
  if job.comment == "shrink" then job.min_mem_per_node = 100 end
  slurm.log_user("Welcome. If a job has timed out, try again")
  return slurm.SUCCESS
end
function slurm_job_modify(request, job, partitions, uid) return slurm.SUCCESS end
"""


def has_lua():
    controller = shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin")
    if not controller:
        return False
    prefix = Path(controller).resolve().parents[1]
    places = ("lib*/slurm*/job_submit_lua.so", "lib/*/slurm*/job_submit_lua.so")
    return any(any(prefix.glob(place)) for place in places)


class _SiteDaemons(Daemons):
    def _configure_for_release(self):
        super()._configure_for_release()
        lines = self.conf.read_text().replace("=CR_Core\n", "=CR_Core_Memory\n").splitlines()
        lines = [line for line in lines if not line.startswith("SchedulerType=")]
        lines += [*_SETTINGS.format(folder=self.folder).splitlines(), *sys.argv[1:]]
        lines += ["JobSubmitPlugins=lua"] if has_lua() else []
        self.conf.write_text("\n".join([*lines, ""]))
        (self.folder / "job_submit.lua").write_text(_JOB_SUBMIT)
        (self.folder / "epilog").write_text(_EPILOG.format(folder=self.folder))
        (self.folder / "epilog").chmod(0o755)


@dataclass
class SiteCluster:
    conf: Path

    def ask(self, *command):
        env = os.environ | {"SLURM_CONF": str(self.conf)}
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    @contextmanager
    def slow_epilog(self):
        """No epilog ends during the block."""
        flag = self.conf.with_name("slow-epilog")
        flag.touch()
        try:
            yield
        finally:
            flag.unlink()

    @contextmanager
    def having(self, what, *settings):
        """A partition or a reservation, for the block."""
        self.ask("scontrol", "create", what, *settings)
        try:
            yield
        finally:
            self.clear()
            self.ask("scontrol", "delete", what)

    def clear(self):
        self.ask("scancel", "--me")
        assert wait_until(lambda: not self.ask("squeue", "--noheader"), 60, pause=0.05)


@contextmanager
def running_site(*settings):
    """Further lines of slurm.conf may be given."""
    command = [sys.executable, __file__, *settings]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        conf = keeper.stdout.readline().decode().strip()
        assert conf, "the site's Slurm did not start"
        yield SiteCluster(Path(conf))


@pytest.fixture(scope="module")
def site_cluster():
    with running_site() as cluster:
        yield cluster


if __name__ == "__main__":
    daemons = _SiteDaemons(Path(tempfile.mkdtemp(prefix="gate-site-", dir="/tmp")))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        daemons.start(bind_address(), 1)
        print(daemons.conf, flush=True)
        sys.stdin.read()
    finally:
        daemons.stop()
