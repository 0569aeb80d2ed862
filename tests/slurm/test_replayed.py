"""Answers that a healthy cluster does not give, replayed by stand-in clients."""

import shlex
from importlib import metadata

import pytest

from gate.config.site import Cluster
from gate.core.errors import GateError, InputError
from gate.core.plan import JobRequest, SlurmAccess
from gate.plan.request import node_site
from gate.slurm.client import connect
from gate.slurm.commands import SEPARATOR
from gate.slurm.types import Account, CouldNotAsk, Timeouts
from gate.store.home import Home
from tests.slurm.cluster import submit
from tests.support.calls import capture_calls

TIMED_OUT = "Socket timed out on send/recv operation"


def says(out="", error="", code=0):
    return f"printf %s {shlex.quote(out)}; printf %s {shlex.quote(error)} >&2; exit {code}"


def queue(*ids, state="RUNNING", name="run", nodes="n[01-02]"):
    rows = (SEPARATOR.join((id, state, nodes, "gpu", "None", "N/A", name)) for id in ids)
    return says("".join(f"{row}\n" for row in rows))


LOST = says(error=f"sbatch: error: Batch job submission failed: {TIMED_OUT}", code=1)
SILENT = says(error=f"slurm_load_jobs error: {TIMED_OUT}")
PURGED = says(error="slurm_load_jobs error: Invalid job id specified", code=1)


class Site:
    def __init__(self, folder):
        self.folder = folder
        (folder / "slurm.conf").touch()

    def replay(self, program, *answers):
        """One answer for each call; the last one repeats."""
        calls = shlex.quote(str(self.folder / f"{program}.calls"))
        cases = [f"{number}) {answer};;" for number, answer in enumerate(answers, 1)]
        lines = ["#!/bin/sh", "PATH=/usr/bin:/bin", f'echo "$*" >>{calls}']
        lines += [f"case $(wc -l <{calls}) in", *cases, f"*) {answers[-1]};;", "esac"]
        (self.folder / program).write_text("\n".join(lines))
        (self.folder / program).chmod(0o755)

    def calls(self, program):
        path = self.folder / f"{program}.calls"
        return path.read_text().splitlines() if path.exists() else []

    def open(self, backend="cli", **timeouts):
        conf, env = str(self.folder / "slurm.conf"), {"PATH": str(self.folder)}
        timeouts = Timeouts(**{"call": 30, "retry": 30, "pause": 0, **timeouts})
        with connect(SlurmAccess(False, backend, conf, env), self.folder, True, timeouts) as slurm:
            return slurm

    def submit(self, **timeouts):
        return submit(self.open(**timeouts), self.folder, ["true"], name="run")[1]


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.mark.parametrize(
    "answer",
    [
        SILENT,
        says(error="slurm_load_jobs error: Unable to contact slurm controller", code=1),
        says(error="something new", code=1),
        "kill -9 $$",
    ],
)
def test_silence_is_not_absence(site, answer):
    site.replay("squeue", answer)
    with pytest.raises(CouldNotAsk):
        site.open().job("run", "7")
    with pytest.raises(CouldNotAsk):
        site.open().cancel("run", "7")


def test_a_wrappers_chatter_is_ignored(site):
    site.replay("sbatch", says("Welcome, 3 jobs today\n7;cluster\n", "sbatch: lua: hello"))
    site.replay("squeue", "echo Welcome; echo 'squeue: error: odd line' >&2; " + queue("7"))
    assert site.submit() == "7"
    assert site.open().job("run", "7").nodes == ("n01", "n02")


@pytest.mark.parametrize(
    ("answers", "state"),
    [
        ([says("7|CANCELLED by 1234|n1|run\n")], "CANCELLED"),
        ([says(error="storage is disabled", code=1), says("7|TIMEOUT|n1|run\n")], "TIMEOUT"),
        ([says("7|NODE_FAIL|n1|run\n7|COMPLETED|n1|another\n")], "NODE_FAIL"),
        ([says("7|RUNNING|n1|run\n")], None),
        ([says()], None),
        ([says(error="storage is disabled", code=1)], None),
    ],
)
def test_accounting_explains_a_purged_job_if_it_can(site, answers, state):
    site.replay("squeue", PURGED)
    site.replay("sacct", *answers)
    job = site.open().job("run", "7")
    assert (job and job.state) == state


