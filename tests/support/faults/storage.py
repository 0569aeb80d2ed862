"""The disk fills, a log floods it, or what should be there is not."""

import re
import shutil
import subprocess
import sys

from tests.support.faults.fault import fault
from tests.support.faults.scene import PAUSE


def _filler(scene):
    return f'cat /dev/zero >>"{scene.home.runs}/filler" 2>/dev/null'


def _fill(scene):
    subprocess.run(_filler(scene), shell=True, check=False)


def _after_a_good_run(scene, run):
    """Whatever the full disk does to this run, the earlier one stays whole."""
    scene.small_disk()
    scene.workload()
    earlier = scene.home.folder(scene.run().json["run"]).path
    files = {file: file.read_bytes() for file in earlier.rglob("*") if file.is_file()}
    done = run()
    assert all(file.read_bytes() == content for file, content in files.items())
    return done


@fault("error", "disk_full", "the disk is full")
def full_before_submitting(scene):
    """The disk is full before the run; nothing is submitted, and only the output has the result"""

    def run():
        _fill(scene)
        return scene.run()

    scene.has_room = False
    done = _after_a_good_run(scene, run)
    assert done.json["job_id"] is None
    return done


@fault("error", "disk_full", "the disk is full", quick=True)
def full_in_a_launch(scene):
    """The disk fills while the candidate runs"""
    script = f"{_filler(scene)}; seq -f 'line %g' 5000; sleep 600"
    return _after_a_good_run(scene, lambda: scene.run("--candidate", f"env:MIDWAY={script}"))


@fault("error", "disk_full", "the disk is full")
def full_beyond_the_reserve(scene):
    """The disk fills, and the reserve's room is taken too; only the output has the result"""

    def run():
        submitter = scene.held(PAUSE, "candidate")
        scene.last.reserve.rename(scene.home.runs / "taken")
        _fill(scene)
        scene.release()
        return scene.finish(submitter)

    scene.has_room = False
    return _after_a_good_run(scene, run)


@fault("pass", shows="the disk is full")
def full_at_the_result(scene):
    """The disk fills between the job's result and the submitter's last write"""

    def run():
        # The job's last step, which clears up, comes after its result.
        scene.wrap("srun", before=f"[ ! -e ../result.json ] || {_filler(scene)}")
        return scene.run()

    return _after_a_good_run(scene, run)


@fault("error", "storage", "a file operation failed", quick=True)
def home_unwritable(scene):
    """`GATE_HOME` cannot be written; only the output has the result"""
    scene.has_room = False
    scene.workload()
    scene.home.path.mkdir()
    scene.home.runs.touch()
    return scene.run()


@fault("pass")
def flood(scene):
    """A warning is printed 100,000 times, with a step glued to the last; it is de-duplicated"""
    warning = "UserWarning: this call is deprecated"
    scene.workload(env={"MIDWAY": f"yes '{warning}' | head -n 100000; printf '{warning}'"})
    done = scene.run()
    launch = scene.last.launches()[1]
    log = scene.last.log(launch, "n2").read_text()
    assert sum(map(int, re.findall(r"folded (\d+) more", log))) == 99_999
    assert len(log) < 10_000
    assert f"{warning} iteration 5/" in log
    assert len(launch.steps) == 12
    return done


@fault("pass")
def log_cap(scene):
    """A log outgrows `log_cap`; its head, its tail and its steps stay"""
    scene.site({"log_cap": "256K"})
    scene.workload(env={"MIDWAY": "head -c 2000000 /dev/urandom | base64"})
    done = scene.run()
    log = scene.last.log(scene.last.launches()[1], "n2").read_text()
    assert len(log) < 300_000
    assert "bytes left out" in log
    assert log.startswith("node 1 of 2")
    assert "iteration 12/" in log
    return done


@fault("pass")
def slow_reader(scene):
    """The loop falls behind, and a launch ends with megabytes of its output unread"""
    throttle = "import os, time\nwhile os.write(1, os.read(0, 65536)): time.sleep(0.1)"
    slowly = f'{shutil.which("srun")} "$@" | {sys.executable} -c "{throttle}"; exit'
    scene.wrap("srun", before=slowly)
    # Every copy of this line is kept, so all of it passes through srun.
    burst = '((launch > 1)) || yes "RCCL version $(printf %987s)" | head -n 12000'
    scene.workload(required_nodes=1, env={"MIDWAY": burst})
    done = scene.run()
    assert scene.story == "b c", scene.story
    assert scene.last.log(scene.last.launches()[0], "n1").stat().st_size > 12_000_000
    return done


@fault("error", "candidate_missing", "librccl.so", quick=True)
def candidate_missing(scene):
    """The site's nightly candidate is missing; nothing is submitted"""
    scene.site(builds={"candidate": "lib:nightly/librccl.so"})
    scene.workload(image="localhost/unused:1")
    done = scene.run()
    assert done.json["job_id"] is None
    return done
