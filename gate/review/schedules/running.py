"""Runs a schedule's legs, one at a time, against one candidate."""

from __future__ import annotations

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from gate.config.cluster import Cluster
from gate.config.legs import RESERVE, PlannedLeg, planned_legs, schedule_named
from gate.config.site import Site
from gate.model.errors import GateError, InputError, refusal, storage_fault
from gate.model.folder import file_name
from gate.model.launch import Cause, Progress
from gate.model.result import Result
from gate.records.home import Home
from gate.review.baselines import accept_if_improved
from gate.review.history import load_history
from gate.review.schedules.outcome import Outcome, in_one_line
from gate.review.schedules.overlap import alone, left_behind
from gate.running.candidates import hold, site_candidate
from gate.running.folders import record_error
from gate.running.following import attach
from gate.running.request import HeldCandidate, Request
from gate.running.runs import Audience, run

_FAULTS = (InputError, GateError, OSError)


def run_schedule(
    site: Site,
    home: Home,
    name: str,
    cluster_name: str | None,
    candidate: tuple[str, ...],
    audience: Audience,
) -> Outcome:
    """Raises InputError where gate.yaml, the name or the cluster is wrong."""
    if site.document.findings:
        raise InputError(*site.document.findings)
    schedule = site.schedules[schedule_named(site, name)]
    cluster = site.cluster(cluster_name or schedule.cluster)
    legs = planned_legs(site, name, cluster)
    if not legs:
        raise refusal("schedule", f"`{name}` has no legs", "add `legs: [{workload: NAME}]`")
    outcome = Outcome(name, cluster.name)
    given, base = (candidate, Path.cwd()) if candidate else (schedule.candidate, site.root)
    try:
        with _stop_signal() as stopped, alone(home, name, cluster.name):
            _Night(site, home, cluster, audience, outcome, given, base).go(legs, stopped)
    except KeyboardInterrupt:
        outcome.cause = Cause("cancelled", "the schedule was stopped by a signal")
    except _FAULTS as error:
        fault = _as_fault(error)
        outcome.cause = Cause(fault.kind, str(fault))
    outcome.skipped = [leg.name for leg in legs[len(outcome.legs) :]]
    outcome.conclude()
    return outcome


@dataclass
class _Night:
    site: Site
    home: Home
    cluster: Cluster
    audience: Audience
    outcome: Outcome
    given: tuple[str, ...]
    base: Path  # where the paths in `given` start
    held: dict[tuple[str, ...], HeldCandidate | GateError] = field(default_factory=dict)

    def go(self, legs: list[PlannedLeg], stopped: threading.Event) -> None:
        self._close_earlier_legs()
        valid = [leg for leg in legs if not leg.findings]
        self._hold_candidates(valid)
        self._warn_of_no_candidate(valid)
        for leg in legs:
            if stopped.is_set():
                break
            result = self._result(leg)
            self.outcome.legs.append(result)
            self._say(f"{leg.name}: {result.verdict}")
            self._learn_digest(leg, result)
            self._review(result)
        if stopped.is_set():
            raise KeyboardInterrupt

    def _say(self, line: str) -> None:
        self.audience.progress(Progress("comparing", finished=(line,)))

    def _close_earlier_legs(self) -> None:
        for folder in left_behind(self.home, self.outcome.schedule, self.cluster.name):
            try:
                result = attach(folder, self.home, lambda progress: None, cancel=True)
                end = f"ended as {result.verdict}. {result.summary}"
            except _FAULTS as error:
                end = f"cannot be closed: {_as_fault(error)}"
            line = f"An earlier run of this schedule was cut off. Its leg {folder.path.name} {end}"
            self.outcome.warnings.append(line)

    def _specs(self, leg: PlannedLeg) -> tuple[str, ...]:
        return site_candidate(self.site, leg.workload, self.given) if leg.workload else ()

    def _hold_candidates(self, legs: list[PlannedLeg]) -> None:
        """All before the first leg, so that a build that lands meanwhile changes nothing."""
        for specs in dict.fromkeys(filter(None, map(self._specs, legs))):
            base = self.base if specs is self.given else self.site.root
            try:
                self.held[specs] = hold(self.site, self.home, self.cluster, specs, base)
            except _FAULTS as error:
                self.held[specs] = _as_fault(error)

    def _warn_of_no_candidate(self, legs: list[PlannedLeg]) -> None:
        builds = self.site.builds
        for name in dict.fromkeys(leg.name for leg in legs if not self._specs(leg)):
            why = (
                "its scaled-down form takes no library or image"
                if self.given or builds.candidate or name in builds.workloads
                else "set `builds.candidate` in gate.yaml, or give --candidate"
            )
            warning = f"A/A: {name} has no candidate, so NO BUILD IS JUDGED: {why}."
            self.outcome.warnings.append(warning)
            self._say(warning)

    def _result(self, leg: PlannedLeg) -> Result:
        try:
            return run(self.site, self.home, self._request(leg), self.audience)
        except _FAULTS as error:
            workload, schedule = file_name(leg.name), self.outcome.schedule
            return record_error(self.home, workload, self.cluster, _as_fault(error), schedule)

    def _request(self, leg: PlannedLeg) -> Request:
        if leg.findings or leg.workload is None:
            raise InputError(*leg.findings)
        held = self.held.get(self._specs(leg), HeldCandidate((), ()))
        if isinstance(held, GateError):
            raise held
        return Request(
            str(leg.workload.document.file),
            self.cluster.name,
            nodes=leg.nodes,
            schedule=self.outcome.schedule,
            budget=leg.budget - RESERVE if math.isfinite(leg.budget) else None,
            held=held,
        )

    def _learn_digest(self, leg: PlannedLeg, result: Result) -> None:
        """Where no registry could be asked, the first leg's nodes pin the image for the rest."""
        held = self.held.get(self._specs(leg))
        if isinstance(held, HeldCandidate) and held.image and result.candidate:
            image = replace(held.image, digest=held.image.digest or result.candidate.digest)
            self.held[held.specs] = replace(held, image=image)

    def _review(self, result: Result) -> None:
        """What fails here changes no verdict."""
        outcome, workload = self.outcome, result.workload
        try:
            alerts = load_history(self.home, workload, result.cluster).alerts
            fresh = [alert for alert in alerts if alert not in outcome.alerts]
            outcome.alerts += fresh
            outcome.warnings += [f"{workload}: {alert.summary}" for alert in fresh]
            if file := accept_if_improved(self.site, self.home, result):
                outcome.accepted.append(str(file))
                outcome.notes.append(f"The candidate is now the baseline of {workload}: see {file}")
        except _FAULTS as error:
            outcome.warnings.append(f"{workload} is not reviewed: {_as_fault(error)}")


def _as_fault(error: InputError | GateError | OSError) -> GateError:
    if isinstance(error, InputError):
        return GateError("invalid", f"the input is wrong: {in_one_line(error)}")
    return storage_fault(error) if isinstance(error, OSError) else error


@contextmanager
def _stop_signal() -> Iterator[threading.Event]:
    """A leg answers a signal by cancelling its job, as if `scancel` had; this tells them apart."""
    stopped = threading.Event()

    def stop(number: int, frame: object) -> None:
        stopped.set()
        raise KeyboardInterrupt

    heeded = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, stop) for number in heeded}
    try:
        yield stopped
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
