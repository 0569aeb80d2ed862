"""From YAML to verdict, on the real local Slurm."""

import json

import pytest

from tests.support.local_cluster import running_conf

LLAMA_70B = {"layers": 80, "hidden": 8192, "ffn": 28672, "heads": 64, "kv_heads": 8}
LLAMA_70B |= {"head_size": 128, "vocabulary": 128256, "sequence": 8192}


def sides(space):
    return "".join(launch.side[0] for launch in space.last.launches())


@pytest.mark.slurm
def test_an_a_a_passes_after_one_pair_and_leaves_nothing_running(space):
    space.workload(knobs={"MY_LAYOUT": "pp4"})
    done = space.run()
    result = done.json
    assert (done.status, result["verdict"], result["cause"]) == (0, "pass", None)
    assert (result["format"], result["workload"], result["cluster"]) == (1, "scripted", "local")
    assert (result["nodes"], result["job_id"].isdigit()) == (["n1", "n2"], True)
    assert result["variants"][0]["ratio"] == 1
    assert result["same_build"]
    assert "A/A" in done.stderr
    assert sides(space) == "bc"
    assert json.loads(space.last.result_file.read_text()) == result
    assert "layout pp4" in space.gate("logs", "last", "--launch", 2, "--node", "n1").stdout
    assert "\x1b" not in done.text
    assert running_conf(space.home.path) is None
    assert not list(space.home.path.glob("scratch/*/jobs/*"))


@pytest.mark.slurm
def test_a_slower_candidate_is_measured_again_and_is_a_regression(space):
    space.workload()
    done = space.gate("run", "scripted", "--cluster", "local", "--candidate", "env:STEP_MS=1250")
    assert done.status == 1
    assert done.stdout.splitlines()[-1].startswith("REGRESSION  The candidate is 20.0% slower")
    assert sides(space) == "bccb"


def test_one_slow_launch_is_no_regression(space):
    space.workload()
    assert space.run("--candidate", "env:STEP_MS=1300 1000").json["verdict"] == "pass"


def test_figures_that_the_log_lacks_come_from_the_models_shape(space):
    space.site({"peak_tflops": {"BF16": 2516.6}})
    space.workload(model=LLAMA_70B, env={"STEP_MS": 43147})
    score = space.run().json["variants"][0]["baseline"]
    assert score["tokens_per_s_per_gpu"] == pytest.approx(1518.9, abs=0.05)
    assert score["tflops_per_gpu"] == pytest.approx(682.32, abs=0.01)
    assert score["mfu"] == pytest.approx(0.2711, abs=0.0001)


def test_every_variant_gets_its_first_pair_before_any_gets_a_second(space):
    slow = {"env": {"AT_START": "[[ -z $SLOW ]] || ms=1500"}}
    space.workload(variants={"BF16": slow, "FP8": {}})
    result = space.run("--candidate", "env:SLOW=1").json
    assert [x.recipe for x in space.last.launches()] == ["BF16"] * 2 + ["FP8"] * 2 + ["BF16"] * 2
    assert [v["verdict"] for v in result["variants"]] == ["regression", "pass"]
    assert result["verdict"] == "regression"


@pytest.mark.slurm
def test_the_command_gets_its_variables_a_fresh_folder_and_no_stray_token(space):
    script = 'test ! -e mark && touch mark && env >"$GATE_OUTPUT/env-$NODE_RANK"'
    text = "a 'b' \"c\" $(touch pwned) `x`\nnext"
    space.workload(env={"AT_START": script, "TEXT": text})
    done = space.run(CI_JOB_TOKEN="t0ken", SLURM_JOB_ID="77", RANK="5", SBATCH_PARTITION="none")
    assert done.status == 0
    for launch in space.last.launches():
        env = (space.last.output(launch) / "env-1").read_text()
        for line in ("NNODES=2", "NODE_RANK=1", "GPUS_PER_NODE=8", "GATE_STEPS=12", f"TEXT={text}"):
            assert f"\n{line}\n" in f"\n{env}"
        assert "MASTER_ADDR=127." in env
        assert "MASTER_PORT=" in env
        assert "t0ken" not in env
        assert "\nRANK=" not in env
        assert "JOB_ID=77" not in env
    assert not list(space.root.parent.rglob("pwned"))


@pytest.mark.slurm
def test_a_secret_reaches_the_command_and_no_file(space):
    script = 'echo "token $HF_TOKEN" | tee notes.txt "$GATE_OUTPUT/$NODE_RANK.txt"'
    script += "; [[ $HF_TOKEN == hf_* ]] || exit 1"
    space.workload(env={"AT_START": script})
    done = space.run(HF_TOKEN="hf_verysecret")
    files = [file for file in space.home.path.rglob("*") if file.is_file()]
    assert done.status == 0
    assert any(file.name == "notes.txt" for file in files)
    assert not any(b"verysecret" in file.read_bytes() for file in files)


