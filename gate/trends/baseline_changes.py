"""Replaces a baseline's file so that the change can be undone, and undoes it."""

import shlex
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gate.builds.spec import parse_spec
from gate.config.site import Site
from gate.core.enums import CauseKind
from gate.core.errors import GateError, InputError, input_error, storage_errors
from gate.core.rundir import DamagedRecord
from gate.core.team import explain_denial
from gate.store.accounts import current_account
from gate.store.baseline_log import ACCEPT, UNDO, BaselineChange, read_changes, record_change
from gate.store.home import (
    Accepted,
    Home,
    acceptance_times,
    accepted_file,
    load_accepted,
    load_all_accepted,
    mark_accepted,
    pin_library,
    store_accepted,
)


def replace_baseline(site: Site, home: Home, new: Accepted) -> Path:
    """Store a baseline, record what it replaces, and return the file to commit."""
    now, workload, cluster = time.time(), new.workload, new.cluster
    _require_open_folders(home, site.root, accepted_file(site.root, workload, cluster))
    marked = acceptance_times(home).get(new.run)
    try:
        old, is_known = load_accepted(site.root, workload, cluster), True
    except DamagedRecord:  # accepting is how such a file is mended
        old, is_known = None, False
    for spec in map(parse_spec, old.build if old else ()):
        if spec.library_hash:
            pin_library(home, spec.library_hash)
    change = BaselineChange(
        now, ACCEPT, workload, cluster, new.run, new.by, new.reason, old, new, marked, is_known
    )
    with _record_first(home, change, mark=now):
        return store_accepted(site.root, new)


@contextmanager
def _record_first(home: Home, change: BaselineChange, mark: float | None) -> Iterator[None]:
    """Record a change and mark its run before the baseline moves. Take both back if that fails."""
    marked = acceptance_times(home).get(change.run)
    with ExitStack() as rollback:
        rollback.callback(record_change(home, change).unlink)
        mark_accepted(home, change.run, mark)
        rollback.callback(mark_accepted, home, change.run, marked)
        yield
        rollback.pop_all()


def _require_open_folders(home: Home, root: Path, file: Path) -> None:
    """Raise GateError before anything changes, if another account's folder would stop it midway."""
    in_home = explain_denial(home.accepted_runs) or explain_denial(home.baseline_changes)
    if why := explain_denial(file.parent, root) or in_home:
        raise GateError(CauseKind.STORAGE, why)


def choose_accepted(site: Site, workload: str | None, cluster: str | None) -> Accepted:
    """Return the one accepted baseline that the names fit. Raise InputError if there is no one."""
    found = [
        each
        for each in load_all_accepted(site.root)
        if workload in (None, each.workload) and cluster in (None, each.cluster)
    ]
    if not found:
        where = (f" of {workload}" if workload else "") + (f" on {cluster}" if cluster else "")
        cause = f"there is nothing to undo: no build is accepted as a baseline{where}"
        raise input_error("baseline", cause, "`gate baseline` lists the baselines")
    if len(found) > 1:
        choices = (("undo", each.workload, "--cluster", each.cluster) for each in found)
        fix = " or ".join(f"`gate baseline {shlex.join(words)}`" for words in choices)
        raise input_error("baseline", f"{len(found)} baselines could be undone", f"name one: {fix}")
    return found[0]


def undo_acceptance(site: Site, home: Home, current: Accepted, reason: str) -> BaselineChange:
    """Put back the baseline that the current one replaced, and return that change."""
    workload, cluster, damage = current.workload, current.cluster, list[str]()
    acceptance = _find_acceptance(read_changes(home, damage), current)
    file = accepted_file(site.root, workload, cluster)
    if acceptance is None or not acceptance.knows_old:
        raise _unknown_predecessor(current, file, damage)
    _require_open_folders(home, site.root, file)
    earlier, by = acceptance.old, current_account()
    undo = BaselineChange(
        time.time(), UNDO, workload, cluster, current.run, by, reason, current, earlier
    )
    # With its earlier mark, the alerts that the acceptance had ended are current again.
    with storage_errors(), _record_first(home, undo, mark=acceptance.marked):
        if earlier:
            store_accepted(site.root, earlier)
        else:
            file.unlink()
    return undo


def _find_acceptance(changes: list[BaselineChange], current: Accepted) -> BaselineChange | None:
    """Return the change that wrote this very file, wherever git has taken it since.

    Several may have written the same: then it is the last that was not undone.
    """
    standing: list[BaselineChange] = []
    undone = None
    for change in changes:
        if change.action == ACCEPT and change.new == current:
            standing.append(change)
        elif change.action == UNDO and change.old == current and standing:
            undone = standing.pop()
    return standing[-1] if standing else undone


def _unknown_predecessor(current: Accepted, file: Path, damage: list[str]) -> InputError:
    why = "; ".join(damage) or (
        "its file was edited or replaced a damaged one, or comes from an earlier release or "
        "another GATE_HOME"
    )
    cause = (
        f"what {current.workload} had as its baseline before {current.label} is not known: {why}"
    )
    fix = f"accept the earlier run again, restore {file} from git, or remove it to go back to stock"
    return input_error("baseline", cause, fix)


def find_undo(
    home: Home, workload: str, cluster: str, build: tuple[str, ...]
) -> BaselineChange | None:
    """Return the change that took this build back as a baseline, unless it was accepted since."""
    for change in reversed(read_changes(home)):
        subject = change.old if change.action == UNDO else change.new
        is_here = (change.workload, change.cluster) == (workload, cluster)
        if is_here and subject and subject.build == build:
            return change if change.action == UNDO else None
    return None
