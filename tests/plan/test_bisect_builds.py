"""The builds that a bisect's range or pattern stands for."""

import os

import pytest

from gate.builds.ranges import split_range
from gate.builds.series import infer_pattern

DAYS = ["20261201", "20261202", "20261204", "20261207", "20261208"]


@pytest.fixture
def bisect(pipeline):
    for day in (1, 2, 4, 7, 8):
        pipeline.deliver(day, "ms=1250" if day >= 4 else "true")
    return lambda *builds: pipeline.space.gate("bisect", "scripted", *builds, "--json")


def searched(space):
    return [build.origin and build.origin.name for build in space.last.plan().builds]


@pytest.mark.parametrize(
    ("arguments", "builds"),
    [
        (["20261202..20261207"], DAYS[1:4]),
        (["c0ffe02...c0ffe07"], DAYS[1:4]),
        (["20261202..20261207 env:A=1..2"], DAYS[1:4]),
        (["lib:builds/20261202..lib:builds/20261207"], DAYS[1:4]),
        (["lib:builds/20261202/..lib:builds/20261207/"], DAYS[1:4]),
        (["lib:../site/builds/20261202..20261207/librccl.so"], DAYS[1:4]),
        (["lib:builds/YYYYMMDD", "20261202..20261207"], DAYS[1:4]),
        (["lib:builds/YYYYMMDD"], DAYS),
        (["lib:builds/*/librccl.so"], [*DAYS]),
        (["lib:builds/20261202", "lib:builds/YYYYMMDD"], DAYS[1:]),
        (["--baseline", "stock", "20261202..20261207"], [None, *DAYS[1:4]]),
    ],
)
def test_a_range_or_a_pattern_is_searched(bisect, space, arguments, builds):
    done = bisect(*arguments)
    assert done.status == 1, done.text
    assert (searched(space), done.json["candidate"]["name"]) == (builds, "20261204")


@pytest.mark.usefixtures("bisect")
def test_a_sweep_takes_every_match_once_but_only_the_newest_of_its_baseline(space):
    done = space.gate("sweep", "scripted", "lib:builds/YYYYMMDD", "lib:builds/20261202", "--json")
    verdicts = {each["details"]["name"]: each["verdict"] for each in done.json["candidates"]}
    assert verdicts == dict(zip(DAYS, ["pass"] * 2 + ["regression"] * 3, strict=True))
    space.gate("sweep", "scripted", "--baseline", "lib:builds/YYYYMMDD", "--vary", "A=1,2")
    assert searched(space) == ["20261208"] * 3


def test_two_patterns_are_each_their_newest_match(bisect, space):
    bisect("lib:builds/*01", "lib:builds/YYYYMMDD")
    assert [build.library.version for build in space.last.plan().builds] == ["2.30.1", "2.30.8"]


def test_numbered_builds_go_by_their_numbers(pipeline, space):
    for day in (11, 8, 10, 9):
        pipeline.deliver(day, folder=f"rccl-{day}")
        os.utime(space.root / f"builds/rccl-{day}", (1e9, 1e9))
    space.gate("bisect", "scripted", "lib:builds/rccl-8..rccl-11")
    labels = [build.label for build in space.last.plan().builds]
    assert labels == [f"lib:builds/rccl-{number}" for number in range(8, 12)]


@pytest.mark.parametrize("was_run", [False, True])
@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("20261208..20261202", "20261208 is not older than 20261202"),
        ("20261203..20261208", "has no build 20261203"),
        ("20261202..", "does not have two ends"),
        ("20261202..20261202", "does not have two ends"),
        ("lib:builds/20261202..lib:other/place/x", "not named alike"),
        ("lib:absent/YYYYMMDD", "matches nothing"),
        ("lib:builds/*01", "fewer than two builds"),
        ("lib:builds/20261202", "fewer than two builds"),
    ],
)
def test_a_wrong_range_is_named_and_nothing_runs(bisect, space, argument, cause, was_run):
    for day in ("20261208", "20261202") if was_run else ():
        space.run("--candidate", f"lib:builds/{day}")
    runs, done = space.home.run_ids(), bisect(argument)
    assert (done.status, space.home.run_ids()) == (2, runs)
    assert cause in done.text


def test_names_need_a_pattern_from_somewhere(bisect, pipeline):
    pipeline.site("stock")
    assert "give the pattern too" in bisect("20261202..20261207").text


@pytest.mark.parametrize("text", ["lib:../a", "lib:a/../b", "lib:a/..", "lib:v1..2", "env:A=1..2"])
def test_dots_in_a_path_or_a_value_are_no_range(tmp_path, text):
    (tmp_path / "v1..2").mkdir()
    assert split_range(text, tmp_path) is None


@pytest.mark.parametrize(
    ("first", "last", "pattern"),
    [
        ("image:r/t:d-20261130", "image:r/t:d-20261202", "image:r/t:d-YYYYMMDD"),
        ("lib:b/20261130-ab1/x", "lib:b/20261202-9cd/x", "lib:b/YYYYMMDD-*/x"),
        ("lib:b/v9.tar.zst", "lib:b/v12.tar.zst", "lib:b/v*.tar.zst"),
        ("lib:a", "image:a", None),
    ],
)
def test_the_ends_give_their_pattern(first, last, pattern):
    assert infer_pattern(first, last) == pattern
