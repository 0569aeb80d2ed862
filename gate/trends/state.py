"""The present state of each workload: the one answer to "what is wrong now?"."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median

from gate.config.schedule import is_shipped
from gate.config.site import Site
from gate.core.enums import Verdict
from gate.core.text import list_some
from gate.store.past_runs import PastRun, PendingRun
from gate.trends.alerts import DAY, Alert, group_by, iso_day
from gate.trends.scheduled import Duty, Track, find_duties, find_missed, is_listed, split_tracks
from gate.verdict.metrics import plural
from gate.verdict.onset import red_variants

DRIFT, NOT_RUN, IN_FLIGHT, RETIRED = "drift", "not run", "in flight", "retired"
BAD = (Verdict.REGRESSION, Verdict.ERROR)
_WORST_FIRST = (*BAD, DRIFT, NOT_RUN, Verdict.INCONCLUSIVE)
# With no cron line to go by, a track is overdue after twice its usual gap, and never within a
# long weekend. One that has no usual gap gets two weeks.
_LEAST_SILENCE, _DEFAULT_SILENCE = 4 * DAY, 14 * DAY
_GAPS = 10  # how many show what is usual
_GRACE = 7 * DAY  # for which a leg is still listed after gate.yaml has dropped it


@dataclass(frozen=True)
class Incident:
    """A streak of errors, or of red runs with any errors among them."""

    runs: list[PastRun]  # oldest first
    ended_by: PastRun | None

    @property
    def leading(self) -> PastRun:
        return self.runs[0]

    @property
    def verdict(self) -> Verdict:
        return self.leading.verdict

    @property
    def latest(self) -> PastRun:
        """The last red run, or else the last error."""
        return next(run for run in reversed(self.runs) if run.verdict == self.verdict)

    @property
    def onset(self) -> PastRun:
        """Its first run, or while it lasts, the one since which today's worst variant is red."""
        worst = red_variants(self.latest)[:1]
        if self.ended_by or not worst:
            return self.leading
        found = self.latest
        for run in reversed(self.runs):
            if any(each.name == worst[0].name and each.verdict.is_green for each in run.variants):
                break
            found = run if run.verdict == self.verdict else found
        return found

    @property
    def word(self) -> str:
        return "red" if self.verdict == Verdict.REGRESSION else "failing"

    @property
    def errors(self) -> list[PastRun]:
        """The runs of a red streak that judged no build."""
        return [run for run in self.runs if run.verdict != self.verdict]

    def describe_dates(self, is_retired: bool = False) -> str:
        """Say when it was, as in `from DATE to DATE, 3 runs`."""
        since, until = iso_day(self.runs[0].created), iso_day(self.runs[-1].created)
        days = f"on {since}" if since == until else f"from {since} to {until}"
        days = days if self.ended_by or is_retired else f"since {since}"
        return f"{days}, {count_runs(len(self.runs), len(self.errors))}"


def count_runs(runs: int, errors: int) -> str:
    """Count an incident's runs, as in `2 red runs and 3 errors`."""
    if not errors:
        return plural(runs, "run")
    return f"{plural(runs - errors, 'red run')} and {plural(errors, 'error')}"


