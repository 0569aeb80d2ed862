"""A node fails, or the gate's own processes on it do."""

import signal

from tests.support import images
from tests.support.faults.fault import fault
from tests.support.faults.scene import PAUSE, RUN, STICK, parent, send


def _without(node, done):
    assert (done.json["attempts"], node in done.json["nodes"]) == (2, False), done.text
    return done


def _set_down(scene, node, side, **workload):
    submitter = scene.held(STICK, side, **workload)
    scene.slurm("scontrol", "update", f"node={node}", "state=down", "reason=drill")
    return scene.finish(submitter)


@fault("pass", shows="node n1 failed", quick=True)
def first_node_down_in_candidate(scene):
    """The first node, which runs the loop, goes down under the candidate"""
    return _without("n1", _set_down(scene, "n1", "candidate"))


@fault("pass", shows="node n1 failed")
def first_node_down_in_baseline(scene):
    """The first node goes down under the baseline"""
    return _without("n1", _set_down(scene, "n1", "baseline"))


@fault("pass", shows="node n2 failed")
def node_down_in_candidate(scene):
    """Another node goes down under the candidate"""
    return _without("n2", _set_down(scene, "n2", "candidate"))


@fault("pass", shows="node n2 failed")
def node_down_in_baseline(scene):
    """Another node goes down under the baseline"""
    return _without("n2", _set_down(scene, "n2", "baseline"))


@fault("error", "node_failure", "node n2 failed", quick=True)
def too_few_nodes(scene):
    """A node goes down, and too few are left to submit again"""
    return _set_down(scene, "n2", "baseline", required_nodes=4)


@fault("pass")
def node_drained(scene):
    """A node is drained; Slurm lets its job finish"""
    submitter = scene.held(PAUSE)
    scene.slurm("scontrol", "update", "node=n2", "state=drain", "reason=drill")
    scene.release()
    return scene.finish(submitter)


@fault("pass", shows="node n2")
def slurmd_killed(scene):
    """A node's `slurmd` is killed"""
    submitter = scene.held(PAUSE)
    send(signal.SIGKILL, scene.daemon("slurmd-n2"))
    scene.release()
    return _without("n2", scene.finish(submitter))


@fault("pass", shows="node n3")
def slurmd_killed_twice(scene):
    """In two allocations a `slurmd` dies unnoticed, just before the candidate's turn"""
    slurmd = '$(cat "${SLURM_CONF%/*}/slurmd-$SLURMD_NODENAME.pid")'
    scene.workload(env={"MIDWAY": f"[[ $SLURMD_NODENAME != n[23] ]] || kill -KILL {slurmd}"})
    return scene.run()


@fault("pass", shows="node n2")
def node_frozen(scene):
    """A node freezes under the candidate"""
    submitter = scene.held(STICK, "candidate", stall_timeout="5s")
    agent = scene.agent("n2")
    scene.freeze(scene.daemon("slurmd-n2"), agent, parent(agent), parent(parent(agent)))
    return _without("n2", scene.finish(submitter))


@fault("pass", shows="node n2 fails the check `marked`")
def preflight_fails(scene):
    """A node fails a preflight check"""
    scene.site(scene.failing_where_marked)
    scene.workload()
    (scene.state / "n2").touch()
    return _without("n2", scene.run())


@fault("error", "node_failure", "node n2 fails the check `never`")
def preflight_always_fails(scene):
    """A node fails preflight in every attempt"""
    scene.site({"max_attempts": 2, "checks": {"never": ["false"]}})
    scene.workload(required_nodes=1)
    done = scene.run()
    assert done.json["attempts"] == 2
    return done


