"""What a schedule does with a doubtful gain, and with a build that it has judged before."""

import html
import re
import shlex
import signal
from pathlib import Path

import pytest
import yaml

from gate.config.site import load_site
from gate.schedule import runner
from gate.trends.baselines import accept
from tests.support.images import make_library
from tests.support.inboxes import inbox
from tests.support.staging import pretend_to_stage

REPEAT = "no new build since 20"
LEGS = {"legs": [{"workload": "scripted"}]}


def night(space, *arguments, schedule="mine"):
    return space.gate("schedule", "run", schedule, "--json", *arguments)


def test_a_gain_with_a_warning_is_only_proposed(space):
    space.workload()
    builds = {"candidate": ["env:STEP_MS=700", "env:LOSS_SHIFT=1"]}
    with inbox() as hook:
        notifications = [{"url": f"json://{hook.address}"}]
        space.site(builds=builds, schedules={"mine": LEGS}, notifications=notifications)
        printed, done = space.gate("schedule", "run", "mine").stdout, night(space).json
    (proposal,) = done["proposed"]
    assert (done["verdict"], done["accepted"]) == ("improved", [])
    assert "loss" in proposal["reasons"][0]
    assert proposal["command"] in html.unescape(hook.received[1]["message"])
    assert re.search("proposed.*loss.*gate baseline accept", printed)
    assert space.gate(*shlex.split(proposal["command"])[1:]).status == 0


def test_a_waived_proof_that_did_not_hold_keeps_a_gain_back(space):
    space.workload(proofs=["transport"])
    local = {"waivers": {"transport": "no fabric"}}
    space.site(local, builds={"candidate": "env:STEP_MS=700"}, schedules={"mine": LEGS})
    (proposal,) = night(space).json["proposed"]
    assert "waived proof `transport`" in proposal["reasons"][0]


def test_an_unset_secret_keeps_no_gain_back(space):
    space.workload(secrets=["NOT_SET_HERE"])
    space.site(builds={"candidate": "env:STEP_MS=700"}, schedules={"mine": LEGS})
    done = night(space).json
    assert (len(done["legs"][0]["warnings"]), len(done["accepted"]), done["proposed"]) == (1, 1, [])


@pytest.mark.parametrize("measured_as", ["baseline", "candidate"])
@pytest.mark.parametrize(("step_ms", "is_accepted"), [(1050, False), (700, True)])
def test_a_gain_that_rests_on_a_slow_baseline_is_only_proposed(
    space, measured_as, step_ms, is_accepted
):
    slow = "[[ -e $STATE/tonight && ! $STEP_MS ]] && ms=1200"
    space.workload(required_nodes=1, env={"AT_START": slow})
    space.site(builds={"candidate": f"env:STEP_MS={step_ms}"}, schedules={"mine": LEGS})
    space.run("--candidate", "env:A=1")
    if measured_as == "candidate":
        space.gate("baseline", "accept", "last", "--reason", "why")
    (space.state / "tonight").touch()
    done = night(space).json
    assert (done["verdict"], bool(done["accepted"])) == ("improved", is_accepted)
    assert is_accepted or "17% slower than in earlier runs" in done["proposed"][0]["reasons"][0]


def two_scales(space, on_two_nodes, order=(1, 2)):
    """The candidate is faster on one node, and runs the given command on two."""
    script = f"[[ $NEW ]] && ms=700 && ((NNODES == 2)) && {on_two_nodes}"
    space.workload(required_nodes=1, allowed_nodes=[1, 2], env={"AT_START": script})
    legs = [{"workload": "scripted", "nodes": nodes} for nodes in order]
    space.site(builds={"candidate": "env:NEW=1"}, schedules={"mine": {"legs": legs}})


@pytest.mark.parametrize(
    ("on_two_nodes", "order", "reason"),
    [
        ("ms=1500", (1, 2), "ended as regression"),
        ("ms=1500", (2, 1), "ended as regression"),
        ("ms=1000 LOSS_SHIFT=1", (1, 2), "loss"),
    ],
)
def test_a_gain_in_one_leg_is_held_back_by_another(space, on_two_nodes, order, reason):
    two_scales(space, on_two_nodes, order)
    done = night(space).json
    (proposal,) = done["proposed"]
    assert reason in proposal["reasons"][0]
    assert done["accepted"] == []


def test_a_gain_in_every_leg_is_accepted_once(space):
    two_scales(space, "true")
    done = night(space).json
    assert [leg["verdict"] for leg in done["legs"]] == ["improved", "improved"]
    assert (len(done["accepted"]), done["proposed"]) == (1, [])


def before_second_leg(monkeypatch, act):
    run = runner.run

    def leg(site, home, request, callbacks):
        if request.nodes == 2:
            act()
        return run(site, home, request, callbacks)

    monkeypatch.setattr(runner, "run", leg)


def test_a_night_that_is_stopped_between_legs_only_proposes(space, monkeypatch):
    two_scales(space, "true")
    before_second_leg(monkeypatch, lambda: signal.raise_signal(signal.SIGTERM))
    done = night(space).json
    assert (done["skipped"], done["accepted"]) == (["scripted"], [])
    assert done["proposed"][0]["reasons"] == ["another leg of this workload was not run"]


