"""`gate -v` and the job's own log, on the real local Slurm."""

import re

import pytest

pytestmark = pytest.mark.slurm


def has_call(text, process, call):
    return re.search(
        rf"gate\[{process}\] \S*{call}.* -> exit 0 in \d+\.\d\d s$", text, re.MULTILINE
    )


def test_verbose_prints_the_calls_of_all_three_processes_and_no_secret(space):
    space.workload(command=["bash", "trainer.sh", "hf_verysecret"])
    arguments = ["-v", "run", "scripted", "--cluster", "local", "--json"]
    done = space.gate(*arguments, HF_TOKEN="hf_verysecret")
    assert done.json["verdict"] == "pass"
    for process, call in [("submit", "sbatch"), ("submit", "squeue"), ("job", "srun")]:
        assert has_call(done.stderr, process, call), done.stderr
    assert done.stderr.count("gate[n2] bash trainer.sh '<HF_TOKEN>' -> starting") == 2
    assert "verysecret" not in done.text


def test_the_jobs_log_always_has_each_launchs_whole_container_command(lab):
    lab.training()
    done = lab.train(HF_TOKEN="hf_verysecret")
    log = (lab.space.last.attempt(1) / "slurm.log").read_text()
    launches = re.findall(r"gate\[n\d\] .* run --rm .*NODE_RANK=.* -> starting", log)
    assert (done.status, len(launches)) == (0, 4), log
    assert all("--env HF_TOKEN " in line and "benchmark_report.sh" in line for line in launches)
    assert has_call(log, "n1", "env .*podman .* image inspect")
    assert "verysecret" not in log
    assert "gate[" not in done.stderr


def test_the_doctor_shows_its_jobs_calls_too(space):
    done = space.gate("-v", "doctor", "--cluster", "local")
    assert done.status == 0
    assert has_call(done.stderr, "doctor", "srun"), done.stderr
