"""What every back end must do, against the real local cluster and one like a site's."""

import getpass
import math
import os
import re
import signal
import subprocess
from contextlib import ExitStack
from dataclasses import replace
from itertools import product

import pytest

from gate.core.errors import GateError, InputError
from gate.core.plan import JobRequest, SlurmAccess
from gate.slurm.client import BACKENDS, connect
from gate.slurm.types import CouldNotAsk, Node, Partition, Timeouts
from tests.slurm.cluster import (
    eventually,
    folder_of,
    in_phase,
    pids,
    scontrol,
    submit,
    until_file,
)

pytestmark = pytest.mark.slurm


@pytest.fixture(scope="module", params=product(("local", "site"), BACKENDS), ids="-".join)
def access(request):
    cluster, backend = request.param
    if cluster == "local":
        return SlurmAccess(local=True, backend=backend)
    return SlurmAccess(backend=backend, conf=str(request.getfixturevalue("site_cluster").conf))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def slurm(access, home):
    with ExitStack() as stack:
        try:
            slurm = stack.enter_context(connect(access, home))
        except InputError as error:
            pytest.skip(error.findings[0].cause)
        yield slurm


def clear(slurm):
    subprocess.run(["scancel", "--me"], env={**os.environ, **slurm.env}, check=True)
    eventually(lambda: all(node.state in ("IDLE", "IDLE+RESERVED") for node in slurm.nodes()))


@pytest.fixture(autouse=True)
def _leave_no_job(slurm):
    yield
    clear(slurm)


@pytest.fixture
def small_partition(slurm):
    scontrol(slurm, "create", "PartitionName=small", "Nodes=n1", "MaxTime=30")
    yield
    clear(slurm)
    scontrol(slurm, "delete", "PartitionName=small")


def test_describes_the_cluster(slurm, small_partition):
    assert slurm.nodes()[1] == Node(
        "n2", "IDLE", "", ("gpu",), 8, None, (), slurm.nodes()[0].address
    )
    assert [node.name for node in slurm.nodes() if node.usable] == ["n1", "n2", "n3", "n4"]
    assert set(slurm.nodes()[0].partitions) == {"gpu", "small"}
    assert set(slurm.partitions()) == {
        Partition("gpu", default=True, max_seconds=math.inf, up=True),
        Partition("small", default=False, max_seconds=1800, up=True),
    }
    assert re.fullmatch(r"\d\d\.\d\d\.\d+", slurm.version())
    assert slurm.accounts() == []


def test_runs_a_job_step_on_each_node(slurm, tmp_path):
    command = ["srun", "--nodes=2", "--ntasks=2", "printenv", "SLURMD_NODENAME"]
    job = submit(slurm, tmp_path, command, nodes=2, gpus_per_node=8, exclude=("n1", "n3"))
    ended = in_phase(slurm, job, "ended")
    assert (ended.state, ended.cause_kind, ended.nodes) == ("COMPLETED", None, ("n2", "n4"))
    assert sorted((tmp_path / "slurm.log").read_text().split()) == ["n2", "n4"]
    assert slurm.job(job[0], None) == ended


def test_slurm_gets_the_whole_request(slurm, tmp_path):
    job = submit(slurm, tmp_path, ["false"], time_limit="90", time_min="1:30:00", gpus_per_node=8)
    assert in_phase(slurm, job, "ended").cause_kind == "crash"
    shown = scontrol(slurm, "show", "job", job[1])
    assert {"TimeLimit=01:30:00", "TimeMin=01:30:00", "Requeue=0"} <= set(shown.split())
    assert {"NumCPUs=8", "MinMemoryNode=0"} <= set(shown.split())  # the whole node
    assert re.search(r"TresPerNode=\S*gpu:8", shown)


