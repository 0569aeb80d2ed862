"""`gate shell` on a real terminal, under the real local Slurm."""

import os
import pty
import select
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import replace

import pytest

from gate.containers.launch import runtime_of
from tests.support import images
from tests.support.lab import all_runtimes

pytestmark = pytest.mark.slurm


class Terminal:
    def __init__(self, space, *arguments):
        self.master, slave = pty.openpty()
        self.seen = ""
        self.process = subprocess.Popen(
            ["setsid", "--ctty", sys.executable, "-m", "gate", "shell", "last", *arguments],
            cwd=space.root,
            env=space.env | {"TERM": "dumb"},
            **dict.fromkeys(("stdin", "stdout", "stderr"), slave),
        )
        os.close(slave)

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, *texts):
        """Reads until one of the texts appears, and forgets all up to there."""
        deadline = time.monotonic() + 90
        while not (found := [text for text in texts if text in self.seen]):
            assert time.monotonic() < deadline, self.seen
            if select.select([self.master], [], [], 0.2)[0]:
                try:
                    self.seen += os.read(self.master, 4096).decode(errors="replace")
                except OSError:
                    pytest.fail(f"the terminal closed before {texts}: {self.seen}")
        self.seen = self.seen.partition(found[0])[2]

    def ask(self, line, answer):
        self.expect("# ", "$ ", "Apptainer> ")
        self.type(f"{line}\n")
        self.expect(answer)


@contextmanager
def shell(space, *arguments):
    terminal = Terminal(space, *arguments)
    try:
        yield terminal
    finally:
        terminal.process.terminate()
        terminal.process.wait()
        with suppress(OSError):
            os.close(terminal.master)


def on_a_site(space, cluster, **keys):
    """A cluster that outlasts the command, so that a job that is left behind shows."""
    own = {"gpu": "CPU", "slurm_conf": str(cluster.conf), "min_free_disk": "1M"}
    own |= {"scratch": str(space.state), "python": sys.executable}
    space.site(clusters={"site": own | keys}, default_cluster="site")


def await_nothing_left(space, cluster):
    space.wait_until(lambda: not cluster.ask("squeue", "--noheader"), timeout=20)
    assert not list(space.state.glob("gate-*/jobs/*"))
    assert not list(space.home.path.glob(".draft-*"))


@pytest.fixture
def red(space, site_cluster):
    on_a_site(space, site_cluster)
    space.workload(variants={"a": {"env": {"MY_LAYOUT": "x"}}, "b": {"env": {"MY_LAYOUT": "y"}}})
    done = space.gate("run", "scripted", "--candidate", "env:STEP_MS=1500")
    assert done.status == 1, done.text
    yield space
    site_cluster.clear()


def test_a_shell_has_its_sides_variables_and_passes_its_status_on(red, site_cluster):
    with shell(red, "--nodelist", "n2", "--time", "7", "--variant", "b") as terminal:
        terminal.ask("echo $STEP_MS/$MY_LAYOUT/$SLURMD_NODENAME/$(ls *.sh)", "1500/y/n2/trainer.sh")
        assert site_cluster.ask("squeue", "--noheader", "--format=%l %D") == "7:00 1\n"
        terminal.ask("echo kept >$GATE_OUTPUT/note; exit 42", "is kept in")
        assert terminal.process.wait(30) == 42
    assert next(red.last.path.glob("shell-*/note")).read_text() == "kept\n"
    await_nothing_left(red, site_cluster)

    done = red.gate("shell", "last", "--side", "baseline", "--", "sh", "-c", "echo [$STEP_MS]")
    assert (done.status, done.stdout.strip()) == (0, "[]"), done.text
    done = red.gate("shell", "last", "--nodelist", "n9")
    assert (done.status, "Slurm started no shell" in done.stderr) == (3, True), done.text


def test_a_shell_in_an_allocation_leaves_it_standing(red, site_cluster):
    job = site_cluster.ask("sbatch", "--parsable", "-o/dev/null", "--wrap=sleep 300").split()[0]
    red.wait_until(lambda: site_cluster.ask("squeue", "--noheader", "--states=R"))
    with shell(red, "--jobid", job) as terminal:
        terminal.ask("echo in-$SLURM_JOB_ID", f"in-{job}")
        terminal.process.terminate()
        assert terminal.process.wait(60) == 3
    steps = site_cluster.ask("squeue", "--noheader", "--steps", "--format=%i")
    assert steps.split() == [f"{job}.batch"]
    assert red.gate("shell", "last", "--jobid", "999999").status == 2


@pytest.mark.parametrize("ending", ["interrupt in the queue", "hang-up"])
def test_a_shell_that_is_cut_short_leaves_no_job(red, site_cluster, ending):
    queued = ending != "hang-up"
    with shell(red, *(["--sbatch-option=--begin=now+1hour"] if queued else [])) as terminal:
        if queued:
            terminal.expect("queued")
            terminal.type("\x03")
        else:
            terminal.ask("echo $((6 * 7)); sleep 600", "42")
            os.close(terminal.master)
        assert terminal.process.wait(60) != 0
    await_nothing_left(red, site_cluster)


@all_runtimes
def test_a_shell_is_in_its_sides_container_and_leaves_none(lab):
    space = lab.space
    lab.training()
    images.make_library(space.root / "new/librccl.so.1", step_ms=33)
    assert lab.train("--candidate", "lib:new").status == 1
    runtime = runtime_of(replace(lab.runtime, scratch=str(space.home.path / "scratch")))

    with shell(space) as terminal:
        terminal.ask("GATE_STEPS=1 train", "(ms): 33.0")
        terminal.ask("test -t 0 && echo $FROM_IMAGE$PWD", "yes/myworkspace/run_directory")
        terminal.ask("sh -c 'echo $((6 * 7)); exec sleep 600'", "42")
        terminal.type("\x03")
        terminal.ask("echo status $?", "status 130")
        terminal.type("exit 7\n")
        assert terminal.process.wait(60) == 7
    assert not runtime.jobs()

    with shell(space, "--side", "baseline") as terminal:
        terminal.ask("GATE_STEPS=1 train; sleep 600", "(ms): 20.0")
        assert len(runtime.jobs()) == 1
        terminal.process.send_signal(signal.SIGTERM)
        assert terminal.process.wait(60) == 3
    assert not runtime.jobs()
    assert not list(space.home.path.glob("scratch/*/jobs/*"))

    with shell(space) as terminal:
        terminal.ask("echo $((6 * 7)); sleep 600", "42")
        space.slurm("scancel", "--signal=KILL", "--me")
        terminal.expect("Slurm ended the shell")
        assert terminal.process.wait(60) == 3
    space.wait_until(lambda: not runtime.jobs(), timeout=30)
