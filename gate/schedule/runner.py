"""How one run of a schedule ended."""

from __future__ import annotations

import math
import signal
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from flufl.lock import Lock, LockState, NotLockedError, TimeOutError

from gate.config.schedule import (
    RESERVE,
    PlannedLeg,
    assumed_cluster,
    cron_line,
    next_start,
    plan_legs,
    require_schedule,
)
from gate.config.site import Cluster, Site
from gate.core.enums import CauseKind, Verdict, overall
from gate.core.errors import GateError, InputError, as_gate_error, input_error
from gate.core.records import Cause, Progress, Result
from gate.core.rundir import RunFolder, file_name
from gate.plan.request import PinnedCandidate, Request
from gate.plan.select_builds import pin_candidate, site_candidate
from gate.report.summary import Summary
from gate.run.api import Callbacks, run
from gate.run.manage import read_status
from gate.run.new_run import record_error
from gate.run.supervisor import attach_run
from gate.store.home import Home
from gate.trends.alerts import Alert
from gate.trends.baselines import accept_if_improved
from gate.trends.history import load_history
from gate.verdict.metrics import sentence


@dataclass
class ScheduleResult:
    schedule: str
    cluster: str
    verdict: Verdict = Verdict.ERROR
    cause: Cause | None = None  # what stopped the schedule itself
    summary: str = ""
    legs: list[Result] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    accepted: list[str] = field(default_factory=list)  # files under baselines/accepted/
    alerts: list[Alert] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def conclude(self) -> None:
        verdicts = [leg.verdict for leg in self.legs]
        self.verdict = overall([*verdicts, Verdict.ERROR] if self.cause else verdicts)
        groups: dict[str, list[str]] = defaultdict(list)
        for leg in sorted(self.legs, key=lambda leg: leg.verdict != self.verdict):
            groups[leg.verdict].append(leg.workload)
        listed = [f"{verdict} in {', '.join(names)}" for verdict, names in groups.items()]
        listed += [f"{', '.join(self.skipped)} not run"] if self.skipped else []
        parts = [self.cause.message if self.cause else "", "; ".join(listed)]
        self.summary = " ".join(sentence(part) for part in parts if part)


def summarise_schedule(outcome: ScheduleResult) -> Summary:
    return Summary(
        f"{outcome.schedule} on {outcome.cluster}",
        outcome.verdict,
        outcome.summary,
        tuple(outcome.legs),
        is_schedule=True,
        skipped=tuple(outcome.skipped),
        notes=tuple(outcome.notes),
        warnings=tuple(outcome.warnings),
    )


def summarise_input_error(name: str, error: InputError) -> Summary:
    cause = f"The schedule did not start: {in_one_line(error)}."
    return Summary(name, Verdict.ERROR, cause, is_schedule=True)


def in_one_line(error: InputError) -> str:
    return "; ".join(
        (f"{f.file}:{f.line or 1}: " if f.file else "") + f.cause + f" ({f.fix})" * bool(f.fix)
        for f in error.findings
        if f.severity == "error"
    )


# Runs a schedule's legs, one at a time, against one candidate.

_FAULTS = (InputError, GateError, OSError)


def run_schedule(
    site: Site,
    home: Home,
    name: str,
    cluster_name: str | None,
    candidate: tuple[str, ...],
    callbacks: Callbacks,
) -> ScheduleResult:
    """Raises InputError where gate.yaml, the name or the cluster is wrong."""
    if site.document.findings:
        raise InputError(*site.document.findings)
    schedule = site.schedules[require_schedule(site, name)]
    cluster = site.cluster(cluster_name or schedule.cluster)
    legs = plan_legs(site, name, cluster)
    if not legs:
        raise input_error("schedule", f"`{name}` has no legs", "add `legs: [{workload: NAME}]`")
    outcome = ScheduleResult(name, cluster.name)
    given, base = (candidate, Path.cwd()) if candidate else (schedule.candidate, site.root)
    try:
        with _stop_signal() as stopped, alone(home, name, cluster.name):
            _Night(site, home, cluster, callbacks, outcome, given, base).go(legs, stopped)
    except KeyboardInterrupt:
        outcome.cause = Cause(CauseKind.CANCELLED, "the schedule was stopped by a signal")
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
    callbacks: Callbacks
    outcome: ScheduleResult
    given: tuple[str, ...]
    base: Path  # where the paths in `given` start
    held: dict[tuple[str, ...], PinnedCandidate | GateError] = field(default_factory=dict)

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
        self.callbacks.progress(Progress("comparing", finished=(line,)))

    def _close_earlier_legs(self) -> None:
        for folder in left_behind(self.home, self.outcome.schedule, self.cluster.name):
            try:
                result = attach_run(folder, self.home, lambda progress: None, cancel=True)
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
                self.held[specs] = pin_candidate(self.site, self.home, self.cluster, specs, base)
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
            return run(self.site, self.home, self._request(leg), self.callbacks)
        except _FAULTS as error:
            workload, schedule = file_name(leg.name), self.outcome.schedule
            return record_error(self.home, workload, self.cluster, _as_fault(error), schedule)

    def _request(self, leg: PlannedLeg) -> Request:
        if leg.findings or leg.workload is None:
            raise InputError(*leg.findings)
        held = self.held.get(self._specs(leg), PinnedCandidate((), ()))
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
        if isinstance(held, PinnedCandidate) and held.image and result.candidate:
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
        return GateError(CauseKind.INVALID, f"the input is wrong: {in_one_line(error)}")
    return as_gate_error(error) if isinstance(error, OSError) else error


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


