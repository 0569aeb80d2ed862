"""A node's command exits with status 0 before the work is done."""

import subprocess
from dataclasses import replace

import pytest

from gate.core.enums import CauseKind, Side
from gate.core.records import Cause, Launch, Point, Reading, Step
from gate.job.departures import Departures, Roles
from gate.job.rendezvous import awaits_all_nodes
from tests.support.faults.plans import HOUR, plan_with
from tests.support.many_nodes import Job, stand_in_srun

HANG = Cause(CauseKind.HANG, "hung")
NOTHING = Reading()
MIDWAY = Reading(steps=(Step(4),))
POINTS = {"launcher": {"log_format": "collectives", "steps": None}, "deadlines": {"launch": HOUR}}
ON_FABRIC = {"rules": {"proofs": ("transport",)}}


def left(nodes=("n1",), lines=(), roles=None, side=Side.BASELINE, **parts):
    departures = Departures(plan_with(**parts), Launch(1, 1, "BF16", side, 1, 0), roles or Roles())
    for node in nodes:
        departures.note_exit(node, 0)
        departures.note_last_lines(node, lines)
    return departures


def patience(departures, reading=NOTHING):
    """The whole seconds for which the others are given after the exit; None is the whole limit."""
    waits = range(0, HOUR, 10)
    return next((wait for wait in waits if departures.find_desertion(reading, wait + 1)), None)


@pytest.mark.parametrize(
    ("known", "seconds"),
    [
        pytest.param({}, None, id="silent"),
        pytest.param({"lines": ("node 1: nothing to do", "3 passed, 0 failed")}, None, id="polite"),
        pytest.param({"lines": ("ERROR: no tokenizer",)}, HOUR / 4, id="complains"),
        pytest.param({"lines": ("ERROR: pip's dependency resolver does not",)}, None, id="pip"),
        pytest.param(ON_FABRIC, 30, id="the plan needs every node"),
        pytest.param({"roles": Roles(needed={"n1"})}, 30, id="needed before"),
        pytest.param({"roles": Roles(spare={"n1"}), "lines": ("ERROR",)}, None, id="spared before"),
        pytest.param(POINTS, None, id="points"),
        pytest.param(POINTS | ON_FABRIC, 200, id="points that need every node"),
    ],
)
def test_the_wait_is_as_short_as_the_evidence_allows(known, seconds):
    assert patience(left(**known)) == seconds


def test_a_frameworks_layout_needs_every_node():
    plan = plan_with()
    plan = replace(plan, recipes=(replace(plan.recipes[0], layout="DP16"),))
    departures = Departures(plan, Launch(1, 1, "BF16", Side.BASELINE, 1, 0), Roles())
    departures.note_exit("n1", 0)
    departures.note_last_lines("n1", ())
    assert patience(departures) == 30


def test_a_build_sits_out_the_limit_only_once():
    roles = Roles()
    assert left(roles=roles).explain_hang(HANG, NOTHING, ["n2"]).node == "n1"
    assert patience(left(roles=roles)) == HOUR / 4
    assert patience(left(roles=roles, side=Side.CANDIDATE)) is None


@pytest.mark.parametrize(
    ("departures", "reading", "named"),
    [
        pytest.param(left(), MIDWAY, "n1", id="in mid-run"),
        pytest.param(left(**POINTS), Reading(points=(Point("8B", 1, "GB/s"),)), "n1", id="points"),
        pytest.param(left(), Reading(steps=(Step(12),)), "n9", id="after the last step"),
        pytest.param(left(**POINTS), Reading(complete=True), "n9", id="after the table"),
        pytest.param(left(("n1", "n2", "n3")), NOTHING, "n9", id="all but the one that works"),
        pytest.param(left(roles=Roles(spare={"n1"})), NOTHING, "n9", id="spared before"),
    ],
)
def test_who_is_named_in_a_hang(departures, reading, named):
    assert departures.explain_hang(HANG, reading, ["n9"]).node == named


def test_a_launch_that_ends_well_shows_each_nodes_role():
    roles = Roles(awaited={(0, "n1")})
    departures = left(roles=roles)
    for now in (100, 110):
        departures.note_progress(now)
    assert departures.explain_hang(HANG, MIDWAY, ["n3"]).node == "n3"  # steps came without n1
    departures.learn(["n1", "n2", "n3"], printing={"n3"})
    assert roles == Roles(needed={"n2", "n3"}, spare={"n1"})


