"""What earlier runs teach a new one: how its launches vary, and which side goes first."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from gate.core.enums import Side, Verdict
from gate.core.errors import GateError
from gate.core.plan import Build, PastLaunches, Plan
from gate.core.records import Result, VariantResult
from gate.store.home import Home, newest_results
from gate.verdict.samples import learn_noise

_RUNS_SEARCHED, _RUNS_USED = 200, 40
_DAMAGED_NAMED = 3  # `gate history` names them all

_Runs = list[tuple[Result, VariantResult]]  # of one variant, oldest first


def learn_from_earlier_runs(plan: Plan, home: Home) -> Plan:
    """Return the plan with the noise and the history of its series in its rules."""
    damage: list[str] = []
    recent = islice(newest_results(home, plan.workload, damage), _RUNS_SEARCHED)
    alike = [r for r in recent if r.fingerprint == plan.fingerprint and r.is_comparable]
    noises = {
        name: _estimate_noise(runs, plan.rules.default_noise)
        for name, runs in _by_variant(alike).items()
    }
    against_baseline = _by_variant(_against(plan.builds[0], alike)) if plan.builds else {}
    rules = replace(
        plan.rules,
        noise={name: noise for name, noise in noises.items() if noise is not None},
        history={name: _past_launches(runs) for name, runs in against_baseline.items()},
    )
    notes = (*plan.notes, *damage[:_DAMAGED_NAMED])
    return alternate_first_side(replace(plan, rules=rules, notes=notes), home)


def alternate_first_side(plan: Plan, home: Home) -> Plan:
    """Return the plan with the other side first than in the workload's last run.

    The last run of its own series decides, if there is one: two series that take turns would
    otherwise each keep their side for ever. A search starts with its baseline.
    """
    last = None
    for earlier in () if plan.is_search else _newest_plans(home, plan.workload):
        if earlier.fingerprint == plan.fingerprint:
            last = earlier
            break
        last = last or earlier
    first = last.rules.first.other if last else Side.BASELINE
    return replace(plan, rules=replace(plan.rules, first=first))


def _newest_plans(home: Home, workload: str) -> Iterator[Plan]:
    for run in islice(reversed(home.run_ids(workload)), _RUNS_SEARCHED):
        with suppress(OSError, GateError):
            if not ((plan := home.folder(run).plan()).is_search or plan.quick):
                yield plan


def _against(baseline: Build, results: list[Result]) -> list[Result]:
    """Return the runs with this baseline. A tag with no digest yet stands for its latest image."""
    known = [(result, result.baseline) for result in results if result.baseline]
    same = (b.identity for _, b in known if b.identity == baseline.with_digest(b.digest).identity)
    identity = next(same, None)
    return [result for result, build in known if build.identity == identity]


def _by_variant(newest_first: list[Result]) -> dict[str, _Runs]:
    runs: dict[str, _Runs] = {}
    for result in reversed(newest_first[:_RUNS_USED]):
        for variant in result.variants:
            scores = (*variant.baseline.scores, *variant.candidate.scores)
            if all(score and score > 0 for score in scores):  # any other is damaged
                runs.setdefault(variant.name, []).append((result, variant))
    return runs


def _past_launches(runs: _Runs) -> tuple[PastLaunches, ...]:
    return tuple(
        PastLaunches(variant.baseline.scores, variant.candidate.scores, variant.first)
        for _, variant in runs
        if variant.baseline.scores and variant.candidate.scores and not variant.cause
    )


def _estimate_noise(runs: _Runs, prior: float | None) -> float | None:
    groups = [side.scores for _, variant in runs for side in (variant.baseline, variant.candidate)]
    # A trial that was really slower or faster says nothing about the noise.
    ratios = [
        variant.candidate.scores[0] / variant.baseline.scores[0]
        for result, variant in runs
        if variant.baseline.scores
        and variant.candidate.scores
        and (result.same_build or result.schedule or variant.verdict == Verdict.PASS)
    ]
    return learn_noise(groups, prior, ratios=ratios)
