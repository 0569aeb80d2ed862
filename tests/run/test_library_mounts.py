"""`gate plan` shows how the candidate's library gets into its container."""

import tarfile

import pytest
import zstandard

from gate.containers import library_swap
from gate.containers.elf import read
from gate.containers.runtime import HeldImage
from gate.core.plan import Plan
from gate.core.records import Allocation, PreparedBuild
from gate.core.rundir import decode, save
from tests.support import images


@pytest.fixture
def built(space):
    return images.make_library(space.root / "monday/lib/librccl.so.1", kpack="kernels")


def plan(space, library="monday", *more):
    words = ("llama-3.1-70b-training", "--variant", "BF16", "--offline")
    return space.gate("plan", *words, "--candidate", f"lib:{library}", *more)


def mounts_of(launch):
    return {word.removeprefix("type=bind,source=") for word in launch["command"] if "rccl" in word}


def test_an_image_that_no_run_has_seen_gets_placeholders_and_a_line_on_them(space, built):
    baseline, candidate = plan(space, "monday", "--json").json["launches"]
    kernels = space.root / "monday/.kpack/rccl.kpack"
    assert mounts_of(baseline) == set()
    assert mounts_of(candidate) == {
        f"{built},destination=<each-copy-of-librccl.so>,ro",
        f"{kernels},destination=<its-folder>/../.kpack/rccl.kpack,ro",
    }
    assert "# Repeat the mounts of librccl.so for each path" in plan(space).stdout
    assert not space.home.libraries.exists()


@pytest.mark.usefixtures("built")
@pytest.mark.parametrize("runtime", ["podman", "apptainer", "pyxis"])
def test_every_runtime_shows_the_mounts(space, runtime):
    space.site(clusters={"lab": {"extends": "mi355x", "runtime": runtime}}, default_cluster="lab")
    assert "<each-copy-of-librccl.so>" in plan(space).stdout


@pytest.mark.parametrize("folder", ["b-02:00", "my build"])
def test_a_path_that_enroot_cannot_mount_is_shown_as_a_copy(space, folder):
    images.make_library(space.root / folder / "lib/librccl.so.1", kpack="kernels")
    space.site(clusters={"lab": {"extends": "mi355x", "runtime": "pyxis"}}, default_cluster="lab")
    shown = plan(space, folder).stdout
    assert "<copy-of-the-build>/lib/librccl.so:" in shown
    assert "<copy-of-the-build>/.kpack/rccl.kpack:" in shown


def test_an_archives_files_are_shown_as_to_be_unpacked(space, built):
    with (
        zstandard.open(space.root / "monday.tar.zst", "wb") as packed,
        tarfile.open(fileobj=packed, mode="w|") as archive,
    ):
        archive.add(built.parents[1], "monday")
    candidate = plan(space, "monday.tar.zst", "--json").json["launches"][1]
    command = " ".join(candidate["command"])
    assert "source=<unpacked-build>/lib/librccl.so," in command
    assert "source=<unpacked-build>/.kpack/<each-file>," in command


def test_an_earlier_survey_of_the_same_image_gives_the_true_paths(space, built, monkeypatch):
    earlier = decode(Plan, plan(space, "monday", "--json").json["plan"])
    folder = space.home.folder("20260101-000000-training-abcdef")
    folder.allocation_file(1).parent.mkdir(parents=True)
    save(folder.plan_file, earlier)
    loaded = {"0": PreparedBuild("sha256:aa", "sha256:bb")}
    save(folder.allocation_file(1), Allocation(1, loaded=loaded))
    copies = [library_swap.Copy(at, "", read(built)) for at in (images.ROCM_COPY, images.SDK_COPY)]
    monkeypatch.setattr(library_swap, "_search", lambda *_: library_swap.Survey(copies, (), ()))
    image = HeldImage("", "sha256:aa", "sha256:bb")
    library_swap._survey_image(earlier.site, image, "librccl.so", space.state)

    candidate = plan(space, "monday", "--json").json["launches"][1]
    assert {mount.split(",")[1].removeprefix("destination=") for mount in mounts_of(candidate)} == {
        *(images.ROCM_COPY, "/opt/rocm/.kpack/rccl.kpack"),
        *(images.SDK_COPY, "/opt/venv/_rocm_sdk_libraries/.kpack/rccl.kpack"),
    }
    assert folder.path.name in candidate["notes"][0]
    assert "<each-copy" in plan(space, "monday", "--candidate", "image:rocm/primus:v26.5").stdout
