"""What is asked of each runtime, also of those that cannot run in the tests."""

import os
import subprocess
from dataclasses import replace
from itertools import pairwise

import pytest

from gate.containers.launch import RUNTIMES, command_line
from gate.containers.runtime import ContainerRun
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
