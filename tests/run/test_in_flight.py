"""`gate status` and `gate cancel`."""

import pytest

from tests.support.local_cluster import running_conf

pytestmark = pytest.mark.slurm


def test_status_shows_running_and_queued_jobs_and_cancel_ends_them(space):
    space.site()
    space.workload(required_nodes=4, stall_timeout="10m", env={"FAULT": "hang"})
    running = space.gate("run", "scripted", "--detach", "--json").json["run"]
    space.wait_for_launch()
    queued = space.gate("run", "scripted", "--detach", "--json").json["run"]
    states = {each["run"]: each["state"] for each in space.gate("status", "--json").json}
    assert states == {running: "running", queued: "queued"}
    for run in (queued, running):
        assert space.gate("cancel", run).stdout == f"{run} is cancelled.\n"
    assert {each["state"] for each in space.gate("status", "--json").json} == {"finished"}
    space.wait_until(lambda: running_conf(space.home.path) is None)
