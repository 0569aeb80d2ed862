import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.slurm.types import expand_hostlist, read_job, read_node


def job(state, reason="None", partitions="gpu", start="N/A"):
    return read_job("1", state, "", partitions, reason, start, "name")


@pytest.mark.parametrize(
    ("hostlist", "names"),
    [
        ("nodeA,nodeB[001,003]", "nodeA nodeB001 nodeB003"),
        ("rack[0-1]_blade[0-1]", "rack0_blade0 rack0_blade1 rack1_blade0 rack1_blade1"),
        ("n[9-10,098-100]-ib", "n9-ib n10-ib n098-ib n099-ib n100-ib"),
        ("", ""),
        ("None assigned", ""),
    ],
)
def test_host_lists(hostlist, names):
    assert expand_hostlist(hostlist) == tuple(names.split())


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 1200), st.integers(0, 30), st.integers(1, 5))
def test_a_range_keeps_its_zeros(first, more, width):
    names = tuple(f"n{number:0{width}}" for number in range(first, first + more + 1))
    assert expand_hostlist(f"n[{names[0][1:]}-{names[-1][1:]}],x") == (*names, "x")


@pytest.mark.parametrize(
    ("word", "state", "phase", "cause"),
    [
        ("CONFIGURING", "CONFIGURING", "queued", None),
        ("SUSPENDED", "SUSPENDED", "running", None),
        ("COMPLETING", "COMPLETING", "running", None),
        ("OUT_OF_MEMORY", "OUT_OF_MEMORY", "ended", "out_of_memory"),
        ("PREEMPTED", "PREEMPTED", "ended", "preempted"),
        ("TIMEOUT", "TIMEOUT", "ended", "time_limit"),
        ("CANCELLED by 1234", "CANCELLED", "ended", "cancelled"),
        ("CANCELLED+", "CANCELLED", "ended", "cancelled"),
        ("HIBERNATING", "HIBERNATING", "unknown", None),
    ],
)
def test_states(word, state, phase, cause):
    assert (job(word).state, job(word).phase, job(word).cause_kind) == (state, phase, cause)


@pytest.mark.parametrize(
    ("reason", "partitions", "hopeless"),
    [
        ("PartitionNodeLimit", "a", True),
        ("PartitionNodeLimit", "a,b", False),
        ("InvalidAccount", "a,b", True),
        ("QOSMaxWallDurationPerJobLimit", "a", True),
        ("AssocMaxGRESPerJob", "a", True),
        ("QOSMaxNodePerUserLimit", "a", False),
        ("AssocGrpGRES", "a", False),
        ("Resources", "a", False),
        ("PartitionDown", "a", False),
        ("ReqNodeNotAvail, Reserved for maintenance", "a", False),
    ],
)
def test_reasons(reason, partitions, hopeless):
    assert job("PENDING", reason, partitions).hopeless is hopeless
    assert not job("CANCELLED", reason, partitions).hopeless


def test_only_a_pending_job_has_an_expected_start():
    assert job("PENDING", start="1800000000").expected_start == 1.8e9
    assert job("PENDING").expected_start is None
    assert job("RUNNING", start="1800000000").expected_start is None


@pytest.mark.parametrize(
    ("gres", "count", "kind"),
    [
        ("(null)", 0, None),
        ("gpu:8(S:0-1)", 8, None),
        ("gpu:mi355x:8(S:0,1),shard:gpu:64", 8, "mi355x"),
        ("nic:8,gpu:1g.10gb:4(S:0),gpu:1g.10gb:3(S:1)", 7, "1g.10gb"),
        ("gpu:4090:2", 2, "4090"),
    ],
)
def test_gpus(gres, count, kind):
    node = read_node("n", "idle", "p", gres, "(null)", "n", "none")
    assert (node.gpus, node.gpu_type) == (count, kind)


@pytest.mark.parametrize(
    ("state", "usable"),
    [
        ("allocated+completing", True),
        ("idle+cloud+powered_down", True),
        ("mixed+drain", False),
        ("idle+not_responding", False),
        ("down", False),
        ("future", False),
    ],
)
def test_usable_nodes(state, usable):
    assert read_node("n", state, "p", "", "", "n", "").usable is usable
