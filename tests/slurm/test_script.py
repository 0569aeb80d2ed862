import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.core.errors import InputError
from gate.core.plan import JobRequest
from gate.slurm.commands import client_environment, job_environment
from gate.slurm.script import job_script, read_directives

SMALL = JobRequest(nodes=1, time_limit="10", exclusive=False)


def test_a_full_request():
    request = JobRequest(
        nodes=2,
        time_limit="04:00:00",
        time_min="01:00:00",
        gpus_per_node=8,
        partitions=("a", "b"),
        account="perf",
        qos="high",
        constraint="mi355x&[rack1|rack2]",
        exclude=("n1", "n7"),
    )
    assert job_script(request, "gate-1", Path("/runs/100% x"), ["python3", "a b.zip"]) == (
        """\
#!/bin/sh
#SBATCH --job-name=gate-1
#SBATCH --nodes=2
#SBATCH --exclusive
#SBATCH --no-requeue
#SBATCH --time=04:00:00
#SBATCH --time-min=01:00:00
#SBATCH --mem=0
#SBATCH --gres=gpu:8
#SBATCH --partition=a,b
#SBATCH --account=perf
#SBATCH --qos=high
#SBATCH --constraint="mi355x&[rack1|rack2]"
#SBATCH --exclude=n1,n7
#SBATCH --chdir="/runs/100% x"
#SBATCH --output="/runs/100%% x/slurm.log"
#SBATCH --export=ALL
exec python3 'a b.zip'
"""
    )


def test_a_cluster_without_gpu_gres_gets_no_gpu_directive():
    options = read_directives(job_script(SMALL, "x", Path("/r"), ["true"]))
    always = {"job-name", "nodes", "no-requeue", "time", "mem", "chdir", "output", "export"}
    assert set(options) == always
    assert options["nodes"] == "1"


@pytest.mark.parametrize("character", "\n\r\0")
def test_what_a_directive_cannot_hold_is_refused(character):
    with pytest.raises(InputError, match="--chdir cannot hold"):
        job_script(SMALL, "x", Path(f"/a{character}touch b"), ["true"])


@settings(derandomize=True, deadline=None)
@given(st.text(st.sampled_from("a \t'\"\\#%$`=é\x0c"), min_size=1))
def test_a_value_is_read_back_as_written(name):
    script = job_script(SMALL, name, Path("/r"), ["echo", "\n#SBATCH --job-name=other"])
    assert read_directives(script)["job-name"] == name


def test_a_job_gets_a_named_list():
    kept = {"HOME": "/h", "SLURM_CONF": "/c", "XDG_RUNTIME_DIR": "/run/1", "HF_TOKEN": "t"}
    dropped = dict.fromkeys(["SLURM_JOB_ID", "SRUN_DEBUG", "SBATCH_QOS", "RANK", "CI_TOKEN"], "1")
    environment = job_environment(kept | dropped, ["HF_TOKEN", "UNSET"])
    assert environment == {**kept, "PATH": os.defpath}


def test_a_jobs_path_has_no_virtualenv_whether_or_not_it_was_activated(tmp_path):
    (tmp_path / "pyvenv.cfg").touch()
    inherited = {"PATH": f"{tmp_path}/bin:/v/bin/:.::/opt/rocm/bin:/bin", "VIRTUAL_ENV": "/v"}
    assert job_environment(inherited, []) == {"PATH": "/opt/rocm/bin:/bin"}


def test_clients_lose_only_what_would_change_their_answers():
    kept = {"SLURM_CONF": "/c", "LD_LIBRARY_PATH": "/l"}
    dropped = dict.fromkeys(
        ["SQUEUE_STATES", "SINFO_FORMAT", "SCANCEL_STATE", "SLURM_CLUSTERS"], "1"
    )
    assert client_environment(kept | dropped) == kept