@dataclass(frozen=True)
class TrackState:
    """How one workload stands on one cluster, at one scale and in one schedule."""

    track: Track
    planned: bool  # gate.yaml has this leg
    runs: list[PastRun]  # those that count, oldest first
    incidents: list[Incident]  # oldest first
    alerts: list[Alert]  # the current ones
    in_flight: list[PendingRun]
    missed: list[float]  # the times in the period at which it was due, and did not run
    overdue: bool  # it did not run when it was last due
    silent_days: int  # since the last run that counts
    retired: bool = False  # it was dropped or replaced, so no run will ever clear it

    @property
    def open_incident(self) -> Incident | None:
        return next((each for each in self.incidents[-1:] if not each.ended_by), None)

    @property
    def slowdowns(self) -> list[Alert]:
        return sorted((each for each in self.alerts if each.change < 0), key=lambda a: a.change)

    @property
    def state(self) -> str:
        """Red until a run that counts passes. A missed run hides good news, never bad."""
        if self.retired:
            return RETIRED
        if incident := self.open_incident:
            return incident.verdict
        if self.slowdowns:
            return DRIFT
        if self.overdue or not self.runs:
            return IN_FLIGHT if any(not run.is_lost for run in self.in_flight) else NOT_RUN
        return self.runs[-1].verdict

    @property
    def is_regular(self) -> bool:
        """Whether a schedule or cron runs it, so that more runs are expected."""
        return bool(self.track.schedule) or any(run.from_cron for run in self.runs[-1:])

    @property
    def needs_attention(self) -> bool:
        return self.state in _WORST_FIRST and (self.state != NOT_RUN or self.is_regular)

    @property
    def deciding(self) -> PastRun | None:
        """The run that the state rests on."""
        incident = self.open_incident
        return incident.latest if incident else next(reversed(self.runs), None)

    @property
    def sentences(self) -> list[str]:
        """Say why it has its state, the most important first."""
        lines = []
        last, incident = next(reversed(self.runs), None), self.open_incident
        if last and self.retired:
            return [f"It ran until {iso_day(last.created)}, and ended as {last.verdict}."]
        if incident:
            since = f"{incident.word.capitalize()} {incident.describe_dates()}."
            lines += [incident.latest.headline, since]
            if incident.latest.accepted:
                lines.append("That build has been accepted, so the next pass ends this.")
            if last and last in incident.errors[-1:]:
                lines.append(f"The run of {iso_day(last.created)} is an error: {last.headline}")
            elif last and last is not incident.latest:
                day = iso_day(last.created)
                why = "an A/A" if last.same_build and last.verdict.is_green else last.verdict
                why = f"it left out {list_some(last.left_out)}" if last.left_out else why
                lines.append(f"The run of {day} does not clear it: {why}.")
        elif self.state == DRIFT:
            lines += [alert.summary for alert in self.slowdowns]
        elif last and not self.overdue:
            lines.append(last.headline)
        if self.overdue or not last:
            lines += self._describe_silence()
        return [line for line in lines if line]

    def _describe_silence(self) -> Iterator[str]:
        if self.runs:
            last = self.runs[-1]
            days = plural(self.silent_days, "day")
            yield f"No verdict for {days}; the last was {last.verdict}, on {iso_day(last.created)}."
        else:
            yield "No verdict so far."
        if self.missed:
            yield f"It was last due on {iso_day(self.missed[-1])}."


