"""The life of the local cluster."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import gate
from gate.core.errors import GateError
from gate.core.plan import SlurmAccess
from gate.slurm.client import connect
from gate.slurm.local import daemons, keeper
from gate.slurm.local.places import Anchor
from gate.slurm.types import CouldNotAsk
from tests.slurm.cluster import (
    eventually,
    folder_of,
    in_phase,
    is_alive,
    pids,
    scontrol,
    submit,
    until_file,
)
from tests.support.calls import capture_calls
from tests.support.local_cluster import running_conf

pytestmark = pytest.mark.slurm

LOCAL = SlurmAccess(local=True)
STEP = ["srun", "--nodes=2", "--ntasks=2", "true"]


def assert_gone(folder, processes):
    eventually(lambda: not folder.exists() and not any(map(is_alive, processes.values())))


def test_everything_is_gone_when_the_last_client_leaves(tmp_path):
    with connect(LOCAL, tmp_path) as slurm:
        folder = folder_of(slurm)
        processes = pids(folder)
        assert len(processes) == 7
        assert folder.stat().st_mode & 0o777 == 0o700
        with connect(LOCAL, tmp_path) as second:
            assert second.env == slurm.env
        assert running_conf(tmp_path) == folder / "slurm.conf"
        job = submit(slurm, tmp_path, ["sleep", "60"])
        slurm.cancel(*job)
        in_phase(slurm, job, "ended")
    del processes["keeper"]  # It hangs up by exiting.
    assert not folder.exists()
    assert not any(map(is_alive, processes.values()))
    assert running_conf(tmp_path) is None
    with connect(LOCAL, tmp_path) as slurm:
        later = submit(slurm, tmp_path, ["true"])
        slurm.cancel(*later)
    assert int(later[1]) > int(job[1])


def test_start_false_starts_nothing(tmp_path):
    with connect(LOCAL, tmp_path, start=False) as slurm:
        assert slurm.job("any", "1") is None
        slurm.cancel("any", "1")
    assert list(tmp_path.iterdir()) == []


def test_starting_joining_and_leaving_are_logged(tmp_path):
    with capture_calls() as calls:
        with connect(LOCAL, tmp_path, start=False):
            pass
        with connect(LOCAL, tmp_path), connect(LOCAL, tmp_path):
            pass
    assert calls == [
        "connect to the local cluster -> not running",
        "connect to the local cluster -> started it",
        "connect to the local cluster -> joined",
        "leave the local cluster -> left",
        "leave the local cluster -> left",
    ]


def test_clients_that_start_at_once_get_one_cluster_for_each_home(tmp_path):
    homes = [tmp_path / name for name in ("a b", "a b", "a b", "c" * 120, "d")]
    everyone = threading.Barrier(len(homes), timeout=90)

    def use(home):
        with connect(LOCAL, home) as slurm:
            everyone.wait()
            assert sum(node.usable for node in slurm.nodes()) == 4
            return folder_of(slurm)

    with ThreadPoolExecutor(len(homes)) as pool:
        folders = list(pool.map(use, homes))
    assert len(set(folders[:3])) == 1
    assert len(set(folders)) == 3
    assert not any(folder.exists() for folder in folders)


def test_a_job_outlives_its_killed_submitter(tmp_path):
    program = """
import os, sys, pathlib
from tests.slurm.test_local import LOCAL, connect, submit, until_file
home = pathlib.Path(sys.argv[1])
with connect(LOCAL, home) as slurm:
    submit(slurm, home, until_file(home / "go"), name="orphan")
    os.killpg(0, 9)
