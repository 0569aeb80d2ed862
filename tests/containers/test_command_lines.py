"""What is asked of each runtime, also of those that cannot run in the tests."""

import os
import subprocess
from dataclasses import replace
from itertools import pairwise

import pytest

from gate.containers.launch import RUNTIMES, command_line, prepare_container, runtime_of
from gate.containers.runtime import ContainerRun, User
from gate.core.errors import GateError
from gate.core.plan import Container, Mount, NodeSite
from tests.support import images

RUN = ContainerRun(
    name="gate-1",
    job="job-1",
    image="localhost/train:1",
    command=("bash", "run.sh"),
    workdir="/work",
    control="/scratch/control",
    env={"A": "x,y"},
    passed=("HF_TOKEN",),
    container=Container(
        mounts=(Mount("/", "/models/inner", True), Mount("/", "/models")),
        devices=("/dev/null",),
        groups=("video",),
        capabilities=("SYS_ADMIN", "SYS_PTRACE"),
        limits={"memlock": "-1"},
        shm_size="64G",
        privileged=True,
        unconfined=True,
        init=True,
        host_pids=True,
    ),
)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_line_shows_variables_and_mounts_but_no_secret(runtime, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    words = command_line(NodeSite(runtime=runtime), RUN)
    assert "A=x,y" in words
    assert words[-3:] == ["--", "bash", "run.sh"]
    assert "hf_secret" not in " ".join(words)
    assert ["inner" in word for word in words if "/models" in word] == [False, True]


def test_refused_options_are_never_passed():
    site = NodeSite(
        runtime="docker",
        runtime_options=("--cpuset-cpus", "0-3", "--privileged=true", "--shm-size", "1G"),
        refused_options=("--privileged", "--cap-add SYS_ADMIN", "--shm-size", "--dev"),
    )
    words = command_line(site, RUN)
    assert not {"--privileged", "--privileged=true", "SYS_ADMIN", "64G", "1G"} & set(words)
    kept = {("--cap-add", "SYS_PTRACE"), ("--cpuset-cpus", "0-3"), ("--device", "/dev/null")}
    assert kept <= set(pairwise(words))


def test_dockers_client_accepts_the_line(tmp_path):
    images.require("docker")
    odd = Mount('/a,b:"c"\nd', "/e=f,g", True)
    # It cannot parse a device without asking the daemon for its operating system.
    run = replace(RUN, container=replace(RUN.container, mounts=(odd,), devices=()))
    env = os.environ | {"DOCKER_HOST": f"unix://{tmp_path}/s", "DOCKER_CONFIG": str(tmp_path)}
    words = command_line(NodeSite(runtime="docker"), run)
    done = subprocess.run(words, env=env, capture_output=True, text=True)
    # It parses every option before it looks for the daemon.
    assert "connect" in done.stderr
    assert f"{tmp_path}/s" in done.stderr


def test_enroots_line():
    assert " ".join(command_line(NodeSite(runtime="pyxis"), replace(RUN, image="/i.sqsh"))) == (
        "enroot start --root --rw --rc /scratch/control/rc"
        " --mount /scratch/control:/gate:none:x-create=auto,rbind,rw"
        " --mount /:/models:none:x-create=auto,rbind,rw"
        " --mount /:/models/inner:none:x-create=auto,rbind,ro --env HF_TOKEN"
        " /i.sqsh /bin/sh /gate/entry /work HOME=/root A=x,y -- bash run.sh"
    )


def test_enroot_refuses_a_path_that_it_would_split():
    with pytest.raises(GateError, match="cannot mount '/a:b'"):
        command_line(NodeSite(runtime="pyxis"), replace(RUN, control="/a:b"))


def test_an_unknown_runtime_is_named():
    with pytest.raises(GateError, match="is lxc, not one of docker, podman"):
        command_line(NodeSite(runtime="lxc"), RUN)


@pytest.mark.parametrize(
    ("runtime", "option"),
    [
        ("docker", "--gpus all"),
        ("podman", "--device nvidia.com/gpu=all"),
        ("apptainer", "--nv"),
        (
            "pyxis",
            "--env NVIDIA_VISIBLE_DEVICES=all --env NVIDIA_DRIVER_CAPABILITIES=compute,utility",
        ),
    ],
)
def test_nvidias_gpus_are_asked_for_in_each_runtimes_words(runtime, option):
    site, nvidia = NodeSite(runtime=runtime), replace(RUN, container=Container(nvidia_gpus=True))
    assert f" {option} " in " ".join(command_line(site, nvidia))
    assert option not in " ".join(command_line(site, RUN))


@pytest.mark.parametrize(
    ("uid", "command", "rootless"),
    [
        (0, ("podman",), False),
        (1234, ("/usr/bin/sudo", "-E", "podman"), False),
        (1234, ("sh", "-c", "echo false"), False),
        (1234, ("sh", "-c", "echo true"), True),
    ],
    ids=["root", "sudo", "a wrapper that becomes root", "rootless"],
)
def test_podman_keeps_the_users_ids_only_without_root(
    tmp_path, monkeypatch, uid, command, rootless
):
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    rank = replace(RUN, user=User(1234, 1234, (109,)), control=str(tmp_path))
    words = command_line(NodeSite(runtime="podman", runtime_command=command), rank)
    found = [word in words for word in ("keep-id", "keep-groups", "109", "video")]
    assert found == [rootless, rootless, not rootless, not rootless]


@pytest.mark.parametrize("exists", [True, False])
def test_a_session_that_the_node_lacks_is_forgotten(tmp_path, monkeypatch, exists):
    folder = tmp_path if exists else tmp_path / "absent"
    site = NodeSite(runtime="podman", runtime_command=("env",))

    def inherit():
        monkeypatch.setenv("XDG_RUNTIME_DIR", str(folder))
        monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", f"unix:path={folder}/bus")

    inherit()
    assert runtime_of(site).call().stdout.count(f"={folder}") == 2 * exists
    inherit()
    prepare_container(site, replace(RUN, control=str(tmp_path / "control")))
    assert ("XDG_RUNTIME_DIR" in os.environ) == exists
