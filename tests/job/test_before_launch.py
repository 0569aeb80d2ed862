"""The cluster's command that runs on each node before every launch."""

import pytest

from gate.job.before_launch import run_on_this_node
from tests.support.many_nodes import Job, stand_in_srun


def failing_on(space, pattern, **keys):
    script = f'case $SLURMD_NODENAME in {pattern}) echo "sudo: no entry" >&2; exit 7;; esac'
    space.site({"before_launch": ["sh", "-c", script], **keys})


@pytest.mark.slow
def test_it_runs_once_on_each_node_and_ends_before_any_command(tmp_path):
    script = '[ $SLURMD_NODENAME = n1 ] || sleep 0.5; echo $SLURMD_NODENAME >>"$STATE/ran"'
    mpi = {"task_per_gpu": True, "gpus_per_node": 2}
    with stand_in_srun(tmp_path):
        site = {"before_launch": ("sh", "-c", script)}
        job = Job(tmp_path, 2, '((SLURM_PROCID)) || sort "$STATE/ran"', site=site, launcher=mpi)
        job.launch()
    assert job.log("n1").read_text() == "n1\nn2\n"


@pytest.mark.parametrize(("nodes", "attempts"), [(2, 1), (1, 2)])
def test_a_command_that_fails_everywhere_is_the_sites_setting(space, nodes, attempts):
    failing_on(space, "*", max_attempts=5)
    space.workload(required_nodes=nodes)
    result = space.run().json
    assert (result["verdict"], result["attempts"]) == ("error", attempts)
    assert result["cause"]["kind"] == "invalid"
    assert "every node fails `before_launch`" in result["cause"]["message"]
    assert result["cause"]["message"].endswith("exited with status 7: sudo: no entry")
    assert space.gate("rescore", "last", "--json").json == result


def test_a_relative_program_lies_beside_the_sites_file(space):
    space.write("drop.sh", "#!/bin/sh\n").chmod(0o755)
    space.site({"before_launch": ["./drop.sh", "./word"]})
    space.workload()
    site = space.gate("plan", "scripted", "--cluster", "local", "--json").json["plan"]["site"]
    assert site["before_launch"] == [str(space.root / "drop.sh"), "./word"]


def test_a_waiver_makes_the_failure_a_warning(space):
    failing_on(space, "n2", waivers={"before_launch": "no sudo there yet"})
    space.workload()
    result = space.run().json
    assert result["verdict"] == "pass"
    assert sum("node n2 fails the waived `before_launch`" in w for w in result["warnings"]) == 1


def test_failing_just_before_the_candidate_in_two_jobs_is_no_regression(space):
    script = f'[ $SLURMD_NODENAME = n1 ] || ! rm "{space.state}/ran"'
    space.site({"before_launch": ["sh", "-c", script], "max_attempts": 3})
    space.workload(env={"MIDWAY": 'touch "$STATE/ran"'})
    result = space.run("--candidate", "env:NEW=1").json
    assert space.story.count("b c!") >= 2
    assert (result["verdict"], result["cause"]["kind"]) == ("error", "node_failure")


def test_it_has_a_time_limit_and_its_words_hold_no_secret(monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter2hunter2")
    failure = run_on_this_node(["sh", "-c", "echo using $MY_TOKEN; sleep 60"], seconds=0.5)
    assert failure == "sh did not end in 0.5 s: using <MY_TOKEN>"
    assert run_on_this_node(["/no/such/program"]).startswith("cannot start /no/such/program")
    assert run_on_this_node(["sh", "-c", "sleep 2 &"], seconds=1) is None
