"""GATE_HOME, and the runs in it."""

from __future__ import annotations

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from platformdirs import user_state_path

from gate.core.enums import Verdict
from gate.core.errors import GateError, input_error
from gate.core.records import Result, VariantResult
from gate.core.rundir import RunFolder, load, load_if_present, save
from gate.verdict.samples import learn_noise

_STAMP = "%Y%m%d-%H%M%S"
_STAMP_LENGTH = len("20260101-000000-")
_SUFFIX_LENGTH = len("-1a2b3c")


@dataclass(frozen=True)
class Home:
    path: Path

    @property
    def runs(self) -> Path:
        return self.path / "runs"

    @property
    def cache(self) -> Path:
        return self.path / "cache"

    @property
    def sources(self) -> Path:
        return self.cache / "sources"

    @property
    def libraries(self) -> Path:
        return self.path / "libraries"

    @property
    def pins(self) -> Path:
        """An empty file for each library that was ever accepted, whichever gate.yaml did it."""
        return self.path / "pins"

    def folder(self, run: str) -> RunFolder:
        return RunFolder(self.runs / run)

    def run_ids(self, workload: str | None = None) -> list[str]:
        """Oldest first."""
        names = os.listdir(self.runs) if self.runs.is_dir() else []  # noqa: PTH208  # far quicker
        return sorted(
            name for name in names if name[:8].isdecimal() and workload in (None, workload_of(name))
        )

    def find(self, reference: str) -> RunFolder:
        """By id, by a part of one, by path, or `last`."""
        ids = self.run_ids()
        if reference in ids:
            return self.folder(reference)
        if any(Path(reference, name).is_file() for name in ("plan.json", "result.json")):
            return RunFolder(Path(reference).absolute())
        found = ids[-1:] if reference == "last" else [run for run in ids if reference in run]
        if len(found) == 1:
            return self.folder(found[0])
        if found:
            raise input_error(
                "run", f"{len(found)} runs match `{reference}`", f"name one: {found[-1]}"
            )
        cause = f"no run matches `{reference}`" if ids else "there are no runs yet"
        raise input_error(
            "run", f"{cause} in {self.runs}", "`gate status` lists them; check GATE_HOME"
        )


def gate_home() -> Home:
    path = os.environ.get("GATE_HOME") or user_state_path("gate")
    return Home(Path(path).expanduser().absolute())


def new_run_id(workload: str, created: float) -> str:
    """Ids sort by time, also within a second."""
    stamp = time.strftime(_STAMP, time.gmtime(created))
    return f"{stamp}-{workload}-{int(created % 1 * 256):02x}{secrets.token_hex(2)}"


def workload_of(run: str) -> str:
    return run[_STAMP_LENGTH:-_SUFFIX_LENGTH]


# The results of past runs.

SET_ASIDE_FILE = "set-aside.json"


@dataclass(frozen=True)
class SetAside:
    reason: str


def mark_set_aside(folder: RunFolder, reason: str | None) -> None:
    """Such a run teaches no noise and raises no alert. None takes it back."""
    if reason is None:
        (folder.path / SET_ASIDE_FILE).unlink(missing_ok=True)
    else:
        save(folder.path / SET_ASIDE_FILE, SetAside(reason))


def set_aside_reason(folder: RunFolder) -> str | None:
    record = load_if_present(folder.path / SET_ASIDE_FILE, SetAside)
    return record.reason if record else None


def newest_results(home: Home, workload: str) -> Iterator[Result]:
    """Newest first, without the runs that are set aside or damaged."""
    for run in reversed(home.run_ids(workload)):
        with suppress(GateError):
            folder = home.folder(run)
            result = folder.result()
            if result and set_aside_reason(folder) is None:
                yield result


# The noise between launches, from earlier runs of the same thing on the same cluster.

_RUNS_SEARCHED = 200
_RUNS_USED = 40


def learn_noise_from_runs(
    home: Home, workload: str, fingerprint: str, prior: float | None
) -> dict[str, float]:
    """By variant, for those with history enough."""
    recent = islice(newest_results(home, workload), _RUNS_SEARCHED)
    alike = [r for r in recent if r.fingerprint == fingerprint and not r.bisection][:_RUNS_USED]
    by_variant: dict[str, list[tuple[Result, VariantResult]]] = {}
    for result in reversed(alike):
        for variant in result.variants:
            by_variant.setdefault(variant.name, []).append((result, variant))
    learnt = {name: _learnt(runs, prior) for name, runs in by_variant.items()}
    return {name: noise for name, noise in learnt.items() if noise is not None}


def _learnt(runs: list[tuple[Result, VariantResult]], prior: float | None) -> float | None:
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


# The accepted build of a workload on a cluster: a small file beside gate.yaml, to be committed.


@dataclass(frozen=True)
class Accepted:
    workload: str
    cluster: str
    build: tuple[str, ...]  # pinned: a library by its hash, an image by its digest
    label: str
    run: str
    reason: str
    accepted: str  # an ISO date
    by: str


def _accepted_folder(root: Path) -> Path:
    return root / "baselines" / "accepted"


def accepted_file(root: Path, workload: str, cluster: str) -> Path:
    return _accepted_folder(root) / cluster / f"{workload}.json"


def load_accepted(root: Path, workload: str, cluster: str) -> Accepted | None:
    return load_if_present(accepted_file(root, workload, cluster), Accepted)


def load_all_accepted(root: Path) -> list[Accepted]:
    return [load(file, Accepted) for file in sorted(_accepted_folder(root).glob("*/*.json"))]


def store_accepted(root: Path, accepted: Accepted) -> Path:
    file = accepted_file(root, accepted.workload, accepted.cluster)
    file.parent.mkdir(parents=True, exist_ok=True)
    save(file, accepted)
    return file


# When runs were accepted. The baselines themselves lie beside gate.yaml, which history lacks.


def _accepted_runs_folder(home: Home) -> Path:
    return home.path / "accepted-runs"


def mark_accepted(home: Home, run: str) -> None:
    _accepted_runs_folder(home).mkdir(parents=True, exist_ok=True)
    (_accepted_runs_folder(home) / run).touch()


def acceptance_times(home: Home) -> dict[str, float]:
    return {file.name: file.stat().st_mtime for file in _accepted_runs_folder(home).glob("*")}
