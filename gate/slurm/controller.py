"""`Slurm` over any back end: a job is submitted once, and is known by its name and its id."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gate.model.durations import spoken
from gate.model.errors import GateError
from gate.slurm import accounting
from gate.slurm.backend import Backend, CouldNotAsk, Patience
from gate.slurm.clients import Clients, Refused
from gate.slurm.hostlist import expand
from gate.slurm.inventory import Account, Node, Partition
from gate.slurm.jobs import Job
from gate.slurm.script import read_directives

_GONE = re.compile(r"Invalid job id|already completing or completed", re.IGNORECASE)
_TOO_MANY_QUEUED = re.compile(r"(Max|Grp)SubmitJob")


@dataclass(frozen=True)
class Controller:
    backend: Backend
    clients: Clients
    patience: Patience
    env: Mapping[str, str]
    notices: Sequence[str] = ()

    def submit(self, script: Path, name: str, env: Mapping[str, str]) -> str:
        job_id = self._submit_once(script.absolute(), name, {**env, **self.env})
        # If Slurm falls silent now, the caller meets the reason when it next asks.
        with suppress(CouldNotAsk):
            self._withdraw_if_hopeless(script, name, job_id)
        return job_id

    def job(self, name: str, job_id: str | None) -> Job | None:
        jobs = self._queued(name, job_id)
        jobs = jobs or _ours(accounting.past_jobs(self.clients, job_id), name, job_id)
        return max(jobs, key=lambda job: (job.phase != "ended", _number(job)), default=None)

    def cancel(self, name: str, job_id: str | None) -> None:
        for job in self._queued(name, job_id):
            if job.phase != "ended":
                self._cancel(job.id)

    def nodes(self) -> list[Node]:
        return self.backend.nodes(self.clients)

    def partitions(self) -> list[Partition]:
        return self.backend.partitions(self.clients)

    def version(self) -> str:
        return self.backend.version(self.clients)

    def accounts(self) -> list[Account]:
        return accounting.accounts(self.clients)

    def _submit_once(self, script: Path, name: str, env: Mapping[str, str]) -> str:
        deadline = time.monotonic() + self.patience.retry
        with suppress(CouldNotAsk):
            return self._send(script, env)
        while True:
            time.sleep(self.patience.pause)
            try:
                return self._keep_first(name, self._accepted(name) or self._send(script, env))
            except CouldNotAsk as error:
                if time.monotonic() >= deadline:
                    message = f"could not submit {name} in {spoken(self.patience.retry)}: {error}"
                    raise GateError("cluster", message) from None

    def _send(self, script: Path, env: Mapping[str, str]) -> str:
        try:
            return self.backend.submit(self.clients, script, env)
        except Refused as error:
            if _TOO_MANY_QUEUED.search(str(error)):
                raise
            raise GateError("rejected", str(error)) from None

    def _accepted(self, name: str) -> str | None:
        """The request may have arrived though its answer did not."""
        job = self.job(name, None)
        # Slurm also keeps a record of some requests that it refused.
        return job.id if job and (job.state != "FAILED" or job.nodes) else None

    def _keep_first(self, name: str, job_id: str) -> str:
        """A busy controller may take up a request that was given up for lost, after its repeat."""
        live = [job for job in self._queued(name, None) if job.phase != "ended"]
        first, *repeats = [job.id for job in sorted(live, key=_number)] or [job_id]
        for repeat in repeats:
            self._cancel(repeat)
        return first

    def _withdraw_if_hopeless(self, script: Path, name: str, job_id: str) -> None:
        """Slurm accepts some requests that can never run, and lets them pend for ever."""
        for job in self._queued(name, job_id):
            shortage = self._shortage(script, job) if job.phase == "queued" else ""
            if job.hopeless or shortage:
                self._cancel(job_id)
                words = "; ".join(filter(None, (job.reason, shortage)))
                raise GateError("rejected", f"Slurm can never start this job: {words}")

    def _shortage(self, script: Path, job: Job) -> str:
        asked = read_directives(script.read_text(errors="replace"))
        excluded = set(expand(asked.get("exclude", "")))
        nodes = self.nodes()
        sizes = [
            sum(partition in node.partitions and node.name not in excluded for node in nodes)
            for partition in job.partitions
        ]
        # A partition in which no node shows may only be hidden from this user.
        if not sizes or 0 in sizes or max(sizes) >= int(asked.get("nodes", 1)):
            return ""
        offers = ", ".join(f"{p} offers {n}" for p, n in zip(job.partitions, sizes, strict=True))
        return f"it needs {asked['nodes']} nodes, and partition {offers}"

    def _queued(self, name: str, job_id: str | None) -> list[Job]:
        try:
            return _ours(self.backend.queue(self.clients, job_id), name, job_id)
        except Refused as error:
            if _GONE.search(str(error)):
                return []
            raise

    def _cancel(self, job_id: str) -> None:
        try:
            self.backend.cancel(self.clients, job_id)
        except Refused as error:
            if not _GONE.search(str(error)):
                raise


def _ours(jobs: list[Job], name: str, job_id: str | None) -> list[Job]:
    return [job for job in jobs if job.name == name and job_id in (None, job.id)]


def _number(job: Job) -> int:
    return int(job.id)
