"""Whole commands against a Slurm that is set up like a site's."""

import getpass
import os
import re
import subprocess
import sys

import pytest

from tests.support.site_cluster import has_lua

pytestmark = pytest.mark.slurm
needs_lua = pytest.mark.skipif(not has_lua(), reason="this Slurm has no job_submit/lua")
# Each launch waits for the test's word.
HELD = {"MIDWAY": 'until [ -e "$STATE/go" ]; do sleep 0.05; done'}


class Site:
    def __init__(self, space, cluster):
        self.space, self.cluster, self.ask = space, cluster, cluster.ask
        self.configure()
        space.workload()

    def configure(self, **keys):
        site = {
            "slurm_conf": str(self.cluster.conf),
            "gpu": "CPU",
            "python": sys.executable,
            "scratch": str(self.space.state),
            "min_free_disk": "1M",
            "closing_time": "10s",
        }
        self.space.site(clusters={"site": site | keys}, default_cluster="site")

    def run(self, *arguments, **env):
        return self.space.gate("run", "scripted", "--json", *arguments, **env)

    def allocate(self, *options):
        said = self.ask("salloc", "--no-shell", "--time=60", *options)
        return re.search(r"Granted job allocation (\d+)", said)[1]

    def show(self, job):
        return self.ask("scontrol", "--details", "show", "job", job)

    def state(self, job):
        return self.ask("squeue", "--noheader", "--states=all", "--format=%T", "-j", job).strip()


@pytest.fixture
def site(space, site_cluster):
    yield Site(space, site_cluster)
    site_cluster.clear()


def test_a_run_gets_whole_nodes_and_what_the_site_and_the_user_ask_for(site):
    site.configure(
        sbatch_options=["--comment nightly run", "--ntasks-per-node=4", "-c2", "--nice=5"],
        pass_env=["SITE_*"],
        exclude=["n[3-4]"],
    )
    site.space.workload(env={"MIDWAY": 'env >"$GATE_OUTPUT/env"'})
    shell = {"SITE_LICENCE": "a", "https_proxy": "http://127.0.0.1:9", "CI_TOKEN": "b"}
    shell |= {"SBATCH_QOS": "high", "SLURM_JOB_ID": "4711"}
    reservation = ("StartTime=now", "Duration=60", "Nodes=n[2-4]", f"Users={getpass.getuser()}")
    with site.cluster.having("ReservationName=ours", *reservation):
        options = ("--reservation=ours", "--nodelist", "n[3-4]", "--sbatch-option", "--nice=7")
        done = site.run(*options, **shell)
        shown = site.show(done.json["job_id"])
    assert (done.status, done.json["nodes"], done.json["warnings"]) == (0, ["n3", "n4"], [])
    assert {"Reservation=ours", "Nice=7", "MinMemoryNode=0"} <= set(shown.split())
    assert "Comment=nightly run" in shown
    env = next(site.space.last.path.rglob("env")).read_text().splitlines()
    assert {"SITE_LICENCE=a", "https_proxy=http://127.0.0.1:9", "SLURM_CPUS_ON_NODE=8"} <= set(env)
    assert "CI_TOKEN=b" not in env
    said = " ".join(done.stderr.split())
    assert "SBATCH_QOS is set, and the gate ignores it: give --sbatch-option=--qos=high" in said
    assert "inside the allocation 4711, and a new job is submitted" in said


def test_a_night_is_checked_again_on_other_nodes_of_a_pool(site):
    first = site.run("--nodelist=n1,n2")
    again = site.space.gate("run", "--from", first.json["run"], "--nodelist=n[2-4]", "--json")
    assert (again.status, len(again.json["nodes"])) == (0, 2), again.text
    assert "n1" not in again.json["nodes"]


def test_a_job_that_fits_only_through_its_least_time_runs(site):
    site.space.workload(time_limit="04:00:00", step_time="1s", startup_time="10s")
    with site.cluster.having("PartitionName=short", "Nodes=ALL", "MaxTime=30"):
        done = site.run("--sbatch-option=-pshort")
        assert done.status == 0, done.text
        assert "--time=00:30:00" in (site.space.last.attempt(1) / "job.sh").read_text()
        search = ("bisect", "scripted", "stock", "env:A=1", "--sbatch-option=-pshort")
        assert site.space.gate(*search).status == 0
        too_long = site.run("--sbatch-option=-pshort", "--sbatch-option=--time-min=")
    assert too_long.json["cause"]["kind"] == "rejected"
    assert "it needs 4 h, and its partition allows 30 min" in too_long.json["cause"]["message"]


@needs_lua
def test_the_sites_refusal_is_final_whatever_its_words(site):
    done = site.space.gate("-v", "run", "scripted", "--json", "--sbatch-option=--comment=refuse")
    assert done.json["cause"]["kind"] == "rejected"
    assert "try again once it is renewed" in done.json["cause"]["message"]
    assert done.stderr.count("sbatch --parsable") == 1