"""
    root = Path(gate.__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", program, tmp_path], cwd=root, process_group=0)
    assert done.returncode == -signal.SIGKILL
    with connect(LOCAL, tmp_path, start=False) as slurm:
        in_phase(slurm, ("orphan", None), "running")
        folder = folder_of(slurm)
    processes = pids(folder)
    assert all(map(is_alive, processes.values()))
    (tmp_path / "go").touch()
    assert_gone(folder, processes)


def test_a_dead_keepers_cluster_is_taken_over_with_its_job(tmp_path):
    with connect(LOCAL, tmp_path) as slurm:
        folder = folder_of(slurm)
        processes = pids(folder)
        job = submit(slurm, tmp_path, until_file(tmp_path / "go"))
        in_phase(slurm, job, "running")
        os.kill(processes["keeper"], signal.SIGKILL)
        eventually(lambda: not is_alive(processes["keeper"]))
    with connect(LOCAL, tmp_path, start=False) as slurm:
        assert slurm.job(*job).phase == "running"
        (tmp_path / "go").touch()
        assert in_phase(slurm, job, "ended").state == "COMPLETED"
    assert_gone(folder, processes)


def test_after_a_reboot_stale_files_are_cleared_and_their_pids_left_alone(tmp_path):
    anchor = Anchor.of(tmp_path)
    anchor.path.mkdir(parents=True)
    stale = anchor.new_folder()
    (stale / "keeper.sock").touch()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=stale) as bystander:
        for name in ("keeper", "munged", "slurmctld", "slurmd-n1"):
            (stale / f"{name}.pid").write_text(str(bystander.pid))
        assert running_conf(tmp_path) is None
        with connect(LOCAL, tmp_path) as slurm:
            assert len(slurm.nodes()) == 4
            assert not stale.exists()
        assert bystander.poll() is None


def test_a_copied_home_does_not_share_the_cluster(tmp_path):
    with connect(LOCAL, tmp_path / "a"):
        shutil.copytree(tmp_path / "a", tmp_path / "b")
        assert running_conf(tmp_path / "b") is None


def test_a_dead_controller_is_restarted_and_job_steps_go_on(tmp_path):
    def all_respond():
        try:
            return all(node.usable for node in slurm.nodes())
        except CouldNotAsk:
            return False

    with connect(LOCAL, tmp_path) as slurm:
        folder = folder_of(slurm)
        wait_then_step = ["sh", "-c", 'until [ -e go ]; do sleep 0.05; done; exec "$@"', "-", *STEP]
        job = submit(slurm, tmp_path, wait_then_step, nodes=2)
        in_phase(slurm, job, "running")
        eventually((tmp_path / "slurm.log").exists)
        controller = pids(folder)["slurmctld"]
        os.kill(controller, signal.SIGTERM)
        eventually(lambda: not is_alive(controller) and all_respond())
        (tmp_path / "go").touch()
        assert in_phase(slurm, job, "ended").state == "COMPLETED"
    assert not folder.exists()


def test_a_purged_job_is_explained_by_the_completion_file(tmp_path):
    folder = tmp_path / "my runs"
    folder.mkdir()
    with connect(LOCAL, tmp_path) as slurm:
        job = submit(slurm, folder, ["false"], nodes=2)
        in_phase(slurm, job, "ended")
        forgetful = tmp_path / "squeue"
        forgetful.write_text("#!/bin/sh\necho 'Invalid job id specified' >&2; exit 1\n")
        forgetful.chmod(0o755)
        path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        with connect(SlurmAccess(local=True, env=path), tmp_path) as later:
            found = later.job(*job)
            assert (found.state, found.nodes) == ("FAILED", ("n1", "n2"))
            assert later.job("another-run", job[1]) is None


def test_a_silent_controller_is_waited_for_but_not_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(daemons, "_ANSWER_SECONDS", 2)
    monkeypatch.setattr(keeper, "_ABANDON_SECONDS", 7)
    monkeypatch.setattr(keeper, "bind_address", lambda: socket.gethostbyname(socket.gethostname()))
    anchor = Anchor.of(tmp_path)
    anchor.path.mkdir(parents=True)
    ours, theirs = socket.socketpair()
    thread = threading.Thread(target=keeper.keep, args=(anchor, theirs, True), daemon=True)
    thread.start()
    with ours, ours.makefile() as said:
        said.readline()
        folder = anchor.folder()
        processes = {name: pid for name, pid in pids(folder).items() if name != "keeper"}
        with connect(LOCAL, tmp_path) as slurm:
            command = ["sh", "-c", "echo $$ >pid.new; mv pid.new pid; exec sleep 100"]
            submit(slurm, tmp_path, command)
            eventually((tmp_path / "pid").exists)
        processes["job"] = int((tmp_path / "pid").read_text())
        os.kill(processes["slurmctld"], signal.SIGSTOP)
        ours.shutdown(socket.SHUT_WR)
        said.read()
    assert all(map(is_alive, processes.values()))
    assert_gone(folder, processes)


def test_a_terminated_keeper_takes_its_cluster_along(tmp_path):
    with connect(LOCAL, tmp_path) as slurm:
        scontrol(slurm, "ping")
        processes = pids(folder_of(slurm))
        os.kill(processes["keeper"], signal.SIGTERM)
        assert_gone(folder_of(slurm), processes)


def test_missing_packages_are_named(tmp_path):
    access = SlurmAccess(local=True, env={"PATH": str(tmp_path)})
    with (
        pytest.raises(GateError, match=r"sbatch.*apt-get install slurmctld") as caught,
        connect(access, tmp_path),
    ):
        pass
    assert caught.value.kind == "cluster"
    assert Anchor.of(tmp_path).folder() is None


def test_a_daemon_that_fails_is_quoted(tmp_path):
    (tmp_path / "slurmctld").write_text("#!/bin/sh\necho 'fatal: no such plugin' >&2; exit 1\n")
    (tmp_path / "slurmctld").chmod(0o755)
    access = SlurmAccess(local=True, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    with (
        pytest.raises(GateError, match="slurmctld failed:\nfatal: no such plugin"),
        connect(access, tmp_path),
    ):
        pass
    assert Anchor.of(tmp_path).folder() is None


AS_ANOTHER_HOST = """
import os, pathlib, socket, subprocess, sys
address, uid = sys.argv[1], int(sys.argv[2])
subprocess.run(["busybox", "ip", "link", "set", "lo", "up"], check=True)
subprocess.run(["busybox", "ip", "address", "add", "192.0.2.1/32", "dev", "lo"], check=True)
socket.sethostname(address)  # A numeric name resolves to itself.
os.setgroups([]); os.setgid(uid); os.setuid(uid)
from gate.core.plan import SlurmAccess
from gate.slurm.client import connect
from cluster import in_phase, submit
home = pathlib.Path.cwd()
with connect(SlurmAccess(local=True), home) as slurm:
    job = submit(slurm, home, sys.argv[3:], nodes=2, time_limit="1")
    state = in_phase(slurm, job, "ended").state
    rows = [row.split() for row in open("/proc/net/tcp")]
    bound = {socket.inet_ntoa(bytes.fromhex(r[1][:8])[::-1]) for r in rows if r[3] == "0A"}
    print(state, *bound, len(slurm.notices))
