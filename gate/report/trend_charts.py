"""The charts of a workload's page: its runs over time, with what is wrong first."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from gate.core.enums import Side, Verdict
from gate.core.naming import describe_build
from gate.core.records import Score, VariantResult
from gate.core.text import shorten_text
from gate.report.charts import (
    FAILED,
    Axis,
    Chart,
    Mark,
    Series,
    Span,
    caption_unit,
    count_axis,
    heights,
    value_axis,
)
from gate.report.links import night, short_date
from gate.store.past_runs import PastRun
from gate.trends.alerts import Alert, group_by
from gate.verdict.metrics import (
    METRICS,
    Detail,
    Metric,
    format_figure,
    plural,
    scale_unit,
    speed_metric,
)

MOST_RUNS = 120  # in one chart; more marks than that run into each other
_LONGEST_CAUSE = 160  # characters, in a tooltip
_SPANS = ("alert", "past", "moved")  # the most important first
_WRONG = (Verdict.REGRESSION, Verdict.ERROR, Verdict.INCONCLUSIVE)


class Trend(NamedTuple):
    variant: str
    latest: VariantResult
    alerted: bool
    charts: list[Chart]

    @property
    def is_wrong(self) -> bool:
        return self.latest.verdict in _WRONG


class Era(NamedTuple):
    """Runs whose figures may share a chart, and those between them that never got a plan."""

    runs: list[PastRun]
    trends: list[Trend]
    lead: PastRun | None  # the run that decides its scale's present state; none in a past era
    is_open: bool

    @property
    def first(self) -> PastRun:
        """The first run that has the era's fingerprint."""
        return next(run for run in self.runs if run.variants)

    @property
    def title(self) -> str:
        if self.first.scale:
            return plural(self.first.scale, "node")
        return "Imported" if self.first.imported else "Unknown scale"


class _Night(NamedTuple):
    place: int
    run: PastRun
    variant: VariantResult
    caption: str
    kind: str
    link: str | None


def eras(
    runs: list[PastRun], alerts: list[Alert], links: dict[str, str], leads: Sequence[PastRun] = ()
) -> list[Era]:
    """Group a workload's runs into eras and chart each.

    `leads` decide each scale's present state, the worst first. Their eras come first, in that
    order, and then those of the newest runs.
    """
    recent = {run.run for run in runs[-MOST_RUNS:]}
    ranked = []
    for own in _group_runs([run for run in runs if run.is_comparable and not run.set_aside]):
        names = {run.run for run in own}
        lead = next((run for run in leads if run.run in names), None)
        shown = own[-MOST_RUNS:]
        if (lead or own[-1].run in recent) and (trends := _trends(shown, alerts, links, lead)):
            rank = leads.index(lead) if lead else len(leads)
            is_wrong = bool(lead and (lead.verdict in _WRONG or any(t.alerted for t in trends)))
            ranked.append(((rank, -own[-1].created), Era(shown, trends, lead, is_wrong)))
    found = [era for _, era in sorted(ranked, key=lambda pair: pair[0])]
    return [era._replace(is_open=True) for era in found[:1]] + found[1:]


def _group_runs(runs: list[PastRun]) -> list[list[PastRun]]:
    """Group runs by fingerprint. One that has no plan joins the last of its scale before it."""
    planned = [run for run in runs if run.variants]
    groups = group_by(planned, _era_key)
    for run in runs:
        if run.variants:
            continue
        alike = [other for other in planned if _is_same_leg(run, other)]
        before = [other for other in alike if other.created <= run.created]
        if neighbours := before[-1:] or alike[:1]:
            groups[_era_key(neighbours[0])].append(run)
    return [sorted(own, key=lambda run: run.created) for own in groups.values()]


def _era_key(run: PastRun) -> tuple[object, ...]:
    # Imported runs of several scales may have one fingerprint.
    return run.fingerprint, run.scaled_down, run.imported, run.imported and run.scale


def _is_same_leg(failed: PastRun, other: PastRun) -> bool:
    if other.imported != failed.imported or (other.is_trial and not failed.is_trial):
        return False
    # An earlier release did not record the scale of a run with no plan.
    return other.scale == failed.scale if failed.scale else other.schedule == failed.schedule


def _trends(
    runs: list[PastRun], alerts: list[Alert], links: dict[str, str], lead: PastRun | None
) -> list[Trend]:
    """Chart each variant. Those that are not green come first."""
    x = count_axis(0, len(runs) - 1, lambda at: short_date(runs[at].created), most=5)
    moves, trends = list(_new_baselines(runs)), []
    for name, nights in group_by(_nights(runs, links), lambda each: each.variant.name).items():
        found = list(dict.fromkeys(_alert_spans(nights, alerts, name)))
        # Where room is short, the first get a label.
        spans = sorted([*found, *moves], key=lambda span: (_SPANS.index(span.kind), -span.start))
        crosses = Series("failures", [*map(_failure_mark, filter(_has_failed, nights))])
        charts = [*_ratio_charts(nights, x, spans), *_metric_charts(nights, x)]
        if charts:
            regular = [each for each in nights if not each.run.is_trial] or nights
            latest = next((each for each in nights if each.run is lead), regular[-1])
            charts = [chart._replace(series=[*chart.series, crosses]) for chart in charts]
            alerted = any(span.kind == "alert" for span in found)
            trends.append(Trend(name, latest.variant, alerted, charts))
    order = [*_WRONG, None]
    return sorted(trends, key=lambda t: order.index(t.latest.verdict if t.is_wrong else None))