def test_a_preemption_behind_a_slow_epilog_is_submitted_again(site):
    site.space.workload(env=HELD)
    with site.cluster.having("PartitionName=urgent", "Nodes=ALL", "PriorityTier=9"):
        with site.cluster.slow_epilog():
            submitter = site.space.start("run", "scripted", "--json")
            site.space.wait_for_launch()
            site.ask("sbatch", "-purgent", "-N4", "--exclusive", "-o/dev/null", "--wrap=true")
            site.space.wait_until(lambda: site.space.last.allocations()[0].ended)
            assert site.state(site.space.last.submissions()[0].job_id) == "COMPLETING"
            (site.space.state / "go").touch()
        done = site.space.finish(submitter)
    assert (done.status, done.json["attempts"]) == (0, 2), done.text
    assert site.space.last.allocations()[0].cause.kind == "preempted"


def test_runs_share_the_users_allocation_and_leave_it_standing(site):
    job = site.allocate("-N4", "--exclusive", "--mem=0", "--gres=gpu:8", "--ntasks-per-node=8")
    site.space.workload("waiting", env=HELD)
    waiting = site.space.gate("run", "waiting", "--jobid", job, "--detach").stdout.strip()
    site.space.wait_for_launch()
    assert site.space.gate("status", waiting, "--json").json["state"] == "running"

    taken = site.run("--jobid", job, "--nodelist=n2,n3")
    assert (taken.status, f"n2 runs gate-{waiting}" in taken.text) == (2, True), taken.text
    done = site.run("--jobid", job, SLURM_JOB_ID=job, SLURM_NTASKS="32")
    assert (done.status, done.json["job_id"], done.json["nodes"]) == (0, job, ["n3", "n4"])
    assert (done.json["warnings"], "new job" in done.text) == ([], False)

    assert f"gate-{waiting}-1+agents" in site.ask("squeue", "--steps", "--format=%j")
    assert site.space.gate("cancel", waiting).stdout == f"{waiting} is cancelled.\n"
    assert site.ask("squeue", "--noheader", "--format=%i %T") == f"{job} RUNNING\n"
    site.space.wait_until(lambda: not site.ask("squeue", "--noheader", "--steps"))


def test_a_run_avoids_the_users_own_steps_and_says_what_it_had_to_share(site):
    job = site.allocate("-N3")
    own = ["srun", f"--jobid={job}", "-N2", "-wn1,n2", "-Jmine", "sleep", "120"]
    with subprocess.Popen(own, env=os.environ | {"SLURM_CONF": str(site.cluster.conf)}) as step:
        site.space.wait_until(lambda: "mine" in site.ask("squeue", "--steps"))
        done = site.run("--jobid", job)
        assert step.poll() is None
        step.terminate()
    assert done.json["nodes"] == ["n1", "n3"]
    memory, sharing, beside = done.json["warnings"]
    assert f"your step {job}.0 (mine)" in beside
    assert memory.startswith("a step gets 0.1 GiB of the node's 3.9 GiB")
    assert "is not --exclusive" in sharing


def test_an_allocation_that_ends_takes_the_run_with_it(site):
    site.space.workload(env=HELD)
    job = site.allocate("-N2")
    submitter = site.space.start("run", "scripted", "--json", "--jobid", job)
    site.space.wait_for_launch()
    site.ask("scancel", job)
    done = site.space.finish(submitter)
    assert (done.status, done.json["cause"]["kind"], done.json["attempts"]) == (3, "cancelled", 1)


def test_an_allocation_that_cannot_serve_is_wrong_input(site):
    small = site.allocate("-N1")
    queued = site.ask("sbatch", "--parsable", "--hold", "-o/dev/null", "--wrap=true").split()[0]
    for job, words in (
        (small, "offers 1 of the 2 nodes"),
        (queued, "is PENDING"),
        ("987654", "is not known to Slurm"),
    ):
        done = site.run("--jobid", job)
        assert (done.status, words in done.text) == (2, True), done.text
    assert site.space.home.run_ids() == []


def checks_of(done):
    return {check["name"]: check for check in done.json["checks"]}


@needs_lua
def test_the_doctor_reports_the_memory_that_a_step_gets(site):
    done = site.space.gate("doctor", "--json", "--nodes=1", SBATCH_RESERVATION="ours")
    assert done.status == 0, done.text
    assert checks_of(done)["memory"]["message"] == "a step gets all of the node's 3.9 GiB"
    assert "--reservation=ours" in checks_of(done)["shell"]["message"]
    cut = site.space.gate("doctor", "--json", "--nodes=1", "--sbatch-option=--comment=shrink")
    assert (cut.status, checks_of(cut)["memory"]["status"]) == (3, "failed")
    assert "0.1 GiB of the node's 3.9 GiB" in checks_of(cut)["memory"]["message"]


def test_the_doctor_names_the_workloads_that_a_partition_is_too_short_for(site):
    site.configure(partitions=["short"])
    with site.cluster.having("PartitionName=short", "Nodes=ALL", "MaxTime=10"):
        done = site.space.gate("doctor", "--json", "--jobid", site.allocate("-N2", "--mem=0"))
    assert (done.status, checks_of(done)["time"]["status"]) == (0, "warning"), done.text
    assert checks_of(done)["time"]["message"].endswith("and a job gets 10 min")
