"""The batch script's part: it has each node examine itself, and writes the report."""

from __future__ import annotations

import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from subprocess import CompletedProcess, run

from gate.allocation import slurm_facts
from gate.allocation.containers.folders import discard
from gate.allocation.containers.interface import attempt, checked, complaint
from gate.allocation.doctor.records import (
    FAILED,
    ORDER_FILE,
    REPORT_FILE,
    Check,
    Order,
    Report,
    tried,
)
from gate.allocation.srun import srun_options
from gate.allocation.wire import json_line
from gate.model.storage import decode, load, save

REPLY_MARK = "@doctor "


def run_job(folder: Path) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # to clear up when cancelled
    order, names = load(folder / ORDER_FILE, Order), slurm_facts.job_nodes()
    addresses = slurm_facts.resolved_addresses(names) or dict.fromkeys(names, "")
    order = replace(order, addresses=addresses)
    checks = [tried("mpi", lambda: _mpi(order, len(names)))] if order.site.gpu_vendor else []
    try:
        made = tried("shared", lambda: _make_shared(Path(order.shared)))
        checks += [made] if made.status == FAILED else []
        checks += [check for report in _reports(order, names, folder) for check in report.checks]
    finally:
        discard(Path(order.shared))
    save(folder / REPORT_FILE, Report(tuple(checks)))


def _mpi(order: Order, nodes: int) -> str:
    done = attempt(["srun", *srun_options(nodes, 1, order.site.mpi), "true"], 120)
    checked(done, "mpi", f"srun --mpi={order.site.mpi} fails")
    return f"srun --mpi={order.site.mpi} starts a step"


def _make_shared(folder: Path) -> str:
    folder.mkdir(parents=True)
    folder.chmod(0o777)
    return str(folder)


def _reports(order: Order, names: tuple[str, ...], folder: Path) -> list[Report]:
    """As in a run, the first node goes alone and pins the image."""
    first = _report_of(names[0], order, folder)
    image = order.image and replace(order.image, digest=first.digest or order.image.digest)
    following = replace(order, image=image, leader=not first.digest)
    with ThreadPoolExecutor(len(names)) as pool:
        return [first, *pool.map(lambda node: _report_of(node, following, folder), names[1:])]


def _report_of(node: str, order: Order, folder: Path) -> Report:
    step = ["srun", *srun_options(1, 1, "none"), f"--nodelist={node}"]
    done = run(
        [*step, order.site.python, "-I", sys.argv[0], "doctor-node", str(folder)],
        input=json_line(order).decode(),
        capture_output=True,
        errors="replace",
    )
    # A site's task prolog may print too.
    _, mark, reply = done.stdout.partition(REPLY_MARK)
    if not mark:
        return Report((_silence(node, done),))
    return decode(Report, json.loads(reply.partition("\n")[0]))


def _silence(node: str, done: CompletedProcess[str]) -> Check:
    name = "home" if "can't open file" in done.stderr else "python"
    return Check(name, FAILED, f"the gate does not start there: {complaint(done)}", node)