# Keeps a schedule from overlapping itself, also after its submitter was killed.

LIFETIME = 300  # seconds for which the lock of a submitter on another host outlives it
_WAIT = 2  # seconds; flufl.lock breaks an expired lock only while it waits


def lock_for(home: Home, name: str, cluster: str) -> Lock:
    # The library parts its claim at the separator, so the path must not hold it.
    return Lock(str(home.path / "schedules" / f"{name}@{cluster}.lock"), LIFETIME, separator="^|")


@contextmanager
def alone(home: Home, name: str, cluster: str) -> Iterator[None]:
    lock, done = lock_for(home, name, cluster), threading.Event()
    Path(lock.lockfile).parent.mkdir(parents=True, exist_ok=True)
    _break_if_dead(lock)
    try:
        lock.lock(_WAIT)
    except TimeOutError as error:
        raise GateError(CauseKind.OVERLAP, f"`{name}` is running already{_holder(lock)}") from error
    threading.Thread(target=_keep_alive, args=(lock, done), daemon=True).start()
    try:
        yield
    finally:
        done.set()
        lock.unlock(unconditionally=True)


def _holder(lock: Lock) -> str:
    try:
        host, pid, _ = lock.details
    except NotLockedError:
        return f": see {lock.lockfile}"
    return f", as process {pid} on {host}"


def _break_if_dead(lock: Lock) -> None:
    with suppress(FileNotFoundError):
        claim = Path(Path(lock.lockfile).read_text())
        if lock.state is LockState.stale:
            claim.unlink()  # of several that find it so, one alone gets past this
            Path(lock.lockfile).unlink()


def _keep_alive(lock: Lock, done: threading.Event) -> None:
    while not done.wait(LIFETIME / 10):
        with suppress(OSError):
            lock.refresh(unconditionally=True)


def left_behind(home: Home, name: str, cluster: str) -> list[RunFolder]:
    """Legs that a killed schedule never closed. Raises where one's job is still there."""
    folders = (home.folder(run) for run in home.run_ids())
    found = [f for f in folders if not f.finished_file.exists() and _is_leg(f, name, cluster)]
    ended = []
    for folder in found:
        now = read_status(home, folder)
        if now.state in ("queued", "running"):
            cause = (
                f"job {now.job_id} of an earlier `{name}` is still {now.state}; "
                f"`gate attach {now.run}` follows it, and `gate cancel {now.run}` ends it"
            )
            raise GateError(CauseKind.OVERLAP, cause)
        if now.state in ("finished", "lost"):
            ended.append(folder)
    return ended


def _is_leg(folder: RunFolder, name: str, cluster: str) -> bool:
    try:
        plan = folder.plan()
    except (GateError, OSError):
        return False
    return (plan.schedule, plan.cluster) == (name, cluster)


# What `gate schedule list` shows.


@dataclass(frozen=True)
class ListedLeg:
    workload: str
    nodes: int | None
    budget_minutes: float
    valid: bool


@dataclass(frozen=True)
class ListedSchedule:
    name: str
    cron: str | None
    next: str | None  # in this machine's time zone
    cluster: str
    legs: list[ListedLeg]


def describe_schedules(site: Site) -> list[ListedSchedule]:
    return [_listed(site, name) for name in site.schedules]


def _listed(site: Site, name: str) -> ListedSchedule:
    schedule, upcoming = site.schedules[name], None
    with suppress(ValueError):
        upcoming = f"{next_start(cron_line(schedule.cron or '')):%Y-%m-%d %H:%M}"
    cluster = assumed_cluster(site, schedule.cluster)
    legs = [_leg(leg) for leg in plan_legs(site, name, cluster)]
    return ListedSchedule(name, schedule.cron, upcoming, schedule.cluster or cluster.name, legs)


def _leg(leg: PlannedLeg) -> ListedLeg:
    nodes = leg.nodes or (leg.workload.required_nodes if leg.workload else None)
    return ListedLeg(leg.name, nodes, leg.budget / 60, not leg.findings)
