"""Faults of Slurm's that must be put down neither to a node nor to the candidate."""

import pytest

from gate.core.enums import CauseKind, Side
from gate.core.records import Allocation, Cause, Launch, Step
from gate.job import allocation
from gate.job.allocation import resolve_addresses
from gate.verdict.result import conclude
from gate.verdict.variants import UNSTARTED, RunState
from tests.support.faults.plans import plan_with


@pytest.mark.parametrize(
    ("sinfo", "known", "addresses"),
    [
        (None, {}, None),
        (None, {"n1": "10.0.0.1"}, {"n1": "10.0.0.1"}),
        ("n1 n1", {}, {"n1": ""}),
        ("n1 n1-eth", {"n1-eth": "10.0.0.2"}, {"n1": "10.0.0.2"}),
    ],
)
def test_a_name_fails_to_resolve_only_if_slurm_answered(monkeypatch, sinfo, known, addresses):
    monkeypatch.setattr(allocation, "_ask_slurm", lambda *command: sinfo)
    monkeypatch.setattr(allocation, "_resolve_host", lambda host: known.get(host, ""))
    assert resolve_addresses(["n1"]) == addresses


@pytest.mark.parametrize(("stopped", "verdict"), [(None, "regression"), (UNSTARTED, "error")])
def test_a_candidate_that_never_started_broke_no_node(stopped, verdict):
    steps = tuple(Step(number, 1.0) for number in range(1, 13))
    state = RunState(plan_with(), [], [])
    for attempt, node in ((1, "n2"), (2, "n3")):
        state.allocations.append(
            Allocation(attempt, cause=Cause(CauseKind.NODE_FAILURE, "failed", node))
        )
        state.launches += [
            Launch(attempt, 1, "BF16", Side.BASELINE, 1, started=0, ended=1, steps=steps),
            Launch(attempt, 2, "BF16", Side.CANDIDATE, 1, started=1, stopped=stopped),
        ]
    assert conclude(state).verdict == verdict
