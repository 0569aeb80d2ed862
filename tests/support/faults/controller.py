"""Slurm refuses, ends, forgets or does not answer."""

import signal
import time

from tests.support.faults.fault import fault
from tests.support.faults.scene import PAUSE, send


@fault("error", "rejected", "invalid partition", quick=True)
def refused(scene):
    """Slurm refuses the request"""
    scene.site({"partitions": ["nowhere"]})
    scene.workload()
    return scene.run()


@fault("error", "queue", "the job did not start")
def pending_for_ever(scene):
    """The job pends past its queue budget"""
    scene.site({"queue_budget": "2s"})
    return scene.finish(scene.queued())


@fault("error", "cancelled", "the job was cancelled")
def cancelled_while_queued(scene):
    """`scancel` while the job is queued"""
    submitter = scene.queued()
    scene.slurm("scancel", scene.job_id)
    return scene.finish(submitter)


@fault("error", "cancelled", "the job was cancelled", quick=True)
def cancelled_while_running(scene):
    """`scancel` while the candidate runs"""
    submitter = scene.held(side="candidate")
    scene.slurm("scancel", scene.job_id)
    return scene.finish(submitter)


@fault("error", "time_limit", "Slurm ended the job at its time limit")
def time_limit(scene):
    """The job's time limit is cut, and Slurm ends it"""
    submitter = scene.held(side="candidate")
    scene.slurm("scontrol", "update", f"job={scene.job_id}", "TimeLimit=1")
    return scene.finish(submitter)


@fault("inconclusive", shows="time limit", quick=True)
def out_of_time(scene):
    """The time limit draws near; the run stops itself with what it has"""
    scene.site({"closing_time": "45s"})
    # The third launch would outlast the job.
    scene.workload(time_limit="1", noise=0.2, env={"MIDWAY": "((launch < 3)) || sleep 600"})
    done = scene.run()
    assert done.json["variants"][0]["ratio"] == 1
    return done


@fault("pass", shows="stood still")
def suspended(scene):
    """The job is suspended for longer than `stall_timeout`, and resumed"""
    submitter = scene.held(PAUSE, "candidate", stall_timeout="10s")
    scene.slurm("scontrol", "suspend", scene.job_id)
    time.sleep(20)
    scene.slurm("scontrol", "resume", scene.job_id)
    scene.release()
    done = scene.finish(submitter)
    assert scene.story == "b c", scene.story
    return done


@fault("pass")
def controller_restarted(scene):
    """The controller is killed, and starts again at once"""
    submitter = scene.held(PAUSE)
    time.sleep(6)  # it saves its jobs every five seconds
    send(signal.SIGKILL, scene.daemon("slurmctld"))
    scene.release()
    return scene.finish(submitter)


@fault("pass", shows="Slurm did not answer")
def controller_away(scene):
    """The controller does not answer for half a minute"""
    submitter = scene.held(PAUSE)
    scene.freeze(scene.daemon("slurmctld"))
    scene.release()
    time.sleep(30)
    scene.repairs.close()
    done = scene.finish(submitter)
    assert done.json["attempts"] == 1, "a node was blamed"
    return done


@fault("error", "cluster", "Slurm starts no job step")
def controller_gone(scene):
    """The controller never answers again"""
    scene.site({"controller_timeout": "10s"})
    submitter = scene.held(PAUSE)
    scene.freeze(scene.daemon("slurmctld"))
    scene.release()
    return scene.finish(submitter, timeout=480)


@fault("error", "job_lost", "is gone from Slurm")
def purged(scene):
    """The job dies unwatched, and Slurm has forgotten it by `gate attach`"""
    submitter = scene.held()
    send(signal.SIGKILL, submitter.pid, *scene.having("job"))
    scene.wait_until(lambda: not scene.processes())
    return scene.attach()
