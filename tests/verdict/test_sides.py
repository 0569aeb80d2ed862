"""What follows from each side's own variables, in the plan and in the result."""

import pytest

from gate.cli.display import print_result
from gate.core.plan import Plan
from gate.core.records import Allocation, Launch, Step
from gate.core.rundir import decode
from gate.verdict.result import conclude
from gate.verdict.variants import RunState

PP4 = "llama-3.1-70b-pp4-training"
SMALLER = (
    "env:PRIMUS_EXTRA_ARGS=--pipeline_model_parallel_size 2 --num_layers 40 --fp8 hybrid "
    "--use_torch_fsdp2 false --use_distributed_optimizer true"
)
PLAN = ("plan", PP4, "--offline", "--variant", "BF16", "--candidate")


def test_the_plan_shows_each_sides_layout(space):
    shown = space.gate(*PLAN, SMALLER).stdout
    assert "BF16: TP1 x PP2 x DP8 against TP1 x PP4 x DP4, 12 steps" in shown
    assert "differs     the baseline has num_layers=80, the candidate num_layers=40" in shown


def test_a_refusal_names_the_side_whose_layout_is_wrong(space):
    done = space.gate(*PLAN, SMALLER.replace("size 2", "size 3"))
    assert "with the variables of the candidate, 40 layers do not divide by PP3" in done.stderr


def test_the_result_has_each_sides_layout_and_work(space, capsys):
    shown = space.gate(*PLAN, SMALLER, "--json").json
    assert [each["layout"] for each in shown["launches"]] == ["TP1 x PP4 x DP4", "TP1 x PP2 x DP8"]
    steps = tuple(Step(number, seconds=40, work=128) for number in range(1, 13))
    launches = [
        Launch(1, number, "BF16", side, 1, started=0, ended=600, steps=steps)
        for number, side in enumerate(("baseline", "candidate"), 1)
    ]
    result = conclude(RunState(decode(Plan, shown["plan"]), [Allocation(1)], launches))
    assert result.baseline.layouts == {"BF16": "TP1 x PP4 x DP4"}
    assert result.candidate.layouts == {"BF16": "TP1 x PP2 x DP8"}
    old, new = result.variants[0].baseline, result.variants[0].candidate
    # Half the layers are half the work, and FP8 has twice the peak.
    assert new.get("tflops_per_gpu") / old.get("tflops_per_gpu") == pytest.approx(0.5, abs=0.01)
    assert new.get("mfu") / old.get("mfu") == pytest.approx(0.25, abs=0.01)
    print_result(result)
    assert "the candidate TP1 x PP2 x DP8" in capsys.readouterr().out


@pytest.mark.parametrize(("network", "warned"), [("IB-CAST", False), ("IB", True)])
def test_sides_that_name_different_networks_are_warned_of(space, network, warned):
    env = {
        "AT_START": 'echo "NCCL INFO Assigned NET plugin $NETWORK to comm"',
        "NETWORK": "IB-CAST",
    }
    space.workload(proofs=["transport"], env=env)
    done = space.run("--candidate", f"env:NETWORK={network}")
    assert done.json["verdict"] == "pass"
    words = "network IB-CAST for the baseline and IB for the candidate"
    assert [words in each for each in done.json["warnings"]] == [True] * warned
