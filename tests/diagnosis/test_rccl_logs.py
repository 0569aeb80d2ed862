"""What differs between two sides' RCCL logs, and what is no difference."""

import random

import pytest

from gate.diagnosis.outside_files import explain_files


def rccl_log(seed, channels=64, via="NET/IB/0/GDRDMA", bandwidth=5.25, extra=(), init=True):
    rng = random.Random(seed)
    comm, host = f"0x{rng.getrandbits(32):x}", f"node-{rng.randrange(99)}"
    messages = [
        f"INFO Using network {via.split('/')[1]}",
        f"INFO NET/IB : Using [0]ionic_0:1/RoCE [1]ionic_1:1/RoCE [RO]; OOB eth0:10.0.0.{seed}<0>",
        f"INFO NCCL_DEBUG_FILE set by environment to /tmp/{seed}.log",
        "INFO NCCL_IB_TC set by environment to 104.",
        f"INFO Pattern 4, crossNic 0, nChannels 8, bw {bandwidth:f}/{bandwidth:f}, type XGMI/PXB,"
        " sameChannels 1",
        f"WARN {host} has no path from gpu {seed} to /sys/{rng.random()} at {comm}, try {seed}",
        *(f"INFO Ring {c} : 1 -> 0 -> 2 comm {comm} nRanks 16 busId 5000" for c in range(channels)),
        f"INFO Channel 00/0 : 0[5000] -> 8[5000] [send] via {via} comm {comm} nRanks 16",
        f"INFO Channel 00/0 : 0[5000] -> 1[15000] via P2P/IPC comm {comm} nRanks 16",
        *[f"INFO {channels} coll channels, 0 collnet channels, 0 nvls channels"] * init,
        *extra,
    ]
    rng.shuffle(messages)
    return "".join(f"{host}:{rng.randrange(9999)}:7 [0] NCCL {each}\n" for each in messages)


@pytest.fixture
def explain(tmp_path):
    def explain(old, new):
        for name, text in (("old", old), ("new", new)):
            (tmp_path / name).write_text(text)
        found = explain_files([tmp_path / "old"], [tmp_path / "new"])
        return [(each.kind, each.summary) for each in found.explanation]

    return explain


@pytest.mark.parametrize("seed", range(2, 8))
def test_addresses_ids_and_the_order_of_lines_are_no_difference(explain, seed):
    assert explain(rccl_log(1), rccl_log(seed)) == []


def test_what_only_one_side_logs_and_spliced_lines_are_no_difference(explain):
    cut = "INFO Channel 00/0 : 0[5] -> 8[5] [send] via NET/IB/0n2:1:1 [0] NCCL INFO Connected"
    assert explain(rccl_log(1), rccl_log(2, init=False, extra=[cut])) == []


@pytest.mark.parametrize(
    ("change", "summary"),
    [
        ({"channels": 32}, "RCCL chose 32 channels, where the baseline has 64."),
        ({"channels": 32, "init": False}, "RCCL chose 32 channels, where the baseline has 64."),
        ({"via": "NET/IB/0"}, "GPU Direct RDMA is off; in the baseline it is on."),
        ({"via": "NET/Socket/0"}, "RCCL used the network Socket, where the baseline used IB."),
        ({"bandwidth": 3}, "RCCL's graph search gave 8 channels of 3 GB/s over XGMI/PXB"),
        (
            {"extra": ["INFO Channel 01/0 : 0[5] -> 8[5] [send] via NET/IB/1"]},
            "GPU Direct RDMA is off in some places",
        ),
        ({"extra": ["INFO Channel 01 : 0[5] -> 1[6] via SHM/direct/direct"]}, "SHM/direct"),
    ],
)
def test_another_decision_comes_first(explain, change, summary):
    kind, said = explain(rccl_log(1), rccl_log(2, **change))[0]
    assert (kind, summary in said) == ("rccl_decision", True), said


def test_one_communicator_of_several_is_seen_to_change_by_its_rings(explain):
    def rings(count):
        return [f"INFO Ring {c} : 1 -> 0 -> 2 comm 0x1 nRanks 2 busId 5000" for c in range(count)]

    old, new = (rccl_log(n, init=False, extra=rings(n)) for n in (16, 8))
    assert explain(old, new) == [
        ("rccl_decision", "RCCL chose 8 channels, where the baseline has 16.")
    ]


def test_variables_and_warnings_follow_the_decisions(explain):
    extra = ["WARN 448 channels exceed the limit", "INFO NCCL_PROTO set by environment to Simple"]
    assert explain(rccl_log(1), rccl_log(2, channels=48, extra=extra))[1:] == [
        ("variable", "RCCL took NCCL_PROTO=Simple; the baseline took no NCCL_PROTO."),
        ("warning", "Only the candidate prints: NCCL WARN 448 channels exceed the limit"),
    ]


def test_algorithms_are_compared_at_the_sizes_that_both_sides_have(explain):
    def choices(*rows):
        return [f"INFO AllReduce: {mib << 20} Bytes -> Algo {how} channel" for mib, how in rows]

    old = choices((1, "TREE proto LL"), (64, "TREE proto SIMPLE"), (128, "TREE proto SIMPLE"))
    new = choices((2, "RING proto LL"), (64, "RING proto SIMPLE"), (128, "RING proto SIMPLE"))
    ((_, summary),) = explain(rccl_log(1, extra=old), rccl_log(2, extra=new))
    assert summary == (
        "For all-reduce at 64 MiB to 128 MiB (2 sizes), RCCL chose RING SIMPLE, "
        "where the baseline chose TREE SIMPLE."
    )


def test_an_older_release_prints_its_choices_as_numbers(explain):
    old, new = ([f"INFO 1024 Bytes -> Algo 1 proto {n} time {n}.5"] for n in (0, 2))
    ((_, summary),) = explain(rccl_log(1, extra=old), rccl_log(2, extra=new))
    assert "RING SIMPLE, where the baseline chose RING LL" in summary
