"""Following a job on a site's cluster, with a stand-in for Slurm and for the passing of time."""

import errno
import time
from contextlib import nullcontext

import pytest

from gate.core.enums import CauseKind, Side
from gate.core.errors import GateError
from gate.core.records import Allocation, Cause, Launch, Step
from gate.core.rundir import RunFolder, load_if_present, save
from gate.job.main import main
from gate.run import supervisor, waiting
from gate.run.supervisor import attach_run, start_run
from gate.slurm.types import CouldNotAsk, Job
from gate.store.home import Home
from tests.support.faults.plans import HOUR, plan_with

NODES = ("n1", "n2")
SILENT = "silent"


class Site:
    """It is both `Slurm` and the `time` module. `states` say what squeue answers from when on."""

    notices = ()
    strftime, localtime = time.strftime, time.localtime

    def __init__(self, path):
        self.folder = RunFolder(path)
        self.now = 0.0
        self.events = {}
        self.submitted, self.cancelled = [], []

    def time(self):
        return self.now

    monotonic = time

    def sleep(self, seconds):
        self.now += max(seconds, 15)
        assert self.now < 24 * HOUR, "it waits for ever"
        for at in [at for at in self.events if at <= self.now]:
            self.events.pop(at)()

    def fit(self, request, faulty):
        return request

    def submit(self, script, name, env):
        self.submitted.append(self.now)
        return str(len(self.submitted))

    def job(self, name, job_id):
        answer = self.states[max(at for at in self.states if at <= self.now)]
        if answer == SILENT:
            raise CouldNotAsk("squeue gave no answer")
        state, _, reason = (answer or "").partition(" ")
        nodes = () if state == "PENDING" else NODES
        return answer and Job(job_id, name, state, reason, nodes, ("gpu",))

    def cancel(self, name, job_id):
        self.job(name, job_id)
        self.cancelled.append(job_id)

    def nodes(self):
        return []

    def record_a_pass(self):
        steps = tuple(Step(number, 1.0) for number in range(1, 13))
        for number, side in enumerate((Side.BASELINE, Side.CANDIDATE), 1):
            launch = Launch(1, number, "BF16", side, 1, started=0, ended=1, steps=steps)
            self.folder.launch(launch).mkdir()
            save(self.folder.launch_file(launch), launch)
        save(self.folder.allocation_file(1), Allocation(1, "1", NODES, 0, self.now))

    def run(self, states, **budget):
        self.states = states
        save(self.folder.plan_file, plan_with(budget=budget))
        result = start_run(self.folder, Home(self.folder.path), lambda progress: None)
        assert self.folder.result() == result
        return result


@pytest.fixture
def site(tmp_path, monkeypatch):
    site = Site(tmp_path)
    for module in (supervisor, waiting):
        monkeypatch.setattr(module, "time", site)
    monkeypatch.setattr(supervisor, "connect", lambda access, home: nullcontext(site))
    return site


def test_silence_from_squeue_is_not_the_end_of_the_job(site):
    site.events[HOUR] = site.record_a_pass
    result = site.run({0: "RUNNING", 60: SILENT, HOUR: "COMPLETED"})
    assert (result.verdict, site.cancelled) == ("pass", [])
    assert result.warnings == ("Slurm did not answer for a time: squeue gave no answer",)


def test_the_record_decides_though_slurm_never_answers_again(site):
    site.events[HOUR] = site.record_a_pass
    assert site.run({0: "RUNNING", 60: SILENT}).verdict == "pass"
    assert site.now < HOUR + 300


@pytest.mark.parametrize("ending", ["COMPLETED", None], ids=["known", "purged, no accounting"])
def test_files_that_appear_late_are_waited_for(site, ending):
    site.events[600 + 70] = site.record_a_pass
    assert site.run({0: "RUNNING", 600: ending}).verdict == "pass"


@pytest.mark.parametrize(
    ("states", "budget", "kind", "words", "after"),
    [
        ({0: "RUNNING", 600: None}, {}, "job_lost", "is gone from Slurm", 690),
        ({0: "RUNNING", 600: "OUT_OF_MEMORY"}, {}, "out_of_memory", "Slurm ended", 690),
        ({0: "PENDING Priority"}, {}, "queue", "Slurm says: Priority", 4 * HOUR),
        ({0: "PENDING Resources"}, {"total": 3 * HOUR}, "queue", "Resources", 2 * HOUR),
        ({0: "PENDING Priority", 60: "PENDING InvalidQOS"}, {}, "queue", "can never start", 360),
        ({0: "NEW_STATE"}, {"queue": HOUR}, "queue", "NEW_STATE", HOUR),
        ({0: "NEW_STATE"}, {"queue": None}, "cluster", "NEW_STATE", 2 * HOUR + 900),
        ({0: "RUNNING", 60: SILENT}, {}, "cluster", "no answer", 2 * HOUR + 900),
        ({0: "RUNNING", 60: "SUSPENDED"}, {}, "cluster", "SUSPENDED", 6 * HOUR + 900),
    ],
)
def test_every_wait_has_an_end(site, states, budget, kind, words, after):
    result = site.run(states, **budget)
    assert (result.verdict, result.cause.kind) == ("error", kind)
    assert words in result.cause.message
    assert after <= site.now < after + 60
    given_up = kind in ("queue", "cluster") and SILENT not in states.values()
    assert site.cancelled == ["1"] * given_up