def test_a_reused_id_is_neither_reported_nor_cancelled(site):
    site.replay("squeue", queue("7", name="another"))
    site.replay("scancel", says())
    assert site.open().job("run", "7") is None
    site.open().cancel("run", "7")
    assert site.calls("scancel") == []


@pytest.mark.parametrize("answer", [LOST, says(), "kill -9 $$"])
def test_an_accepted_job_whose_answer_was_lost_is_not_submitted_again(site, answer):
    site.replay("sbatch", answer)
    site.replay("squeue", SILENT, SILENT, queue("7"))
    assert site.submit() == "7"
    assert len(site.calls("sbatch")) == 1


def test_a_request_that_never_arrived_is_sent_again(site):
    site.replay("sbatch", LOST, says("8\n"))
    site.replay("squeue", says(), queue("8"))
    assert site.submit() == "8"


def test_a_request_that_arrives_late_leaves_one_job(site):
    site.replay("sbatch", LOST, says("10\n"))
    site.replay("squeue", says(), queue("10", "9"))
    site.replay("scancel", says())
    assert site.submit() == "9"
    assert site.calls("scancel") == ["10"]


def test_a_full_queue_is_waited_for_and_its_refusal_is_no_job(site):
    site.replay("sbatch", says(error="QOSMaxSubmitJobPerUserLimit", code=1), says("8\n"))
    site.replay("squeue", queue("7", state="FAILED", nodes=""), queue("8"))
    assert site.submit() == "8"


def test_an_unreachable_cluster_is_given_up_on(site):
    site.replay("sbatch", LOST)
    site.replay("squeue", SILENT)
    with pytest.raises(GateError, match=TIMED_OUT) as caught:
        site.submit(retry=0.1)
    assert caught.value.kind == "cluster"


@pytest.mark.parametrize(
    "words", ["Invalid account or account/partition combination", "Invalid qos specification"]
)
def test_a_bad_request_is_rejected_at_once(site, words):
    site.replay("sbatch", says(error=f"sbatch: error: submission failed: {words}", code=1))
    with pytest.raises(GateError, match=words) as caught:
        site.submit()
    assert (caught.value.kind, len(site.calls("sbatch"))) == ("rejected", 1)


def test_accounts(site):
    site.replay("sacctmgr", says("perf|normal,high\nperf|normal,low\nlab|\n"))
    expected = [Account("perf", ("high", "low", "normal")), Account("lab", ())]
    assert site.open().accounts() == expected


def test_a_host_without_slurm(site):
    with pytest.raises(GateError, match="sbatch is not on PATH") as caught:
        site.submit()
    assert caught.value.kind == "cluster"
    (site.folder / "slurm.conf").unlink()
    with pytest.raises(GateError, match="cannot read Slurm's configuration"):
        site.open()


def test_an_unknown_back_end(site):
    with pytest.raises(InputError, match="use cli or pyslurm"):
        site.open("rest")


def test_pyslurm_must_be_installed(site, monkeypatch):
    def absent(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "version", absent)
    with pytest.raises(InputError, match=r"slurm-gate\[pyslurm\]"):
        site.open("pyslurm")


def test_pyslurm_must_match_the_cluster(site, monkeypatch):
    monkeypatch.setattr(metadata, "version", lambda name: "25.5.0")
    site.replay("sinfo", says("slurm 25.05.3\n"), says("slurm-wlm 22.05.8\n"))
    site.open("pyslurm")
    with pytest.raises(InputError, match=r"pyslurm 25\.5\.0 does not match .* Slurm 22\.05"):
        site.open("pyslurm")


