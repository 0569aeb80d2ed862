"""Light records of past runs. For thousands, `decode` and frozen dataclasses are too slow."""

from __future__ import annotations

import json
import math
import os
from dataclasses import dataclass, field
from typing import Any

from gate.model.errors import GateError
from gate.model.storage import FORMAT
from gate.records.home import Home
from gate.records.results import SET_ASIDE_FILE, set_aside_reason

_LAST_SECOND = 253402300800  # of the year 9999, beyond which no date can be printed


@dataclass
class Figures:
    tokens_per_s_per_gpu: float | None = None
    tflops_per_gpu: float | None = None
    step_seconds: float | None = None
    value: float | None = None
    unit: str | None = None
    launches: int = 0

    @property
    def speed(self) -> float | None:
        """Higher is better."""
        per_second = self.step_seconds and 1 / self.step_seconds
        return self.tokens_per_s_per_gpu or self.value or per_second or self.tflops_per_gpu


@dataclass
class PastVariant:
    name: str
    verdict: str
    ratio: float | None = None
    interval: tuple[float, ...] | None = None
    tolerance: float | None = None
    baseline: Figures = field(default_factory=Figures)
    candidate: Figures = field(default_factory=Figures)


@dataclass
class PastBuild:
    label: str
    identity: str  # empty where an imported line has no hash
    image: str | None = None
    digest: str | None = None


@dataclass
class PastRun:
    run: str
    workload: str
    cluster: str
    created: float  # epoch seconds
    verdict: str  # an imported run that nothing judged is `unjudged`
    summary: str = ""
    cause: str | None = None  # its kind
    fingerprint: str = ""
    schedule: str | None = None
    nodes: tuple[str, ...] = ()
    node_count: int = 0
    node_hours: float = 0
    baseline: PastBuild | None = None
    candidate: PastBuild | None = None
    variants: tuple[PastVariant, ...] = ()
    set_aside: str | None = None  # the reason
    imported: bool = False
    scaled_down: bool = False
    bisect: bool = False


def past_runs(home: Home, workload: str | None, warnings: list[str]) -> list[PastRun]:
    """The runs that have ended. One that cannot be read is named in `warnings`."""
    runs, root = [], str(home.runs)
    for run in home.run_ids(workload):
        path = f"{root}/{run}/result.json"
        try:
            # Making a Path for each run would take as long as reading it.
            with open(path, "rb", buffering=0) as file:  # noqa: PTH123
                data = json.loads(file.read().decode())
            aside = os.access(f"{root}/{run}/{SET_ASIDE_FILE}", os.F_OK)
            runs.append(_run(run, data, set_aside_reason(home.folder(run)) if aside else None))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except (OSError, GateError) as error:
            warnings.append(f"{run} is left out: {error}")
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            warnings.append(f"{run} is left out: {path} is damaged: {error}")
    return runs


def _run(run: str, data: dict[str, Any], set_aside: str | None) -> PastRun:
    if data["format"] > FORMAT:
        raise GateError("storage", f"it has format {data['format']}: upgrade the gate")
    created, nodes = float(data.get("created", 0)), tuple(map(str, data["nodes"]))
    if not 0 <= created < _LAST_SECOND:
        raise ValueError(f"{created} is not a time")
    cause, schedule = data.get("cause"), data.get("schedule")
    return PastRun(
        run=run,
        workload=str(data["workload"]),
        cluster=str(data["cluster"]),
        created=created,
        verdict=str(data["verdict"]),
        summary=str(data.get("summary", "")),
        cause=str(cause["kind"]) if cause else None,
        fingerprint=str(data.get("fingerprint", "")),
        schedule=str(schedule) if schedule else None,
        nodes=nodes,
        node_count=len(nodes),
        node_hours=_number(data.get("node_hours")) or 0,
        baseline=_build(data.get("baseline")),
        candidate=_build(data.get("candidate")),
        variants=tuple(map(_variant, data.get("variants", ()))),
        set_aside=set_aside,
        scaled_down=bool(data.get("scaled_down")),
        bisect=bool(data.get("bisection")),
    )


def _build(data: dict[str, Any] | None) -> PastBuild | None:
    if not data:
        return None
    label, identity = str(data["label"]), str(data["identity"])
    return PastBuild(label, identity, data.get("image"), data.get("digest"))


def _variant(data: dict[str, Any]) -> PastVariant:
    low, high = map(_number, data.get("interval") or (None, None))
    return PastVariant(
        str(data["name"]),
        str(data["verdict"]),
        _number(data.get("ratio")),
        None if low is None or high is None else (low, high),
        _number(data.get("tolerance")),
        _figures(data.get("baseline", {})),
        _figures(data.get("candidate", {})),
    )


def _figures(data: dict[str, Any]) -> Figures:
    return Figures(
        _number(data.get("tokens_per_s_per_gpu")),
        _number(data.get("tflops_per_gpu")),
        _number(data.get("step_seconds")),
        _number(data.get("value")),
        data.get("unit"),
        int(data.get("launches", 0)),
    )


def _number(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
