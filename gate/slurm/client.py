"""Connects to a cluster's Slurm, and submits, finds and cancels jobs through any back end."""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from gate.core.durations import format_duration, parse_duration, slurm_time
from gate.core.enums import CauseKind
from gate.core.errors import GateError, input_error
from gate.core.plan import JobRequest, SlurmAccess
from gate.core.processes import wait_until
from gate.core.team import account_name
from gate.slurm import types
from gate.slurm.commands import Backend, Hidden, Refused, client_environment, unless_gone
from gate.slurm.local.client import lease
from gate.slurm.memory import find_memory_option
from gate.slurm.options import MEMORY, own_options
from gate.slurm.pyslurm_backend import PyslurmBackend
from gate.slurm.script import read_directives
from gate.slurm.types import Account, CouldNotAsk, Job, Node, Partition, Timeouts

BACKENDS = {"cli": Backend, "pyslurm": PyslurmBackend}
_TOO_MANY_QUEUED = re.compile(r"(Max|Grp)SubmitJob")
_LONGEST_PAUSE = 30
_REASON_SECONDS = 10  # for the scheduler's first look at a new job
_CHOOSES_FROM_A_NODELIST = "23.02"  # an earlier release wants every node of the list


@dataclass(frozen=True)
class Slurm:
    """A cluster's Slurm. Every method raises `CouldNotAsk` where Slurm gives no answer."""

    backend: Backend
    timeouts: Timeouts
    env: Mapping[str, str]  # what a command needs to reach this cluster; a job gets it too
    notices: Sequence[str] = ()  # what the user should be told about this cluster

    def fit(self, request: JobRequest, faulty: Sequence[str]) -> JobRequest:
        """Return the request as this cluster can grant it, without the nodes that have failed."""
        named = tuple(node for node in request.nodelist if node not in faulty)
        if len(named) < min(len(request.nodelist), request.nodes):
            lost = ", ".join(node for node in request.nodelist if node in faulty)
            raise GateError(CauseKind.REJECTED, f"--nodelist leaves no node to replace {lost}")
        request = replace(request, nodelist=named, exclude=(*request.exclude, *faulty))
        for adapt in (self._cap_time, self._cap_memory, self._widen_nodelist):
            with suppress(GateError):  # the submission meets the reason, if it matters
                request = adapt(request)
        return request

    def submit(self, script: Path, name: str, env: Mapping[str, str]) -> str:
        """Submit a script and return the job's id. `name` is its job name, used for no other."""
        job_id = self._submit_once(script.absolute(), name, {**env, **self.env})
        # If Slurm falls silent now, the caller meets the reason when it next asks.
        with suppress(CouldNotAsk):
            self._withdraw_if_hopeless(script, name, job_id)
        return job_id

    def job(self, name: str, job_id: str | None) -> Job | None:
        """Return the job, or None where it is surely not there."""
        jobs = self._find_in_queue(name, job_id)
        jobs = jobs or _select(_find_ended_jobs(self.backend, job_id), name, job_id)
        job = max(jobs, key=lambda job: (job.phase != "ended", int(job.id)), default=None)
        if job and job.reason == "InvalidAccount" and not self._keeps_accounts:
            # 23.11 and 24.05 say this of every job where there is no database.
            return replace(job, reason="waiting for backfill")
        return job

    def find_by_id(self, job_id: str) -> Job | None:
        """Return the job with this id, whatever its name, while the controller knows it."""
        with unless_gone():
            return next(iter(_one_copy_each(self.backend.queue(job_id))), None)
        return None

    def cancel(self, name: str, job_id: str | None) -> None:
        """Cancel the job, unless it has ended or the id is now another job's."""
        for job in self._find_in_queue(name, job_id):
            if job.phase != "ended":
                self._cancel(job.id)

    def warn(self, name: str) -> bool:
        """Send SIGTERM to the job's tasks, and return whether it was running."""
        running = [job.id for job in self._find_in_queue(name, None) if job.phase == "running"]
        if running:
            with unless_gone():
                self.backend.run(["scancel", "--signal=TERM", *running])
        return bool(running)

    def nodes(self) -> list[Node]:
        return self.backend.nodes()

    def partitions(self) -> list[Partition]:
        return self.backend.partitions()

    def time_limit(self, partitions: Sequence[str]) -> float:
        """Return the longest job that any of these partitions takes, or else the default one."""
        known = self.partitions()
        chosen = [p for p in known if (p.name in partitions if partitions else p.default)]
        return max((partition.max_seconds for partition in chosen), default=float("inf"))

    def version(self) -> str:
        """Return the controller's release, such as 22.05.8."""
        return self.backend.version()

    def accounts(self) -> list[Account]:
        """Return the user's accounts; none where the cluster keeps none."""
        user = account_name(os.getuid())
        command = ["sacctmgr", "show", "associations", f"user={user}", "format=Account,QOS"]
        qos: dict[str, set[str]] = {}
        for account, allowed in _query_accounting(self.backend, command, 2):
            qos.setdefault(account, set()).update(types.split_list(allowed))
        return [Account(account, tuple(sorted(allowed))) for account, allowed in qos.items()]

    @cached_property
    def _keeps_accounts(self) -> bool:
        with suppress(GateError):
            return "slurmdbd" in self.backend.setting("AccountingStorageType")
        return True

    def _cap_time(self, request: JobRequest) -> JobRequest:
        """Ask for no more than the partition allows, if that is enough to start with."""
        if not request.time_min:
            return request
        limit = self.time_limit(request.partitions)
        fits = parse_duration(request.time_min) <= limit < parse_duration(request.time_limit)
        return replace(request, time_limit=slurm_time(limit)) if fits else request

    def _cap_memory(self, request: JobRequest) -> JobRequest:
        """Ask for no more memory than the site allows, unless the request names its own."""
        if own_options(request).keys() & MEMORY:
            return request
        option = find_memory_option(self.backend, request.partitions)
        return replace(request, options=(*request.options, option)) if option else request

    def _widen_nodelist(self, request: JobRequest) -> JobRequest:
        """Let an old Slurm choose among more nodes than the job needs, by excluding all others."""
        if len(request.nodelist) <= request.nodes or self.version() >= _CHOOSES_FROM_A_NODELIST:
            return request
        try:
            known = [node.name for node in self.nodes()]
        except Hidden:
            return replace(request, nodelist=request.nodelist[: request.nodes])
        if not set(request.nodelist) <= set(known):
            return request  # sbatch names the mistake
        others = tuple(node for node in known if node not in request.nodelist)
        return replace(request, nodelist=(), exclude=others)

    def _submit_once(self, script: Path, name: str, env: Mapping[str, str]) -> str:
        """Submit, and after silence try again, each time looking first whether the job arrived."""
        deadline, pause = time.monotonic() + self.timeouts.retry, self.timeouts.pause
        with suppress(CouldNotAsk):
            return self._send(script, env)
        while True:
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
            try:
                return self._keep_first(name, self._find_submitted(name) or self._send(script, env))
            except CouldNotAsk as error:
                if time.monotonic() >= deadline:
                    tried_for = format_duration(self.timeouts.retry)
                    message = f"could not submit {name} in {tried_for}: {error}"
                    raise GateError(CauseKind.CLUSTER, message) from None

    def _send(self, script: Path, env: Mapping[str, str]) -> str:
        try:
            return self.backend.submit(script, env)
        except Refused as error:
            if _TOO_MANY_QUEUED.search(str(error)):
                raise
            words = str(error).replace("sbatch: error: ", "")
            raise GateError(CauseKind.REJECTED, f"Slurm refuses the job: {words}") from None

    def _find_submitted(self, name: str) -> str | None:
        """Return the job's id if the request arrived though its answer did not."""
        job = self.job(name, None)
        # Slurm also keeps a record of some requests that it refused.
        return job.id if job and (job.state != "FAILED" or job.nodes) else None

    def _keep_first(self, name: str, job_id: str) -> str:
        """Cancel all but the first job of this name: a busy controller may take a request late."""
        live = [job for job in self._find_in_queue(name, None) if job.phase != "ended"]
        first, *repeats = [job.id for job in sorted(live, key=lambda job: int(job.id))] or [job_id]
        for repeat in repeats:
            self._cancel(repeat)
        return first

    def _withdraw_if_hopeless(self, script: Path, name: str, job_id: str) -> None:
        """Cancel and reject a job that its partition cannot hold, which would pend for ever.

        Slurm's reason alone proves nothing this early.
        """
        asked = read_directives(script.read_text(errors="replace"))
        for job in self._find_in_queue(name, job_id):
            if job.phase != "queued":
                continue
            if lack := self._explain_shortage(asked, job) or self._explain_excess(asked, job):
                self._cancel(job_id)
                raise GateError(CauseKind.REJECTED, f"Slurm can never start this job: {lack}")

    def _explain_excess(self, asked: Mapping[str, str], job: Job) -> str:
        """Say so if the job needs more time than its partitions allow, and Slurm agrees."""
        least = parse_duration(asked.get("time-min", asked["time"]))
        limit = self.time_limit(job.partitions)

        def slurm_agrees() -> bool:  # a QOS may lift the limit
            reasons = (each.reason for each in self._find_in_queue(job.name, job.id))
            return any(reason in ("PartitionConfig", "PartitionTimeLimit") for reason in reasons)

        if least <= limit or not wait_until(slurm_agrees, _REASON_SECONDS, pause=1):
            return ""
        needed, allowed = format_duration(least), format_duration(limit)
        fix = f"--sbatch-option=--time={slurm_time(limit)} asks for less"
        return f"it needs {needed}, and its partition allows {allowed}; {fix}"

    def _explain_shortage(self, asked: Mapping[str, str], job: Job) -> str:
        """Say so if none of the job's partitions has enough nodes; otherwise return nothing."""
        excluded = set(types.expand_hostlist(asked.get("exclude", "")))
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

    def _find_in_queue(self, name: str, job_id: str | None) -> list[Job]:
        with unless_gone():
            return _one_copy_each(_select(self.backend.queue(job_id), name, job_id))
        return []

    def _cancel(self, job_id: str) -> None:
        with unless_gone():
            self.backend.cancel(job_id)


