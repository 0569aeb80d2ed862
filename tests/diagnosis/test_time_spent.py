"""What two sides' traces are said to show, and what they are not."""

import pytest

from gate.diagnosis.outside_files import explain_files
from tests.support.traces import GEMM, MIB, event, gpu_events, write_side, write_trace

GATHER, REDUCE = ("_allgather_base", 256 * MIB), ("allreduce", MIB)


@pytest.fixture
def explain(tmp_path):
    def explain(baseline=None, **candidate):
        old = write_side(tmp_path / "old", **(baseline or {}))
        found = explain_files([old], [write_side(tmp_path / "new", **candidate)])
        return [(each.kind, each.summary) for each in found.explanation]

    return explain


def test_equal_sides_and_a_faster_candidate_have_no_cause(explain):
    assert explain() == []
    assert explain(kernels={GEMM: 50, "attn_fwd": 20}, transfers={GATHER: 5, REDUCE: 2}) == []


def test_a_change_that_is_too_small_for_the_step_is_no_cause(explain):
    assert explain(transfers={GATHER: 10, REDUCE: 2.5}) == []


def test_a_slower_collective_is_named_with_its_size(explain):
    assert explain(transfers={GATHER: 16, REDUCE: 2}) == [
        (
            "collective",
            "Transfer in all-gather at 256 MiB went from 10.0 to 16.0 ms a step "
            "(exposed: 10.0 to 16.0).",
        )
    ]


def test_the_part_that_explains_most_comes_first(explain):
    found = explain(kernels={GEMM: 75, "attn_fwd": 20}, transfers={GATHER: 16, REDUCE: 2})
    assert [kind for kind, _ in found] == ["kernel", "collective"]
    assert f"The kernel {GEMM} went from 60.1 to 75.1 ms a step" in found[0][1].replace(".2", ".1")


def test_a_retuned_gemm_counts_only_by_what_it_adds(explain):
    assert explain(kernels={"Cijk_Alik_MT128x128": 60, "attn_fwd": 20}) == []
    ((_, summary),) = explain(kernels={"Cijk_Alik_MT128x128": 70, "attn_fwd": 20})
    assert summary == "The GEMM kernels went from 60.1 to 70.1 ms a step."


def test_a_kernel_that_takes_the_place_of_another_is_no_cause(explain):
    assert explain(kernels={GEMM: 60, "fused_something": 20}) == []


def test_other_buckets_with_the_same_time_are_no_cause(explain):
    halves = {("_allgather_base", 100 * MIB): 4, ("_allgather_base", 156 * MIB): 6, REDUCE: 2}
    assert explain(transfers=halves) == []


@pytest.mark.parametrize(
    ("late", "who"),
    [
        ({2: 9}, "rank 2"),
        ({0: 9}, "rank 0"),
        ({2: 9, 3: 9}, "ranks 2 and 3"),
        ({1: 9, 2: 9, 3: 9}, "ranks 1-3"),
    ],
)
def test_waiting_is_put_down_to_the_late_ranks_and_not_to_the_collective(explain, late, who):
    summary = f"The other ranks wait for {who}, by 9 ms a step more than in the baseline."
    assert explain(late=late) == [("straggler", summary)]


def test_a_rank_that_is_as_late_in_the_baseline_is_no_cause(explain):
    assert explain({"late": {1: 30}}, late={1: 30}) == []
    assert explain({"late": {1: 30}}) == []


def test_idle_time_on_all_ranks_points_at_the_host(explain):
    ((kind, summary),) = explain(idle=20)
    assert (kind, "points at the host" in summary) == ("kernel", True)


def test_a_small_change_does_not_hide_a_large_stall(explain):
    found = explain({"idle": 15}, idle=28, kernels={GEMM: 60, "attn_fwd": 22})
    assert ["points at the host" in summary for _, summary in found] == [True, False]


def test_a_collective_that_compute_no_longer_hides_is_named(explain):
    ((kind, summary),) = explain({"hidden": 10})
    assert kind == "collective"
    assert summary.startswith("Exposed all-gather at 256 MiB went from 0 to 10.0 ms a step")


def test_ranks_that_have_only_stopped_waiting_are_not_late(explain):
    found = explain({"late": {0: 10, 1: 10}}, transfers={GATHER: 40, REDUCE: 2})
    assert [kind for kind, _ in found] == ["collective"]


def test_one_slow_group_is_not_outvoted_by_the_others(tmp_path):
    for side, slow in (("old", 10), ("new", 40)):
        for rank in range(8):
            events = gpu_events(rank, 8, transfers={GATHER: slow if rank > 5 else 10})
            for each in events:
                each["args"]["Process Group Name"] = str(rank // 2)
            write_trace(tmp_path / side / f"{rank}.json", events, rank, 8)
    (found,) = explain_files([tmp_path / "old"], [tmp_path / "new"]).explanation
    assert "all-gather at 256 MiB went from 10.0 to 40.0" in found.summary


def test_one_side_alone_gives_its_waits_and_its_straggler(tmp_path):
    found = explain_files([], [write_side(tmp_path, late={1: 30})])
    assert [rank.wait_ms for rank in found.candidate.ranks] == [90, 0, 90, 90]
    assert (found.baseline, found.explanation[0].kind) == (None, "straggler")
    gather = found.candidate.collectives[0]
    assert (gather.name, gather.bytes, gather.calls) == ("all-gather", 256 * MIB, 3)
    assert gather.transfer_ms == 30


def test_kernels_that_overrun_their_stream_are_not_compared(tmp_path):
    old, events = write_trace(tmp_path / "old.json", gpu_events(0, 1)), gpu_events(0, 1)
    for each in events:
        each["dur"] *= 1.3 if each["name"] == GEMM else 1
    found = explain_files([old], [write_trace(tmp_path / "new.json", events)])
    assert found.explanation == ()
    assert "kernels overrun" in found.notes[0]


def test_traces_of_different_length_with_no_steps_are_not_compared(tmp_path):
    old, new = (
        write_trace(tmp_path / f"{n}.json", [event("kernel", "gemm", at, 1) for at in range(n)])
        for n in (10, 30)
    )
    found = explain_files([old], [new])
    assert (found.explanation, "differ in length" in found.notes[0]) == ((), True)
