"""What a run gathers at no further launch, and when it traces."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

from tests.support import images
from tests.support.lab import all_runtimes
from tests.support.traces import GEMM, gpu_events, write_side, write_trace

SLOWER = ("--candidate", "env:STEP_MS=1200")
SLEEPY = f"env:PYTHONPATH={Path(__file__).parents[1] / 'support/sleepy'}"
SECRET = "hf_a-token-for-this-test"


def traced(space):
    return [str(launch.side) for launch in space.last.traced_launches()]


def said(result):
    return [(each["kind"], each["summary"]) for each in result["explanation"]]


# At no further launch


def primus_memory(used):
    line = f"hip mem usage/free/total/usage_ratio: {used}GB/1.00GB/287.98GB/50.00%"
    return f"echo ' iteration 4/ 12 | elapsed time per iteration (ms): 1000.0 | {line} |'"


@pytest.mark.parametrize(
    ("old", "new", "warning", "is_cause"),
    [
        ("200.00", "201.00", None, False),
        ("200.00", "220.00", "grew from 200.0 to 220.0 GiB, which is 76% of the GPU's", True),
        ("273.00", "280.00", "97% of the GPU's, near the limit", True),
        ("280.00", "280.00", "is 97% of the GPU's, near the limit", False),
    ],
)
def test_peak_memory_is_a_metric_with_a_warning(space, old, new, warning, is_cause):
    space.workload(env={"MIDWAY": primus_memory(old)})
    result = space.run("--candidate", f"env:MIDWAY={primus_memory(new)}").json
    (variant,) = result["variants"]
    peaks = [variant[side]["peak_memory_gib"] for side in ("baseline", "candidate")]
    assert (result["verdict"], peaks) == ("pass", [float(old), float(new)])
    assert [warning in each for each in variant["warnings"]] == [True] * bool(warning)
    assert [kind for kind, _ in said(result)] == ["memory"] * is_cause


def test_megatrons_own_figure_is_the_most_of_any_node(space):
    line = "[Rank 0] (after 1 iterations) memory (MB) | allocated: 1.0 | max allocated: 2.0"
    script = f'echo "{line} | reserved: 3.0 | max reserved: $((2048 - 1024 * NODE_RANK)).0"'
    space.workload(env={"AT_START": script})
    assert space.run().json["variants"][0]["baseline"]["peak_memory_gib"] == 2


def test_a_warning_counts_if_one_side_always_prints_it_and_the_other_never(space):
    script = """
        echo "[W1229 10:00:$RANDOM x.cpp:1] Warning: both print this from $RANDOM in /tmp/$RANDOM"
        ((launch > 1)) || [[ -z $NEW ]] || echo "UserWarning: the cache is still empty"
        [[ -z $NEW ]] || echo "a.py:$RANDOM: UserWarning: falling back to the slow path"
        echo "n1:1:1 [0] NCCL INFO ${CHANNELS:-64} coll channels, 0 nvls channels"
    """
    space.workload(env={"AT_START": script}, noise=0.02)
    result = space.run(*SLOWER, "--candidate=env:NEW=1", "--candidate=env:CHANNELS=32").json
    assert space.story == "b c c b"
    assert said(result) == [
        ("rccl_decision", "RCCL chose 32 channels, where the baseline has 64."),
        ("warning", "Only the candidate prints: UserWarning: falling back to the slow path"),
    ]
    assert space.run().json["explanation"] == []


@pytest.mark.slurm
@pytest.mark.parametrize("runtime", ["podman", "apptainer"], indirect=True)
def test_packages_are_compared_where_the_images_differ(lab, tree, tmp_path):
    def image(name, torch, kernels):
        root = shutil.copytree(tree, tmp_path / name, symlinks=True)
        files = {
            f"opt/venv/lib/python3.12/site-packages/torch-{torch}.dist-info/RECORD": "",
            "opt/venv/lib/python3.12/site-packages/hip_BLASLt-1.4.1.dist-info/RECORD": kernels,
            "var/lib/dpkg/status": "Package: bash\nStatus: install ok installed\nVersion: 5.2\n",
            "workspace/.manifest/env.txt": f"AITER_COMMIT={name}\nHF_TOKEN={SECRET}\n",
        }
        for path, text in files.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text(text)
        return f"image:{images.install_image(lab.runtime, root, name)}"

    lab.training()
    old, new = image("old", "2.11.0", "a.so,sha256=1"), image("new", "2.12.0", "a.so,sha256=2")
    done = lab.train("--baseline", old, "--candidate", new)
    changes = "AITER_COMMIT (old to new), hip-blaslt (1.4.1, rebuilt) and torch (2.11.0 to 2.12.0)"
    assert said(done.json) == [("package", f"The images differ in {changes}.")], done.text


# Hangs


@pytest.mark.slurm
def test_a_real_hang_names_the_rank_its_node_and_the_collective(space):
    keys = "name: hangs\nextends: llama-3.1-70b-training\nmax_pairs: 2\nstall_timeout: 8s\nsteps: 6"
    space.write("workloads/hangs.yaml", keys)
    done = space.run("--candidate", SLEEPY, "--candidate=env:SLEEP=3,600,3", workload="hangs")
    assert done.json["cause"]["kind"] == "hang", done.text
    kind, summary = said(done.json)[0]
    assert kind == "absent_rank"
    assert "rank 3 on n2 did not join all-gather at 2 KiB" in summary
    assert space.gate("explain", "last", "--json").json["candidate"]["absent_ranks"] == [3]
    assert traced(space) == []


@pytest.mark.slurm
@all_runtimes
def test_the_pipes_in_a_container_are_written_to_before_it_is_ended(lab):
    entry = {"process_group": ["0", "default_pg"], "collective_seq_id": 9}
    dump = {"entries": [entry | {"profiling_name": "nccl:all_reduce"}]}
    script = f"""
        mkfifo $TORCH_NCCL_DEBUG_INFO_PIPE_FILE$NODE_RANK.pipe
        exec 5<>$TORCH_NCCL_DEBUG_INFO_PIPE_FILE$NODE_RANK.pipe
        GATE_STEPS=2 train
        ((NODE_RANK == 0)) && exec 5>&- || read -n 1 <&5
        ((NODE_RANK == 0)) || echo '{json.dumps(dump)}' >$TORCH_FR_DUMP_TEMP_FILE$NODE_RANK
        sleep 600
    """
    lab.space.write("workloads/hang.sh", script)
    lab.space.workload(command=["bash", "hang.sh"], image=lab.image, stall_timeout="2s")
    done = lab.run(workload="scripted")
    assert "rank 0 on n1 did not join all-reduce (number 9" in said(done.json)[0][1], done.text
    assert "No dump came from rank 0 on n1" in said(done.json)[0][1]


# Traced launches


def test_only_a_slowdown_is_traced_and_the_workload_can_switch_that_off(space):
    space.workload()
    for arguments in ((), ("--candidate=env:STEP_MS=800",), ("--candidate=env:FAULT=crash",)):
        assert space.run(*arguments).json["diagnosis_notes"] == []
        assert traced(space) == []
    # A command that gives no trace costs one launch, and not two.
    assert "wrote no trace" in space.run(*SLOWER).json["diagnosis_notes"][0]
    assert traced(space) == ["candidate"]
    space.workload(explain=False)
    assert "`explain: false`" in space.run(*SLOWER).json["diagnosis_notes"][0]
    assert traced(space) == []


def test_a_slowdown_that_a_schedule_has_reported_is_not_traced_again(pipeline):
    space = pipeline.space
    pipeline.night(1, "ms=1250")
    first = space.last
    assert traced(space) == ["candidate"]
    pipeline.night(2, "ms=1250")
    assert (space.last != first, traced(space)) == (True, [])
    assert f"gate explain {first.path.name}" in space.last.result().diagnosis_notes[0]


def test_trace_is_refused_where_no_profiler_is_known(space):
    space.workload(log_format="junit", steps=None, noise=None)
    done = space.run("--trace")
    assert (done.status, "cannot switch a profiler on" in done.stderr) == (2, True), done.text


def tracing_workload(space, on_trace="", scale=10, **keys):
    """Steps of 1 s and 1.2 s, whose traces have that much more of one kernel."""
    for ms in (1000, 1200):
        for rank in range(2):
            events = gpu_events(rank, 2, kernels={GEMM: ms * scale / 10 - 12})
            events[0]["args"]["note"] = SECRET
            write_trace(space.state / f"{ms}-{rank}.json", events, rank, 2)
    script = f"""if [[ $GATE_TRACE == 1 ]]; then
        cp "$STATE/${{STEP_MS:-1000}}-$NODE_RANK.json" "$GATE_OUTPUT/trace.json"
        echo "n1:1:1 [0] NCCL INFO AllReduce: 1024 Bytes -> Algo RING proto LL " >"$NCCL_DEBUG_FILE"
        {on_trace}
    fi"""
    space.workload(env={"AT_START": script}, secrets=["HF_TOKEN"], **keys)


@pytest.mark.slurm
def test_traces_are_reduced_on_their_nodes_and_one_is_kept_for_each_side(space):
    tracing_workload(space)
    result = space.run(*SLOWER, HF_TOKEN=SECRET).json
    assert (result["verdict"], traced(space)) == ("regression", ["candidate", "baseline"])
    assert [kind for kind, _ in said(result)] == ["kernel"]
    assert result["variants"][0]["candidate"]["launches"] == space.story.count("c")
    for figures in result["diagnosis"].values():
        assert [(rank["rank"], rank["node"]) for rank in figures["ranks"]] == [(0, "n1"), (1, "n2")]
        assert figures["algorithms"] == [{"name": "all-reduce", "bytes": 1024, "choice": "RING LL"}]
        raw = json.loads(gzip.decompress((space.last.path / figures["traces"][0]).read_bytes()))
        assert raw["traceEvents"][0]["args"]["note"] == "<HF_TOKEN>"
    assert len(list(space.last.path.rglob("trace.json*"))) == 2
    assert space.gate("rescore", "last", "--json").json["explanation"] == result["explanation"]
    space.gate("prune", "--older-than", "0s")
    assert not list(space.last.path.rglob("trace.json*"))
    assert space.gate("explain", "last", "--json").json["explanation"] == result["explanation"]


@pytest.mark.slurm
def test_traces_that_do_not_fill_the_step_explain_nothing(space):
    tracing_workload(space, scale=1)
    result = space.run(*SLOWER).json
    assert (result["verdict"], result["explanation"]) == ("regression", [])
    assert "traces are not trusted" in result["diagnosis_notes"][0]


@pytest.mark.slurm
def test_a_profiler_that_hangs_is_ended_at_its_deadline(space):
    space.site({"stall_floor": "1s", "teardown_timeout": "2s"})
    tracing_workload(space, "sleep 600")
    done = space.run(*SLOWER, HF_TOKEN=SECRET)
    assert (done.status, done.json["cause"], done.json["warnings"]) == (1, None, [])
    assert "was ended at its deadline" in done.json["diagnosis_notes"][0]


@pytest.mark.slurm
@pytest.mark.parametrize("ending", [[], ["--signal=KILL", "--full"]])
def test_a_job_that_is_ended_while_it_traces_keeps_its_verdict(space, ending):
    tracing_workload(space, "echo tracing; sleep 600")
    process = space.start("run", "scripted", "--cluster=local", "--json", *SLOWER)
    space.wait_until(lambda: list(space.home.runs.glob("*/attempt-1/*-traced/n1.log")))
    saved = space.last.result()
    assert saved.verdict == "regression"
    space.slurm("scancel", *ending, saved.job_id)
    done = space.finish(process)
    assert (done.status, done.json["cause"], done.json["attempts"]) == (1, None, 1)
    assert done.json["summary"] == saved.summary


@pytest.mark.slurm
def test_primus_is_asked_for_traces_and_they_are_found_in_its_workspace(lab):
    space = lab.space
    write_side(space.root / "workloads/made", ranks=2, kernels={GEMM: 8}, transfers={("a", 8): 2})
    script = """
        echo "asked: $PRIMUS_EXTRA_ARGS $PRIMUS_TRAIN_ITERS"
        if [[ $PRIMUS_EXTRA_ARGS == *"--profile true"* ]]; then
            mkdir -p /workspace/Primus/output/a/tensorboard
            cp made/r?$NODE_RANK?.json.gz /workspace/Primus/output/a/tensorboard/
        fi
        train
    """
    space.write("workloads/primus.sh", script)
    lab.configure(waivers={"layout": "the script prints none"})
    keys = {"command": ["bash", "primus.sh"], "files": ".", "source": None}
    lab.workload("llama-3.1-70b-pp4-training", **keys)
    done = lab.train("--candidate", "env:TRAIN_SCALE=1.2", "--baseline", "env:TRAIN_SCALE=0.5")
    assert (done.status, traced(space)) == (1, ["candidate", "baseline"]), done.text
    assert len(done.json["diagnosis"]["baseline"]["ranks"]) == 2
    asked = space.last.log(space.last.traced_launches()[0], "n1").read_text()
    assert "pipeline_model_parallel_size 4" in asked
    assert f"--profile_ranks [{','.join(map(str, range(16)))}] " in asked


@pytest.mark.slurm
@pytest.mark.parametrize("name", ["llama-3.1-70b-pp4-training", "llama-3.1-405b-maxtext"])
def test_a_sleeping_rank_of_a_cpu_trainer_is_named(space, name):
    space.write(
        "workloads/w.yaml", f"name: w\nextends: {name}\ntolerance: 0.99\nmax_pairs: 2\nsteps: 8"
    )
    done = space.run("--trace", "--candidate", SLEEPY, "--candidate=env:SLEEP=1,1,0", workload="w")
    kind, summary = said(done.json)[0]
    assert (kind, "wait for rank 1 on n" in summary) == ("straggler", True), done.text
