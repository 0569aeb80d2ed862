"""The words that open a red message: what broke, since which build, why, and how to go on."""

from gate.core.enums import CauseKind, Verdict
from gate.core.onset import JudgedBuild, Onset
from gate.core.plan import UNNAMED
from gate.core.records import Result, VariantResult
from gate.verdict.metrics import plural
from gate.verdict.onset import SLOWDOWN, red_variants, symptom_of
from gate.verdict.wording import name_change

_LINES_IN_A_MESSAGE = 2  # of the explanation
_MOST_NAMES = 3
_SYMPTOMS = {
    CauseKind.CRASH: "crashes",
    CauseKind.OUT_OF_MEMORY: "crashes, out of memory",
    CauseKind.HANG: "hangs",
    CauseKind.COLLECTIVE_TIMEOUT: "hangs until a collective times out",
    CauseKind.NAN_LOSS: "gives a loss that is not finite",
    CauseKind.STOPPED_EARLY: "stops early",
    CauseKind.NO_RESULTS: "gives no results",
    CauseKind.SOCKETS: "falls back on sockets",
    CauseKind.LOSS_DIVERGED: "trains to another loss",
    CauseKind.TEST_FAILURE: "fails tests",
    CauseKind.TESTS_GONE: "has lost tests",
    CauseKind.NODE_FAILURE: "breaks nodes",
}


def is_red(result: Result) -> bool:
    """Tell whether a run blames its candidate. A bisect or a sweep has its own answer."""
    return result.verdict == Verdict.REGRESSION and not result.is_search


def state_age(result: Result) -> str | None:
    """Return `new tonight` or `since DATE`, of what the headline names."""
    return next((_age(onset) for onset in result.onsets), None)


def _age(onset: Onset) -> str:
    return "new tonight" if onset.new else f"since {onset.since}"


def state_symptom(result: Result) -> str | None:
    """Return what is wrong, as in `llama BF16 is 5.7% slower`. What is new comes first."""
    red = red_variants(result) if is_red(result) else []
    if not red:
        return None
    leading = next((name for onset in result.onsets for name in onset.variants), None)
    worst = next((variant for variant in red if variant.name == leading), red[0])
    more = f" (and {plural(len(red) - 1, 'more red variant')})" if len(red) > 1 else ""
    subject = result.workload if worst.name == UNNAMED else f"{result.workload} {worst.name}"
    return f"{subject} {_symptom(worst)}{more}"


def _symptom(variant: VariantResult) -> str:
    if variant.cause:
        return _SYMPTOMS.get(variant.cause.kind, "fails")
    word = name_change(False, variant.candidate.unit)
    return f"is {1 - variant.ratio:.1%} {word}" if variant.ratio else f"is {word}"


def onset_lines(result: Result) -> list[str]:
    """Name the first bad and last good builds of each onset, and what lies between them."""
    lines = []
    for onset in result.onsets[:_MOST_NAMES]:
        whose = f"{_list(onset.variants)}, {_age(onset)}: " if len(result.onsets) > 1 else ""
        link = f" Commits: {onset.commits_url}" if onset.commits_url else ""
        lines.append(f"{whose}{_bounds(onset)}{link}")
        if onset.also_changed:
            lines.append(f"The {' and the '.join(onset.also_changed)} changed between them too.")
        if onset.between:
            count = plural(len(onset.between), "build")
            command = f" Bisect: {onset.bisect}" if onset.bisect else ""
            lines.append(f"No verdict on {count} in between: {_list(onset.between)}.{command}")
    if rest := [name for onset in result.onsets[_MOST_NAMES:] for name in onset.variants]:
        lines.append(f"Red too, from other builds on: {_list(tuple(rest))}.")
    return lines


def _bounds(onset: Onset) -> str:
    good, bad = onset.last_good, onset.first_bad
    if good.identity == bad.identity:
        return f"The same build, {_name(bad)}, was good on {good.date}, so look beyond the build."
    old, new = _name(good), _name(bad)
    if old == new:  # a path that each build overwrites
        old, new = f"{old} of {good.date or 'the baseline'}", f"{new} of {bad.date}"
    return f"First bad build {new}; last good {old}{'' if good.date else ', the baseline'}."


def _name(build: JudgedBuild) -> str:
    name = build.name or build.label
    return f"{name} ({build.commit})" if build.commit else name


def _list(names: tuple[str, ...]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more


def _explanation_lines(result: Result, brief: bool) -> list[str]:
    """Return what stands out in the evidence, most likely first, or else that nothing does."""
    found = result.explanation
    if found and brief:
        return [each.summary for each in found[:_LINES_IN_A_MESSAGE]]
    if found or not is_red(result):
        return [f"Explanation ({each.kind.replace('_', ' ')}): {each.summary}" for each in found]
    if any(symptom_of(variant) == SLOWDOWN for variant in result.variants):
        return ["No cause found: nothing in the evidence stands out."]
    return ["No cause found beyond the failure itself."]


def triage_lines(result: Result, brief: bool = False) -> list[str]:
    """Return all that follows a run's title. A message has the explanation in `brief`."""
    reproduce = [f"Reproduce: gate reproduce {result.run}"] if is_red(result) else []
    return [*onset_lines(result), *_explanation_lines(result, brief), *reproduce]