def test_a_build_that_is_accepted_between_legs_changes_nothing(space, monkeypatch):
    two_scales(space, "ms=1500")
    site = load_site(space.root / "gate.yaml")
    before_second_leg(monkeypatch, lambda: accept(site, space.home, space.last.result(), "why"))
    assert [leg["verdict"] for leg in night(space).json["legs"]] == ["improved", "regression"]


@pytest.fixture
def configure(space, monkeypatch):
    pretend_to_stage(monkeypatch)
    space.write("workloads/stock.sif", "stock")
    space.workload(image="stock.sif")

    def configure(runtime="apptainer", **builds):
        twice = {"legs": LEGS["legs"] * 2}
        space.site({"runtime": runtime}, builds=builds, schedules={"mine": LEGS, "other": twice})

    return configure


def deliver(space, day, number):
    make_library(space.root / f"builds/{day}/librccl.so", version=f"2.30.{number}")
    space.write(f"builds/{day}.sif", f"image {number}")


@pytest.mark.parametrize("candidate", ["lib:builds/YYYYMMDD", "image:builds/YYYYMMDD.sif"])
def test_a_build_that_was_judged_is_known_under_any_name(space, configure, candidate):
    configure(candidate=candidate)
    deliver(space, 20260301, 1)
    assert REPEAT not in night(space).stdout
    deliver(space, 20260302, 1)
    again = night(space, "--summary", "summary.md")
    assert again.status == 0
    assert REPEAT in again.json["summary"]
    assert REPEAT in again.json["legs"][0]["summary"]
    assert REPEAT in (space.root / "summary.md").read_text().splitlines()[0]
    assert REPEAT in space.gate("rescore", "last").stdout.splitlines()[-1]
    assert space.gate("run", "--from", "last", "--json").json["no_new_build_since"] is None

    configure(candidate=candidate, require_new=True)
    refused = night(space)
    (leg,) = refused.json["legs"]
    assert (refused.status, leg["cause"]["kind"], leg["job_id"]) == (3, "candidate_stale", None)
    assert REPEAT in refused.json["summary"]
    assert night(space, schedule="other").status == 0
    deliver(space, 20260303, 2)
    assert night(space).status == 0


def test_a_build_is_no_newer_for_having_been_accepted(space, configure):
    configure(candidate=["lib:builds/1", "env:STEP_MS=700"], require_new=True)
    deliver(space, 1, 1)
    assert night(space).json["accepted"]
    assert night(space).status == 3


def test_a_build_that_was_accepted_by_hand_is_a_repeat_on_its_second_night(space, configure):
    configure(candidate="lib:builds/1", require_new=True)
    deliver(space, 1, 1)
    space.run()
    assert space.gate("baseline", "accept", "last", "--reason", "why").status == 0
    assert [night(space).status for _ in range(2)] == [0, 3]


def test_the_terminal_and_the_message_say_so_in_their_headlines(space, configure):
    deliver(space, 1, 1)
    with inbox() as hook:
        builds, to = {"candidate": "lib:builds/1"}, [{"url": f"json://{hook.address}"}]
        space.site(
            {"runtime": "apptainer"}, builds=builds, schedules={"mine": LEGS}, notifications=to
        )
        last_lines = [space.gate("schedule", "run", "mine").stdout.splitlines()[-1] for _ in "12"]
    assert [REPEAT in line for line in last_lines] == [False, True]
    assert [REPEAT in message["title"] for message in hook.received] == [False, True]


def test_an_error_has_not_judged_the_build(space, configure):
    configure(candidate="lib:builds/1", require_new=True)
    deliver(space, 1, 1)
    space.workload(image="stock.sif", env={"FAULT": "early"})
    assert night(space).status == 3
    space.workload(image="stock.sif")
    assert night(space).status == 0


@pytest.mark.parametrize("candidate", ["env:A=1", "stock"])
def test_variables_and_stock_are_no_repeat(space, configure, candidate):
    configure(candidate=candidate, require_new=True)
    assert [night(space).status for _ in range(2)] == [0, 0]


def test_a_digest_that_only_the_nodes_know_is_recognised_afterwards(space, configure):
    space.workload(image="localhost/train:1")
    configure("podman", candidate="image:localhost/train:latest", require_new=True)
    assert night(space).status == 0
    again = night(space)
    assert (again.status, again.json["cause"]["kind"]) == (3, "candidate_stale")
    assert REPEAT in again.json["legs"][0]["summary"]


def test_the_documented_example_refuses_yesterdays_library(space, configure):
    page = (Path(__file__).parents[2] / "docs/reference/schedules.md").read_text()
    example = re.search("```yaml\n(builds:.*?)```", page, re.S)[1]
    configure(**yaml.safe_load(example)["builds"] | {"candidate": "lib:builds/YYYYMMDD"})
    deliver(space, 20260301, 1)
    assert [night(space).status for _ in range(2)] == [0, 3]
