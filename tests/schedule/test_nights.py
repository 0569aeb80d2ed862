"""What a schedule does with a doubtful gain, and with a build that it has judged before."""

import html
import re
import shlex
from pathlib import Path

import pytest
import yaml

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
    page = (Path(__file__).parents[2] / "docs/schedules.md").read_text()
    example = re.search("```yaml\n(builds:.*?)```", page, re.S)[1]
    configure(**yaml.safe_load(example)["builds"] | {"candidate": "lib:builds/YYYYMMDD"})
    deliver(space, 20260301, 1)
    assert [night(space).status for _ in range(2)] == [0, 3]
