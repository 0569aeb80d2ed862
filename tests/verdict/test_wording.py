import pytest

from gate import compare
from gate.core.records import Score
from gate.verdict.metrics import Detail, shown_figures


def launches(*times):
    return [[time] * 12 for time in times]


def test_an_interval_that_includes_no_change_leads_with_that():
    passed = compare(launches(1, 1.1), launches(1.1, 1.15), tolerance=0.3, noise=0.08)
    assert passed.sentence.startswith("No measurable change: -6.9% (90% interval")
    unsure = compare(launches(1), launches(1.02), noise=0.02)
    assert unsure.sentence.startswith("No clear change: -2.0% (90% interval")
    slower = compare(launches(1, 1), launches(1.02, 1.02), noise=0.002)
    assert slower.sentence.startswith("The candidate is 2.0% slower than the baseline")


@pytest.mark.parametrize("variants", [{}, {"variants": {"BF16": {}, "FP8": {}}}])
@pytest.mark.parametrize(("tolerance", "verdict"), [(0.3, "pass"), (0.03, "inconclusive")])
def test_an_a_a_speaks_of_noise_and_never_of_a_slower_side(space, variants, tolerance, verdict):
    env = {"STEP_MS": "1000 1127 1127 1000"}
    space.workload(required_nodes=1, env=env, tolerance=tolerance, max_pairs=2, **variants)
    result = space.run().json
    assert result["verdict"] == verdict
    for summary in (result["summary"], *(variant["summary"] for variant in result["variants"])):
        assert "noise" in summary
        assert "slower" not in summary
        assert "faster" not in summary


def test_a_green_summary_names_the_variant_that_gained(space):
    gains = {"env": {"AT_START": "[[ -z $BUILD ]] || ms=935"}}
    space.workload(required_nodes=1, variants={"BF16": {}, "FP8": gains})
    assert space.run("--candidate", "env:BUILD=1").json["summary"] == (
        "Both variants pass: FP8 is 7.0% faster."
    )
    assert space.run("--candidate", "env:OTHER=1").json["summary"] == (
        "Both variants pass, with no measurable change."
    )


def test_a_red_summary_names_a_second_variants_failure(space):
    fails = {"env": {"AT_START": "[[ -z $STEP_MS ]] || fault=oom"}}
    space.workload(required_nodes=1, variants={"BF16": {}, "FP8": fails})
    summary = space.run("--candidate", "env:STEP_MS=1300").json["summary"]
    assert summary.startswith("BF16: The candidate is 23.1% slower")
    assert "FP8: The candidate failed 3 times where the baseline runs; it ran out of" in summary


@pytest.mark.parametrize(
    ("tflops", "beside", "shown"),
    [
        (0.000115, None, "115.0 MFLOPS/GPU"),
        (0.25, None, "250.0 GFLOPS/GPU"),
        (0.0009, 0.0011, "0.9 GFLOPS/GPU"),
        (1200.0, None, "1,200.0 TFLOPS/GPU"),
    ],
)
def test_compute_is_shown_in_a_unit_that_suits_it(tflops, beside, shown):
    own, other = (Score(1, {"tflops_per_gpu": value}) for value in (tflops, beside))
    assert [str(figure) for figure in shown_figures(own, Detail.FULL, other)] == [shown]


def test_a_red_summary_leads_with_the_slowest_variant_and_names_the_others(space):
    worse = {"env": {"AT_START": "[[ -z $STEP_MS ]] || ms=1400"}}
    space.workload(required_nodes=1, variants={"BF16": {}, "FP8": worse})
    summary = space.run("--candidate", "env:STEP_MS=1150").json["summary"]
    assert summary.startswith("FP8: The candidate is 28.6% slower")
    assert summary.endswith("Red too: BF16 (-13.0%).")
