"""Real containers, in Docker, Podman and Apptainer."""

import hashlib
import os
import subprocess
import time
import uuid
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from gate.containers.launch import (
    command_line,
    prepare_container,
    probe_runtime,
    remove_container,
    remove_dead_containers,
    runtime_of,
)
from gate.containers.runtime import ContainerRun, User
from gate.core.errors import GateError
from gate.core.plan import Container, Mount, NodeSite
from tests.support import images

pytestmark = pytest.mark.slow

AWKWARD = "a,b:c \"d\" 'e' $(echo f) `echo g` $HOME \\n=*\nh"


@pytest.fixture
def plan(image, tmp_path):
    def plan(script, **fields):
        name = f"gate-{uuid.uuid4().hex[:8]}"
        defaults = {"job": "job", "workdir": "/work", "control": str(tmp_path / name)}
        command = ("sh", "-c", script)
        return ContainerRun(name=name, image=image, command=command, **defaults | fields)

    return plan


@contextmanager
def start(site, run, **options):
    env = os.environ | prepare_container(site, run)
    command = command_line(site, run)
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True, **options) as child:
        try:
            yield child
        finally:
            if child.poll() is None:
                remove_container(site, run.name)


def run_to_end(site, run):
    with start(site, run) as child:
        return child.communicate(timeout=120)[0], child.returncode


def test_status_workdir_and_a_writable_image(site, plan):
    script = "pwd; echo $FROM_IMAGE; dd if=/dev/zero of=/opt/big bs=1M count=80 && exit 7"
    assert run_to_end(site, plan(script)) == ("/work\nyes\n", 7)
    assert run_to_end(site, plan("test -e /opt/big"))[1] == 1


def test_text_stays_text(site, plan, tmp_path):
    source = tmp_path / AWKWARD
    source.mkdir()
    (source / "file").write_text("mounted")
    run = plan(
        'printf "%s|" "$VALUE" "$EMPTY" "$0" "$PWD"; cat file; touch file || echo " read-only"',
        env={"VALUE": AWKWARD, "EMPTY": ""},
        workdir=f"/{AWKWARD}",
        writable=(f"/{AWKWARD}",),
        control=str(source / "control"),
        container=Container(mounts=(Mount(str(source), f"/{AWKWARD}", read_only=True),)),
    )
    output, _ = run_to_end(site, replace(run, command=(*run.command, AWKWARD)))
    assert output == f"{AWKWARD}||{AWKWARD}|/{AWKWARD}|mounted read-only\n"


