import os
import shutil
import subprocess
import sys
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
import zstandard
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gate.builds.resolve import resolve_build
from gate.builds.spec import MissingBuild
from gate.containers import elf
from gate.core.errors import InputError
from gate.core.plan import NodeSite
from tests.support import images

SITE = NodeSite(runtime="docker", secrets=("HF_TOKEN",))
IMAGE = "localhost/train:1"


@pytest.fixture
def resolve(tmp_path):
    def resolve(*specs, **options):
        defaults = {"default_image": IMAGE, "recipe": None, "site": SITE, "offline": True}
        return resolve_build(specs, home=tmp_path / "home", base=tmp_path, **defaults | options)[0]

    return resolve


def pack(archive, members):
    with zstandard.open(archive, "wb") as stream, tarfile.open(fileobj=stream, mode="w|") as tar:
        for name, path in members.items():
            tar.add(path, name)


def test_stock_and_variables(resolve):
    assert resolve(default_image=None).pinned == ("stock",)
    build = resolve("stock", "env:A=b=c,d: e", "env:B=", default_image=None)
    assert build.env == {"A": "b=c,d: e", "B": ""}
    assert resolve(*build.pinned, default_image=None).identity == build.identity


def test_a_build_without_an_image_imports_no_runtime():
    code = "import sys, gate.builds.resolve; sys.exit('gate.containers' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("specs", "cause"),
    [
        (["builds/monday"], "not a kind of build"),
        (["lib:"], "names nothing"),
        (["env:A"], "does not set a variable"),
        (["env:1A=2"], "does not set a variable"),
        (["env:A=1", "env:A=2"], "two values"),
        (["env:HF_TOKEN=hf_secret"], "is a secret"),
        (["env:HF_TOKEN"], "is a secret"),
        (["env:WANDB_API_KEY=hf_secret"], "is a secret"),
        (["env:NODE_RANK=1"], "sets NODE_RANK itself"),
        (["image:a:1", "image:b:1"], "image:a:1 and image:b:1"),
        (["image:Rocm/Primus"], "not the name of an image"),
        (["image:--privileged"], "not the name of an image"),
        (["image:a@sha256:12"], "not the name of an image"),
        (["image:a:v*"], "which tag"),
        (["image:a.sif"], "docker cannot start"),
        (["lib:sha256:../x"], "not a hash"),
        (["lib:notes.txt"], "not a whole 64-bit ELF"),
        (["lib:notes.tar.zst"], "cannot unpack"),
    ],
)
def test_wrong_specs(resolve, tmp_path, specs, cause):
    for name in ("notes.txt", "notes.tar.zst"):
        (tmp_path / name).write_text("text" * 100)
    with pytest.raises(InputError, match=cause) as caught:
        resolve(*specs)
    assert not isinstance(caught.value, MissingBuild)
    assert caught.value.findings[0].fix
    assert "hf_secret" not in str(caught.value)


def test_a_library_needs_an_image(resolve):
    with pytest.raises(InputError, match="this workload has none"):
        resolve("lib:x", default_image=None)


@pytest.mark.parametrize("text", ["absent", "n-*", "n-YYYYMMDD", ".", f"sha256:{'0' * 64}"])
def test_what_does_not_exist_is_a_missing_build(resolve, text):
    with pytest.raises(MissingBuild):
        resolve(f"lib:{text}")


def test_file_folder_and_archive_are_one_build_that_outlives_them(resolve, tmp_path):
    file = images.make_library(tmp_path / "b [1]/lib/librccl.so.1.0", kpack="kernels")
    file.with_name("librccl.so").symlink_to(file.name)
    shutil.copy2(file, file.with_name("librccl.so.1"))
    (tmp_path / "b [1]/.kpack/blas.kpack").write_text("not ours")
    for path in file.parent.iterdir():
        os.utime(path, (1.7e9, 1.7e9))
    pack(tmp_path / "b.tar.zst", {"stage": tmp_path / "b [1]"})
    planned = resolve("lib:b.tar.zst", store=False)
    assert not (tmp_path / "home").exists()
    builds = [resolve(f"lib:{text}") for text in ("b [1]", "b [1]/lib/librccl.so", "b.tar.zst")]
    shutil.rmtree(tmp_path / "b [1]")
    builds.append(resolve(*planned.pinned))
    assert {(build.library, build.made) for build in builds} == {(planned.library, 1.7e9)}
    assert (planned.library.version, planned.library.commit) == ("2.30.4", "HEAD:e711c9e")
    kernels = Path(planned.library.folder, ".kpack")
    assert [path.name for path in kernels.iterdir()] == ["rccl.kpack"]
    (kernels / "rccl.kpack").write_text("changed")
    with pytest.raises(MissingBuild, match="damaged"):
        resolve(*planned.pinned)


