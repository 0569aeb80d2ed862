"""The digest as one page of Markdown. Each part shows what is most urgent, and counts the rest."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from textwrap import shorten

from gate.core.text import list_some
from gate.report.blocks import Block, blocks_as_markdown, table_blocks, text_blocks
from gate.report.digest import BaselineMove, Digest, NodeHours
from gate.store.baseline_log import UNDO
from gate.trends.alerts import group_by
from gate.trends.state import count_runs
from gate.trends.state_records import IncidentRecord, StateRecord, TrackRecord
from gate.verdict.metrics import format_figure, plural

_MOST_ROWS, _MOST_NAMES = 10, 30
_MOST_INCIDENTS, _MOST_ALERTS, _MOST_MOVES, _MOST_SHARES = 6, 4, 5, 5
_LONGEST_SENTENCE = 120


def digest_markdown(digest: Digest) -> str:
    """Return the digest as GitHub's Markdown."""
    incidents = [*map(_describe_incident, digest.incidents)]
    blocks = chain(
        text_blocks("paragraph", [_sum_up(digest)]),
        text_blocks("heading", ["Workloads"]),
        _state_blocks(digest.workloads),
        _section("Incidents", incidents, _MOST_INCIDENTS),
        _section("Alerts", [alert.summary for alert in digest.alerts], _MOST_ALERTS),
        _section("Baseline changes", [*map(_describe_move, digest.baseline_changes)], _MOST_MOVES),
        _section("Node-hours", _describe_hours(digest.node_hours)),
    )
    return blocks_as_markdown(f"Gate digest, {digest.start[:10]} to {digest.end[:10]}", blocks)


def _sum_up(digest: Digest) -> str:
    lasting = sum(incident.ended is None for incident in digest.incidents)
    states = _list_counts(Counter(each.state for each in digest.workloads))
    parts = (
        states and f"Now: {states}.",
        plural(len(digest.incidents), "incident")
        + (f", {lasting} still open." if lasting else "."),
        digest.warnings and f"{plural(len(digest.warnings), 'record')} could not be read.",
    )
    return " ".join(part for part in parts if part)


def _section(heading: str, lines: Sequence[str], most: int | None = None) -> Iterator[Block]:
    shown = list(lines[:most])
    if rest := len(lines) - len(shown):
        shown.append(f"And {rest} more, which --json lists.")
    yield from text_blocks("heading", [heading])
    yield from text_blocks("list", shown) if shown else text_blocks("paragraph", ["None."])


def _state_blocks(states: list[StateRecord]) -> Iterator[Block]:
    """Give the worst a row each, and name the others by their state."""
    if not states:
        yield from text_blocks("paragraph", ["No schedule is in use, and nothing has run."])
    head = ("Workload", "Cluster", "Nodes", "Schedule", "State", "Runs", "Why")
    yield from table_blocks(head, [_state_row(state) for state in states[:_MOST_ROWS]])
    for state, alike in group_by(states[_MOST_ROWS:], lambda each: each.state).items():
        places = group_by(alike, _name_place).items()
        lists = (
            f"{list_some([each.workload for each in own], _MOST_NAMES)} {place}"
            for place, own in places
        )
        yield from text_blocks("paragraph", [f"Further, {state}: {'; '.join(lists)}."])


def _state_row(state: StateRecord) -> tuple[str, ...]:
    counts = _list_counts(state.verdicts | {"missed": len(state.missed)})
    place = state.workload, state.cluster, str(state.nodes or "-"), _name_schedule(state) or "-"
    return *place, state.state, counts or "none", _shorten(state.summary)


def _list_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {word}" for word, count in counts.items() if count)


def _name_place(leg: TrackRecord) -> str:
    facts = plural(leg.nodes, "node") if leg.nodes else None, _name_schedule(leg)
    return f"on {leg.cluster} ({', '.join(filter(None, facts))})".removesuffix(" ()")


def _name_schedule(leg: TrackRecord) -> str:
    if not leg.schedule:
        return "imported" if leg.imported else leg.cron_job
    return leg.schedule if leg.planned else f"{leg.schedule}, not in gate.yaml"


def _describe_incident(incident: IncidentRecord) -> str:
    since, until = incident.since, incident.until
    days = f"on {since}" if since == until else f"from {since} to {until}"
    state = f"Over since {incident.ended}" if incident.ended else "Open"
    state += ", with a new baseline" if incident.new_baseline else ""
    build = f" First red with {incident.first_bad}." if incident.first_bad else ""
    return (
        f"{incident.workload} {_name_place(incident)}, {incident.verdict} {days}, "
        f"{count_runs(len(incident.runs), incident.errors)}: "
        f"{_shorten(incident.summary).removesuffix('.')}.{build} {state}."
    )


def _describe_move(move: BaselineMove) -> str:
    verb = "went back to" if move.action == UNDO else "moved to"
    reason = f": {_shorten(move.reason)}" if move.reason else "."
    return (
        f"{move.date}: {move.workload} on {move.cluster} {verb} {move.build}, by {move.by}{reason}"
    )


def _describe_hours(hours: NodeHours) -> list[str]:
    def list_shares(shares: dict[str, float]) -> str:
        texts = [f"{name} {format_figure(share)}" for name, share in shares.items()]
        return list_some(texts, _MOST_SHARES)

    if not hours.runs:
        return []
    total = f"{format_figure(hours.total)} node-hours in {plural(hours.runs, 'run')}"
    return [
        f"{total}: {list_shares(hours.by_kind)}.",
        f"By workload: {list_shares(hours.by_workload)}.",
        f"By owner: {list_shares(hours.by_owner)}.",
    ]


def _shorten(text: str) -> str:
    return shorten(text, _LONGEST_SENTENCE, placeholder=" ...")