def find_states(
    site: Site | None,
    runs: Sequence[PastRun],
    pending: Sequence[PendingRun],
    alerts: Sequence[Alert],
    start: float,
    now: float,
) -> list[TrackState]:
    """Judge each track that has run or that gate.yaml schedules, the worst first.

    Trials decide nothing. `start` bounds only the list of missed runs. Without a `site`, the
    gaps between a track's runs show when it is overdue.
    """
    whole = [run for run in runs if not run.is_trial]
    duties = dict(find_duties(site, whole, start, now)) if site else {}
    by_track = split_tracks(whole, list(duties))
    awaited = group_by((run for run in pending if run.schedule), _track_of_pending)
    alerts_by_run = group_by(alerts, lambda alert: alert.run)
    states = []
    for track in {**duties, **by_track, **awaited}:
        own, in_flight = by_track.get(track, []), awaited.get(track, [])
        counted = [run for run in own if not run.set_aside]
        if not (counted or track.schedule):
            continue
        missed, overdue = _check_times(own, in_flight, duties.get(track), start, now)
        found = [alert for run in counted for alert in alerts_by_run.get(run.run, ())]
        incidents = find_incidents(counted)
        planned = track in duties or bool(site and is_listed(site, track))
        silence = int(now // DAY - counted[-1].created // DAY) if counted else 0
        timing = in_flight, missed, overdue, silence
        states.append(TrackState(track, planned, counted, incidents, found, *timing))
    groups = group_by(states, lambda state: state.track[:2])
    return sorted(
        (replace(s, retired=_is_retired(s, groups[s.track[:2]], site, now)) for s in states),
        key=rank_state,
    )


def rank_state(state: TrackState) -> tuple[float, float, str, str, int]:
    """Order by severity, and then by how recent the last trouble was."""
    if state.needs_attention:
        urgency = _WORST_FIRST.index(state.state)
    else:
        urgency = len(_WORST_FIRST) + {NOT_RUN: 1, RETIRED: 2}.get(state.state, 0)
    trouble = state.incidents[-1].runs[-1].created // DAY if state.incidents else 0
    return urgency, -trouble, state.track.workload, state.track.cluster, state.track.nodes or 0


def find_incidents(runs: Sequence[PastRun]) -> list[Incident]:
    """Join each streak into one incident. Any verdict ends errors, but only a green one red."""
    incidents = []
    streak: list[PastRun] = []
    for run in runs:
        if streak and run.verdict != Verdict.ERROR and _ends_streak(run, streak):
            incidents.append(Incident(streak, run))
            streak = []
        if run.verdict in BAD:
            streak.append(run)
    return [*incidents, Incident(streak, None)] if streak else incidents


def _ends_streak(run: PastRun, streak: list[PastRun]) -> bool:
    """Tell whether a run shows that the trouble is over. It must have tried what failed."""
    last = Incident(streak, None).latest
    is_untried = any(each.verdict in BAD and each.name in run.left_out for each in last.variants)
    if is_untried and run.verdict not in BAD:
        return False
    if last.verdict == Verdict.ERROR:
        return True
    # An A/A judges no build, unless the baseline has moved, as when the red one was accepted.
    is_idle = run.same_build and not last.same_build
    return run.verdict.is_green and not (
        is_idle and run.baseline_identity == last.baseline_identity
    )


def _track_of_pending(run: PendingRun) -> Track:
    return Track(run.workload, run.cluster, run.nodes, run.schedule or "")


def _check_times(
    runs: list[PastRun], pending: list[PendingRun], duty: Duty | None, start: float, now: float
) -> tuple[list[float], bool]:
    """Return the times at which a track was due and did not run, and whether it is overdue."""
    counted = [run for run in runs if not run.set_aside]
    is_silent = not counted or now - counted[-1].created > _allow_silence(runs)
    if not (duty and (due := [time for time in duty.starts if time + duty.budget <= now])):
        return [], is_silent
    times = sorted([*(r.created for r in runs), *(r.created for r in pending if not r.is_lost)])
    missed = [time for time in find_missed(duty.starts, times) if time <= due[-1]]
    # One night that is set aside leaves the night before it standing, but weeks of them do not.
    is_all_aside = is_silent and (not runs or bool(runs[-1].set_aside))
    overdue = is_all_aside or due[-1] in missed
    return [time for time in missed if time >= start or time == due[-1]], overdue


def _allow_silence(runs: list[PastRun]) -> float:
    """Return for how long a track may go without a run, judging by its own past."""
    recent = runs[-_GAPS - 1 :]
    gaps = [b.created - a.created for a, b in pairwise(recent)]
    if len(gaps) < 2 or not (runs[-1].schedule or runs[-1].from_cron):
        return _DEFAULT_SILENCE
    return max(_LEAST_SILENCE, 2 * median(gaps))


def _is_retired(state: TrackState, others: list[TrackState], site: Site | None, now: float) -> bool:
    """Tell whether gate.yaml has dropped a track, or its workload has gone on in another one."""
    track = state.track
    if state.planned or not state.runs or any(not run.is_lost for run in state.in_flight):
        return False
    last = state.runs[-1].created
    is_own = site and track.schedule in site.schedules and not is_shipped(site, track.schedule)
    if is_own and now - last > _GRACE:
        return True
    if track.cron_job:  # only a guess, so it is not awaited for ever
        return now - last > max(_GRACE, 2 * _allow_silence(state.runs))
    successors = (other for other in others if other.runs and other.runs[0].created > last)
    return any(_replaces(other, state) for other in successors if not other.track.imported)


def _replaces(new: TrackState, old: TrackState) -> bool:
    """Tell whether a track that began after another's last run has taken its place."""
    is_now_scheduled = bool(new.track.schedule) and new.track.nodes == old.track.nodes
    if old.track.imported or (is_now_scheduled and not old.track.schedule):
        return True
    has_outlasted = new.runs[-1].created - old.runs[-1].created > _allow_silence(old.runs)
    return has_outlasted and (new.is_regular or not old.is_regular)
