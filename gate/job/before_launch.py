"""The cluster's `before_launch`: a command that runs on each node's host before every launch.

It has a job step of its own, so it has ended everywhere before the launch's step starts, and none
of its time is the watchdog's. Its failure is a node's or the site's, and never a build's.
"""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.processes import Child
from gate.core.records import Allocation
from gate.core.tracing import hide_secrets
from gate.job.nodes import NodeFault, Nodes

NAME = "before_launch"  # in `waivers`
_FAILS = f"fails `{NAME}`"
_SECONDS = 300  # dropping a page cache of terabytes takes minutes
_TRIES = 3  # of a job step that Slurm loses
_QUOTED_BYTES, _QUOTED_LINES = 2000, 8


def run_on_this_node(command: Sequence[str], seconds: float = _SECONDS) -> str | None:
    """Run the command, and return how it failed and what it printed, or None if it did not."""
    # Not a pipe, which a daemon that the command starts would keep open.
    with tempfile.TemporaryFile() as output:
        try:
            child = Child(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            return f"cannot start {command[0]}: {error.strerror}"
        try:
            if not child.wait(seconds):
                return None
            outcome = f"exited with status {child.returncode}"
        except subprocess.TimeoutExpired:
            outcome = f"did not end in {seconds:g} s"
            with suppress(OSError, subprocess.TimeoutExpired):  # it may be root's, or be stuck
                os.killpg(child.pid, signal.SIGKILL)
                child.wait(1)
        finally:
            child.log_end()
        # More is read than is quoted, so that no secret is cut before it is hidden.
        output.seek(max(0, output.seek(0, os.SEEK_END) - 32 * _QUOTED_BYTES))
        said = hide_secrets(output.read().decode(errors="replace")).strip()[-_QUOTED_BYTES:]
    lines = "\n".join(said.splitlines()[-_QUOTED_LINES:])
    return f"{command[0]} {outcome}" + (f": {lines}" if lines else "")


def run_on_all_nodes(nodes: Nodes) -> dict[str, str]:
    """Have every node run the command once, and return how it failed where it did."""
    order = replace(nodes.order, before_launch=True)
    failures, left = {}, list(nodes.names)
    for _ in range(_TRIES):
        replies = nodes.ask(order, left, nodes.plan.deadlines.controller, _SECONDS + 30)
        failures.update({n: reply.error.message for n, reply in replies.items() if reply.error})
        if not (left := [node for node in left if node not in replies]):
            return failures
        nodes.preflight()  # names a node that is down
    said = nodes.last_errors or "no answer"
    raise GateError(CauseKind.CLUSTER, f"Slurm lost the job step that runs `{NAME}`: {said}")


def weigh_failures(
    failures: Mapping[str, str], allocations: Sequence[Allocation], waivers: Collection[str]
) -> list[str]:
    """Raise for the nodes on which the command failed or, if it is waived, return warnings.

    The last of `allocations` is this job's.
    """
    nodes = allocations[-1].nodes
    failed = {node: failures[node] for node in nodes if node in failures}
    if NAME in waivers:
        return [f"node {node} fails the waived `{NAME}`: {how}" for node, how in failed.items()]
    if not failed:
        return []
    # One node cannot show whether the fault is its own, so a job of one gets a second opinion.
    failed_elsewhere = any(each.cause and _FAILS in each.cause.message for each in allocations)
    if len(failed) == len(nodes) and (len(nodes) > 1 or failed_elsewhere):
        message = f"every node {_FAILS}, so check that setting; on {nodes[0]}, {failed[nodes[0]]}"
        raise GateError(CauseKind.INVALID, message, nodes[0])
    raise NodeFault({node: f"{_FAILS}: {how}" for node, how in failed.items()})
