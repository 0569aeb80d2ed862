"""Run a schedule's legs, one at a time, against one candidate."""

import math
import signal
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from gate.config.schedule import RESERVE, PlannedLeg, plan_legs, require_schedule
from gate.config.site import Cluster, Site
from gate.core.enums import CauseKind, Verdict, overall
from gate.core.errors import GateError, InputError, as_gate_error, input_error
from gate.core.plan import UNNAMED
from gate.core.records import Cause, Progress, Result
from gate.core.rundir import file_name
from gate.plan.request import PinnedCandidate, Request, node_site, workload_reference
from gate.plan.select_builds import pin_candidate, site_candidate
from gate.report.summary import Summary
from gate.run.api import Callbacks, run
from gate.run.command_line import spell_command
from gate.run.new_run import record_error
from gate.run.supervisor import attach_run
from gate.schedule.overlap import find_unclosed_legs, hold_lock
from gate.schedule.repeats import first_judged, repeated_since
from gate.store.home import Accepted, Home, load_accepted, newest_results
from gate.trends.alerts import Alert
from gate.trends.baselines import Proposal, accept_if_improved
from gate.trends.history import load_history
from gate.verdict.metrics import sentence
from gate.verdict.result import NO_NEW_BUILD
from gate.verdict.wording import list_changes

_FAULTS = (InputError, GateError, OSError)


_OUTCOMES = {
    Verdict.REGRESSION: "regressed",
    Verdict.ERROR: "ended in an error",
    Verdict.INCONCLUSIVE: "inconclusive",
    Verdict.PASS: "passed",
    Verdict.IMPROVED: "improved",
}


@dataclass
class ScheduleResult:
    """How one run of a schedule ended, as `--json` gives it."""

    schedule: str
    cluster: str
    verdict: Verdict = Verdict.ERROR
    cause: Cause | None = None  # what stopped the schedule itself
    summary: str = ""
    legs: list[Result] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    accepted: list[str] = field(default_factory=list)  # files under baselines/accepted/
    proposed: list[Proposal] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def conclude(self) -> None:
        """Set the verdict and the summary from the legs."""
        verdicts = [leg.verdict for leg in self.legs]
        self.verdict = overall([*verdicts, Verdict.ERROR] if self.cause else verdicts)
        groups: dict[str, list[str]] = defaultdict(list)
        for leg in sorted(self.legs, key=lambda leg: leg.verdict != self.verdict):
            groups[_OUTCOMES[leg.verdict]].append(_name_leg(leg))
        if self.skipped:
            groups["not run"] = self.skipped
        listed = [f"{outcome}: {', '.join(names)}" for outcome, names in groups.items()]
        for since in sorted({leg.no_new_build_since or "" for leg in self.legs} - {""}):
            names = [leg.workload for leg in self.legs if leg.no_new_build_since == since]
            listed.append(
                f"there is no new build since {since} for {', '.join(dict.fromkeys(names))}"
            )
        parts = [self.cause.message if self.cause else "", *listed]
        self.summary = " ".join(sentence(part) for part in parts if part)


def _name_leg(leg: Result) -> str:
    """Name a leg's workload, with the changes that its green verdict would hide."""
    changes = (
        list_changes(leg.variants) if Verdict(leg.verdict).is_green and not leg.same_build else ""
    )
    return f"{leg.workload} ({changes.removeprefix(f'{UNNAMED} is ')})" if changes else leg.workload


def run_schedule(
    site: Site,
    home: Home,
    name: str,
    cluster_name: str | None,
    candidate: tuple[str, ...],
    callbacks: Callbacks,
) -> ScheduleResult:
    """Run every leg. Raise InputError only where gate.yaml, the name or the cluster is wrong."""
    if site.document.findings:
        raise InputError(*site.document.findings)
    schedule = site.schedules[require_schedule(site, name)]
    cluster = site.cluster(cluster_name or schedule.cluster)
    legs = plan_legs(site, name, cluster)
    if not legs:
        raise input_error(
            "schedule", f"`{name}` has no legs, or all are hidden", "add `legs: [{workload: NAME}]`"
        )
    outcome = ScheduleResult(name, cluster.name)
    given, base = (candidate, Path.cwd()) if candidate else (schedule.candidate, site.root)
    night = _ScheduleRun(site, home, cluster, callbacks, outcome, given, base)
    try:
        with _catch_stop_signal() as stopped, hold_lock(home, name, cluster.name) as notes:
            outcome.notes += notes
            night.run_legs(legs, stopped)
    except KeyboardInterrupt:
        outcome.cause = Cause(CauseKind.CANCELLED, "the schedule was stopped by a signal")
    except _FAULTS as error:
        outcome.cause = _as_fault(error).cause
    outcome.skipped = [leg.name for leg in legs[len(outcome.legs) :]]
    outcome.conclude()
    return outcome


