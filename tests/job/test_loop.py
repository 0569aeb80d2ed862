"""The order of launches and who is blamed, with the real loop and no daemon."""

import pytest


@pytest.mark.parametrize(
    ("baseline", "candidate", "story", "verdict", "kind"),
    [
        ("", "", "b c", "pass", None),
        ("", "STEP_MS=1250", "b c c b", "regression", None),
        ("", "FAULT=crash", "b c! c! b b c!", "regression", "crash"),
        ("", "FAULT=oom", "b c! c! b b c!", "regression", "out_of_memory"),
        ("", "FAULT=nan", "b c! c! b b c!", "regression", "nan_loss"),
        ("", "FAULT=early", "b c! c! b b c!", "regression", "stopped_early"),
        ("", "FAULT=crash FAULT_TIMES=1", "b c! c c b", "pass", None),
        ("FAULT=crash", "", "b! b!", "error", "crash"),
        ("FAULT=crash FAULT_TIMES=1", "FAULT=oom", "b! b c!", "error", "crash"),
    ],
)
def test_launches_alternate_and_failures_are_blamed(
    space, baseline, candidate, story, verdict, kind
):
    space.workload(required_nodes=1)
    options = ["--baseline=stock", "--candidate=stock"]
    options += [f"--baseline=env:{variable}" for variable in baseline.split()]
    options += [f"--candidate=env:{variable}" for variable in candidate.split()]
    result = space.run(*options).json
    assert (space.story, result["verdict"]) == (story, verdict)
    assert (result["cause"] or {}).get("kind") == kind


@pytest.mark.parametrize("fault", ["crash", "oom", "nan", "early"])
def test_a_run_its_rescoring_and_a_comparison_of_its_logs_agree(space, fault):
    space.workload(required_nodes=1)
    ran = space.run("--candidate", f"env:FAULT={fault}").json
    logs = [f"--{each.side}={space.last.log(each, 'n1')}" for each in space.last.launches()]
    compared = space.gate("compare", *logs, "--json").json
    assert space.gate("rescore", "last", "--json").json == ran
    assert (compared["verdict"], compared["cause"]["kind"]) == ("regression", ran["cause"]["kind"])
