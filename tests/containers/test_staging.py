"""Builds staged into real images, and then loaded by a real program."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from gate.builds.libraries import install_tools
from gate.builds.resolve import resolve_build
from gate.containers.launch import command_line, prepare_container, run_in_image
from gate.containers.library_swap import StagedBuild, stage_build
from gate.containers.runtime import ContainerRun
from gate.core.errors import GateError
from gate.core.files import hash_file, temporary_folder
from gate.core.plan import Container, ImageRecipe
from gate.core.rundir import decode, encode
from tests.support import images

pytestmark = pytest.mark.slow


@pytest.fixture
def resolve(tmp_path):
    def resolve(site, *specs, recipe=None, offline=False):
        places = {"home": tmp_path / "home", "base": tmp_path}
        return resolve_build(
            specs, default_image=None, recipe=recipe, site=site, offline=offline, **places
        )[0]

    return resolve


@pytest.fixture
def stage(tmp_path):
    install_tools(tmp_path / "tools")

    def stage(site, build, leader=True, variables=()):
        return stage_build(site, build, tmp_path / "node", tmp_path / "tools", leader, variables)

    return stage


def output(site, ready, script):
    with temporary_folder(Path(site.scratch)) as folder:
        return run_in_image(site, ready.image, ["sh", "-c", script], folder, ready.mounts)


def pin(build, ready):
    return replace(build, image=replace(build.image, digest=ready.digest))


def search_path(file):
    lines = subprocess.check_output(["readelf", "-d", file], text=True).splitlines()
    return [(line.split()[1], line.split()[-1]) for line in lines if "PATH)" in line]


@images.without_docker
def test_a_stock_image_is_pinned_and_described(site, image, tree, resolve, stage):
    build = resolve(site, f"image:{image}", "env:NCCL_MIN_CHANNELS=4")
    variables = ["NCCL_DEBUG", "RCCL_NOTHING", "NCCL_TESTS_SPLIT", "TORCH_NCCL_X"]
    ready = stage(site, build, variables=variables)
    copies = (images.ROCM_COPY, images.SDK_COPY)
    assert ready.hashes == tuple(hash_file(tree / path[1:]) for path in copies)
    assert (ready.version, ready.commit) == (images.STOCK_VERSION, images.STOCK_COMMIT)
    assert ready.mounts == ()
    assert [warning.split()[0] for warning in ready.warnings] == [
        "NCCL_MIN_CHANNELS",
        "RCCL_NOTHING",
    ]
    assert ready.warnings[0].endswith("it has NCCL_MIN_NCHANNELS")
    assert stage(site, pin(build, ready), leader=False, variables=variables) == ready


def test_a_library_replaces_every_copy(site, image, tmp_path, resolve, stage):
    newer = images.make_dependency(tmp_path / "libamd_smi.so.27")
    file = tmp_path / "build/lib/librccl.so.1.0"
    images.make_library(file, runpath="/build/machine", needs=[newer], kpack="candidate")
    build = resolve(site, f"image:{image}", "lib:build")
    ready = stage(site, build)
    assert (ready.version, ready.commit) == ("2.30.4", "HEAD:e711c9e")
    assert ready.warnings == (
        "the build wants libamd_smi.so.27, and gets the image's libamd_smi.so.26",
    )
    sources = {mount.target: mount.source for mount in ready.mounts}
    assert search_path(sources[images.ROCM_COPY]) == [("(RUNPATH)", "[$ORIGIN]")]
    assert search_path(sources[images.SDK_COPY]) == [("(RPATH)", "[$ORIGIN]")]
    seen = output(
        site,
        ready,
        "train; TRAIN_LIBRARY=/opt/rocm/lib/librccl.so.1 train;"
        f"sha256sum {images.ROCM_COPY} {images.SDK_COPY};"
        "cat /opt/rocm/.kpack/* /opt/venv/*/.kpack/*",
    )
    assert seen.count("RCCL version : 2.30.4-HEAD:e711c9e") == 2
    assert all(digest in seen for digest in ready.hashes)
    assert seen.endswith("blascandidate" * 2)
    assert decode(StagedBuild, encode(ready)) == ready


def test_nodes_on_one_machine_agree(site, image, tmp_path, resolve, stage):
    images.make_library(tmp_path / "librccl.so")
    build = resolve(site, f"image:{image}", "lib:librccl.so")
    with ThreadPoolExecutor(3) as pool:
        results = set(pool.map(lambda _: stage(site, build), range(3)))
    assert len(results) == 1
    (warning,) = next(iter(results)).warnings
    assert warning.startswith("the build does not load libamd_smi.so.26, as the image's")
    assert "2.30.4" in output(site, results.pop(), "train")
    assert len(list((tmp_path / "node").iterdir())) == 1


@images.without_docker
def test_a_missing_dependency_is_refused(site, image, tmp_path, resolve, stage):
    needs = [images.make_dependency(tmp_path / "libamdhip64.so.9")]
    images.make_library(tmp_path / "librccl.so", needs=needs)
    with pytest.raises(GateError, match=r"needs libamdhip64\.so\.9, which is not found"):
        stage(site, resolve(site, f"image:{image}", "lib:librccl.so"))


@images.without_docker
def test_copies_that_differ_or_have_no_search_path(site, tmp_path, resolve, stage):
    tree = images.make_tree(tmp_path / "tree", libraries=False)
    images.make_library(tree / "a b/librccl.so", version="2.1.0")
    images.make_library(tree / "c/librccl.so.1", version="2.2.0", runpath="")
    (tree / "c/librccl.so.txt").write_text("not a library")
    (tree / "c/librccl-anp.so").write_bytes(b"\0NCCL_ANP_DEPTH\0")
    spec = f"image:{images.install_image(site, tree, 'mixed')}"
    stock = stage(site, resolve(site, spec, "env:NCCL_ANP_DEPTH=1"))
    assert (stock.version, stock.commit, stock.warnings) == (None, "HEAD:e711c9e", ())
    images.make_library(tmp_path / "librccl.so", rpath="/build/machine")
    ready = stage(site, resolve(site, spec, "lib:librccl.so"))
    assert {mount.target: search_path(mount.source) for mount in ready.mounts} == {
        "/a b/librccl.so": [],
        "/c/librccl.so.1": search_path(tree / "c/librccl.so.1"),
    }


@images.without_docker
def test_an_image_without_the_library(site, tmp_path, resolve, stage):
    tree = images.make_tree(tmp_path / "tree", libraries=False)
    spec = f"image:{images.install_image(site, tree, 'bare')}"
    stock = stage(site, resolve(site, spec, "env:NCCL_ANY=1"))
    assert (stock.hashes, stock.version, stock.warnings) == ((), None, ())
    images.make_library(tmp_path / "librccl.so")
    with pytest.raises(GateError, match=r"has no librccl\.so to replace"):
        stage(site, resolve(site, spec, "lib:librccl.so"))


@pytest.mark.parametrize("site", ["podman"], indirect=True)
def test_nccl_is_replaced_on_an_nvidia_cluster(site, tmp_path, resolve, stage):
    site, copy = replace(site, gpu_vendor="nvidia"), "/usr/lib/libnccl.so.2"
    tree = images.make_tree(tmp_path / "tree", libraries=False)
    images.make_library(tree / copy[1:], version="2.21.5", soname="libnccl.so.2")
    spec = f"image:{images.install_image(site, tree, 'cuda')}"
    assert stage(site, resolve(site, spec)).version == "2.21.5"
    images.make_library(tmp_path / "build/libnccl.so.2.30.4", soname="libnccl.so.2")
    ready = stage(site, resolve(site, spec, "lib:build"))
    run = ContainerRun(
        *("gate-nccl", "job", ready.image, ("train",), "/", str(tmp_path / "control")),
        env={"TRAIN_LIBRARY": copy, "GATE_STEPS": "100"},
        container=Container(mounts=ready.mounts),
    )
    env = os.environ | prepare_container(site, run)
    assert "2.30.4" in subprocess.check_output(command_line(site, run), env=env, text=True)
    # NCCL does not say where it lies, so only the memory map shows it.
    hashes = Path(run.control, "debug/hashes").read_text()
    assert hashes == f"gate: loaded library {ready.hashes[0]} {copy}\n"


def test_an_image_that_is_not_the_pinned_one_is_refused(site, image, resolve, stage):
    build = resolve(site, f"image:{image}@sha256:{'0' * 64}")
    with pytest.raises(GateError, match=r"has changed|not in this node's store"):
        stage(site, build, leader=False)


@pytest.fixture
def nodes(site, tmp_path):
    """Two nodes that share only the cache."""
    with (
        images.runtime_site(site.runtime, tmp_path / "n1") as first,
        images.runtime_site(site.runtime, tmp_path / "n2") as second,
    ):
        yield first, replace(second, shared_cache=first.shared_cache)


def test_all_nodes_get_the_leaders_digest_although_the_tag_moves(
    nodes, tree, tmp_path, resolve, stage
):
    with images.registry(tmp_path) as host:
        digest = images.push(tree, f"{host}/train:daily")
        build = resolve(nodes[0], f"image:{host}/train:daily", offline=True)
        first = stage(nodes[0], build)
        images.push(images.make_tree(tmp_path / "tree", libraries=False), f"{host}/train:daily")
        second = stage(nodes[1], pin(build, first), leader=False)
    assert first.digest == digest
    assert first == second
    assert images.STOCK_VERSION in output(nodes[1], second, "train")


def test_a_recipe_is_built_once_for_all_nodes(nodes, tree, tmp_path, resolve, stage):
    builder = images.podman_command(tmp_path / "builder")
    leader = replace(nodes[0], builder_command=builder)
    context = tmp_path / "context"
    context.mkdir()
    (context / "extra").write_text("copied")
    (context / "Dockerfile").write_text(
        "ARG BASE\nFROM $BASE\nARG WORD\nCOPY extra /\nRUN echo $WORD >>/extra\n"
    )
    recipe = ImageRecipe(str(context), str(context / "Dockerfile"), "BASE", "k", {"WORD": " a,b"})
    with images.registry(tmp_path) as host:
        digest = images.push(tree, f"{host}/train:1")
        build = resolve(leader, f"image:{host}/train:1", recipe=recipe)
        with pytest.raises(GateError, match="does not see"):
            stage(nodes[1], build, leader=False)
        first = stage(leader, build)
    shutil.rmtree(context)
    second = stage(nodes[1], build, leader=False)
    assert first == second == stage(leader, build)
    assert first.digest == digest != first.image_id
    assert output(nodes[1], second, "cat /extra") == "copieda,b\n"
