"""The serving and collective workloads in real containers, under the real local Slurm."""

import pytest

from tests.support import images

pytestmark = pytest.mark.slurm


@pytest.mark.parametrize("runtime", ["apptainer"], indirect=True)
def test_sglang_meets_in_a_shared_folder_and_is_scored_from_its_benchmark_log(lab):
    space = lab.space
    space.write("models/DeepSeek-R1-0528/config.json", "the weights")
    space.write("models/DeepSeek-R1-0528/0.safetensors", "")
    lab.configure(
        models=str(space.root / "models"),
        fabric={"preset": "auto", "interface": "lo"},
        env={"NCCL_IB_HCA": "bnxt_re0:1"},
        waivers={"route": "the nodes talk over loopback"},
    )
    small = {"required_nodes": 2, "knobs": {"xP": 1, "yD": 1}, "prepare": None}
    lab.workload("deepseek-r1-sglang-disagg", source=lab.source, **small)
    images.make_library(space.root / "fast/librccl.so.1", step_ms=10)
    done = lab.run("--candidate", "lib:fast")
    assert done.status == 0, done.text
    scores = {v["name"]: (v["baseline"]["value"], v["ratio"]) for v in done.json["variants"]}
    assert scores == {"isl1024_osl1024_con64": (1000, 2), "isl8192_osl1024_con64": (1000, 2)}
    launch = space.last.launches()[0]
    assert [proof.status for proof in launch.proofs] == ["proved"] * 4
    assert "the weights" in space.last.log(launch, "n2").read_text()
    assert not list(space.last.path.glob("shared-*"))
    assert any("fails the waived check `route`" in each for each in done.json["warnings"])


def test_rccl_tests_run_a_rank_on_each_gpu_in_an_image_that_is_prepared_once(lab):
    space = lab.space
    lab.configure(gpus_per_node=2, mpi="none")
    in_bash = 'SHELL ["/bin/bash", "-c"]\nRUN test -n "$BASH_VERSION"\n'
    space.write("workloads/Dockerfile", f"ARG BASE\nFROM $BASE\n{in_bash}COPY */*_perf /bin/\n")
    checkout = {"git": lab.source["git"], "commit": lab.source["commit"]}
    lab.workload("rccl-collectives", prepare={"dockerfile": "Dockerfile", "checkout": checkout})
    done = lab.run("--variant", "all-gather-1GiB")
    assert (done.status, done.json["variants"][0]["baseline"]["value"]) == (0, 180), done.text
    proofs = {proof.name: proof.message for proof in space.last.launches()[0].proofs}
    assert proofs["ranks"] == "4 ranks, one a GPU"
    evidence = space.last.evidence(space.last.launches()[0], "n2", "rccl").read_text()
    assert evidence.count("RCCL version") == 2
    (archive,) = space.home.cache.glob("images/prepared-*/image.tar")
    built = archive.stat().st_mtime_ns

    alone = lab.run("--variant", "all-gather-1GiB", "--baseline", "env:ALONE=1")
    assert alone.status == 3
    assert "1 ranks took part, not 4" in alone.json["cause"]["message"]
    archives = space.home.cache.glob("images/prepared-*/image.tar")
    assert [file.stat().st_mtime_ns for file in archives] == [built]
