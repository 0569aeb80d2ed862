"""NeMo's lines, result files and serving sweeps get their verdict in a run and in a comparison."""

import pytest

from tests.logs.test_figures import as_lines, asking, nemo, records

TRAINING = "".join(nemo(step, total=11) for step in range(12))
SWEEP = asking(100) + asking(900).replace("500.00", "200.00") + asking(300)


def compare(space, baseline, candidate):
    old, new = space.write("old.log", baseline), space.write("new.log", candidate)
    sides = [f"--baseline={old}", f"--candidate={new}"] * 3
    return space.gate("compare", "--json", *sides).json


def verdicts(result):
    return {variant["name"]: variant["verdict"] for variant in result["variants"]}


@pytest.mark.parametrize(
    ("log_format", "log", "variants"),
    [
        ("nemo", TRAINING, 1),
        ("collectives", as_lines(records()).replace('"ranks": 3', '"ranks": 1'), 2),
    ],
    ids=["nemo", "rccl-json"],
)
def test_a_run_reads_the_format(space, log_format, log, variants):
    command = ["cat", str(space.write("figures.log", log))]
    space.workload(command=command, log_format=log_format, required_nodes=1)
    assert list(verdicts(space.run().json).values()) == ["pass"] * variants


def test_slower_nemo_steps_are_a_regression(space):
    assert compare(space, TRAINING, TRAINING.replace("2.125", "3.125"))["verdict"] == "regression"


def test_one_slow_length_of_a_sweep_is_a_regression(space):
    assert verdicts(compare(space, SWEEP, SWEEP.replace("200.00", "100.00"))) == {
        "isl100_osl50_con8": "pass",
        "isl900_osl50_con8": "regression",
        "isl300_osl50_con8": "pass",
    }


def test_sides_with_other_prompts_are_not_compared(space):
    result = compare(space, asking(100), asking(900, tokens=(900, 50)))
    assert result["verdict"] == "error"
    assert "its prompts for con8 have 900 tokens, not 100" in result["cause"]["message"]
