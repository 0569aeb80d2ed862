"""The submitting process dies or is interrupted."""

import signal

from tests.support.faults.fault import fault
from tests.support.faults.scene import PAUSE, RUN, STICK


def _left_alone(scene, end):
    """The job must record its result with nobody following it."""
    submitter = scene.held(PAUSE)
    end(submitter)
    scene.release()
    scene.wait_until(scene.last.result_file.exists)
    scene.wait_until(lambda: not scene.processes())
    return scene.attach()


def _at_sbatch(scene, **hooks):
    scene.wrap("sbatch", **hooks)
    scene.workload()
    return scene.run()


def _signalled(scene, submitter, number):
    submitter.send_signal(number)
    return scene.finish(submitter)


@fault("error", "job_lost", "never reached Slurm")
def killed_before_sbatch(scene):
    """The submitter is killed just before `sbatch`; then `gate attach`"""
    _at_sbatch(scene, before="kill -KILL $PPID; exit")
    return scene.attach()


@fault("pass", quick=True)
def killed_during_sbatch(scene):
    """The submitter is killed before it learns the job's id; then `gate attach`"""
    _at_sbatch(scene, after="kill -KILL $PPID")
    assert scene.job_id is None
    return scene.attach()


@fault("pass", quick=True)
def killed_after_sbatch(scene):
    """The submitter is killed while the job runs; then `gate attach`"""
    return _left_alone(scene, lambda submitter: submitter.kill())


@fault("pass")
def hung_up(scene):
    """The terminal hangs up; then `gate attach`"""
    return _left_alone(scene, lambda submitter: submitter.send_signal(signal.SIGHUP))


@fault("pass")
def pipe_closed(scene):
    """The reader of the submitter's output goes away; then `gate attach`"""

    def close(submitter):
        submitter.stdout.close()
        submitter.stderr.close()
        scene.release()
        assert submitter.wait(120) in (0, 3)

    return _left_alone(scene, close)


@fault("error", "cancelled", "before it was submitted")
def interrupted_while_starting(scene):
    """Ctrl-C before the job is submitted"""
    gate = scene.state / "submitter"
    scene.wrap("slurmd", before=f'[ "$1" != -V ] || {{ kill -INT "$(cat {gate})"; sleep 1; }}')
    scene.workload()
    submitter = scene.start(*RUN)
    gate.write_text(str(submitter.pid))
    return scene.finish(submitter)


@fault("error", "cancelled", "the job was cancelled")
def interrupted_during_sbatch(scene):
    """Ctrl-C while `sbatch` runs"""
    scene.site({"env": {"MIDWAY": STICK}})
    return _at_sbatch(scene, after="kill -INT $PPID; sleep 1")


@fault("error", "cancelled", "the job was cancelled", quick=True)
def terminated_while_queued(scene):
    """SIGTERM while the job is queued"""
    return _signalled(scene, scene.queued(), signal.SIGTERM)


@fault("error", "cancelled", "the job was cancelled")
def interrupted_while_queued(scene):
    """Ctrl-C while the job is queued"""
    return _signalled(scene, scene.queued(), signal.SIGINT)


@fault("error", "cancelled", "the job was cancelled")
def terminated_while_running(scene):
    """SIGTERM while the job runs"""
    return _signalled(scene, scene.held(), signal.SIGTERM)


@fault("error", "cancelled", "the job was cancelled")
def interrupted_while_running(scene):
    """Ctrl-C while the job runs"""
    return _signalled(scene, scene.held(), signal.SIGINT)


@fault("error", "cancelled", "the job was cancelled", quick=True)
def interrupted_twice(scene):
    """A second Ctrl-C, while the first is cancelling the job"""
    scene.wrap("scancel", before='[ "$#" != 1 ] || { kill -INT $PPID; sleep 1; }')
    return _signalled(scene, scene.held(), signal.SIGINT)


@fault("pass", shows="node n2 failed")
def attached_twice(scene):
    """Two `gate attach` follow a run whose node goes down; one job replaces it"""
    submitter = scene.held()
    submitter.kill()
    followers = [scene.start("attach", "last", "--json") for _ in range(2)]
    for follower in followers:
        follower.stderr.readline()
    scene.wrap("sbatch", before=f"echo >>{scene.state}/submitted")
    scene.slurm("scontrol", "update", "node=n2", "state=down", "reason=drill")
    first, second = map(scene.finish, followers)
    assert first.json == second.json
    assert (scene.state / "submitted").read_text() == "\n"
    return first
