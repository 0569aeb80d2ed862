"""`gate compare`: judges logs that were made elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gate.config.metrics import variants_behind
from gate.config.workload import Workload
from gate.core.enums import CauseKind, Fault, Side, Verdict, overall
from gate.core.errors import InputError, input_error
from gate.core.own_metrics import CUSTOM, MADENGINE, OWN_FORMATS
from gate.core.plan import UNNAMED, LaunchSettings, Recipe, Rules, Variant
from gate.core.records import Cause, Launch, Reading, VariantResult
from gate.run.outside_launch import (
    OutsideLaunch,
    as_finding,
    describe_untried,
    read_launch,
    settings_for,
)
from gate.verdict.blame import attribute, valid_launches
from gate.verdict.launch_check import check_logs
from gate.verdict.metrics import measured, sentence, step_costs
from gate.verdict.own_figures import Gap
from gate.verdict.shortfalls import hold_against_baseline, missing_output
from gate.verdict.variants import Criteria, judge_recipe, with_cause


@dataclass(frozen=True)
class Compared:
    verdict: Verdict
    cause: Cause | None
    variants: tuple[VariantResult, ...]
    warnings: tuple[str, ...]


def compare_logs(
    baseline: Sequence[Path],
    candidate: Sequence[Path],
    tolerance: float | None,
    rules: Rules,
    workload: Workload | None = None,
) -> Compared:
    """Judge the logs as a run would, with each file or folder as one launch.

    The workload's tolerance and noise hold where none is given.
    """
    logs = [(Side.BASELINE, path) for path in baseline]
    logs += [(Side.CANDIDATE, path) for path in candidate]
    stated = settings_for(workload)
    outside = [_read_launch(path, stated) for _, path in logs]
    settings, readings = _common_settings(outside), [each.reading for each in outside]
    recipe = Recipe(UNNAMED, (), _variants(settings, tolerance, workload, outside))
    if workload:
        noise, loss = rules.default_noise or workload.noise, workload.loss_tolerance
        rules = replace(rules, default_noise=noise, loss_tolerance=rules.loss_tolerance or loss)
    launches = [
        check_logs(_as_launch(side, x.reading), x.readings, settings, recipe, None, None, x.outputs)
        for (side, _), x in zip(logs, outside, strict=True)
    ]
    if settings.log_format in OWN_FORMATS:
        _require_figures(launches, logs[0][1])
    launches = [_check_end(*each, launches) for each in zip(launches, readings, strict=True)]
    launches = hold_against_baseline(launches)
    launches = [_name_log(launch, path) for launch, (_, path) in zip(launches, logs, strict=True)]
    variants = judge_recipe(Criteria(settings.log_format, rules), recipe, launches)
    variants = [_withhold_green(variant, launches) for variant in variants]
    if (failure := launches[0].failure) and not valid_launches(launches, Side.BASELINE):
        # A run would launch the baseline again. Here no further launch will come.
        cause = replace(failure, message=f"the baseline {failure.message}")
        variants = [with_cause(variant, Verdict.ERROR, cause) for variant in variants]
    verdict = overall(variant.verdict for variant in variants)
    deciding = next(variant.cause for variant in variants if variant.verdict == verdict)
    warnings = _warn_of_extra_points(launches) + [w for each in variants for w in each.warnings]
    untried = [describe_untried(m) for m in stated.metrics if m not in settings.metrics]
    warnings = untried + _warn_of_left_out(launches) + warnings
    return Compared(verdict, deciding, tuple(variants), tuple(dict.fromkeys(warnings)))


def _read_launch(path: Path, settings: LaunchSettings) -> OutsideLaunch:
    launch = read_launch([path], settings)
    reading, is_own = launch.reading, launch.settings.log_format in OWN_FORMATS
    if not (is_own or reading.failure or step_costs(reading.steps) or reading.points):
        raise input_error("log", f"{path} has no step times and no figures")
    if len(launch.readings) == 1:  # a lone log is no node's
        return replace(launch, readings={"": reading})
    return launch


def _common_settings(launches: Sequence[OutsideLaunch]) -> LaunchSettings:
    """Return the format, and the metrics that can be tried on every launch."""
    first = launches[0].settings
    metrics = tuple(m for m in first.metrics if all(m in x.settings.metrics for x in launches))
    if first.log_format == CUSTOM and not metrics:
        fix = "give a log for each launch, or a metric's file for each, or a folder for each"
        raise input_error("metrics", "no metric can be read from all of these", fix)
    return replace(first, log_format=_common_format(launches), metrics=metrics)


def _variants(
    settings: LaunchSettings,
    tolerance: float | None,
    workload: Workload | None,
    launches: Sequence[OutsideLaunch],
) -> tuple[Variant, ...]:
    """Return what a run would score. Where the logs may be of several, the strictest holds."""
    if not workload:
        return (Variant(UNNAMED, tolerance or Workload.tolerance),)
    given = {name for launch in launches for name in launch.point_names()}
    if settings.log_format == CUSTOM:
        given = {metric.name for metric in settings.metrics}
    by_point: dict[str | None, list[Variant]] = {}
    for name, each in variants_behind(workload, given).items():
        if each.point in (None, *given) or settings.log_format == MADENGINE:
            own = Variant(name, tolerance or each.tolerance or workload.tolerance, each.point)
            by_point.setdefault(each.point, []).append(own)
    if not by_point and settings.log_format == CUSTOM:
        cause = f"no variant of {workload.name} scores {', '.join(sorted(given))}"
        raise input_error("metrics", cause, "give each launch's folder")
    if None in by_point or not by_point:
        tolerances = (variant.tolerance for variant in by_point.get(None, ()))
        return (Variant(UNNAMED, min(tolerances, default=tolerance or workload.tolerance)),)
    return tuple(
        Variant(point or "", min(x.tolerance for x in alike), point) if alike[1:] else alike[0]
        for point, alike in by_point.items()
    )


def _require_figures(launches: Sequence[Launch], path: Path) -> None:
    """Refuse logs that all lack a figure: then the workload is wrong, and no build."""
    if (cause := launches[0].failure) and all(
        x.failed_with(CauseKind.NO_RESULTS) for x in launches
    ):
        raise InputError(as_finding(str(path), Gap(cause.message, cause.lines)))


def _common_format(launches: Sequence[OutsideLaunch]) -> str:
    """Return the logs' format, and refuse logs that cannot be of one workload."""
    formats = sorted({launch.settings.log_format for launch in launches} - {""})
    readings = [launch.reading for launch in launches]
    if len(formats) > 1:
        raise input_error("log", f"these logs are of different kinds: {', '.join(formats)}")
    whole = [measured(reading.points) for reading in readings if not reading.failure]
    names = [{point.name for point in points} for points in whole if points]
    if names and formats != [CUSTOM] and not set.intersection(*names):
        raise input_error("log", "these logs have no point in common", "compare the same sweep")
    return "".join(formats)


