"""What a plan asks of Slurm, and what it keeps of the workload's folder."""

import pytest

from gate.config.site import load_site
from gate.plan.request import Request
from gate.plan.snapshot import snapshot_of
from gate.run.preview import preview


def planned(space, workload):
    site = load_site(space.site())
    return preview(site, space.home, Request(workload, "mi355x"), offline=True).plan


def test_a_workload_in_gate_home_does_not_copy_the_runs(tmp_path):
    (tmp_path / "runs" / "earlier").mkdir(parents=True)
    (tmp_path / "train.sh").touch()
    assert snapshot_of(tmp_path, home=tmp_path).copied == (tmp_path / "train.sh",)


def test_a_cold_start_alone_lets_slurm_grant_no_less_than_the_limit(space):
    space.workload(cold_start="1m")
    assert planned(space, "scripted").job.time_min is None


@pytest.mark.parametrize(
    "workload", ["rccl-collectives", "deepseek-r1-sglang-disagg", "torch-distributed-tests"]
)
def test_a_shipped_workload_with_no_steps_has_time_to_confirm_a_hang(space, workload):
    plan = planned(space, workload)
    needed = 2 * (plan.recipes[0].seconds + plan.deadlines.launch) + plan.deadlines.closing
    assert needed < plan.budget.time_limit