def _nights(runs: list[PastRun], links: dict[str, str]) -> Iterator[_Night]:
    names = dict.fromkeys(variant.name for run in runs for variant in run.variants)
    for place, run in enumerate(runs):
        kind = "trial" if run.is_trial else ""
        caption = night(run.created) + (", a trial" if kind else "")
        caption += f"\n{describe_build(run.candidate)}" if run.candidate else ""
        unplanned = (
            VariantResult(name, run.verdict, summary=run.summary, cause=run.cause) for name in names
        )
        for variant in run.variants or unplanned:
            yield _Night(place, run, variant, caption, kind, links.get(run.run))


def _has_failed(each: _Night) -> bool:
    """Tell whether the variant has no ratio because something went wrong."""
    return not each.variant.ratio and each.variant.verdict in _WRONG


def _failure_mark(each: _Night) -> Mark:
    variant = each.variant
    what = variant.cause.kind.replace("_", " ") if variant.cause else "no result"
    lines = (
        f"{what}, {variant.verdict}",
        shorten_text(variant.summary, _LONGEST_CAUSE),
        each.caption,
    )
    kind = f"failed {variant.verdict} {each.kind}"
    return Mark(each.place, FAILED, "\n".join(filter(None, lines)), kind, (), each.link)


def _alert_spans(nights: list[_Night], alerts: list[Alert], variant: str) -> Iterator[Span]:
    """Yield a line where a current alert begins, and a band over the runs of one that has ended."""
    places = {each.run.run: each.place for each in nights}
    for alert in alerts:
        change = (alert.variants or {alert.variant: alert.change}).get(variant)
        if change is None or alert.run not in places:
            continue
        word = "shift" if alert.kind == "step" else alert.kind
        start, label = places[alert.run] - 0.5, f"{word} {change:+.1%}"
        if alert.until:
            end = places.get(alert.last_run or "", nights[-1].place) + 0.5
            yield Span(start, end, f"past {label}", "past")
        else:
            yield Span(start, start, label, "alert")


def _new_baselines(runs: list[PastRun]) -> Iterator[Span]:
    regular = [(at, run) for at, run in enumerate(runs) if run.schedule or run.imported]
    baselines = [(at, run.baseline.identity) for at, run in regular if run.baseline]
    for (_, before), (at, after) in pairwise(baselines):
        if before != after:
            yield Span(at - 0.5, at - 0.5, "new baseline", "moved")


def _ratio_charts(nights: list[_Night], x: Axis, spans: list[Span]) -> Iterator[Chart]:
    tolerance = next(filter(None, (each.variant.tolerance for each in reversed(nights))), None)
    labels = group_by(spans, lambda span: span.start + 0.5)
    marks = [
        _ratio_mark(each, each.variant.ratio - 1, labels.get(each.place, ()))
        for each in nights
        if each.variant.ratio
    ]
    if not marks and not (tolerance and any(map(_has_failed, nights))):
        return
    rules = [(0, ""), (-tolerance, "tolerance")] if tolerance else [(0.0, "")]
    values = [value for mark in marks for value in (mark.y, *mark.interval)]
    y = value_axis([*values, *(height for height, _ in rules)], "+.{}%")
    unit = "with its 90% interval; above 0 is better"
    unit += f"; dashed: the {100 * tolerance:g}% tolerance" if tolerance else ""
    yield Chart("Candidate against baseline", unit, x, y, [Series("ratio", marks)], spans, rules)


def _ratio_mark(each: _Night, change: float, starting: Sequence[Span]) -> Mark:
    variant = each.variant
    interval = [bound - 1 for bound in variant.interval or ()]
    bounds = f" ({interval[0]:+.1%} to {interval[1]:+.1%})" if interval else ""
    cause = f": {variant.cause.kind.replace('_', ' ')}" if variant.cause else ""
    tip = f"{change:+.1%}{bounds}, {variant.verdict}{cause}\n{each.caption}"
    tip += "".join(f"\nfrom here: {span.label}" for span in starting)
    return Mark(each.place, change, tip, f"{variant.verdict} {each.kind}", interval, each.link)


def _metric_charts(nights: list[_Night], x: Axis) -> Iterator[Chart]:
    """Chart both sides' speed, and each further metric that a summary shows."""
    scores = [getattr(each.variant, side) for each in nights for side in Side]
    speeds = [*map(speed_metric, scores)]
    own = next((score for score in scores if score.unit is not None), Score())
    for metric in METRICS:
        if not metric.in_history or (metric.detail > Detail.SUMMARY and metric not in speeds):
            continue
        unit = (own.unit or "") if metric.unit is None else metric.unit
        factor, unit = scale_unit(unit, max(filter(None, map(metric.read, scores)), default=0))
        series = [Series(x, list(_metric_marks(nights, x, metric, factor, unit))) for x in Side]
        if values := heights(series):
            title = metric.label[:1].upper() + metric.label[1:]
            caption = caption_unit(unit, metric.is_higher_better(own))
            y = value_axis(values, ".{}%") if metric.as_percent else value_axis(values)
            yield Chart(title, caption, x, y, series)


def _metric_marks(
    nights: list[_Night], side: Side, metric: Metric, factor: float, unit: str
) -> Iterator[Mark]:
    for each in nights:
        if (value := metric.read(getattr(each.variant, side))) is not None:
            value *= factor
            tip = f"{format_figure(value, metric.as_percent)} {unit}, {side}\n{each.caption}"
            yield Mark(each.place, value, tip, each.kind, (), each.link)