@pytest.mark.parametrize(
    ("options", "memory"),
    [(["--mem=1G"], "MinMemoryNode=1G"), (["--mem-per-cpu=128"], "MinMemoryCPU=128M")],
)
def test_slurm_gets_the_users_choices(slurm, tmp_path, options, memory):
    window = ("StartTime=now", "Duration=30", "Nodes=n[3-4]", f"Users={getpass.getuser()}")
    scontrol(slurm, "create", "ReservationName=ours", *window)
    try:
        wish = {"reservation": "ours", "nodelist": ("n4",), "options": options}
        job = submit(slurm, tmp_path, ["true"], **wish)
        assert in_phase(slurm, job, "ended").nodes == ("n4",)
        shown = scontrol(slurm, "show", "job", job[1])
    finally:
        clear(slurm)
        scontrol(slurm, "delete", "ReservationName=ours")
    assert {"Reservation=ours", memory} <= set(shown.split())


@pytest.mark.parametrize("text", ['it\'s "a" $(touch x) `y` #1 %j 100%% é;', "back\\slash\\ %j"])
def test_text_stays_text(slurm, tmp_path, text):
    folder = tmp_path / text
    folder.mkdir()
    word = f"{text}\r\n#SBATCH --nodes=9\n"
    command = ["sh", "-c", 'printf "%s|%s" "$(pwd)" "$0"', word]
    job = submit(slurm, folder, command, name=f"a,b|{text}")
    assert in_phase(slurm, job, "ended").state == "COMPLETED"
    assert (folder / "slurm.log").read_bytes().decode() == f"{folder}|{word}"


def test_only_the_named_environment_reaches_the_job(slurm, access, home, tmp_path, monkeypatch):
    hostile = {"SBATCH_PARTITION": "nowhere", "SLURM_NTASKS_PER_NODE": "99", "SRUN_DEBUG": "3"}
    hostile |= {"SQUEUE_PARTITION": "nowhere", "SINFO_PARTITION": "nowhere", "SLURM_CLUSTERS": "x"}
    hostile |= {"SCANCEL_PARTITION": "nowhere", "GITHUB_TOKEN": "leak", "RANK": "7"}
    for name, value in {**hostile, "HF_TOKEN": "a, b=c"}.items():
        monkeypatch.setenv(name, value)
    with connect(access, home) as inner:
        in_phase(inner, submit(inner, tmp_path, ["env"], secrets=["HF_TOKEN"]), "ended")
        lines = (tmp_path / "slurm.log").read_text().splitlines()
        assert "HF_TOKEN=a, b=c" in lines
        assert not set(lines) & {f"{name}={value}" for name, value in hostile.items()}
        assert len(inner.nodes()) == 4
        job = submit(inner, tmp_path, ["sleep", "60"])
        inner.cancel(*job)
        assert in_phase(inner, job, "ended").cause_kind == "cancelled"


def test_queues_and_cancels_only_its_own(slurm, tmp_path):
    first = submit(slurm, tmp_path, until_file(tmp_path / "go"), nodes=4)
    assert in_phase(slurm, first, "running").nodes == ("n1", "n2", "n3", "n4")
    second = submit(slurm, tmp_path, ["true"])
    waiting = eventually(lambda: (job := slurm.job(*second)).reason and job)
    eventually(lambda: slurm.job(*second).expected_start)
    assert (waiting.phase, waiting.reason, waiting.hopeless) == ("queued", "Resources", False)

    assert slurm.job("another-run", first[1]) is None
    slurm.cancel("another-run", first[1])
    slurm.cancel(second[0], None)
    assert in_phase(slurm, second, "ended").cause_kind == "cancelled"
    (tmp_path / "go").touch()
    assert in_phase(slurm, first, "ended").state == "COMPLETED"
    slurm.cancel(*first)


def test_a_job_that_never_was(slurm):
    assert slurm.job("nothing", "987654") is None
    assert slurm.job("nothing", None) is None
    slurm.cancel("nothing", "987654")