@pytest.mark.parametrize(
    ("arguments", "waits"),
    [
        ("bin/torchrun --nnodes 44", True),
        ("-m torch.distributed.run --nnodes=44", True),
        ("torchrun --nnodes=1", False),
        ("torchrun --nnodes=2:44", False),
        ("own.sh --nnodes 44", False),
    ],
)
def test_only_a_launcher_that_needs_every_node_counts_as_waiting(arguments, waits):
    command = ["sh", "-c", "echo; read line", *arguments.split()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as launcher:
        launcher.stdout.readline()
        assert awaits_all_nodes({"NNODES": "44", "MASTER_PORT": "1"}) == waits


@pytest.mark.slow
def test_a_node_that_torchrun_waits_for_ends_the_launch_and_is_quoted(tmp_path):
    script = "((NODE_RANK)) || sh -c 'sleep 600; :' torchrun --nnodes $NNODES; echo 'see you'"
    with stand_in_srun(tmp_path):
        launch = Job(tmp_path, 2, script, deadlines={"startup": 20}).launch()
    cause = launch.failure
    assert (cause.kind, cause.node, cause.lines) == (CauseKind.STOPPED_EARLY, "n2", ("see you",))


PIP = (
    "WARNING: Retrying (Retry(total=0, connect=None, read=None)) after connection broken\n"
    "ERROR: Could not find a version that satisfies the requirement loguru (from versions: none)\n"
)
HOOKS = "[NODE-0(n1)] [ERROR] [direct] Hooks execution failed\n"
HUB = "OSError: We couldn't connect to 'https://models.example' to load this file\n"
STORE = "torch.distributed.DistStoreError: Timed out after 901 seconds waiting for clients.\n"
CHATTER = "".join(f"loading part {part}\n" for part in "ghijklmnopqrstuvwxyz")


@pytest.mark.parametrize(
    ("last_words", "verdict", "kind"),
    [
        pytest.param(PIP + HOOKS + CHATTER, "error", "cluster", id="pip in a hook"),
        pytest.param(PIP, "error", "cluster", id="pip alone"),
        pytest.param(HUB + CHATTER, "error", "cluster", id="an exception"),
        pytest.param(HOOKS, "regression", "crash", id="a hook of the build's"),
        pytest.param(PIP + CHATTER + "KeyError: 'x'", "regression", "crash", id="long before"),
        pytest.param(
            PIP + "ImportError: undefined symbol: x", "regression", "crash", id="a symbol"
        ),
        pytest.param(PIP + "Segmentation fault", "regression", "crash", id="then a crash"),
    ],
)
def test_a_failed_download_is_not_the_builds_fault(space, last_words, verdict, kind):
    words = space.write("words", last_words)
    space.workload(required_nodes=1)
    result = space.run("--candidate", f"env:AT_START=cat {words}; exit 0").json
    cause = result["cause"]
    assert (result["verdict"], cause["kind"], cause["node"]) == (verdict, kind, "n1")
    assert space.gate("rescore", "last", "--json").json == result


def test_a_download_that_the_baseline_does_without_excuses_nothing(space):
    words = space.write("words", PIP)
    space.workload(env={"AT_START": f'cat {words}; [ -z "$BAD" ] || exit 1'})
    for first in ("baseline", "candidate"):
        result = space.run("--candidate", "env:BAD=1").json
        assert (result["verdict"], space.last.launches()[0].side) == ("regression", first)


@pytest.mark.slow
def test_a_node_that_the_work_went_on_without_is_not_named_for_a_timeout(tmp_path):
    step = " iteration 1/ 12 | elapsed time per iteration (ms): 1000.0 | lm loss: 1.0 |"
    timeout = "Watchdog caught collective operation timeout"
    script = f"((NODE_RANK)) && exit 0; sleep 3; echo '{step}'; sleep 0.5; echo {timeout}; exit 1"
    with stand_in_srun(tmp_path):
        launch = Job(tmp_path, 2, script).launch()
    assert (launch.failure.node, launch.failure.lines) == ("n1", (timeout,))


@pytest.mark.parametrize(("words", "named"), [(STORE, "n1"), ("Segmentation fault", "n2")])
def test_a_node_that_gives_up_waiting_is_not_the_one_named(space, words, named):
    script = f"((NODE_RANK)) || {{ echo 'see you'; exit 0; }}; sleep 0.3; echo '{words}'; exit 1"
    space.workload(env={"AT_START": script})
    cause = space.run().json["cause"]
    assert (cause["node"], cause["lines"] == ["see you"]) == (named, named == "n1")
