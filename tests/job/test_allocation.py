"""What a job learns of its share of a node."""

import pytest

from gate.job import allocation
from gate.job.allocation import measure_memory

GIB = 1 << 30


@pytest.mark.parametrize(
    ("cgroup", "file"),
    [
        ("0::/slurm/job/step", "slurm/job/memory.max"),
        ("4:memory:/a/b", "memory/a/memory.limit_in_bytes"),
    ],
)
@pytest.mark.parametrize(
    ("grant", "limit", "gibibytes", "scarce"),
    [
        (0, "max", 2048, False),
        (8192, "max", 8, True),
        (0, 8 * GIB, 8, True),
        (0, 600 * GIB, 600, False),
    ],
)
def test_memory_is_the_tightest_limit(
    monkeypatch, tmp_path, cgroup, file, grant, limit, gibibytes, scarce
):
    job = f"AllocTRES=cpu=256,mem={2 * grant or 4194304}M,node=2\n MinMemoryNode={grant} \n"
    answers = {"sinfo": "2097152", "scontrol": job}
    monkeypatch.setattr(allocation, "_ask_slurm", lambda program, *rest: answers[program])
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    for name, content in (("proc/self/cgroup", cgroup), (f"sys/fs/cgroup/{file}", limit)):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"{content}\n")
    memory = measure_memory("n1", tmp_path)
    assert (memory.granted, memory.total, memory.is_scarce) == (gibibytes * GIB, 2048 * GIB, scarce)
