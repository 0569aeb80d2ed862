"""A sweep's ranking as rows, for the terminal, the Markdown and the run's page."""

from collections.abc import Iterator
from typing import NamedTuple

from gate.core.records import Result, Standing, VariantResult
from gate.verdict.metrics import Detail, format_change, shown_figures


class Row(NamedTuple):
    place: str  # empty for a candidate with no speed
    build: str
    verdict: str
    change: str
    figure: str
    launches: str
    remark: str


HEADINGS = Row("Rank", "Candidate", "Verdict", "Change (90% interval)", "Measured", "Launches", "")


def tabulate_rankings(result: Result) -> dict[str, list[Row]]:
    """Return each variant's rows: the ranked candidates, and then the others with the reason."""
    by_variant: dict[str, dict[str, VariantResult]] = {}
    for candidate in result.candidates:
        for variant in candidate.variants:
            by_variant.setdefault(variant.name, {})[candidate.build] = variant
    standings = {ranking.variant: ranking.standings for ranking in result.rankings}
    return {name: [*_rows(found, standings.get(name, ()))] for name, found in by_variant.items()}


def _rows(by_build: dict[str, VariantResult], standings: tuple[Standing, ...]) -> Iterator[Row]:
    for place, standing in enumerate(standings, 1):
        variant = by_build[standing.build]
        tied = "cannot be told from the best" if standing.tied_with_best else ""
        figure = "".join(map(str, shown_figures(variant.candidate, Detail.LINE)[:1]))
        facts = variant.verdict, format_change(variant), figure, str(variant.candidate.launches)
        yield Row(str(place), standing.build, *facts, "best" if place == 1 else tied)
    ranked = {standing.build for standing in standings}
    for build, variant in by_build.items():
        if build not in ranked:
            launches = str(variant.candidate.launches)
            yield Row("", build, variant.verdict, "-", "-", launches, variant.summary)