def test_a_job_that_starts_after_it_was_given_up_ends_at_once(site):
    result = site.run({0: "PENDING Priority", 60: SILENT})
    main(str(site.folder.path), "1")
    assert site.folder.result() == result
    assert site.folder.allocations()[0].started is None


@pytest.mark.parametrize("ending", ["NODE_FAIL", "PREEMPTED"])
@pytest.mark.parametrize(("total", "jobs"), [(None, 3), (4 * HOUR, 3), (2.5 * HOUR, 1)])
def test_attempts_are_bounded_in_number_and_by_the_budget(site, ending, total, jobs):
    result = site.run({0: "RUNNING", 1.5 * HOUR: ending}, total=total)
    assert (result.verdict, result.attempts, len(site.submitted)) == ("error", jobs, jobs)


def test_a_host_with_no_slurm_clients_still_leaves_a_record(site):
    def missing(*arguments):
        raise GateError("cluster", "sbatch is not on PATH")

    site.submit = site.cancel = missing
    assert site.run({}).cause.message == "sbatch is not on PATH"


def test_a_reason_that_passes_is_waited_out(site):
    site.events[HOUR] = site.record_a_pass
    states = {0: "PENDING InvalidAccount", 200: "PENDING Priority", 260: "PENDING InvalidAccount"}
    result = site.run(states | {460: "RUNNING", HOUR: "COMPLETED"})
    assert (result.verdict, site.cancelled) == ("pass", [])


def test_a_long_epilog_does_not_hide_a_preemption(site):
    ended = Allocation(1, "1", NODES, 0, 600, Cause(CauseKind.INTERRUPTED, "Slurm ended the job"))
    site.events[600] = lambda: save(site.folder.allocation_file(1), ended)
    site.run({0: "RUNNING", 600: "COMPLETING", 2400: "PREEMPTED"})
    assert site.folder.allocations()[0].cause.kind == "preempted"
    assert 2400 <= site.submitted[1] < 2460


def test_a_node_that_failed_its_checks_is_replaced_without_waiting_for_its_epilog(site):
    ended = Allocation(1, "1", NODES, 0, 60, Cause(CauseKind.NODE_FAILURE, "no GPU"), ("n2",))
    site.events[60] = lambda: save(site.folder.allocation_file(1), ended)
    site.run({0: "RUNNING", 60: "COMPLETING", 600: "CANCELLED"})
    assert site.submitted[1] < 120


def test_cancelling_does_not_wait_for_the_epilog(site):
    site.states = {0: "COMPLETING"}
    save(site.folder.plan_file, plan_with())
    start_run(site.folder, Home(site.folder.path), print, wait=False)
    result = attach_run(site.folder, Home(site.folder.path), print, cancel=True)
    assert (result.cause.kind, site.now < 150) == ("cancelled", True)  # files may be late


def test_a_file_that_cannot_be_read_for_a_time_is_not_the_end_of_the_job(site, monkeypatch):
    def read_badly(file, kind):
        if site.now < 600:
            raise OSError(errno.ESTALE, "Stale file handle")
        return load_if_present(file, kind)

    monkeypatch.setattr(waiting, "load_if_present", read_badly)
    site.events[HOUR] = site.record_a_pass
    assert site.run({0: "RUNNING", HOUR: "COMPLETED"}).verdict == "pass"


def test_a_detached_run_returns_though_its_job_starts_at_once(site):
    def start_at_once(script, name, env):
        save(site.folder.allocation_file(1), Allocation(1, "1", NODES, 0))
        return "1"

    site.submit, site.states = start_at_once, {0: "RUNNING"}
    save(site.folder.plan_file, plan_with())
    assert start_run(site.folder, Home(site.folder.path), print, wait=False) is None
    assert site.now == 0


def test_a_job_that_died_of_a_full_disk_says_so(site):
    def fill():
        (site.folder.attempt(1) / "slurm.log").write_text("OSError: No space left on device\n")

    site.events[60] = fill
    assert site.run({0: "RUNNING", 120: "FAILED"}).cause.kind == "disk_full"