@pytest.mark.parametrize(
    ("wish", "words"),
    [
        ({"nodes": 5}, "needs 5 nodes"),
        ({"nodes": 5, "partitions": ("small", "gpu")}, "needs 5 nodes|node configuration"),
        ({"nodes": 2, "partitions": ("small",)}, "needs 2 nodes, and partition small offers 1"),
        ({"partitions": ("nowhere",)}, "Invalid partition"),
        ({"gpus_per_node": 9}, "node configuration is not available"),
        ({"constraint": "mi355x"}, "Invalid feature"),
    ],
)
def test_rejects_what_can_never_run(slurm, small_partition, tmp_path, wish, words):
    with pytest.raises(GateError, match=words) as caught:
        submit(slurm, tmp_path, ["true"], name="hopeless", **wish)
    assert caught.value.kind == "rejected"
    left = slurm.job("hopeless", None)
    assert left is None or left.phase == "ended"


def test_a_limit_that_shrinks_makes_a_queued_job_hopeless(slurm, small_partition, tmp_path):
    scontrol(slurm, "update", "PartitionName=small", "State=DOWN")
    assert [partition.name for partition in slurm.partitions() if not partition.up] == ["small"]
    job = submit(slurm, tmp_path, ["true"], partitions=("small",), time_limit="20")
    assert not slurm.job(*job).hopeless
    scontrol(slurm, "update", "PartitionName=small", "State=UP", "MaxTime=10")
    eventually(lambda: slurm.job(*job).hopeless)
    slurm.cancel(*job)


@pytest.mark.parametrize(
    ("limit", "options"),
    [
        ("MaxMemPerNode=3000", ("--mem=3000M",)),
        ("MaxMemPerCPU=400", ("--mem-per-cpu=400M",)),
        ("MaxMemPerNode=9000", ()),
    ],
)
def test_a_job_asks_for_as_much_memory_as_is_allowed(
    slurm, small_partition, tmp_path, limit, options
):
    scontrol(slurm, "update", "PartitionName=small", limit)
    request = slurm.fit(JobRequest(1, "5", partitions=("small",)), ())
    assert request.options == options
    job = submit(slurm, tmp_path, ["true"], partitions=("small",), options=options)
    assert in_phase(slurm, job, "ended").state == "COMPLETED"


def test_one_partition_that_fits_is_enough(slurm, small_partition, tmp_path):
    job = submit(slurm, tmp_path, ["true"], nodes=2, partitions=("small", "gpu"))
    assert in_phase(slurm, job, "ended").state == "COMPLETED"


def test_a_failed_node_ends_the_job_and_the_next_one_waits_for_it(slurm, tmp_path):
    job = submit(slurm, tmp_path, ["sleep", "60"], nodes=2, exclude=("n3", "n4"))
    in_phase(slurm, job, "running")
    scontrol(slurm, "update", "NodeName=n2", "State=DRAIN", "Reason=bad | fan")
    scontrol(slurm, "update", "NodeName=n2", "State=DOWN", "Reason=bad | fan")
    try:
        assert in_phase(slurm, job, "ended").cause_kind == "node_failure"
        assert [(n.name, n.reason) for n in slurm.nodes() if not n.usable] == [("n2", "bad | fan")]
        wide = submit(slurm, tmp_path, ["true"], nodes=4)
        assert not eventually(lambda: (job := slurm.job(*wide)).reason and job).hopeless
    finally:
        scontrol(slurm, "update", "NodeName=n2", "State=RESUME")
    assert in_phase(slurm, wide, "ended").state == "COMPLETED"


def test_a_silent_controller_is_not_an_absent_job(slurm, access, home, tmp_path):
    site = replace(access, local=False, conf=slurm.env["SLURM_CONF"])
    controller = pids(folder_of(slurm))["slurmctld"]
    with connect(site, home, timeouts=Timeouts(call=0.5, retry=0, pause=0)) as hasty:
        os.kill(controller, signal.SIGSTOP)
        try:
            with pytest.raises(CouldNotAsk):
                hasty.job("any", "1")
        finally:
            os.kill(controller, signal.SIGCONT)
    assert slurm.job("any", "1") is None
