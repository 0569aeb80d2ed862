"""The commands that need no Slurm."""

import os
import subprocess
from importlib import import_module

import pytest
from typer.main import get_group

from gate.cli.app import _MODULES
from tests.logs.samples import maxtext, training
from tests.support.workspace import TRAINER


def log(space, name, **env):
    env = os.environ | {"NNODES": "1", "NODE_RANK": "0", "GATE_STEPS": "12"} | env
    return space.write(name, subprocess.run(["bash", TRAINER], env=env, capture_output=True).stdout)


def compare(space, baseline, candidate, *more):
    options = [f"--baseline={log(space, f'b{i}', **env)}" for i, env in enumerate(baseline)]
    options += [f"--candidate={log(space, f'c{i}', **env)}" for i, env in enumerate(candidate)]
    return space.gate("compare", *options, "--noise", "0.8%", "--json", *more)


def test_list_has_the_shipped_workloads_and_the_sites(space):
    space.workload(tags=["mine"])
    space.write("workloads/broken.yaml", "a: [")
    done = space.gate("list", "--json")
    nodes = {entry["name"]: entry["required_nodes"] for entry in done.json}
    assert (nodes["scripted"], nodes["llama-3.1-405b-maxtext"]) == (2, 4)
    assert "broken.yaml" in done.stderr
    assert [e["name"] for e in space.gate("list", "--tag", "mine", "--json").json] == ["scripted"]
    assert space.gate("list", "--config", "typo/gate.yaml").status == 2


def test_knobs_lists_what_a_script_reads(space):
    script = space.write("run.sh", 'A=1; echo "$A $B ${C:-x}" # $D\nsource gone.sh\n')
    done = space.gate("knobs", script, "--json")
    assert done.json == ["B", "C"]
    assert "run.sh:2: not followed: source gone.sh" in done.stderr


def test_plan_shows_the_layout_and_writes_nothing(space):
    done = space.gate("plan", "llama-3.1-70b-pp4-training", "--offline")
    assert "TP1 x PP4 x DP4" in done.stdout
    assert "#SBATCH --exclusive" in done.stdout
    assert not space.home.path.exists()


def test_parse_prints_strict_json_and_refuses_what_is_no_log(space):
    parsed = space.gate("parse", log(space, "nan.log", FAULT="nan"), "--json").json
    assert (parsed["log_format"], parsed["failure"]) == ("megatron", "nan_loss")
    assert [parsed["steps"][1][key] for key in ("step", "seconds", "tflops_per_gpu")] == [
        2,
        1,
        None,
    ]
    assert parsed["steps"][4]["loss"] is None
    assert space.gate("parse", space.write("notes.txt", "an error, perhaps\n")).status == 2


SLOW, CRASH = {"STEP_MS": "1200"}, {"FAULT": "crash"}


@pytest.mark.parametrize(
    ("baseline", "candidate", "status", "verdict"),
    [
        ([{}], [{}], 0, "pass"),
        ([{}], [SLOW], 4, "inconclusive"),
        ([{}, {}], [SLOW, SLOW], 1, "regression"),
        ([SLOW, SLOW], [{}, {}], 0, "improved"),
        ([{}], [CRASH], 4, "inconclusive"),
        ([{}], [CRASH, CRASH], 1, "regression"),
        ([CRASH], [{}], 3, "error"),
    ],
)
def test_compare_exits_as_a_run_would(space, baseline, candidate, status, verdict):
    done = compare(space, baseline, candidate)
    assert (done.status, done.json["verdict"]) == (status, verdict)


MEGATRON, MAXTEXT = training(*range(1, 13), total=12), "".join(map(maxtext, range(12)))


@pytest.mark.parametrize(
    ("whole", "lacking"),
    [
        (MEGATRON, MEGATRON[: MEGATRON.rindex("global batch")]),
        (MAXTEXT, MAXTEXT.replace(" total_weights: 262144,", "")),
    ],
    ids=["a cut last line", "an older wording"],
)
def test_a_log_that_lacks_a_steps_work_is_no_slower(space, whole, lacking):
    old, new = space.write("old.log", whole), space.write("new.log", lacking)
    done = space.gate("compare", f"--baseline={old}", f"--candidate={new}", "--json")
    assert done.json["variants"][0]["ratio"] == pytest.approx(1)


def test_compare_scores_each_point_of_a_table(space):
    def table(name, bandwidth):
        head = "#  size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n"
        row = f" 268435456 float sum -1 5592.4 192.00 {bandwidth} 0 5592.4 192.00 {bandwidth} 0\n"
        return space.write(name, f"{head}  1073741824{row}# Avg bus bandwidth    : 98.1\n")

    options = [f"--baseline={table('old', '360.00')}", f"--candidate={table('new', '300.00')}"] * 2
    done = space.gate("compare", *options, "--json")
    variant = done.json["variants"][0]
    assert (done.status, variant["name"], variant["candidate"]["value"]) == (1, "1GiB", 300)


def test_wrong_input_with_json_is_one_document(space):
    done = space.gate("run", "llama-3.1-70b-pp4-trainig", "--cluster", "local", "--json")
    assert done.status == 2
    assert done.json["findings"][0]["fix"] == "did you mean `llama-3.1-70b-pp4-training`?"


def test_a_closed_pipe_is_never_a_regression(space):
    process = space.start("list", PYTHONUNBUFFERED="")
    process.stdout.close()
    assert process.wait() == 3


def test_a_usage_error_with_json_is_one_document(space):
    done = space.gate("compare", "--baseline", "a.log", "--json")
    assert done.status == 2
    assert "--candidate" in done.json["findings"][0]["cause"]


def test_help_shows_every_summary_whole(space):
    lines = space.gate("--help").stdout.partition("Commands:\n")[2].split("\n\n")[0].splitlines()
    assert [line.split()[0] for line in lines[:4]] == ["init", "doctor", "list", "validate"]
    assert [line for line in lines if line.endswith("...")] == []


def test_every_command_is_found_in_its_module():
    for name, module in _MODULES.items():
        assert name in get_group(import_module(f"gate.cli.{module}").commands).commands
