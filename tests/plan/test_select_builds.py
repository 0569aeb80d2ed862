"""Which two builds a run compares once a baseline is accepted, and what it says of them."""

import json
import re
import shlex
import shutil

import pytest

from tests.support.images import make_library
from tests.support.staging import pretend_to_stage

OLD, NEW, OTHER = "localhost/train:1", "localhost/train:2", "localhost/other:1"
NO_EFFECT = "`image` has no effect"


@pytest.fixture
def site(space, monkeypatch):
    pretend_to_stage(monkeypatch)
    space.workload(image=OLD)
    space.site({"runtime": "podman"})
    return space


def given(*specs):
    return [word for spec in specs for word in ("--candidate", spec)]


def accept(space, *specs):
    result = space.run(*given(*specs)).json
    assert space.gate("baseline", "accept", "last", "--reason", "why").status == 0
    return result


def planned(space, *arguments):
    return space.gate("plan", "scripted", "--json", *arguments).json["plan"]


def image_warnings(space):
    findings = space.gate("validate", "scripted", "--json").json["findings"]
    said = [finding["cause"] for finding in findings if NO_EFFECT in finding["cause"]]
    assert said == [warning for warning in planned(space)["warnings"] if NO_EFFECT in warning]
    return said


@pytest.mark.parametrize(
    ("arguments", "label", "env"),
    [
        (given("env:X=1"), "env:A=a b env:B=2 env:X=1", {"A": "a b", "B": "2", "X": "1"}),
        (given("env:B=3"), "env:A=a b env:B=3", {"A": "a b", "B": "3"}),
        ([], "env:A=a b env:B=2 env:SITE=1", {"A": "a b", "B": "2", "SITE": "1"}),
        (given("stock", "env:X=1"), "stock env:X=1", {"X": "1"}),
        (["--baseline", "env:A=1", *given("env:X=1")], "env:X=1", {"X": "1"}),
        (["--baseline", "stock"], "env:SITE=1", {"SITE": "1"}),
    ],
)
def test_a_candidate_is_laid_over_the_accepted_build(space, arguments, label, env):
    space.workload()
    space.site(builds={"candidate": "env:SITE=1"})
    accept(space, "env:A=a b", "env:B=2")
    candidate = space.run(*arguments).json["candidate"]
    assert (candidate["label"], candidate["env"]) == (label, env)


@pytest.mark.parametrize(
    ("arguments", "variant_env", "is_same"),
    [
        (["--candidate=env:X=1"], {}, True),
        (["--baseline=env:X=1", "--candidate=stock"], {}, True),
        (["--candidate=env:X=2"], {}, False),
        (["--baseline=env:X=2", "--candidate=env:X=1"], {}, False),
        (["--candidate=env:X=1"], {"X": "2"}, False),
    ],
)
def test_a_value_that_the_workload_sets_anyway_makes_an_aa(space, arguments, variant_env, is_same):
    space.workload(required_nodes=1, env={"X": "1"}, variants={"a": {}, "b": {"env": variant_env}})
    assert space.run(*arguments).json["same_build"] == is_same


def test_a_schedule_lays_its_candidate_over_it_and_a_bisect_does_not(space):
    space.workload()
    space.site(schedules={"mine": {"legs": [{"workload": "scripted"}], "candidate": "env:X=1"}})
    accept(space, "env:STEP_MS=700")
    (leg,) = space.gate("schedule", "run", "mine", "--json").json["legs"]
    assert (leg["verdict"], leg["candidate"]["env"]) == ("pass", {"STEP_MS": "700", "X": "1"})
    space.gate("bisect", "scripted", "env:X=1", "env:X=2")
    assert [build.env for build in space.last.plan().builds] == [{"X": "1"}, {"X": "2"}]


