"""The training fails."""

from tests.support.faults.fault import fault


def _keeps_failing(scene, spec, **workload):
    scene.workload(**{"stall_timeout": "10m", **workload})
    done = scene.run("--candidate", f"env:{spec}")
    assert scene.story == "b c! c! b b c!", scene.story
    return done


def _still_counts(scene, name):
    scene.workload(max_pairs=2)
    done = scene.run("--candidate", f"env:FAULT={name}")
    assert "!" not in scene.story, scene.story
    return done


@fault("regression", "crash", "Segmentation fault")
def crash(scene):
    """The candidate crashes on one node"""
    return _keeps_failing(scene, "FAULT=crash")


@fault("regression", "crash", "Segmentation fault", quick=True)
def masked_crash(scene):
    """The candidate crashes on one node, and its script exits 0"""
    script = '((NODE_RANK)) && sleep 600; echo "Segmentation fault (core dumped)"; exit 0'
    return _keeps_failing(scene, f"MIDWAY={script}")


@fault("regression", "out_of_memory", "HIP out of memory")
def out_of_memory(scene):
    """The candidate runs out of memory"""
    return _keeps_failing(scene, "FAULT=oom")


@fault("regression", "nan_loss", "lm loss: nan", quick=True)
def nan(scene):
    """The candidate's loss is NaN"""
    return _keeps_failing(scene, "FAULT=nan")


@fault("regression", "stopped_early", "stopped at step 4 of 12")
def early(scene):
    """The candidate stops early, and exits 0"""
    return _keeps_failing(scene, "FAULT=early")


@fault("regression", "hang", "hung after step 4")
def quiet_hang(scene):
    """The candidate hangs in silence"""
    return _keeps_failing(scene, "FAULT=hang", stall_timeout="3s")


@fault("regression", "hang", "hung after step 4", quick=True)
def chatty_hang(scene):
    """The candidate hangs, and goes on printing"""
    return _keeps_failing(scene, "FAULT=chatty-hang", stall_timeout="3s")


@fault("regression", "hang", "hung at start-up", quick=True)
def startup_hang(scene):
    """The candidate hangs at start-up; the other variants are skipped"""
    scene.site({"on_hang": ["sh", "-c", 'kill -0 "$GATE_PID" && echo alive on $SLURMD_NODENAME']})
    variants = {"BF16": {}, "FP8": {}}
    done = _keeps_failing(scene, "FAULT=startup-hang", startup_timeout="3s", variants=variants)
    assert done.json["variants"][1]["cause"]["kind"] == "skipped"
    for node in ("n1", "n2"):
        evidence = scene.last.launch(scene.last.launches()[1]) / f"{node}.on-hang.log"
        assert evidence.read_text() == f"alive on {node}\n"
    return done


@fault("error", "stopped_early", "exited with status 0 on n2 before any step")
def node_leaves(scene):
    """A node exits 0 before any step, without a word; only the first launch sits out the limit"""
    scene.workload(startup_timeout="20s", env={"AT_START": "((NODE_RANK)) && exit 0; sleep 600"})
    done = scene.run()
    first, second = scene.last.launches()
    assert (first.failure.node, second.failure.node) == ("n2", "n2")
    assert second.seconds < first.seconds - 10
    return done


@fault("regression", "hang", "after n2 had left with status 0")
def node_leaves_midway(scene):
    """Under the candidate a node exits 0 after step 4, and the other waits"""
    return _keeps_failing(scene, "MIDWAY=((NODE_RANK)) && exit 0; sleep 600", stall_timeout="3s")


@fault("pass")
def idle_node_leaves(scene):
    """A node with nothing to do leaves at once, and the other is silent for most of the limit"""
    scene.workload(startup_timeout="16s", env={"AT_START": "((NODE_RANK)) && sleep 10"})
    done = scene.run()
    assert scene.story == "b c", scene.story
    return done


@fault("regression", "hang", "hung at teardown")
def teardown_hang(scene):
    """The candidate hangs after its last step"""
    scene.site({"teardown_timeout": "5s"})
    return _still_counts(scene, "teardown-hang")


@fault("regression", "crash", "exited with status 1", quick=True)
def bad_exit(scene):
    """The candidate exits 1 after its last step"""
    return _still_counts(scene, "exit-1")


@fault("pass", shows="flaky: once, the candidate crashed", quick=True)
def flaky(scene):
    """The candidate crashes once"""
    scene.workload()
    done = scene.run("--candidate", "env:FAULT=crash", "--candidate", "env:FAULT_TIMES=1")
    assert scene.story == "b c! c c b", scene.story
    return done


@fault("error", "crash", "the baseline crashed", quick=True)
def baseline_crash(scene):
    """The baseline crashes"""
    scene.workload(env={"FAULT": "crash", "FAULT_NODE": 0})
    done = scene.run("--candidate", "env:NEW=1")
    assert (done.json["cause"]["node"], scene.story) == ("n1", "b! b!"), scene.story
    return done


@fault("regression", "node_failure", "in two allocations a node broke", quick=True)
def candidate_breaks_nodes(scene):
    """A node breaks under the candidate, in two allocations"""
    scene.site(scene.failing_where_marked)
    scene.workload()
    script = '((NODE_RANK)) && touch "$STATE/$SLURMD_NODENAME" && exit 1'
    return scene.run("--candidate", f"env:AT_START={script}")


@fault("pass")
def stray_process(scene):
    """The command leaves a process behind"""
    scene.workload(env={"AT_START": "setsid sleep 600 &"})
    return scene.run()