@pytest.mark.slurm
def test_servers_that_outlive_their_client_get_only_the_time_for_teardown(space):
    summary = "Successful requests: 8\nOutput token throughput (tok/s): 900.00"
    space.write("workloads/serve.sh", f"((NODE_RANK == 0)) || sleep 600\necho '{summary}'\n")
    space.site({"teardown_timeout": "2s"})
    space.workload(command=["bash", "serve.sh"], log_format="serving", launch_timeout="20s")
    result = space.run().json
    assert result["verdict"] == "pass"
    assert "hung at teardown" in result["warnings"][0]


@pytest.mark.slurm
def test_odd_characters_in_paths_stay_text(space, tmp_path):
    space.workload()
    home = tmp_path / "a b'c\"d $(touch pwned) %j #x"
    assert space.run(GATE_HOME=str(home)).status == 0
    assert not list(tmp_path.rglob("pwned"))


def test_noise_is_learnt_from_earlier_runs(space):
    space.workload(noise=None)
    lengths = []
    for _ in range(5):
        assert space.run().status == 0
        lengths.append(len(space.last.launches()))
    assert lengths[0] > 2
    assert lengths[-1] == 2


def test_a_loss_that_departs_warns_and_fails_beyond_the_tolerance(space):
    space.workload()
    warned = space.run("--candidate", "env:LOSS_SHIFT=2").json
    assert warned["verdict"] == "pass"
    assert "loss leaves" in warned["warnings"][0]
    space.workload(loss_tolerance=0.05)
    failed = space.run("--candidate", "env:LOSS_SHIFT=2").json
    assert (failed["verdict"], failed["cause"]["kind"]) == ("regression", "loss_diverged")
    assert sides(space) == "cbbc"


def test_noise_that_hides_the_answer_is_inconclusive(space):
    space.workload(noise=0.2, max_pairs=2)
    done = space.run()
    assert (done.status, done.json["verdict"]) == (4, "inconclusive")
    assert done.json["variants"][0]["more_pairs"] >= 1


def test_a_run_repeats_from_its_folder_whatever_became_of_the_workload(space):
    space.workload()
    first = space.run("--candidate", "env:STEP_MS=1500").json
    for file in (space.root / "workloads").iterdir():
        file.unlink()
    again = space.gate("run", "--from", first["run"], "--json", "--report-only")
    assert (again.status, again.json["verdict"]) == (0, "regression")
    assert again.json["run"] != first["run"]
    assert again.json["variants"][0]["ratio"] == first["variants"][0]["ratio"]


@pytest.mark.slurm
def test_rescore_reads_the_logs_again_and_prune_keeps_the_result(space):
    space.workload()
    first = space.run().json
    assert space.gate("rescore", "last", "--json").json == first
    log = space.last.log(space.last.launches()[1], "n2")
    log.write_text(log.read_text().replace("(ms): 1000.0", "(ms): 1005.0"))
    assert space.gate("rescore", "last", "--json").json["variants"][0]["ratio"] < 0.999
    assert space.gate("prune", "--json").json["runs"] == []
    assert space.gate("prune", "--older-than", "0s", "--json").json["runs"] == [first["run"]]
    assert not log.exists()
    assert space.last.launches()[1].steps
    assert space.gate("attach", "last", "--json").json["verdict"] == "pass"
    assert "no saved logs" in space.gate("rescore", "last").stderr


@pytest.mark.slurm
def test_runs_at_the_same_time_share_the_cluster_and_do_not_collide(space):
    space.workload()
    running = [space.start("run", "scripted", "--cluster", "local", "--json") for _ in range(3)]
    results = [space.finish(process).json for process in running]
    assert [result["verdict"] for result in results] == ["pass"] * 3
    assert len({result["run"] for result in results}) == 3


def test_with_no_cluster_the_run_says_how_to_get_one(space):
    done = space.gate("run", "llama-3.1-70b-pp4-training")
    assert done.status == 2
    assert "gate init" in done.stderr
    assert "--cluster local" in done.stderr
    assert not space.home.path.exists()


@pytest.mark.slurm
def test_a_candidate_whose_mpi_step_is_always_killed_is_a_regression(space):
    row = "1073741824 268435456 float sum -1 5592.4 192.00 360.00 0 5592.4 192.00 360.00 0"
    space.write(
        "workloads/table.sh",
        '[[ -z $ABORT ]] || { sleep 1; kill -9 "$PPID"; }\n'
        "echo '# size count type redop root time algbw busbw #wrong time algbw busbw #wrong'\n"
        f"echo '{row}'\necho '# Avg bus bandwidth : 360'\n",
    )
    space.site({"mpi": "none", "waivers": {"ranks": "the table lists none"}})
    mpi = {"family": "rccl-tests", "gpus_per_node": 1, "log_format": "collectives"}
    space.workload(command=["bash", "table.sh"], steps=None, **mpi)
    done = space.run("--candidate", "env:ABORT=1")
    assert (done.status, done.json["cause"]["kind"], sides(space)) == (1, "crash", "bccbbc")