def _as_launch(side: Side, reading: Reading) -> Launch:
    """Return a launch that ended as its log says, which is all that is known of it."""
    launch = Launch(1, 0, UNNAMED, side, 1, started=0, ended=0)
    if not (failure := reading.failure):
        return launch
    if failure.kind.fault is Fault.BUILD:
        return replace(launch, exits={"": 1})
    message = f"ended with {failure.kind.replace('_', ' ')}"
    return replace(launch, stopped=Cause(failure.kind, message, lines=failure.lines))


def _check_end(launch: Launch, reading: Reading, launches: Sequence[Launch]) -> Launch:
    """Fail a log that stops early. In a run, the exit status or the workload would show that."""
    if not launch.counts:
        return launch
    # Bare rows of a table, with no header, need no footer.
    if reading.points and not reading.complete and (reading.ranks or _is_serving(reading)):
        return replace(launch, failure=Cause(CauseKind.STOPPED_EARLY, "did not finish"))
    if launch.side == Side.CANDIDATE or (reading.complete and not _is_serving(reading)):
        return launch
    # A baseline's log that cannot show that it is whole must be as long as the candidate's too.
    causes = (cause for x in launches if x.counts for cause in missing_output(launch, [x]))
    return replace(launch, failure=next(causes, None))


def _is_serving(reading: Reading) -> bool:
    return reading.log_format == "serving"


def _name_log(launch: Launch, path: Path) -> Launch:
    if not (failure := launch.failure):
        return launch
    message = f"{failure.message} in {path}"
    return replace(launch, failure=replace(failure, message=message, node=None))


def _withhold_green(variant: VariantResult, launches: Sequence[Launch]) -> VariantResult:
    """Leave the verdict open while a log does not count: a run would repeat that launch."""
    failed = [f"the {x.side} {x.failure.message}" for x in launches if x.failure]
    if not failed or variant.verdict in (Verdict.REGRESSION, Verdict.ERROR):
        return variant
    summary = sentence(f"{failed[0]}; replace that log, or leave it out")
    more = variant.more_pairs or 1
    return replace(variant, verdict=Verdict.INCONCLUSIVE, summary=summary, more_pairs=more)


def _warn_of_left_out(launches: Sequence[Launch]) -> list[str]:
    """Name each log whose figures are not compared, with the reason and its first telling line."""
    causes = (attribute(f"the {x.side}", x.failure) for x in launches if x.failure)
    return [": ".join(("left out", cause.message, *cause.lines[:1])) for cause in causes]


def _warn_of_extra_points(launches: Sequence[Launch]) -> list[str]:
    names = [{point.name for point in measured(x.points)} for x in launches if x.counts]
    extra = ", ".join(sorted(set.union(*names) - set.intersection(*names))) if names else ""
    return [f"not in every log, and so not compared: {extra}"] if extra else []
