"""A node's output on its way to the run's folder, through real agents and the real loop."""

import re
import threading

import pytest

from gate.core.enums import CauseKind
from gate.core.processes import wait_until
from gate.job import archive, monitor
from gate.logs import dedup
from gate.logs.reader import read_logs
from tests.support.many_nodes import Job, stand_in_srun

STEPS = "for n in {1..12}; do step $n; done"
# Every copy is kept, so all of it must travel; and it is much more than the pipes hold.
BURST = 'yes "RCCL version $(printf %1000s)" | head -n 8000'
AWAIT = 'until [ -e "$STATE/go" ]; do sleep 0.02; done'

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _srun(tmp_path):
    with stand_in_srun(tmp_path):
        yield


def meanwhile(work):
    """Runs beside a launch, and returns the list that gets its result."""
    results = []
    threading.Thread(target=lambda: results.append(work()), daemon=True).start()
    return results


def test_the_loop_reads_no_line_and_agrees_with_the_saved_logs(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2hunter2")
    noise = "head -c 60000 /dev/urandom | base64; yes 'Warning: again' | head -n 5000"
    script = f'echo "login $TOKEN"; step 1; {noise}; {STEPS}; LOSS=nan step 13; printf last'
    job = Job(tmp_path, 2, script, site={"secrets": ("TOKEN",)}, launcher={"log_cap": 20_000})
    with monkeypatch.context() as patch:
        patch.setattr(dedup.Sieve, "role", None)
        launch = job.launch()
    saved = read_logs([job.log("n1"), job.log("n2")], "megatron")
    assert (repr(launch.steps), launch.failure.kind) == (repr(saved.steps), CauseKind.NAN_LOSS)
    log = job.log("n1").read_text()
    assert len(launch.steps) == 13
    assert len(log) <= 20_000
    assert log.startswith("login <TOKEN>\n")
    assert "bytes left out" in log
    assert not list(tmp_path.glob("gate-*/jobs/job/*"))


def test_the_ranks_of_a_node_share_one_log_and_one_count(tmp_path):
    script = (
        'yes "Warning: again" | head -n 500; '
        'echo "RCCL version of $SLURM_PROCID" >"${NCCL_DEBUG_FILE%/*}/rank.log"; '
        f'((SLURM_PROCID % 3 == 2)) && sleep 0.3 && {STEPS}; printf "rank $SLURM_PROCID ends"'
    )
    mpi = {"task_per_gpu": True, "gpus_per_node": 3}
    job = Job(tmp_path, 2, script, launcher=mpi, rules={"proofs": ("transport",)})
    launch = job.launch()
    log = job.log("n2").read_text()
    assert len(launch.steps) == 12
    folded = sum(map(int, re.findall(r"folded (\d+)", log)))
    assert (log.count("Warning: again\n"), folded) == (1, 1499)
    assert sorted(re.findall(r"^rank (\d) ends$", log, re.MULTILINE)) == ["3", "4", "5"]
    evidence = job.folder.evidence(launch, "n2", "rccl").read_text()
    assert sorted(re.findall(r"of (\d)", evidence)) == ["3", "4", "5"]


def test_a_stalled_srun_holds_up_neither_the_trainer_nor_its_heartbeat(tmp_path):
    job = Job(tmp_path, 1, f'echo up; {AWAIT}; {BURST}; touch "$STATE/printed"; {STEPS}; sleep 1.2')

    def stall():
        live = wait_until(lambda: any(map(bool, map(_text, tmp_path.glob("run/*/*/n1.log")))), 60)
        [heartbeat] = tmp_path.glob("gate-*/jobs/job/*/control/heartbeat")
        (job.state / "stall").touch()
        (job.state / "go").touch()
        printed = wait_until((job.state / "printed").exists, 30)
        beat = _text(heartbeat)
        beats = wait_until(lambda: _text(heartbeat) not in (beat, ""), 5)
        seen.extend([live, printed, beats])
        (job.state / "stall").unlink()

    seen = []
    meanwhile(stall)
    assert job.launch().counts
    assert seen == [True, True, True]
    assert job.log("n1").read_text().count("RCCL version") == 8000


def _text(file):
    return file.read_text() if file.exists() else ""


def test_the_loop_stops_a_launch_while_its_storage_stalls(tmp_path, monkeypatch):
    ended, backlogs = tmp_path / "state/ended", []
    write, backlog = archive._Copy.write, archive.Archive.backlog

    def stalled_write(copy, piece):
        assert wait_until(ended.exists, 30)
        write(copy, piece)

    def noted_backlog(self):
        backlogs.append(backlog(self))
        return backlogs[-1]

    monkeypatch.setattr(archive._Copy, "write", stalled_write)
    monkeypatch.setattr(archive.Archive, "backlog", noted_backlog)
    monkeypatch.setattr(monitor, "_HOLD_BYTES", 100_000)
    script = f"trap 'touch {ended}' TERM; {BURST}; {BURST}; LOSS=nan step 1; sleep 60 & wait"
    job = Job(tmp_path, 1, script)
    assert job.launch().failure.lines[0].endswith("lm loss: nan |")
    assert max(backlogs) < 8_000_000  # of 16 MB
    assert job.log("n1").read_text().count("RCCL version") == 16_000


def test_the_log_of_a_node_that_dies_is_kept_and_read(tmp_path):
    job = Job(tmp_path, 1, f"step 1; step 2; {AWAIT}; kill -KILL $PPID")

    def kill_once_live():
        wait_until(
            lambda: any("iteration 2" in _text(f) for f in tmp_path.glob("run/*/*/*.log")), 60
        )
        (job.state / "go").touch()

    meanwhile(kill_once_live)
    launch = job.launch()
    assert (len(launch.steps), launch.failure.kind) == (2, CauseKind.CLUSTER)


def test_a_stalled_srun_is_no_hang_of_the_build(tmp_path, monkeypatch):
    monkeypatch.setattr(monitor, "_SILENT_SECONDS", 0.3)
    script = 'step 1; sleep 0.4; touch "$STATE/stall"; step 2; sleep 2; rm "$STATE/stall"; sleep 60'
    launch = Job(tmp_path, 1, script, deadlines={"stall": 1.2}).launch()
    assert launch.failure.kind == CauseKind.CLUSTER
    assert "no node was heard" in launch.failure.message
