"""The output of the site's own `on_hang` command, run once on each node of a hung launch."""

from __future__ import annotations

import os
from collections.abc import Iterator

from gate.core.processes import NoAnswer, run_command
from gate.diagnosis.base import Collector, Task


def _run_site_command(task: Task) -> Iterator[bytes]:
    if not task.site.on_hang or os.environ.get("SLURM_LOCALID", "0") != "0":
        return
    env = {**os.environ, "GATE_PID": str(task.pid), "GATE_CONTAINER": task.container or ""}
    try:
        done = run_command(task.site.on_hang, task.site.on_hang_seconds, env=env)
    except NoAnswer as error:
        yield f"gate: {error}\n".encode()
    else:
        yield (done.stdout + done.stderr).encode()


COLLECTOR = Collector(
    name="on-hang",
    gather_on_hang=_run_site_command,
    hang_seconds=lambda site: site.on_hang_seconds if site.on_hang else 0,
)
