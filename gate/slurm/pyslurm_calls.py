"""One call of pyslurm, as a program: `pyslurm_calls.py CALL [ARGUMENT...]` prints JSON.

libslurm reads its configuration once, exits on a fatal error, blocks with no time limit, and adds
the process's `SLURM_*` variables to a job. So each call gets a process of its own.
"""

import json
import os
import sys
from collections.abc import Callable
from typing import Any


def _submit(pyslurm: Any, description: str, *names: str) -> str:
    environment = {name: os.environ[name] for name in names}
    job = pyslurm.JobSubmitDescription(**json.loads(description), environment=environment)
    return str(job.submit())


def _queue(pyslurm: Any, job_id: str) -> list[list[object]]:
    if job_id:
        jobs = [pyslurm.Job.load(int(job_id))]
    else:
        jobs = [job for job in pyslurm.Jobs.load().values() if job.user_id == os.getuid()]
    return [
        [j.id, j.state, j.allocated_nodes, j.partition, j.state_reason, j.start_time, j.name]
        for j in jobs
    ]


def _cancel(pyslurm: Any, job_id: str) -> None:
    pyslurm.Job(int(job_id)).cancel()


def _nodes(pyslurm: Any) -> list[list[object]]:
    return [
        [
            node.name,
            node.state,
            ",".join(node.partitions),
            ",".join(f"{kind}:{count}" for kind, count in node.configured_gres.items()),
            ",".join(node.available_features),
            node.address,
            node.reason,
        ]
        for node in pyslurm.Nodes.load().values()
    ]


def _partitions(pyslurm: Any) -> list[list[object]]:
    return [[p.name, p.is_default, p.max_time, p.state] for p in pyslurm.Partitions.load().values()]


def _version(pyslurm: Any) -> str:
    return str(pyslurm.slurmctld.Config.load().version)


_CALLS: dict[str, Callable[..., object]] = {
    "submit": _submit,
    "queue": _queue,
    "cancel": _cancel,
    "nodes": _nodes,
    "partitions": _partitions,
    "version": _version,
}


def main(call: str, *arguments: str) -> None:
    try:
        import pyslurm
    except ImportError as error:
        sys.exit(f"pyslurm does not load: {error}")
    try:
        print(json.dumps(_CALLS[call](pyslurm, *arguments)))
    except (pyslurm.RPCError, ValueError) as error:
        # In sbatch's words, which tell Slurm's own answer from what a site's plugin has said.
        sys.exit(f"Batch job submission failed: {error}" if call == "submit" else str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
