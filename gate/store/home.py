"""GATE_HOME, its runs and their results, and the accepted baselines."""

import os
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_state_path

from gate.core.errors import GateError, input_error
from gate.core.files import write_bytes
from gate.core.records import Result
from gate.core.rundir import RunFolder, load, load_if_present, save
from gate.core.team import share
from gate.store.accounts import current_account, is_own, read_owner

_STAMP = "%Y%m%d-%H%M%S"
_STAMP_LENGTH = len("20260101-000000-")
_SUFFIX_LENGTH = len("-1a2b3c")
_SET_ASIDE_FILE = "set-aside.json"


@dataclass(frozen=True)
class Home:
    """The paths in GATE_HOME."""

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
        """Return the folder with an empty file for each library that any gate.yaml accepted."""
        return self.path / "pins"

    @property
    def accepted_runs(self) -> Path:
        return self.path / "accepted-runs"

    @property
    def baseline_changes(self) -> Path:
        return self.path / "baseline-changes"

    def share_folders(self) -> None:
        """Open to the team the common folders that this account made before it shared the home."""
        caches = (self.cache, self.sources, self.cache / "images", self.cache / "recipes")
        local = (self.path / "local-cluster", self.path / "scratch")
        for folder in (self.runs, self.libraries, self.accepted_runs, *caches, *local):
            share(folder, below=False)
        # All of the team needs every file in these.
        records = (self.pins, self.baseline_changes, self.path / "imported")
        for folder in (*records, self.path / "schedules"):
            share(folder)

    def folder(self, run: str) -> RunFolder:
        return RunFolder(self.path.joinpath("runs", run))

    def run_ids(self, workload: str | None = None) -> list[str]:
        """List the runs, oldest first."""
        names = os.listdir(self.runs) if self.runs.is_dir() else []  # noqa: PTH208  # far quicker
        return sorted(
            name for name in names if name[:8].isdecimal() and workload in (None, workload_of(name))
        )

    def find(self, reference: str, *, own: bool = False) -> RunFolder:
        """Find a run by its id, a part of it, its path, or `last`: with `own`, this account's."""
        if not reference.strip():  # an unset variable, which would be a part of every id
            raise input_error("run", "the run's name is empty", "`gate status` lists the runs")
        ids = self.run_ids()
        if reference in ids:
            return self.folder(reference)
        if any(Path(reference, name).is_file() for name in ("plan.json", "result.json")):
            return RunFolder(Path(reference).absolute())
        if reference == "last" and own and ids:
            return self._find_own_last(ids)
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

    def _find_own_last(self, ids: list[str]) -> RunFolder:
        if own := next(filter(is_own, map(self.folder, reversed(ids))), None):
            return own
        cause = (
            f"here `last` is your own newest run, and {current_account()} has none in {self.runs}; "
            f"the newest is {ids[-1]}, by {read_owner(self.folder(ids[-1]))}"
        )
        raise input_error("run", cause, "if you mean that run, name it by its id")


def gate_home() -> Home:
    """Return $GATE_HOME, or else the user's state folder."""
    path = os.environ.get("GATE_HOME") or user_state_path("gate")
    return Home(Path(path).expanduser().absolute())


def new_run_id(workload: str, created: float) -> str:
    """Make up an id. Ids sort by time, also within a second."""
    stamp = time.strftime(_STAMP, time.gmtime(created))
    return f"{stamp}-{workload}-{int(created % 1 * 256):02x}{secrets.token_hex(2)}"


def workload_of(run: str) -> str:
    """Return the workload's name within a run's id."""
    return run[_STAMP_LENGTH:-_SUFFIX_LENGTH]


# Past results


@dataclass(frozen=True)
class _SetAside:
    reason: str


def mark_set_aside(folder: RunFolder, reason: str | None) -> None:
    """Make alerts, slow-node detection and the noise estimate ignore a run. None undoes it."""
    if reason is None:
        (folder.path / _SET_ASIDE_FILE).unlink(missing_ok=True)
    else:
        save(folder.path / _SET_ASIDE_FILE, _SetAside(reason))


def set_aside_reason(folder: RunFolder) -> str | None:
    """Return why a run is set aside, or None if it is not."""
    record = load_if_present(folder.path / _SET_ASIDE_FILE, _SetAside)
    return record.reason if record else None


def newest_results(home: Home, workload: str, damage: list[str] | None = None) -> Iterator[Result]:
    """Yield a workload's results, newest first, except those set aside.

    One that cannot be read is left out too, and named in `damage`.
    """
    for run in reversed(home.run_ids(workload)):
        try:
            folder = home.folder(run)
            result = folder.result()
            if result and set_aside_reason(folder) is None:
                yield result
        except (GateError, OSError) as error:
            if damage is not None:
                damage.append(f"The earlier run {run} is left out: {error}")


# Accepted baselines


@dataclass(frozen=True)
class Accepted:
    """A workload's baseline on a cluster: a small file beside gate.yaml, to be committed."""

    workload: str
    cluster: str
    build: tuple[str, ...]  # pinned: a library by its hash, an image by its digest
    label: str
    run: str
    reason: str
    accepted: str  # an ISO date
    by: str
    workload_image: str | None = None  # as in Build
    # As in BuildSummary.
    name: str | None = None
    library_version: str | None = None
    commit: str | None = None
    given: str | None = None


def _accepted_folder(root: Path) -> Path:
    return root / "baselines" / "accepted"


def accepted_file(root: Path, workload: str, cluster: str) -> Path:
    return _accepted_folder(root) / cluster / f"{workload}.json"


def load_accepted(root: Path, workload: str, cluster: str) -> Accepted | None:
    return load_if_present(accepted_file(root, workload, cluster), Accepted)


def load_all_accepted(root: Path) -> list[Accepted]:
    files = sorted(_accepted_folder(root).glob("*/*.json"))
    return [load(file, Accepted, strict=True) for file in files]


def store_accepted(root: Path, accepted: Accepted) -> Path:
    """Write a baseline's file, and return its path. A team's `root` shares it with the team."""
    file = accepted_file(root, accepted.workload, accepted.cluster)
    file.parent.mkdir(parents=True, exist_ok=True)
    save(file, accepted)
    share(file, root)
    return file


def pin_library(home: Home, name: str) -> None:
    """Keep a library from being pruned."""
    if not (home.pins / name).exists():
        home.pins.mkdir(parents=True, exist_ok=True)
        write_bytes(home.pins / name, b"")


def mark_accepted(home: Home, run: str, when: float | None) -> None:
    """Note when a run was accepted, for the history, which does not read gate.yaml's folder.

    None takes the note back.
    """
    mark = home.accepted_runs / run
    if when is None:
        mark.unlink(missing_ok=True)
        return
    home.accepted_runs.mkdir(parents=True, exist_ok=True)
    write_bytes(mark, b"")  # anew, since only a file's owner may set its time
    os.utime(mark, (when, when))


def acceptance_times(home: Home) -> dict[str, float]:
    """Return when each accepted run was accepted, by its id."""
    return {file.name: file.stat().st_mtime for file in home.accepted_runs.glob("[!.]*")}