def test_each_call_is_logged_without_a_declared_secret(site, monkeypatch):
    monkeypatch.setattr("gate.core.tracing._declared", set())
    monkeypatch.setenv("LICENCE", "very-private")
    secrets = node_site(Cluster("site"), Home(site.folder), ["LICENCE"]).secrets
    site.replay("sbatch", 'echo "timed out with $LICENCE" >&2; exit 1', says("8\n"))
    site.replay("squeue", says(), queue("8"))
    with capture_calls() as calls:
        submit(site.open(), site.folder, ["true"], name="run", secrets=secrets)
    sbatch = f"{site.folder}/sbatch --parsable {site.folder}/job.sh"
    assert calls[0] == f"{sbatch} -> exit 1 (timed out with <LICENCE>)"
    assert f"{sbatch} -> exit 0" in calls
    assert len(calls) == len(site.calls("sbatch") + site.calls("squeue"))


def test_pyslurms_calls_are_logged(site, monkeypatch):
    monkeypatch.setattr(metadata, "version", lambda name: "25.5.0")
    monkeypatch.setenv("PYTHONPATH", str(site.folder))
    (site.folder / "pyslurm.py").write_text("class Nodes:\n    load = dict\n")
    with capture_calls() as calls:
        assert site.open("pyslurm").nodes() == []
    assert [call.rpartition("/")[2] for call in calls] == ["pyslurm_calls.py nodes -> exit 0"]


def pending(reason, start="N/A"):
    return says(SEPARATOR.join(("7", "PENDING", "", "gpu", reason, start, "run")) + "\n")


@pytest.mark.parametrize(
    ("storage", "start", "hopeless"),
    [("slurmdbd", "N/A", True), ("none", "N/A", False), ("slurmdbd", "1800000000", False)],
)
def test_an_invalid_account_counts_only_with_accounts_and_no_start(site, storage, start, hopeless):
    site.replay("sbatch", says("7\n"))
    site.replay("squeue", pending("InvalidAccount", start))
    site.replay("sinfo", says())
    site.replay("scontrol", says(f"AccountingStorageType   = accounting_storage/{storage}\n"))
    assert site.submit() == "7"
    assert site.open().job("run", "7").hopeless is hopeless


def test_a_federated_job_is_followed_to_the_cluster_that_runs_it(site):
    revoked = queue("7", state="REVOKED", nodes="").removesuffix("exit 0")
    site.replay("squeue", revoked + queue("7"), revoked)
    assert site.open().job("run", "7").state == "RUNNING"
    assert site.open().job("run", "7").phase == "unknown"


def test_a_job_that_pends_on_two_clusters_is_not_its_own_repeat(site):
    site.replay("sbatch", LOST)
    site.replay("squeue", queue("7", "7", state="PENDING", nodes=""))
    site.replay("sinfo", says())
    site.replay("scancel", says())
    assert (site.submit(), site.calls("scancel")) == ("7", [])


def test_a_site_that_hides_its_nodes_gets_the_time_asked_and_the_first_nodes_named(site):
    site.replay("sinfo", says(error="slurm_load_partitions: Access/permission denied", code=1))
    site.replay("scontrol", says("SLURM_VERSION = 22.05.8\n"))
    request = JobRequest(1, "04:00:00", "01:00:00", nodelist=("n1", "n2"))
    assert site.open().fit(request, ()) == JobRequest(1, "04:00:00", "01:00:00", nodelist=("n1",))


@pytest.mark.parametrize(("named", "left"), [("n1 n2 n3", "n1 n3"), ("n1 n2", None), ("n2", None)])
def test_a_failed_node_is_replaced_only_from_the_users_list(site, named, left):
    request = JobRequest(2, "04:00:00", nodelist=tuple(named.split()))
    if left:
        assert site.open().fit(request, ["n2"]).nodelist == tuple(left.split())
    else:
        with pytest.raises(GateError, match="--nodelist leaves no node to replace n2"):
            site.open().fit(request, ["n2"])
