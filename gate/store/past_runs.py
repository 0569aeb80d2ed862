"""The runs as the history reads them: those that have ended, and those that have not."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace

from gate.core.enums import Verdict
from gate.core.errors import GateError
from gate.core.plan import Plan
from gate.core.records import Result, VariantResult
from gate.core.rundir import RunFolder
from gate.core.text import list_some
from gate.store.accounts import owner_of
from gate.store.home import Home, set_aside_reason

_LONGEST_WAIT = 7 * 86400  # in the queue or on the nodes, where a plan sets no limit
_Scales = dict[str, dict[str, int]]  # fields of a result, by its fingerprint


@dataclass(frozen=True)
class PastRun(Result):
    """A result, with what result.json does not hold."""

    node_count: int = 0  # an imported run may have a scale and name no nodes
    set_aside: str | None = None  # the reason
    imported: bool = False
    accepted: bool = False  # its candidate was made the baseline
    # Of a run with no schedule, as `trends.trials.mark_trials` tells from the runs around it.
    from_cron: bool = False
    cron_job: str = ""  # a second job's builds, as in `lib:develop/#`
    beside_nights: bool = False  # it was started by hand, and the workload has regular runs

    @property
    def baseline_identity(self) -> str:
        return self.baseline.identity if self.baseline else ""

    @property
    def scale(self) -> int | None:
        """How many nodes it asked for, whether or not it got them."""
        return self.required_nodes or self.node_count or None

    @property
    def is_trial(self) -> bool:
        """Whether it is a search, a quick run, a pull request's or one beside the regular runs."""
        return self.beside_nights or _is_labelled(self) or not self.is_comparable

    @property
    def counts(self) -> bool:
        """Whether it speaks for its workload: in alerts, headlines and the digest."""
        return not (self.is_trial or self.set_aside)

    @property
    def outcome(self) -> str:
        """The word that lists give it. A sweep's losers are no regressions."""
        return "sweep" if self.candidates and self.verdict != Verdict.ERROR else self.verdict

    @property
    def headline(self) -> str:
        """Its summary, and the cause of each failed variant that the summary leaves out."""
        names: dict[str, list[str]] = {}
        for each in self.variants if len(self.variants) > 1 and not self.is_search else ():
            is_told = each.cause == self.cause or f" {each.name}: " in f" {self.summary}"
            if each.cause and not is_told:
                names.setdefault(each.cause.kind.replace("_", " "), []).append(each.name)
        others = (f"{list_some(alike)}: {kind}." for kind, alike in names.items())
        return " ".join(filter(None, (self.summary, *others)))

    @property
    def marks(self) -> list[str]:
        """What sets it apart from an ordinary run, in a few words each."""
        marks = (
            self.is_trial and self.is_comparable and "trial",
            self.bisection and "bisect",
            self.candidates and f"sweep of {len(self.candidates)}",
            self.quick and f"quick: {' '.join(self.quick)}",
            self.left_out and f"without {list_some(self.left_out)}",
            self.set_aside and f"set aside: {self.set_aside}",
        )
        return [mark for mark in marks if mark]


@dataclass(frozen=True)
class PendingRun:
    """A run with no result yet, as far as its folder tells. Only `gate status` asks Slurm."""

    run: str
    workload: str
    cluster: str
    nodes: int
    schedule: str | None
    created: float
    state: str  # queued, running, or lost: its time is up
    trial: bool = False  # its verdict will change no state

    @property
    def is_lost(self) -> bool:
        return self.state == "lost"

    @property
    def summary(self) -> str:
        if self.is_lost:
            return f"It never got a verdict; `gate attach {self.run}` closes it."
        return f"{'This trial' if self.trial else 'It'} is {self.state}, and has no verdict yet."


def _is_labelled(run: Result | Plan) -> bool:
    """Tell whether a run is a pull request's or the like. A schedule's never is."""
    return bool((run.label or run.url) and not run.schedule)


def load_pending_runs(
    home: Home, workload: str | None, ended: Collection[str], now: float
) -> list[PendingRun]:
    """Read the runs that have a plan and no result. `ended` names some that need no look."""
    runs = []
    for folder in (home.folder(name) for name in home.run_ids(workload) if name not in ended):
        with suppress(OSError, GateError):  # it is being planned, or `gate status` tells more
            if not folder.result_file.exists():
                runs.append(_read_pending(folder, now))
    return runs


def _read_pending(folder: RunFolder, now: float) -> PendingRun:
    plan, submissions = folder.plan(), folder.submissions()
    attempt = submissions[-1].attempt if submissions else 1
    job = next((each for each in folder.allocations() if each.attempt == attempt), None)
    submitted = submissions[-1].submitted if submissions else plan.created
    start = job.started if job and job.started else submitted + (plan.budget.queue or _LONGEST_WAIT)
    state = "running" if job else "queued"
    if now > start + (plan.budget.time_limit or _LONGEST_WAIT):
        state = "lost"
    place = plan.workload, plan.cluster, plan.job.nodes, plan.schedule
    is_trial = plan.is_search or plan.quick or _is_labelled(plan)
    return PendingRun(folder.path.name, *place, plan.created, state, bool(is_trial))


def load_past_runs(home: Home, workload: str | None, warnings: list[str]) -> list[PastRun]:
    """Read the runs that have ended. One that cannot be read is named in `warnings`."""
    runs = []
    scales: _Scales = {}
    for name in home.run_ids(workload):
        try:
            if run := load_past_run(home.folder(name), scales):
                runs.append(run if run.run == name else replace(run, run=name))
        except NotADirectoryError:
            continue
        except (OSError, GateError) as error:
            warnings.append(f"{name} is left out: {error}")
    return runs


def load_past_run(folder: RunFolder, scales: _Scales | None = None) -> PastRun | None:
    """Read one run, or return None if it has not ended. Raise GateError if it is damaged."""
    result = folder.result()
    if result is None:
        return None
    fields = dict(vars(result))
    fields["node_hours"] = max(result.node_hours or 0, 0)  # an earlier release's may be negative
    fields["variants"] = tuple(map(_drop_open_interval, result.variants))
    fields["owner"] = result.owner or owner_of(folder)
    if result.required_nodes is None and result.fingerprint:
        fields |= _read_scale(folder, result.fingerprint, {} if scales is None else scales)
    return PastRun(**fields, node_count=len(result.nodes), set_aside=set_aside_reason(folder))


def _read_scale(folder: RunFolder, fingerprint: str, scales: _Scales) -> dict[str, int]:
    """Return the scale that an earlier release's result lacks. One plan serves its fingerprint."""
    if fingerprint not in scales:
        with suppress(OSError, GateError):
            plan = folder.plan()
            each = plan.launcher.gpus_per_node
            scales[fingerprint] = {"required_nodes": plan.job.nodes, "gpus_per_node": each}
    return scales.get(fingerprint, {})


def _drop_open_interval(variant: VariantResult) -> VariantResult:
    """Keep an interval only if it has both bounds: one that was not finite is stored as null."""
    bounds = variant.interval
    if bounds is None or (len(bounds) == 2 and None not in bounds):
        return variant
    return replace(variant, interval=None)
