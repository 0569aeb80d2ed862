"""`gate rescore`: judges a run's saved logs again, unless some of them are lost or damaged."""

from dataclasses import replace
from pathlib import Path

from gate.config.site import Site
from gate.core.errors import InputError, input_error, storage_errors
from gate.core.records import Launch, Progress, Result
from gate.core.rundir import RunFolder, load_if_present, save
from gate.diagnosis.explain import explain_run
from gate.logs.formats import FORMATS
from gate.logs.reader import read_logs
from gate.verdict.launch_check import judge_launch
from gate.verdict.variants import RunState, load_run_state


def rescore_run(folder: RunFolder, site: Site) -> Result:
    """Judge a run's saved logs again, with today's readers and the site's present waivers."""
    name = folder.path.name
    if (stored := folder.result()) is None:
        raise input_error(
            "rescore", f"{name} has not ended", f"wait for it with `gate attach {name}`"
        )
    if folder.pruned_file.exists() or not folder.launches():
        raise input_error("rescore", f"{name} has no saved logs", "its result stands as it is")
    old = load_run_state(folder)
    cluster = site.clusters.get(old.plan.cluster)
    waivers = cluster.waivers if cluster and cluster.configured else old.plan.rules.waivers
    plan = replace(old.plan, rules=replace(old.plan.rules, waivers=waivers))
    state = RunState(plan, old.allocations, [])
    _require_all_attempts(folder, old, stored)
    _require_all_launches(folder, old)
    for launch in old.launches:
        _require_whole_files(folder, launch, old.launches)
        state.launches.append(_judge_again(folder, state, launch))
        _require_same_content(folder, launch, state.launches[-1])
    result = explain_run(folder, state)
    with storage_errors():
        for launch in state.launches:
            save(folder.launch_file(launch), launch)
        save(folder.result_file, result)
    return result


def _refusal(cause: str) -> InputError:
    return input_error("rescore", cause, "restore it; until then the result stands as it is")


def _require_all_attempts(folder: RunFolder, state: RunState, stored: Result) -> None:
    """Refuse a run that has lost an attempt's whole folder, or its record."""
    known = {allocation.attempt for allocation in state.allocations}
    last = max([*known, *(launch.attempt for launch in state.launches)])
    if lost := set(range(1, last + 1)) - known:
        raise _refusal(f"{folder.allocation_file(min(lost))} is missing")
    if stored.job_id and all(each.job_id != stored.job_id for each in state.allocations):
        raise _refusal(f"the attempt of job {stored.job_id} is missing from {folder.path}")


def _require_all_launches(folder: RunFolder, state: RunState) -> None:
    """Refuse a run that has lost a launch's whole folder, or its record."""
    for allocation in state.allocations:
        attempt = allocation.attempt
        numbers = {launch.number for launch in state.launches if launch.attempt == attempt}
        progress = load_if_present(folder.progress_file(attempt), Progress)
        # Only this file says how many there were. A job that ended before its loop began has none.
        if progress is None and (numbers or not allocation.cause):
            raise _refusal(f"{folder.progress_file(attempt)} is missing")
        last = max([*numbers, len(progress.finished) if progress else 0])
        if lost := set(range(1, last + 1)) - numbers:
            raise _refusal(f"launch {min(lost)} is missing from {folder.attempt(attempt)}")


def _usual_logs(folder: RunFolder, launch: Launch, launches: list[Launch]) -> set[str]:
    """Name the logs that all other valid launches have. A node that prints nothing has none."""
    others = [x for x in launches if x.attempt == launch.attempt and x.counts and x is not launch]
    logs = (folder.log(launch, node).name for node in launch.exits if launch.counts and others)
    return {log for log in logs if all((folder.launch(x) / log).exists() for x in others)}


def _require_whole_files(folder: RunFolder, launch: Launch, launches: list[Launch]) -> None:
    """Refuse a launch with a file that is gone, or smaller than when it was judged."""
    sizes = launch.file_sizes or dict.fromkeys(sorted(_usual_logs(folder, launch, launches)), 0)
    for name, size in sizes.items():
        file = folder.launch(launch) / name
        if not file.is_file():
            raise _refusal(f"{file} is missing")
        if (left := file.stat().st_size) < size:
            raise _refusal(f"{file} is cut short: it has {left} of its {size} bytes")


def _changed_files(folder: RunFolder, launch: Launch) -> list[Path]:
    sums = folder.checksums(launch) if launch.checksums else {}
    return [folder.launch(launch) / n for n, was in launch.checksums.items() if sums.get(n) != was]


def _require_same_content(folder: RunFolder, old: Launch, new: Launch) -> None:
    """Refuse a launch whose files say less than they once did, unless only the readers changed."""
    changed = _changed_files(folder, old)
    if old.checksums and not changed:
        return
    for file in changed:
        if b"\0" in file.read_bytes():
            raise _refusal(f"{file} is damaged: it has changed, and holds NUL bytes")
    found = {proof.name for proof in old.proofs if proof.status != "not_found"}
    unproved = [str(p.node) for p in new.proofs if p.status == "not_found" and p.name in found]
    unsaid = old.failure and new.failure and old.failure.lines and not new.failure.lines
    lost_mishaps = old.mishaps.keys() - new.mishaps.keys()
    if unproved:
        suspects = [folder.evidence(old, unproved[0], "rccl"), folder.log(old, unproved[0])]
    elif len(new.tests) < len(old.tests):
        suspects = sorted(folder.output(old).rglob("*.xml")) or [folder.output(old) / "*.xml"]
    elif (
        len(new.steps) < len(old.steps)
        or len(new.points) < len(old.points)
        or unsaid
        or lost_mishaps
    ):
        suspects = [folder.log(old, node) for node in sorted(old.exits)] or [folder.launch(old)]
    else:
        return
    raise _refusal(f"{' or '.join(map(str, changed or suspects))} is missing, cut short or damaged")


def _judge_again(folder: RunFolder, state: RunState, launch: Launch) -> Launch:
    if launch.ended is None:
        return launch
    log_format, metrics = state.plan.launcher.log_format, state.plan.launcher.metrics
    allocation = next(a for a in state.allocations if a.attempt == launch.attempt)
    logs = {node: folder.log(launch, node) for node in allocation.nodes if log_format in FORMATS}
    readings = {
        node: read_logs([log], log_format, metrics) for node, log in logs.items() if log.exists()
    }
    judged = judge_launch(state.plan, folder, allocation, launch, readings, state.launches)
    return replace(judged, checksums=folder.checksums(judged))
