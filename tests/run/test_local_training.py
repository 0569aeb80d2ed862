"""The shipped workloads really train on the local cluster. Their verdict here is noise."""

import pytest

pytestmark = pytest.mark.slurm


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("llama-3.1-70b-training", "TP1 x PP1 x DP4 (FSDP2)"),
        ("llama-3.1-70b-pp4-training", "TP1 x PP4 x DP1"),
        ("llama-3.1-405b-maxtext", "FSDP4"),
    ],
)
def test_the_scaled_down_form_trains_with_the_planned_layout(space, name, layout):
    # So wide that one pair settles it on any machine.
    space.write(
        "workloads/wide.yaml", f"name: wide\nextends: {name}\ntolerance: 0.99\nmax_pairs: 2"
    )
    done = space.run(workload="wide")
    (variant,) = done.json["variants"]
    assert (done.json["scaled_down"], variant["name"], done.json["cause"]) == (True, "BF16", None)
    assert variant["baseline"]["tokens_per_s_per_gpu"] > 0 < variant["baseline"]["tflops_per_gpu"]
    assert "scaled-down run on the CPU" in done.stderr
    launch = space.last.launches()[0]
    assert launch.steps[-1].loss < launch.steps[0].loss
    assert f"{layout}, as planned" in [proof.message for proof in launch.proofs]