def test_the_library_and_image_are_kept_until_they_are_replaced(site):
    make_library(site.root / "good/librccl.so", version="2.30.1")
    make_library(site.root / "new/librccl.so", version="2.30.2")
    first = accept(site, "lib:good", f"image:{OTHER}")["candidate"]
    second = accept(site, "env:X=1")["candidate"]
    assert second["label"] == f"image:{OTHER} lib:good env:X=1"
    baseline, candidate = planned(site, *given("lib:new"))["builds"]
    assert baseline["pinned"] == second["pinned"]
    assert baseline["library"]["sha256"] == first["library_sha256"]
    assert candidate["specs"] == [f"image:{OTHER}", "env:X=1", "lib:new"]
    assert (candidate["image"], candidate["library"]["version"]) == (baseline["image"], "2.30.2")
    over, afresh = (planned(site, *given(*more, f"image:{NEW}")) for more in ((), ("stock",)))
    assert over["builds"][1]["library"] == baseline["library"]
    assert "hides its image's own RCCL" in over["warnings"][0]
    assert (afresh["builds"][1]["library"], afresh["warnings"]) == (None, [])


@pytest.mark.parametrize("command", ["run", "plan"])
def test_the_header_lists_all_that_differs(site, command):
    make_library(site.root / "good/librccl.so")
    accept(site, "lib:good", "env:GONE=1", "env:SAME=1", "env:N=1")
    specs = given("stock", f"image:{NEW}", "env:SAME=1", "env:N=2", "env:ADDED=1")
    lines = re.findall("^differs:? +(.*)", site.gate(command, "scripted", *specs).text, re.M)
    assert lines[0].endswith(f"the candidate image {NEW}")
    assert re.search("has library 2.30.4 .*, the candidate the image's own library", lines[1])
    assert lines[2:] == [
        "the baseline has GONE=1, the candidate no GONE",
        "the baseline has N=1, the candidate N=2",
        "the baseline has no ADDED, the candidate ADDED=1",
    ]


def forget_the_workloads_image(space):
    """Leaves the plans and the baseline as format 1 wrote them."""
    for file in space.home.runs.glob("*/plan.json"):
        plan = json.loads(file.read_text())
        for build in plan["builds"]:
            del build["workload_image"]
        file.write_text(json.dumps(plan))
    file = space.root / "baselines/accepted/local/scripted.json"
    accepted = json.loads(file.read_text())
    del accepted["workload_image"]
    file.write_text(json.dumps(accepted))


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("spec", ["env:A=1", f"image:{OTHER}"])
def test_an_edited_image_is_said_with_the_command_that_judges_it(site, spec, released):
    accept(site, spec)
    accept(site, "env:B=1")
    if released:
        forget_the_workloads_image(site)
    assert image_warnings(site) == []
    site.workload(image=NEW)
    (warning,) = image_warnings(site)
    assert warning in accept(site, "env:C=1")["warnings"]
    assert image_warnings(site) == [warning]
    upgrade = site.gate(*shlex.split(re.search("`gate (.*?)`", warning)[1]), "--json").json
    assert (upgrade["candidate"]["image"], upgrade["warnings"]) == (NEW, [])
    assert upgrade["candidate"]["env"] == upgrade["baseline"]["env"]
    site.gate("baseline", "accept", "last", "--reason", "upgrade")
    assert image_warnings(site) == []


@pytest.mark.parametrize("spec", ["env:A=1", f"image:{OTHER}"])
def test_a_checkout_without_the_runs_tells_an_edited_image_too(site, spec):
    accept(site, spec)
    shutil.rmtree(site.home.runs)
    assert image_warnings(site) == []
    site.workload(image=NEW)
    assert len(image_warnings(site)) == 1


def test_a_tag_that_moved_is_said(site, monkeypatch):
    site.workload(image="127.0.0.1:1/train:latest")
    digest = f"sha256:{'a' * 64}"
    monkeypatch.setattr("gate.containers.registry.fetch_digest", lambda site, image: digest)
    accept(site, "env:A=1")
    assert image_warnings(site) == []
    digest = f"sha256:{'b' * 64}"
    assert len(image_warnings(site)) == 1
    assert NO_EFFECT not in site.gate("validate", "--offline").text


def test_a_newer_dated_image_is_said(site):
    site.site({"runtime": "apptainer"})
    site.workload(image="../images/YYYYMMDD.sif")
    site.write("images/20260301.sif", "old")
    accept(site, "env:A=1")
    assert image_warnings(site) == []
    site.write("images/20260302.sif", "new")
    assert "20260302.sif" in image_warnings(site)[0]
