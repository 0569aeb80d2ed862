"""Runs a job's script in an allocation that the user holds, and leaves the allocation standing.

The loop is then a job step with the job's usual name. That step spans all the nodes of the run, so
that another run can see which are taken. Its `srun` stays on the submit host, detached.
"""

import os
import re
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.plan import JobRequest
from gate.core.processes import Child, wait_until
from gate.core.tracing import read_job_output
from gate.job.protocol import AGENTS
from gate.slurm.client import Slurm
from gate.slurm.commands import SEPARATOR, unless_gone
from gate.slurm.script import LOG_NAME
from gate.slurm.types import CouldNotAsk, Job, expand_hostlist

_GATES_STEP = re.compile(r"gate-(\d{8}-\d{6}|doctor)-.+")
_CANNOT_EXECUTE = (126, 127)
_CLOSING_SECONDS = 30


class _Step(NamedTuple):
    id: str
    name: str
    nodes: tuple[str, ...]

    @property
    def number(self) -> int:
        return int(self.id.rpartition(".")[2])


@dataclass(frozen=True)
class HeldAllocation(Slurm):
    """Stands in for a cluster's Slurm, where each "job" is a step of one allocation."""

    allocation: str = ""

    def fit(self, request: JobRequest, faulty: Sequence[str]) -> JobRequest:
        """Return the request with the nodes that it is to run on. Raise where there are too few."""
        held = self._require_running().nodes
        if foreign := [node for node in request.nodelist if node not in held]:
            raise self._refusal(f"has no node {foreign[0]}; it has {', '.join(held)}")
        steps = self._list_steps()
        gates = [step for step in steps if _GATES_STEP.fullmatch(step.name)]
        unfit = {node: f"runs {step.name}" for step in reversed(gates) for node in step.nodes}
        unfit |= dict.fromkeys(expand_hostlist(",".join(request.exclude)), "is excluded")
        unfit |= dict.fromkeys(faulty, "has failed")
        busy = {node for step in steps for node in step.nodes}
        free = sorted((node for node in held if node not in unfit), key=busy.__contains__)
        named = [node for node in free if node in request.nodelist]
        # As for sbatch, a list that is too short is only the start.
        others = [node for node in free if node not in named]
        whole_list = len(named) == len(request.nodelist) < request.nodes or not request.nodelist
        chosen = (named + others if whole_list else named)[: request.nodes]
        if len(chosen) < request.nodes:
            why = "".join(f"; {node} {unfit[node]}" for node in held if node in unfit)
            raise self._refusal(f"offers {len(chosen)} of the {request.nodes} nodes needed{why}")
        return replace(request, nodelist=tuple(node for node in held if node in chosen))

    def submit(self, script: Path, name: str, env: Mapping[str, str]) -> str:
        """Start the script's `srun`, and return the allocation's id once the step is there."""
        log = script.with_name(LOG_NAME)
        with log.open("ab") as output:
            srun = Child(
                ["/bin/sh", str(script)],
                cwd=script.parent,
                env={**env, **self.env},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        threading.Thread(target=srun.wait, daemon=True).start()
        deadline, pause = time.monotonic() + self.timeouts.retry, 0.1
        while srun.returncode is None:
            with suppress(CouldNotAsk):
                if step := self._find_step(name):
                    self._yield_to_earlier_run(step)
                    return self.allocation
            if time.monotonic() > deadline:
                srun.terminate()
                break
            time.sleep(pause := min(2 * pause, 5))
        if srun.returncode in (0, *_CANNOT_EXECUTE):  # the step did start
            return self.allocation
        raise self._refusal(
            f"starts no job step: {'; '.join(read_job_output(log)[-3:]) or 'no answer'}"
        )

    def job(self, name: str, job_id: str | None) -> Job | None:
        """Return the run's step as a job, which ends as the allocation does if that goes first."""
        allocation = self.find_by_id(self.allocation)
        if allocation is None:
            return None
        step = self._find_step(name)
        is_over = step is None and allocation.state in ("RUNNING", "SUSPENDED")
        state = "COMPLETED" if is_over else allocation.state
        return replace(allocation, name=name, state=state, nodes=(step or allocation).nodes)

    def cancel(self, name: str, job_id: str | None) -> None:
        """End the run's job steps, first so that they can clear up and write the result."""

        def find_own() -> list[str]:
            return [step.id for step in self._list_steps() if step.name in (name, name + AGENTS)]

        for number in ("TERM", "KILL"):
            if steps := find_own():
                with unless_gone():
                    self.backend.run(["scancel", f"--signal={number}", *steps])
                wait_until(lambda: not find_own(), _CLOSING_SECONDS, pause=0.5)

    def _yield_to_earlier_run(self, own: _Step) -> None:
        """Withdraw if another run has taken one of these nodes at the same moment."""
        for step in self._list_steps():
            shared = [node for node in step.nodes if node in own.nodes]
            if shared and step.number < own.number and _GATES_STEP.fullmatch(step.name):
                self.cancel(own.name, None)
                raise self._refusal(f"has just given {shared[0]} to {step.name}")

    def _require_running(self) -> Job:
        job = self.find_by_id(self.allocation)
        if job is None:
            raise self._refusal("is not known to Slurm")
        if job.state != "RUNNING":
            raise self._refusal(f"is {job.state}, and not running")
        if job.id not in (own.id for own in self.backend.queue()) and os.getuid():
            raise self._refusal("is another user's")
        return job

    def _list_steps(self) -> list[_Step]:
        layout = "--format=" + SEPARATOR.join(("%i", "%j", "%N"))
        command = ["squeue", "--noheader", "--all", "--steps", f"--jobs={self.allocation}", layout]
        with unless_gone():
            # The others are `batch`, `extern` and `interactive`, which do no work.
            rows = [row for row in self.backend.rows(command, 3) if row[0][-1:].isdigit()]
            return [_Step(step, name, expand_hostlist(nodes)) for step, name, nodes in rows]
        return []

    def _find_step(self, name: str) -> _Step | None:
        return next((step for step in self._list_steps() if step.name == name), None)

    def _refusal(self, words: str) -> GateError:
        return GateError(CauseKind.REJECTED, f"the allocation {self.allocation} {words}")


def slurm_for(slurm: Slurm, request: JobRequest) -> Slurm:
    """Return what starts and follows this request: the user's allocation, or Slurm itself."""
    if not request.held_job:
        return slurm
    return HeldAllocation(slurm.backend, slurm.timeouts, slurm.env, slurm.notices, request.held_job)
