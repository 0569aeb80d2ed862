"""Real traces and dumps give the answers that their corpus lists."""

import json
import os
from pathlib import Path

import pytest

from gate.diagnosis.outside_files import explain_files

ROOT = Path(os.environ.get("GATE_CORPUS", "")) / "diagnosis"
EXPECTED = json.loads((ROOT / "expected.json").read_text()) if "GATE_CORPUS" in os.environ else {}
TIMELINES = {k: v["tracelens"] for k, v in EXPECTED.get("traces", {}).items() if "tracelens" in v}

pytestmark = pytest.mark.skipif(not EXPECTED, reason="GATE_CORPUS is not set")


def explain(candidate, baseline=None):
    return explain_files([ROOT / baseline] if baseline else [], [ROOT / candidate])


@pytest.mark.parametrize("name", TIMELINES)
def test_the_timeline_is_that_of_tracelens(name):
    (rank,) = explain(name).candidate.ranks
    keys = ("computation_time", "exposed_comm_time", "exposed_memcpy_time", "idle_time")
    ours = [rank.compute_ms, rank.exposed_comm_ms, rank.exposed_copy_ms, rank.idle_ms]
    assert ours == pytest.approx([TIMELINES[name][key] for key in keys], abs=0.001)


@pytest.mark.parametrize("name", ["traces/amd/ddp-4ranks", "traces/nvidia/v100-megatron-tp2"])
def test_waits_and_the_rank_that_is_waited_for(name):
    found, expected = explain(name), EXPECTED["across_ranks"][name]
    waits = {str(rank.rank): rank.wait_ms for rank in found.candidate.ranks}
    assert waits == pytest.approx(expected["wait_ms"], abs=0.001)
    assert f"wait for rank {expected['least_waiting_rank']}," in found.explanation[0].summary


@pytest.mark.parametrize("baseline", ["base", "noshapes"])
@pytest.mark.parametrize(
    ("candidate", "expected"),
    [
        ("straggler", [("straggler", "rank 2")]),
        ("bigger", [("collective", "all-reduce")]),
        ("base", []),
        ("noshapes", []),
    ],
)
def test_what_was_planted_is_found_and_nothing_else(baseline, candidate, expected):
    found = explain(f"traces/cpu/gloo-{candidate}", f"traces/cpu/gloo-{baseline}").explanation
    assert [each.kind for each in found] == [kind for kind, _ in expected]
    assert all(words in each.summary for each, (_, words) in zip(found, expected, strict=True))


@pytest.mark.parametrize("name", EXPECTED.get("flight", ()))
def test_every_faulty_rank_is_named_and_no_other(name):
    assert list(explain(name).candidate.absent_ranks) == EXPECTED["flight"][name]["injected_ranks"]