@fault("pass", shows="node n1 fails `before_launch`: sh exited with status 7: no entry")
def before_launch_fails(scene):
    """`before_launch` fails on one node, and on another it outlasts the start-up limit"""
    script = (
        f'cd "{scene.state}"; [ $SLURMD_NODENAME != n1 ] || {{ echo "no entry"; exit 7; }}; '
        "[ $SLURMD_NODENAME != n3 ] || sleep 6; echo >>$SLURMD_NODENAME"
    )
    scene.site({"before_launch": ["sh", "-c", script]})
    scene.workload(startup_timeout="5s", env={"AT_START": 'wc -l <"$STATE/n3"'})
    done = _without("n1", scene.run())
    logs = [scene.last.log(launch, "n2") for launch in scene.last.launches()[1:]]
    assert [log.read_text().split()[0] for log in logs] == ["1", "2"]
    return done


@fault("error", "invalid", "every node fails `before_launch`")
def before_launch_fails_everywhere(scene):
    """`before_launch` fails on every node; the run is not submitted again"""
    scene.site({"before_launch": ["false"]})
    scene.workload()
    done = scene.run()
    assert done.json["attempts"] == 1
    return done


@fault("error", "cluster", "node n2 could not download")
def download_fails(scene):
    """Under the candidate, pip cannot reach its index from one node, whose script exits 0"""
    pip = "ERROR: Could not find a version that satisfies the requirement x (from versions: none)"
    script = f"((NODE_RANK)) || sleep 600; echo '{pip}'; echo Hooks execution failed; exit 0"
    scene.workload()
    return scene.run("--candidate", f"env:AT_START={script}")


def _killed_in_candidate(scene, victim):
    """The lost launch's trainers must be gone before the next one is measured."""
    overlap = 'for f in "$STATE"/trainer-*; do [[ -e /proc/$(cat "$f")/cwd ]] && exit 1; done'
    note = f'[[ -e $STATE/go ]] || echo $$ >"$STATE/trainer-$NODE_RANK"; {STICK}'
    scene.site({"env": {"AT_START": f"[[ -e $STATE/go ]] && {overlap}"}})
    submitter = scene.held(note, "candidate")
    scene.release()
    send(signal.SIGKILL, victim())
    done = scene.finish(submitter)
    assert scene.story == "b c! c", scene.story
    return done


@fault("pass", shows="launch 2 does not count", quick=True)
def agent_killed(scene):
    """The gate's agent on a node is killed"""
    return _killed_in_candidate(scene, lambda: scene.agent("n2"))


@fault("pass", shows="launch 2 does not count")
def srun_killed(scene):
    """`srun` is killed"""

    def srun():
        # It forks a helper with the same command line.
        return next(pid for pid in scene.having("srun") if parent(pid) in scene.having("job"))

    return _killed_in_candidate(scene, srun)


@fault("pass", shows="removed the container")
def agent_killed_over_container(scene):
    """The agent is killed, and its container lives on"""
    site = scene.props.enter_context(images.runtime_site("podman", scene.folder / "podman"))
    image = images.install_image(site, images.make_tree(scene.folder / "tree"))
    runtime = {key: list(getattr(site, key)) for key in ("runtime_command", "runtime_options")}
    scene.site({**runtime, "mounts": [f"{scene.state}:/state"], "heartbeat_timeout": "10m"})
    stick = '[ -n "$STICK" ] && mkdir /state/once && while sleep 1; do touch /state/alive; done'
    alone = "rm -f /state/alive; sleep 2; [ ! -e /state/alive ]"
    command = ["sh", "-c", f"{stick}; {alone} && train"]
    scene.workload(image=image, required_nodes=1, command=command, stall_timeout="10m")
    submitter = scene.start(*RUN, "--candidate", "env:STICK=1")
    scene.wait_until((scene.state / "alive").exists)
    send(signal.SIGKILL, *set(scene.having("node")) - set(scene.having("srun")))
    done = scene.finish(submitter)
    assert scene.story == "b c! c", scene.story
    return done


@fault("error", "job_lost", "left no result", quick=True)
def loop_killed(scene):
    """The loop is killed"""
    submitter = scene.held()
    send(signal.SIGKILL, *scene.having("job"))
    return scene.finish(submitter)


@fault("error", "job_lost", "/no/such/python3", quick=True)
def python_missing(scene):
    """The nodes have no Python"""
    scene.site({"python": "/no/such/python3"})
    scene.workload()
    return scene.run()
