"""Hardware faults and preemption that a log states are never red, and real crashes stay so."""

from dataclasses import replace

import pytest

from gate.core.enums import CauseKind, Side
from gate.core.records import Cause, Launch
from gate.verdict.blame import build_failures
from gate.verdict.launch_check import check_logs
from tests.logs.samples import COMPLETION, ECC, EXIT_1, PREEMPTION, TRACEBACK, read, training
from tests.support.faults.plans import plan_with

WHOLE, PART = training(*range(1, 13), total=12), training(1, 2, 3, total=12)
HANG = Cause(CauseKind.HANG, "hung after step 3")


def judged(logs, **ending):
    plan = plan_with()
    launch = replace(Launch(1, 1, "BF16", Side.CANDIDATE, 1, started=0, ended=1), **ending)
    readings = {node: read(log) for node, log in logs.items()}
    return check_logs(launch, readings, plan.launcher, plan.recipes[0], None)


def run_with(space, line):
    """Run a candidate that prints the line and dies, whenever it gets to step 5."""
    (space.state / "line").write_text(line)
    space.workload(required_nodes=1)
    return space.run('--candidate=env:MIDWAY=cat "$STATE/line"; exit 1').json


def test_a_hardware_fault_under_the_candidate_moves_the_run_and_is_never_red(space):
    result = run_with(space, ECC)
    assert (result["verdict"], result["cause"]["kind"]) == ("error", "node_failure")
    assert "Node n1 has a hardware fault" in result["summary"]
    assert "uncorrectable ECC" in result["summary"]
    allocations = space.last.allocations()
    assert len(allocations) > 1
    assert {allocation.faulty_nodes for allocation in allocations} == {("n1",)}


def test_preempted_launches_count_against_nobody(space):
    result = run_with(space, PREEMPTION)
    assert (result["verdict"], result["cause"]["kind"]) == ("error", "cluster")
    assert "A launch was preempted or requeued" in result["summary"]


def test_a_broken_connection_counts_against_the_build():
    launch = judged({"n1": PART + COMPLETION}, exits={"n1": 1})
    (failure,) = build_failures([launch], Side.CANDIDATE)
    assert failure.lines == (COMPLETION.strip(),)


@pytest.mark.parametrize("stopped", [HANG, Cause(CauseKind.CRASH, "lost an MPI rank")])
def test_a_hardware_fault_explains_why_the_launch_had_to_be_ended(stopped):
    failure = judged({"n1": PART, "n2": ECC}, stopped=stopped).failure
    assert (failure.kind, failure.node) == ("node_failure", "n2")


def test_a_hang_quotes_the_fabrics_error():
    failure = judged({"n1": PART, "n2": COMPLETION}, stopped=HANG).failure
    assert (failure.kind, failure.lines) == ("hang", (COMPLETION.strip(),))


def test_a_hardware_fault_after_the_last_step_is_only_a_warning():
    launch = judged({"n1": WHOLE + TRACEBACK, "n2": ECC}, exits={"n2": 1, "n1": 1})
    assert launch.counts
    assert [cause.kind for cause in launch.mishaps.values()] == ["node_failure"]


def test_the_node_that_died_first_is_named_with_its_exception():
    logs = {"n1": PART + "Segmentation fault\n", "n2": TRACEBACK}
    failure = judged(logs, exits={"n2": 1, "n1": 139}).failure
    assert (failure.node, failure.lines) == ("n2", ("ValueError: bad shape",))


@pytest.mark.parametrize("status", [139, -11])
def test_a_signal_is_named(status):
    exits = {"n1": status}
    assert judged({"n1": PART}, exits=exits).failure.message.startswith("was killed by SIGSEGV")
    assert "with SIGSEGV" in judged({"n1": PART + TRACEBACK}, exits=exits).failure.message
    assert "by SIGSEGV" in judged({"n1": WHOLE}, exits=exits).mishaps["crash"].message


@pytest.mark.parametrize(
    ("ending", "whole", "verdict", "reason"),
    [
        (ECC + EXIT_1, 0, "inconclusive", "uncorrectable ECC"),
        (PREEMPTION, 0, "inconclusive", "preempted or requeued"),
        (PREEMPTION, 1, "inconclusive", "preempted or requeued"),
        (TRACEBACK + EXIT_1, 0, "regression", "bad shape"),
    ],
)
def test_compare_names_each_log_that_it_leaves_out(space, ending, whole, verdict, reason):
    logs = [space.write(f"new-{n}.log", PART + ending) for n in range(2)]
    good = space.write("good.log", WHOLE)
    options = [f"--candidate={log}" for log in logs + [good] * whole]
    result = space.gate("compare", f"--baseline={good}", *options, "--json").json
    assert result["verdict"] == verdict
    for log in logs:
        assert any(log.name in each and reason in each for each in result["warnings"])
