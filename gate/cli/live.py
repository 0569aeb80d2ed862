"""A run in flight, on standard error: a live line on a terminal, plain lines under cron."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.status import Status

from gate.cli.output import console
from gate.judging.conclusion import SAME_BUILD
from gate.model.launch import Progress
from gate.model.plan import Plan
from gate.running.runs import Audience


class _Screen:
    def __init__(self) -> None:
        self.console = console(stderr=True)
        self.status = Status("", console=self.console, refresh_per_second=4)
        self._said: set[str] = set()

    def planned(self, plan: Plan) -> None:
        layout = plan.recipes[0].layout
        unit = "ranks on the CPU" if plan.gpu.upper() == "CPU" else "GPUs"
        shape = f"{plan.job.nodes} x {plan.launcher.gpus_per_node} {unit}"
        self._said.clear()
        self.console.print(
            f"{plan.workload} on {plan.cluster}, {shape}{f', {layout}' * bool(layout)}"
        )
        self.console.print(f"run {plan.run}", style="dim")
        same = not plan.bisect and plan.builds[0].identity == plan.builds[1].identity
        for note in (*plan.notes, *[SAME_BUILD] * same):
            self.console.print(note, style="dim")
        for warning in plan.warnings:
            self.console.print(f"warning: {warning}", style="yellow")

    def progress(self, progress: Progress) -> None:
        for line in progress.finished:
            self._say(line)
        if self.console.is_terminal:
            self.status.update(_bar(progress) + progress.describe().replace("[", r"\["))
        elif progress.activity != "comparing":
            self._say(progress.activity)

    def _say(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            self.console.print(f"{time.strftime('%H:%M:%S')} {line}")


def _bar(progress: Progress, width: int = 20) -> str:
    if progress.step is None or not progress.steps:
        return ""
    done = min(width, width * progress.step // progress.steps)
    return f"[green]{'━' * done}[/][dim]{'━' * (width - done)}[/] "


@contextmanager
def live_audience() -> Iterator[Audience]:
    screen = _Screen()
    with screen.status:
        yield Audience(screen.planned, screen.progress)
