"""`gate baseline undo`, and what accepting says."""

import json
import shutil

import pytest

from gate.config.site import load_valid_site
from gate.core.enums import Verdict
from gate.core.records import SweptBuild
from gate.store.baseline_log import read_changes
from gate.store.home import acceptance_times, accepted_file, mark_set_aside
from gate.trends.baselines import accept, accept_if_improved
from gate.trends.history import load_history
from tests.support.past import build, night, ratios, variant


@pytest.fixture
def site(space):
    space.workload(variants={"BF16": {}})
    return load_valid_site(space.site())


def accept_night(space, site, day, **changes):
    return accept(site, space.home, night(space.home, day, **changes), "why")


def undo(space, *words):
    done = space.gate("baseline", "undo", *words, "--json")
    return done.json["label"] if done.status == 0 else (done.status, done.stderr)


def test_each_undo_goes_back_one_as_far_as_stock(space, site):
    file = accept_night(space, site, 1)
    first = file.read_bytes()
    accept_night(space, site, 2)
    said = space.gate("baseline", "undo", "--reason", "too soon").stdout
    assert "scripted on local goes back from env:BUILD=2 to env:BUILD=1" in said
    assert file.read_bytes() == first
    assert (undo(space), file.exists()) == ("stock", False)
    status, error = undo(space)
    assert (status, "nothing to undo" in error) == (2, True)
    assert [(c.action, c.before, c.after, c.reason) for c in read_changes(space.home)] == [
        ("accept", "stock", "env:BUILD=1", "why"),
        ("accept", "env:BUILD=1", "env:BUILD=2", "why"),
        ("undo", "env:BUILD=2", "env:BUILD=1", "too soon"),
        ("undo", "env:BUILD=1", "stock", ""),
    ]


def test_a_run_that_was_accepted_twice_is_undone_twice(space, site):
    one, two = (night(space.home, day) for day in (1, 2))
    for result in (one, two, one, one):
        accept(site, space.home, result, "why")
    assert [undo(space) for _ in range(4)] == ["env:BUILD=1", "env:BUILD=2", "env:BUILD=1", "stock"]
    assert list(space.home.accepted_runs.iterdir()) == []


def test_an_undo_that_keeps_the_build_says_so(space, site):
    result = night(space.home, 1)
    for _ in range(2):
        accept(site, space.home, result, "why")
    said = space.gate("baseline", "undo").stdout
    assert f"is env:BUILD=1, as accepted earlier from {result.run}" in said


@pytest.mark.parametrize("blocked", ["home/baseline-changes", "home/accepted-runs", "baselines"])
def test_a_failed_acceptance_changes_nothing(space, site, blocked):
    result = night(space.home, 1)
    root = space.home.path if blocked.startswith("home/") else site.root
    (root / blocked.removeprefix("home/")).symlink_to("gone")  # which stops even root
    assert space.gate("baseline", "accept", result.run, "--reason", "x").status == 3
    assert not accepted_file(site.root, "scripted", "local").exists()
    assert (read_changes(space.home), acceptance_times(space.home)) == ([], {})


@pytest.mark.parametrize("name", ["", " "])
def test_an_empty_name_accepts_no_run(space, site, name):
    night(space.home, 1)
    done = space.gate("baseline", "accept", name, "--reason", "x")
    assert (done.status, "is empty" in done.stderr, read_changes(space.home)) == (2, True, [])


def test_among_several_baselines_one_must_be_named(space, site):
    for changes in ({}, {"cluster": "far"}, {"workload": "other"}):
        accept_night(space, site, 1, **changes)
    for words in ((), ("scripted",)):
        status, error = undo(space, *words)
        assert (status, "`gate baseline undo scripted --cluster far`" in error) == (2, True)
    assert undo(space, "scriptde")[0] == 2
    assert [undo(space, *words) for words in (("--cluster", "far"), ("other",), ())] == [
        "stock"
    ] * 3


def test_undo_follows_a_file_that_git_has_moved(space, site):
    accept_night(space, site, 1)
    file = accept_night(space, site, 2)
    second = file.read_bytes()
    accept_night(space, site, 3)
    for _ in range(2):  # the second time, git has reverted the undo
        file.write_bytes(second)
        assert undo(space) == "env:BUILD=1"


@pytest.mark.parametrize("how", ["released", "edited", "damaged"])
def test_an_unknown_predecessor_is_not_guessed(space, site, how):
    file = accept_night(space, site, 1)
    if how == "released":
        shutil.rmtree(space.home.baseline_changes)
    elif how == "edited":
        file.write_text(json.dumps(json.loads(file.read_text()) | {"build": ["env:A=1"]}))
    else:
        file.write_text("<<<<<<< HEAD")
        accept_night(space, site, 2)
    before = json.loads(file.read_text())
    accept_night(space, site, 3)
    assert undo(space).startswith("env:BUILD=")
    status, error = undo(space)
    assert (status, "is not known" in error, json.loads(file.read_text())) == (2, True, before)


def test_the_earlier_library_outlives_pruning_and_is_missed_when_gone(space, site):
    name = "a" * 64
    (space.home.libraries / name).mkdir(parents=True)
    accept_night(space, site, 1, candidate=build(f"lib:sha256:{name}"))
    shutil.rmtree(space.home.pins)
    accept_night(space, site, 2)
    assert (space.home.pins / name).exists()
    assert f"lib:sha256:{name} is gone" in space.gate("baseline", "undo").stderr


def test_undo_brings_back_the_alerts_that_accepting_ended(space, site):
    results = [night(space.home, day, ratio) for day, ratio in enumerate(ratios(-0.02))]
    accept(site, space.home, results[-1], "why")
    undo(space)
    found = load_history(space.home)
    assert (len(found.alerts), len(found.past_alerts)) == (1, 0)


def test_a_schedule_only_proposes_a_build_that_was_undone(space, site):
    gain = {"variants": (variant("BF16", 1.05, "improved"),), "candidate": build("env:A=1")}
    assert accept_if_improved(site, space.home, night(space.home, 1, **gain)).is_file()
    assert read_changes(space.home)[0].by == "schedule nightly"
    undo(space)
    assert "has undone" in str(accept_if_improved(site, space.home, night(space.home, 2, **gain)))
    assert not accepted_file(site.root, "scripted", "local").exists()


def test_accepting_says_that_a_run_was_quick_or_set_aside(space, site):
    result = night(space.home, 1, quick=("--steps 6",))
    mark_set_aside(space.home.folder(result.run), "a slow node")
    said = space.gate("baseline", "accept", "last", "--reason", "x").stdout
    assert "quick run: --steps 6" in said
    assert "set aside: a slow node" in said


def test_a_sweep_is_refused_with_the_way_to_accept_its_winner(space, site):
    night(space.home, 1, candidates=(SweptBuild("env:A=1 env:B=2", Verdict.IMPROVED),))
    done = space.gate("baseline", "accept", "last", "--reason", "x")
    assert done.status == 2
    assert (
        "gate run scripted --cluster local --candidate env:A=1 --candidate env:B=2" in done.stderr
    )
