"""Takes one order and replies."""

from __future__ import annotations

from pathlib import Path

from gate.allocation.containers.staging import stage
from gate.allocation.node import scratch
from gate.allocation.node.launching import launch
from gate.allocation.node.link import Link
from gate.allocation.node.preflight import preflight
from gate.allocation.wire import Reply
from gate.model.errors import GateError, storage_fault
from gate.model.launch import Cause


def serve() -> None:
    link = Link()
    link.reply(Reply("hello"))
    try:
        link.reply(_carried_out(link))
    except (GateError, OSError) as error:
        fault = storage_fault(error) if isinstance(error, OSError) else error
        link.reply(Reply("done", faults=(Cause(fault.kind, str(fault)),)))
    link.await_receipt()


def _carried_out(link: Link) -> Reply:
    order = link.order
    if order.preflight:
        return preflight(order.site, order.preflight, link.node)
    if order.launch:
        return launch(link, order.launch)
    if order.staging:
        task, folder = order.staging, scratch.job_folder(order) / "builds"
        staged = stage(
            order.site, task.build, folder, Path(task.tools), task.leader, task.variables
        )
        return Reply("done", staged=staged)
    scratch.remove_job(order)
    return Reply("done")