@dataclass
class _ScheduleRun:
    site: Site
    home: Home
    cluster: Cluster
    callbacks: Callbacks
    outcome: ScheduleResult
    given: tuple[str, ...]  # the candidate that --candidate or the schedule names
    base: Path  # where the paths in `given` start
    pinned: dict[tuple[str, ...], PinnedCandidate | GateError] = field(default_factory=dict)
    baselines: dict[str, Accepted | None] = field(default_factory=dict)  # by workload

    def run_legs(self, legs: list[PlannedLeg], stopped: threading.Event) -> None:
        self._close_earlier_legs()
        valid = [leg for leg in legs if not leg.findings]
        self._pin_candidates(valid)
        self._pin_baselines(valid)
        self._warn_of_no_candidate(valid)
        try:
            self._run_in_turn(legs, stopped)
        finally:
            for name in dict.fromkeys(leg.name for leg in legs[len(self.outcome.legs) :]):
                self._review(name, legs)

    def _run_in_turn(self, legs: list[PlannedLeg], stopped: threading.Event) -> None:
        """Run the legs, and review each workload after its last one."""
        for leg in legs:
            if stopped.is_set():
                break
            result = self._run_leg(leg)
            self.outcome.legs.append(result)
            self._report(f"{leg.name}: {result.verdict}")
            self._learn_digest(leg, result)
            if all(later.name != leg.name for later in legs[len(self.outcome.legs) :]):
                self._review(leg.name, legs)
        if stopped.is_set():
            raise KeyboardInterrupt

    def _report(self, line: str) -> None:
        self.callbacks.progress(Progress("comparing", finished=(line,)))

    def _close_earlier_legs(self) -> None:
        """Finish the legs that a killed run of this schedule left open."""
        for folder in find_unclosed_legs(self.home, self.outcome.schedule, self.cluster.name):
            try:
                result = attach_run(folder, self.home, lambda progress: None, cancel=True)
                end = f"ended as {result.verdict}. {result.summary}"
            except _FAULTS as error:
                end = f"cannot be closed: {_as_fault(error)}"
            line = f"An earlier run of this schedule was cut off. Its leg {folder.path.name} {end}"
            self.outcome.warnings.append(line)

    def _specs(self, leg: PlannedLeg) -> tuple[str, ...]:
        return site_candidate(self.site, leg.workload, self.given) if leg.workload else ()

    def _command(self, leg: PlannedLeg) -> str:
        """Return the command that runs a leg by hand."""
        specs, workload = self._specs(leg) if leg.workload else self.given, leg.workload
        reference = workload_reference(self.site, workload) if workload else leg.name
        request = Request(reference, self.cluster.name, candidate=specs, nodes=leg.nodes)
        secrets = (*self.cluster.secrets, *(workload.secrets if workload else ()))
        base = self.base if specs is self.given else self.site.root
        return spell_command(self.site, request, secrets, base)

    def _pin_candidates(self, legs: list[PlannedLeg]) -> None:
        """Pin every candidate before the first leg, so that a later build changes nothing."""
        for specs in dict.fromkeys(filter(None, map(self._specs, legs))):
            base = self.base if specs is self.given else self.site.root
            try:
                self.pinned[specs] = pin_candidate(self.site, self.home, self.cluster, specs, base)
            except _FAULTS as error:
                self.pinned[specs] = _as_fault(error)

    def _pin_baselines(self, legs: list[PlannedLeg]) -> None:
        """Read the baselines before the first leg, so that a later acceptance changes nothing."""
        for leg in legs:
            with suppress(*_FAULTS):  # the leg meets the fault again, and reports it
                self.baselines[leg.name] = load_accepted(
                    self.site.root, leg.name, self.cluster.name
                )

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
            self._report(warning)

    def _run_leg(self, leg: PlannedLeg) -> Result:
        """Run a leg, or record why it could not start."""
        since = None
        try:
            request = self._request(leg)
            if self.site.builds.require_new:
                since = repeated_since(request.held, node_site(self.cluster, self.home))
            if since:
                raise _no_new_build(since)
            result = run(self.site, self.home, request, self.callbacks)
        except _FAULTS as error:
            workload, schedule = file_name(leg.name), self.outcome.schedule
            nodes = leg.nodes or (leg.workload.required_nodes if leg.workload else None)
            fault = _as_fault(error)
            result = record_error(
                self.home, workload, self.cluster, fault, schedule, None, nodes, self._command(leg)
            )
            return replace(result, no_new_build_since=since)
        if result.no_new_build_since and self.site.builds.require_new:
            # Only the nodes could tell the image's digest.
            self.outcome.cause = _no_new_build(result.no_new_build_since).cause
        return result

    def _request(self, leg: PlannedLeg) -> Request:
        if leg.findings or leg.workload is None:
            raise InputError(*leg.findings)
        candidate = self.pinned.get(self._specs(leg), PinnedCandidate((), ()))
        if isinstance(candidate, GateError):
            raise candidate
        outcome = self.outcome
        tonight = {result.run for result in outcome.legs}
        earlier = (
            result
            for result in newest_results(self.home, leg.workload.name)
            if (result.schedule, result.cluster) == (outcome.schedule, outcome.cluster)
            and result.run not in tonight
        )
        return Request(
            str(leg.workload.document.file),
            self.cluster.name,
            nodes=leg.nodes,
            schedule=self.outcome.schedule,
            budget=leg.budget - RESERVE if math.isfinite(leg.budget) else None,
            held=replace(candidate, judged_on=first_judged(candidate.pinned, earlier)),
            held_baselines=self.baselines,
        )

    def _learn_digest(self, leg: PlannedLeg, result: Result) -> None:
        """Pin the image by the digest that this leg's nodes found, if no registry gave one."""
        candidate = self.pinned.get(self._specs(leg))
        if isinstance(candidate, PinnedCandidate) and candidate.image and result.candidate:
            image = candidate.image
            image = replace(image, digest=image.digest or result.candidate.digest)
            self.pinned[candidate.specs] = replace(candidate, image=image)

    def _review(self, name: str, legs: list[PlannedLeg]) -> None:
        """Collect a workload's alerts, and accept or propose a gain. A fault changes no verdict."""
        outcome = self.outcome
        results = [r for leg, r in zip(legs, outcome.legs, strict=False) if leg.name == name]
        if not results:
            return
        workload, complete = results[0].workload, len(results) == [x.name for x in legs].count(name)
        try:
            alerts = load_history(self.home, workload, self.cluster.name).alerts
            fresh = [alert for alert in alerts if alert not in outcome.alerts]
            outcome.alerts += fresh
            outcome.warnings += [f"{workload}: {alert.summary}" for alert in fresh]
            gains = (
                accept_if_improved(self.site, self.home, r, results, complete) for r in results
            )
            gain = next(filter(None, gains), None)
            if isinstance(gain, Proposal):
                outcome.proposed.append(gain)
                outcome.notes.append(str(gain))
            elif gain:
                outcome.accepted.append(str(gain))
                outcome.notes.append(f"The candidate is now the baseline of {workload}: see {gain}")
        except _FAULTS as error:
            outcome.warnings.append(
                f"{workload} was not checked for gains or drift: {_as_fault(error)}"
            )


def _no_new_build(since: str) -> GateError:
    return GateError(CauseKind.CANDIDATE_STALE, NO_NEW_BUILD.format(since).rstrip("."))


def _as_fault(error: InputError | GateError | OSError) -> GateError:
    if isinstance(error, InputError):
        return GateError(CauseKind.INVALID, f"the input is wrong: {_in_one_line(error)}")
    return as_gate_error(error)


@contextmanager
def _catch_stop_signal() -> Iterator[threading.Event]:
    """Note SIGINT and SIGTERM: a leg cancels its job on either, which looks like `scancel`."""
    stopped = threading.Event()

    def stop(number: int, frame: object) -> None:
        stopped.set()
        raise KeyboardInterrupt

    numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield stopped
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


# For summaries and messages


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
    """Summarise a schedule that a mistake in its input kept from starting."""
    cause = f"The schedule did not start: {_in_one_line(error)}."
    return Summary(name, Verdict.ERROR, cause, is_schedule=True)


def _in_one_line(error: InputError) -> str:
    return "; ".join(
        (f"{f.file}:{f.line or 1}: " if f.file else "") + f.cause + (f" ({f.fix})" if f.fix else "")
        for f in error.findings
        if f.severity == "error"
    )