def test_a_secret_passes_by_name(site, plan, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", f"hf_secret{AWKWARD}")
    run = plan('printf %s "$HF_TOKEN${ABSENT-.}"', passed=("HF_TOKEN", "ABSENT"))
    assert run_to_end(site, run) == (f"hf_secret{AWKWARD}.", 0)
    assert "hf_secret" not in " ".join(command_line(site, run))
    files = [path for path in Path(run.control).rglob("*") if path.is_file()]
    assert not any(b"hf_secret" in file.read_bytes() for file in files)


def test_nothing_of_the_host_leaks_in(site, plan, tmp_path, monkeypatch):
    for name in ("LEAK", "APPTAINERENV_LEAK", "SINGULARITYENV_OLD", "ftp_proxy"):
        monkeypatch.setenv(name, "leaked")
    monkeypatch.setenv("APPTAINER_BIND", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "leaked").touch()
    output, _ = run_to_end(site, plan(f"env; find {tmp_path}; echo home: $(ls -A $HOME)."))
    assert "leaked" not in output
    assert output.endswith("home: .\n")


def test_network_and_ipc_are_the_hosts(site, plan):
    output, _ = run_to_end(site, plan("readlink /proc/self/ns/net; readlink /proc/self/ns/ipc"))
    assert output.split() == [
        str(Path("/proc/self/ns", kind).readlink()) for kind in ("net", "ipc")
    ]


def test_every_privilege_is_accepted_and_limits_hold(site, plan):
    container = Container(
        devices=("/dev/null",),
        groups=("video",),
        capabilities=("CHOWN",),
        limits={"nofile": "512"},
        shm_size="1G",
        unconfined=True,
        init=True,
    )
    assert run_to_end(site, plan("ulimit -n", container=container)) == ("512\n", 0)


def test_a_missing_source_is_named_and_not_made(site, plan, tmp_path):
    run = plan("true", container=Container(mounts=(Mount(str(tmp_path / "absent"), "/data"),)))
    with pytest.raises(GateError, match="absent, to be mounted at /data, is missing"):
        prepare_container(site, run)
    assert not (tmp_path / "absent").exists()


@pytest.mark.parametrize(
    ("env", "path"),
    [
        ({"NCCL_DEBUG_FILE": "/gate/debug/%h.%p.log"}, "/opt/rocm/lib/librccl.so.1"),
        ({"GATE_STEPS": "150"}, images.SDK_COPY),
    ],
    ids=["banner", "memory map"],
)
@images.without_docker
def test_the_loaded_library_is_hashed(site, plan, tree, env, path):
    run = plan("train", env={"TRAIN_LIBRARY": path, **env})
    assert run_to_end(site, run)[1] == 0
    wanted = hashlib.sha256((tree / path[1:]).read_bytes()).hexdigest()
    lines = Path(run.control, "debug/hashes").read_text().splitlines()
    assert f"gate: loaded library {wanted} {path}" in lines
    assert {line.split()[3] for line in lines} == {wanted}


@images.without_docker
def test_it_lives_with_the_heartbeat_and_ends_without(site, plan):
    run = plan("trap '' TERM; echo up; sleep 600", heartbeat_seconds=3)
    with start(site, run) as child:
        assert child.stdout.readline() == "up\n"
        for beat in range(25):
            Path(run.control, "heartbeat").write_text(str(beat))
            time.sleep(0.2)
        assert child.poll() is None
        assert child.wait(timeout=60) == 143


@pytest.mark.parametrize("lost", ["killed client", "closed output"])
def test_it_ends_itself_when_nobody_is_left(site, plan, lost):
    run = plan("echo up; sleep 600", heartbeat_seconds=2, job="orphan")
    with start(site, run, stderr=subprocess.STDOUT) as child:
        while child.stdout.readline() not in ("up\n", ""):
            pass
        child.stdout.close()
        if lost == "killed client":
            child.kill()
        child.wait(timeout=60)
    deadline = time.monotonic() + 60
    while run.name in runtime_of(site).jobs():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.mark.parametrize("host_pids", [False, True])
def test_what_the_command_left_running_ends_with_it(site, plan, host_pids):
    run = plan("setsid sleep 600 & echo done", container=Container(host_pids=host_pids))
    # The output ends only when no process holds it any more.
    assert run_to_end(site, run) == ("done\n", 0)
    assert remove_dead_containers(site, lambda job: False) == []


@pytest.mark.parametrize("shell", ["dash", "bash"])
@images.without_docker
def test_the_entry_script_works_in_other_shells(site, plan, tmp_path, shell):
    image = images.install_image(site, images.make_tree(tmp_path / "tree", shell=shell), shell)
    run = plan("train; sleep 600 & exit 5", env={"NCCL_DEBUG_FILE": "/gate/debug/%p.log"})
    assert run_to_end(site, replace(run, image=image))[1] == 5
    assert Path(run.control, "debug/hashes").read_text().endswith(f" {images.SDK_COPY}\n")
    assert run_to_end(site, replace(plan("sleep 600", heartbeat_seconds=1), image=image))[1] == 143


@pytest.mark.skipif(os.getuid() != 0, reason="only root's containers write as another user")
@pytest.mark.parametrize("ending", ["true", "sleep 600"], ids=["exit", "removed"])
def test_what_root_wrote_goes_to_the_user(site, plan, tmp_path, ending):
    if site.runtime == "apptainer":
        pytest.skip("its containers run as the user")
    work = tmp_path / "work"
    work.mkdir()
    run = plan(
        f"umask 777; mkdir a; echo x >a/b; echo up; {ending}",
        writable=("/work",),
        container=Container(mounts=(Mount(str(work), "/work"),)),
    )
    Path(run.control).mkdir()
    os.chown(run.control, 1234, 1234)
    with start(site, run) as child:
        assert child.stdout.readline() == "up\n"
    found = [
        (path.stat().st_uid, path.stat().st_mode & 0o700) for path in (work / "a", work / "a/b")
    ]
    assert found == [(1234, 0o700), (1234, 0o600)]


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a folder to another user")
def test_an_mpi_rank_runs_as_the_user_with_the_users_groups(site, plan):
    if site.runtime == "apptainer":
        pytest.skip("its containers run as the user")
    run = plan("id -u; id -G", workdir="/gate", user=User(1234, 1234, (109,)))
    Path(run.control).mkdir()
    os.chown(run.control, 1234, 1234)
    assert run_to_end(site, run) == ("1234\n1234 109\n", 0)


def test_cleaning_up_removes_only_containers_of_dead_jobs(site, plan):
    live, dead = (plan("echo up; sleep 600", job=job) for job in ("live job", "dead job"))
    with start(site, live) as kept, start(site, dead) as swept:
        assert kept.stdout.readline() == swept.stdout.readline() == "up\n"
        assert remove_dead_containers(site, lambda job: job == "live job") == [dead.name]
        assert swept.wait(timeout=60) != 0
        assert kept.poll() is None
    remove_container(site, dead.name)
    assert remove_dead_containers(site, lambda job: False) == []


def test_cleaning_up_leaves_other_peoples_containers(site, image):
    if site.runtime == "apptainer":
        pytest.skip("it has no store of containers")
    create = [*site.runtime_command, "create", "--network", "host"]
    labels = ["--label", "gate.job=dead", "--env", f"GATE_USER={os.getuid() + 1}"]
    for options in ([], labels):
        subprocess.run([*create, *options, image], check=True, capture_output=True)
    assert remove_dead_containers(site, lambda job: False) == []


def test_probe(site):
    probe_runtime(site)
    with pytest.raises(GateError, match="cannot start /absent/runtime"):
        probe_runtime(replace(site, runtime_command=("/absent/runtime",)))


def test_probe_says_that_dockers_daemon_is_down(tmp_path, monkeypatch):
    images.require("docker")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/s")
    with pytest.raises(GateError, match="docker does not work"):
        probe_runtime(NodeSite(runtime="docker"))