"""
USER = 1  # daemon; newer releases of Slurm refuse to run as nobody


@pytest.mark.parametrize(
    ("address", "uid", "bound", "notices"),
    [
        ("127.0.0.1", USER, "127.0.0.1", 0),
        ("127.0.1.1", USER, "127.0.1.1", 1),
        ("192.0.2.1", USER, "192.0.2.1", 1),
        ("192.0.2.1", 0, "127.0.0.1", 0),
    ],
)
def test_any_user_on_any_host(address, uid, bound, notices):
    """Each on a network of its own, which nothing else can reach."""
    isolated = ["unshare", "--net", "--uts"]
    if subprocess.run([*isolated, "/usr/bin/python3", "-c", "import tomllib"]).returncode:
        pytest.skip("needs the right to make namespaces, and a system Python of 3.11 or newer")
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        package = Path(gate.__file__).parent
        for part in ("core", "slurm"):
            shutil.copytree(package / part, Path(home, "gate", part))
        shutil.copy(Path(__file__).with_name("cluster.py"), home)
        os.chown(home, uid, uid)
        command = [*isolated, "/usr/bin/python3", "-c", AS_ANOTHER_HOST, address, str(uid), *STEP]
        env = {"PATH": "/usr/bin:/bin"}
        done = subprocess.run(command, cwd=home, env=env, capture_output=True, text=True)
    assert done.stdout.split() == ["COMPLETED", bound, str(notices)], done.stderr
