"""The sentences that give a verdict. Where the interval includes no change, they lead with that."""

from __future__ import annotations

from collections.abc import Sequence

from gate.core.enums import Verdict, overall
from gate.core.records import Cause, VariantResult
from gate.core.text import list_some
from gate.logs.units import is_speed

MOST_PAIRS = 99
# The reason that comes with an estimate from which the candidate's slow launches are left out.
SLOW_UNSURE = "they may be the build's doing"
_MORE_CAUSES = 2  # of other variants, in a run's summary


def name_change(is_gain: bool, unit: str | None) -> str:
    """Return "faster" or "slower", or "better" or "worse" for a figure that is no speed."""
    loss, gain = ("slower", "faster") if is_speed(unit) else ("worse", "better")
    return gain if is_gain else loss


def describe_comparison(
    ratio: float,
    interval: Sequence[float],
    reason: str,
    more_pairs: int | None,
    same_build: bool,
    unit: str | None,
) -> str:
    """Say what was measured and what follows. `more_pairs` is None where that is settled."""
    low, high = interval
    bounds = f"(90% interval {low - 1:+.1%} to {high - 1:+.1%})"
    size, change = f"{abs(ratio - 1):.1%}", _signed(ratio)
    reason = reason if is_speed(unit) else reason.replace("slowdown", "worsening")
    if same_build and more_pairs is None:
        return f"No change: both sides are the same build, and their {size} gap is noise {bounds}."
    if same_build:
        start = f"The {size} gap between the sides is noise"
    elif reason == SLOW_UNSURE:
        start = f"Without its slow launches the candidate's change is {change}"
    elif low <= 1 <= high:
        start = f"No {'measurable' if more_pairs is None else 'clear'} change: {change}"
    else:
        start = f"The candidate is {size} {name_change(ratio > 1, unit)} than the baseline"
    if more_pairs is None:
        return f"{start} {bounds}, {reason}."
    outlook = f"{more_pairs} more {'pair' if more_pairs == 1 else 'pairs'} should settle it"
    if more_pairs == MOST_PAIRS:
        outlook = f"it would take {MOST_PAIRS} or more pairs to settle it"
    return f"{start} {bounds}, but {reason}; {outlook}."


def _signed(ratio: float) -> str:
    return f"{ratio - 1:+.1%}".replace("-0.0%", "+0.0%")


def deciding_variant(variants: Sequence[VariantResult]) -> VariantResult:
    """Return the first variant that has the verdict which stands over all of them."""
    verdict = overall(variant.verdict for variant in variants)
    return next(variant for variant in variants if variant.verdict == verdict)


def summarise_variants(
    variants: Sequence[VariantResult], ending: Cause | None = None, same_build: bool = False
) -> str:
    """Give the verdict over some variants, with what others add. `ending` cut the job short."""
    deciding = deciding_variant(variants)
    if len(variants) == 1:
        return deciding.summary
    if deciding.verdict.is_green:
        return _summarise_green(variants, deciding.verdict, same_build)
    if deciding.cause and deciding.cause == ending:
        return deciding.summary
    red = [variant for variant in variants if variant.verdict == Verdict.REGRESSION]
    red.sort(key=lambda variant: (bool(variant.cause), variant.ratio or 0))
    leading = red[0] if red else deciding  # the slowest; those that fail follow, by their cause
    by_cause = {leading.cause.kind if leading.cause else None: leading}
    for variant in variants:
        if variant.cause:
            by_cause.setdefault(variant.cause.kind, variant)
    named = list(by_cause.values())[: 1 + _MORE_CAUSES]
    others = list_some([_name_red(variant) for variant in red if variant not in named])
    text = " ".join(f"{variant.name}: {variant.summary}" for variant in named)
    return f"{text} Red too: {others}." if others else text


def _name_red(variant: VariantResult) -> str:
    has_size = variant.ratio and not variant.cause
    return f"{variant.name} ({_signed(variant.ratio or 1)})" if has_size else variant.name


def _summarise_green(variants: Sequence[VariantResult], verdict: Verdict, same_build: bool) -> str:
    start = f"{'Both' if len(variants) == 2 else f'All {len(variants)}'} variants {verdict}"
    gaps = [abs(variant.ratio - 1) for variant in variants if variant.ratio]
    if same_build and gaps:
        noise = f"their gaps of up to {max(gaps):.1%} are noise"
        return f"No change: both sides are the same build, and {noise}. {start}."
    if changes := list_changes(variants):
        return f"{start}: {changes}."
    is_flat = gaps and not any(map(_is_measurable, variants))
    return f"{start}, with no measurable change." if is_flat else f"{start}."


def list_changes(variants: Sequence[VariantResult]) -> str:
    """Name the changes that a green verdict would hide, largest first: "FP8 is 7.0% faster"."""
    sizes = [(v.ratio - 1, v) for v in variants if v.ratio and _is_measurable(v)]
    return list_some(
        [
            f"{variant.name} is {abs(size):.1%} {name_change(size > 0, variant.candidate.unit)}"
            for size, variant in sorted(sizes, key=lambda pair: -abs(pair[0]))
            # One interval in ten leaves no change out by chance.
            if abs(size) > (variant.tolerance or 0) / 2
        ]
    )


def _is_measurable(variant: VariantResult) -> bool:
    low, high = variant.interval or (1, 1)
    return not low <= 1 <= high