class _Stopped(Backend):
    """A local cluster that is not running. It lists nothing: it stops only when no job is left."""

    def run(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> str:
        return ""


@contextmanager
def connect(
    access: SlurmAccess, home: Path, start: bool = True, timeouts: Timeouts | None = None
) -> Iterator[Slurm]:
    """Open a cluster's Slurm. The local one lives meanwhile; `start=False` only joins it."""
    if access.backend not in BACKENDS:
        fix = f"use {' or '.join(BACKENDS)}"
        raise input_error("slurm-backend", f"no back end {access.backend!r}", fix)
    timeouts = timeouts or Timeouts()

    def open_slurm(env: Mapping[str, str], notices: Sequence[str] = ()) -> Slurm:
        backend = BACKENDS[access.backend]({**client_environment(os.environ), **env}, timeouts.call)
        return Slurm(backend, timeouts, env, notices)

    if not access.local:
        yield open_slurm({**access.env, **_site_conf(access)})
        return
    with lease(home, start, access.env.get("PATH")) as cluster:
        if cluster is None:
            yield Slurm(_Stopped({}, timeouts.call), timeouts, {})
        else:
            yield open_slurm({**access.env, "SLURM_CONF": cluster.conf}, cluster.notices)


def _site_conf(access: SlurmAccess) -> dict[str, str]:
    """Return the variable that names a real cluster's slurm.conf, if one is set."""
    conf = access.conf or access.env.get("SLURM_CONF") or os.environ.get("SLURM_CONF")
    if not conf:
        return {}
    if not os.access(conf, os.R_OK):
        # Slurm's clients would wait a minute for it to appear.
        raise GateError(CauseKind.CLUSTER, f"cannot read Slurm's configuration, {conf}")
    return {"SLURM_CONF": str(Path(conf).absolute())}


def _select(jobs: list[Job], name: str, job_id: str | None) -> list[Job]:
    return [job for job in jobs if job.name == name and job_id in (None, job.id)]


def _one_copy_each(jobs: list[Job]) -> list[Job]:
    """Of a federated job's copies, keep the one that has come furthest. The others get revoked."""
    ordered = sorted(jobs, key=lambda job: (job.state != "REVOKED", bool(job.nodes)))
    return list({job.id: job for job in ordered}.values())


def _find_ended_jobs(backend: Backend, job_id: str | None) -> list[Job]:
    """Return ended jobs from the accounting database, or else from the completion file."""
    which = ["--allusers", f"--jobs={job_id}"] if job_id else ["--starttime=now-7days"]
    command = ["sacct", *which, "--format=JobID,State,NodeList,JobName"]
    rows = _query_accounting(backend, [*command, "--allocations", "--duplicates"], 4)
    rows = rows or _query_accounting(backend, [*command, "--completion"], 4)
    jobs = (types.read_job(job, state, nodes, "", "", "", name) for job, state, nodes, name in rows)
    # The database lags, and may call a job running that the controller has forgotten.
    return [job for job in jobs if job.phase == "ended"]


def _query_accounting(backend: Backend, command: list[str], width: int) -> list[list[str]]:
    """Return the rows of an accounting command. A failure gives none: many sites have none."""
    try:
        return backend.rows([command[0], "--noheader", "--parsable2", *command[1:]], width, "|")
    except GateError:
        return []
