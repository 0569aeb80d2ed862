"""Runs that outlive their submitter, or are cancelled."""

import signal

import pytest

from gate.slurm.local import running_conf

RUN = ("run", "scripted", "--cluster", "local", "--json")


def cluster_is_gone(space):
    return space.wait_until(lambda: running_conf(space.home.path) is None)


def test_the_job_records_its_result_after_the_submitter_is_killed(space):
    space.workload(env={"PAUSE": 0.1})
    submitter = space.start(*RUN, "--candidate", "env:STEP_MS=1500")
    space.wait_for_launch()
    submitter.kill()
    space.wait_until(space.last.result_file.exists)
    assert cluster_is_gone(space)
    attached = space.gate("attach", "last", "--json")
    assert (attached.status, attached.json["verdict"]) == (1, "regression")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_the_running_job(space, number):
    space.workload(env={"PAUSE": 5})
    submitter = space.start(*RUN)
    space.wait_for_launch()
    submitter.send_signal(number)
    done = space.finish(submitter)
    assert (done.status, done.json["cause"]["kind"]) == (3, "cancelled")
    assert cluster_is_gone(space)


def test_status_cancel_and_the_queue_budget(space):
    space.site({"queue_budget": "2s"})
    space.workload("holder", required_nodes=4, env={"PAUSE": 5})
    space.workload()
    holder = space.gate("run", "holder", "--detach", "--json").json["run"]
    space.wait_for_launch()
    waited = space.run().json
    assert (waited["verdict"], waited["cause"]["kind"]) == ("error", "queue")
    assert "Resources" in waited["cause"]["message"]
    queued = space.gate(*RUN, "--detach").json["run"]
    states = {each["run"]: each["state"] for each in space.gate("status", "--json").json}
    assert states == {holder: "running", waited["run"]: "finished", queued: "queued"}
    for run in (queued, holder):
        assert space.gate("cancel", run).stdout == f"{run} is cancelled.\n"
    assert cluster_is_gone(space)


def test_a_node_that_goes_down_is_left_out_of_a_second_attempt(space):
    space.workload(env={"AT_START": "[[ -e $STATE/go ]] || { echo waiting; sleep 600; }"})
    submitter = space.start(*RUN)
    space.wait_for_launch()
    (space.state / "go").touch()
    space.slurm("scontrol", "update", "node=n2", "state=down", "reason=test")
    result = space.finish(submitter).json
    assert (result["verdict"], result["attempts"]) == ("pass", 2)
    assert "n2" not in result["nodes"] and "n2" in result["warnings"][0]


def test_a_request_that_slurm_refuses_is_an_error_in_its_words(space):
    space.site({"partitions": ["nowhere"]})
    space.workload()
    done = space.run()
    assert (done.status, done.json["cause"]["kind"]) == (3, "rejected")
    assert "partition" in done.json["cause"]["message"]


def test_a_home_that_cannot_be_written_is_an_error_before_any_job(space):
    space.workload()
    space.home.path.mkdir()
    space.home.runs.touch()
    done = space.run()
    assert (done.status, done.json["cause"]["kind"], done.json["job_id"]) == (3, "storage", None)