def test_kernels_belong_to_the_build(resolve, tmp_path):
    images.make_library(tmp_path / "b/lib/librccl.so", kpack="one")
    first = resolve("lib:b")
    (tmp_path / "b/.kpack/rccl.kpack").write_text("two")
    second = resolve("lib:b")
    assert first.library.sha256 == second.library.sha256
    assert first.identity != second.identity
    shutil.rmtree(tmp_path / "b/.kpack")
    with pytest.raises(InputError, match="so the image's would run"):
        resolve("lib:b")


def test_a_pattern_means_the_newest(resolve, tmp_path):
    for changed, day in enumerate(("20260302", "20260301"), start=1):
        images.make_library(tmp_path / f"n-{day}/librccl.so", version=f"2.0.{day[-1]}")
        os.utime(tmp_path / f"n-{day}", (changed, changed))
    assert resolve("lib:n-YYYYMMDD").library.version == "2.0.2"
    assert resolve(f"lib:{tmp_path}/n-*").library.version == "2.0.1"
    with pytest.raises(InputError, match="libraries that differ"):
        resolve("lib:.", store=False)


def test_an_archive_cannot_write_outside(resolve, tmp_path):
    file = images.make_library(tmp_path / "librccl.so")
    pack(tmp_path / "b.tar.zst", {f"../..{tmp_path}/out/librccl.so": file})
    with pytest.raises(InputError, match="cannot unpack"):
        resolve("lib:b.tar.zst")
    assert not (tmp_path / "out").exists()


def test_half_an_archive_is_refused(resolve, tmp_path):
    images.make_library(tmp_path / "b/lib/librccl.so", kpack="one")
    (tmp_path / "b/.kpack/rccl.kpack").write_bytes(os.urandom(1 << 20))
    archive = tmp_path / "b.tar.zst"
    pack(archive, {"lib": tmp_path / "b/lib", ".kpack": tmp_path / "b/.kpack"})
    archive.write_bytes(archive.read_bytes()[: 1 << 19])
    with pytest.raises(InputError, match="cannot unpack"):
        resolve("lib:b.tar.zst")


def test_a_version_inside_the_banner_and_a_dirty_commit(tmp_path):
    file = tmp_path / "librccl.so"
    images.make_library(file, version="RCCL version : 2.28.3", commit="rel/7.1:e711c9e+")
    assert (elf.read(file).version, elf.read(file).commit) == ("2.28.3", "rel/7.1:e711c9e+")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return images.make_library(tmp_path_factory.mktemp("elf") / "librccl.so").read_bytes()


@settings(
    derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(at=st.integers(-2000, 64), noise=st.binary(max_size=8), cut=st.integers(1, 14000))
def test_a_damaged_library_never_crashes_the_reader(library, tmp_path, at, noise, cut):
    file = tmp_path / "damaged"
    file.write_bytes(library[:-cut])
    assert elf.read(file) is None
    file.write_bytes(library[:at] + noise + library[at:][len(noise) :])
    assert isinstance(elf.read(file), elf.Elf | None)


def test_nccl_is_known_by_its_soname_and_only_for_nvidias_gpus(resolve, tmp_path):
    file = images.make_library(tmp_path / "build/libnccl.so.2.30.4", soname="libnccl.so.2")
    shutil.copy(file, tmp_path / "renamed.so")
    pack(tmp_path / "build.tar.zst", {"lib/libnccl.so.2": file})
    nvidia = replace(SITE, gpu_vendor="nvidia")
    for spec in ("lib:build", "lib:renamed.so", "lib:build.tar.zst"):
        build = resolve(spec, site=nvidia)
        assert (build.library.name, build.library.version) == ("libnccl.so", "2.30.4")
    assert resolve(*build.pinned).library == build.library
    with pytest.raises(InputError, match=r"is a libnccl\.so, and the cluster's GPUs use librccl"):
        resolve("lib:build", site=replace(SITE, gpu_vendor="amd"))
