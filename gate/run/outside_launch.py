"""Reads one launch that ran elsewhere, from its logs, its metrics' files or its folder."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gate.config.metrics import check_metrics, own_metrics, variants_behind
from gate.config.site import Site
from gate.config.workload import Workload, find_workload, load_workload
from gate.core.errors import Finding, input_error
from gate.core.own_metrics import CUSTOM, MADENGINE, OWN_FORMATS, OwnMetric
from gate.core.plan import LaunchSettings
from gate.core.records import Reading
from gate.logs.formats import FORMATS
from gate.logs.formats.madengine import read_results
from gate.logs.metric_files import read_text
from gate.logs.reader import merge_readings, read_logs
from gate.plan.validate import raise_errors
from gate.verdict.own_figures import Gap, Outputs, gather_figures, result_files

_DATA_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv")
_LOG_SUFFIXES = (".log", ".out", ".err")


@dataclass(frozen=True)
class OutsideLaunch:
    settings: LaunchSettings  # with the format that was found, and the metrics that can be tried
    readings: dict[str, Reading]  # of each log
    outputs: Outputs

    @property
    def reading(self) -> Reading:
        return merge_readings(self.readings.values())

    def point_names(self) -> set[str]:
        points = self.reading.points
        if self.settings.log_format in OWN_FORMATS:
            points, _ = gather_figures(self.settings, (), self.readings.values(), self.outputs)
        return {point.name for point in points}


@dataclass(frozen=True)
class Parsed:
    reading: Reading
    findings: list[Finding]  # a metric that has no figure, or was not tried


def load_reading_rules(site: Site, reference: str) -> Workload:
    """Load a workload for what it says of its logs. It need not be fit to run here."""
    workload = load_workload(find_workload(reference, site.root), site.root)
    raise_errors([*workload.document.findings, *check_metrics(workload)])
    if workload.log_format not in FORMATS:
        cause = f"{workload.name} is a test suite, and its log has no figures"
        raise input_error("log-format", cause, "leave --workload out")
    return workload


def settings_for(workload: Workload | None, log_format: str | None = None) -> LaunchSettings:
    """Return how to read a launch. An empty format is to be worked out."""
    if workload and log_format in (None, workload.log_format):
        steps = workload.steps if workload.log_format == CUSTOM else None
        return LaunchSettings(workload.log_format, 1, steps, metrics=own_metrics(workload))
    if log_format == CUSTOM:
        cause = "the format `custom` needs a workload's `metrics`"
        raise input_error("log-format", cause, "name a workload that has them with --workload")
    return LaunchSettings(log_format or "", 1)


def parse_launch(
    paths: Sequence[Path], settings: LaunchSettings, workload: Workload | None = None
) -> Parsed:
    """Read a launch's steps or figures, and say which of its metrics have none."""
    launch = read_launch(paths, settings)
    own = launch.settings
    if own.log_format not in OWN_FORMATS:
        return Parsed(launch.reading, [])
    wanted: list[str] = []
    if workload and own.log_format == workload.log_format == MADENGINE:
        variants = variants_behind(workload, launch.point_names()).values()
        if all(variant.point for variant in variants):
            wanted = list(dict.fromkeys(variant.point or "" for variant in variants))
    points, gaps = gather_figures(own, wanted, launch.readings.values(), launch.outputs)
    findings = [as_finding(", ".join(map(str, paths)), gap) for gap in gaps]
    untried = [describe_untried(metric) for metric in settings.metrics if metric not in own.metrics]
    findings += [Finding("metrics", cause, severity="notice") for cause in untried]
    return Parsed(replace(launch.reading, log_format=own.log_format, points=points), findings)


def as_finding(subject: str, gap: Gap) -> Finding:
    cause = f"the launch in {subject} {gap.message}"
    nearest = "".join(f"\n      | {line}" for line in gap.lines)
    fix = f"compare it with the nearest lines:{nearest}"
    return Finding("metrics", cause, fix if nearest else "")


def describe_untried(metric: OwnMetric) -> str:
    name, source = metric.name or "the model's CSV", metric.file or "a log"
    return f"{name} is left out: give {source}, or the launch's folder"


def read_launch(paths: Sequence[Path], settings: LaunchSettings) -> OutsideLaunch:
    """Read the parts of one launch, and refuse a text that is no log."""
    if not settings.log_format and any(map(_is_mads_table, paths)):
        settings = replace(settings, log_format=MADENGINE)
    is_own = settings.log_format in OWN_FORMATS
    outputs = _sort_paths(paths, settings) if is_own else Outputs(paths)
    metrics = tuple(metric for metric in settings.metrics if _can_try(metric, outputs))
    if settings.log_format == CUSTOM and not metrics:
        cause = f"no metric can be read from {', '.join(map(str, paths))}"
        raise input_error("metrics", cause, describe_untried(settings.metrics[0]))
    settings = replace(settings, metrics=metrics)
    readings = {
        str(log): read_logs([log], settings.log_format or None, settings.metrics)
        for log in outputs.logs
    }
    reading = merge_readings(readings.values())
    if not is_own and reading.log_format is None and reading.failure is None:
        cause = f"nothing in {', '.join(map(str, paths))} is a step, a figure or a failure"
        kinds = ", ".join(name for name in FORMATS if name != CUSTOM)
        fix = f"give a log of one of these kinds: {kinds}; or --workload, with its own `metrics`"
        raise input_error("log", cause, fix)
    log_format = settings.log_format or reading.log_format or ""
    return OutsideLaunch(replace(settings, log_format=log_format), readings, outputs)


def _can_try(metric: OwnMetric, outputs: Outputs) -> bool:
    return metric.file in outputs.files if metric.file else bool(outputs.logs or not metric.pattern)


def _is_mads_table(path: Path) -> bool:
    with suppress(ValueError):
        return path.suffix.lower() == ".csv" and read_results(read_text(path)) is not None
    return False


def _sort_paths(paths: Sequence[Path], settings: LaunchSettings) -> Outputs:
    """Tell logs from metrics' files. A folder is searched for both."""
    names = result_files(settings)
    logs: list[Path] = []
    files: dict[str, list[Path]] = {}
    for path in paths:
        if not path.exists():
            raise input_error("unreadable-log", f"cannot read {path}: there is no such file")
        if path.is_dir():
            logs += sorted(
                x for x in path.iterdir() if x.suffix in _LOG_SUFFIXES or x.name == "log"
            )
            for name in names:
                files.setdefault(name, []).extend(sorted(filter(Path.is_file, path.rglob(name))))
        elif meant := _names_for(path, names, settings):
            for name in meant:
                files.setdefault(name, []).append(path)
        else:
            logs.append(path)
    return Outputs(logs, files)


def _names_for(file: Path, names: Sequence[str], settings: LaunchSettings) -> list[str]:
    """Return the metrics' files that this one stands for: by its name, or else by its kind."""
    suffix = file.suffix.lower()
    named = [name for name in names if file.match(Path(name).name)]
    has_no_log = settings.log_format == CUSTOM and not any(m.pattern for m in settings.metrics)
    if named or not (suffix in _DATA_SUFFIXES or (has_no_log and suffix not in _LOG_SUFFIXES)):
        return named
    return [name for name in names if Path(name).suffix.lower() == suffix] or list(names)
