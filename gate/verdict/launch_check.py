"""From a launch's logs to a judged launch: it counts if it reached its end and its proofs hold.

`gate run` and `gate rescore` call `judge_launch`. `gate compare` has no plan and so no proofs, and
calls only its first half, `check_logs`. What takes both sides to judge is only recorded here, for
`verdict/shortfalls.py` and `verdict/mishaps.py`.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date

from gate.core.enums import CauseKind, Side
from gate.core.own_metrics import OWN_FORMATS
from gate.core.plan import DEFAULT_STEPS, LaunchSettings, Plan, Recipe
from gate.core.records import Allocation, Cause, Failure, Launch, Reading, Step
from gate.core.rundir import RunFolder
from gate.logs.base import grep_lines, last_lines
from gate.logs.causes import weigh
from gate.logs.failures import LOST_PEER, NATIVE_CRASH, UNREACHABLE, Weight
from gate.logs.formats import FORMATS
from gate.logs.quoting import describe_exit, quote, signal_name
from gate.logs.reader import merge_readings
from gate.verdict.metrics import measured, scored_names, step_costs
from gate.verdict.mishaps import FAILURE_WORDS, describe_cluster_fault, find_mishaps
from gate.verdict.own_figures import (
    Outputs,
    find_absent,
    find_result_files,
    gather_figures,
    shows_its_end,
)
from gate.verdict.proofs import LaunchEvidence, prove
from gate.verdict.suites import merge_reports, must_run, read_reports

_CLUSTERS_DOING = (CauseKind.NODE_FAILURE, CauseKind.PREEMPTED)
_CAUSES_OF_HANGS = (CauseKind.OUT_OF_MEMORY, CauseKind.NAN_LOSS)
# How a launch may end when a download fails.
_AFTER_DOWNLOADS = (CauseKind.CRASH, CauseKind.HANG, CauseKind.STOPPED_EARLY, CauseKind.NO_RESULTS)
_SEARCHED_LINES, _NEARBY_LINES, _QUOTED_LINES = 300, 12, 4
_LAST_SKIPPED = 3  # once fp16 has found its loss scale, it skips a step or two at a time


def judge_launch(
    plan: Plan,
    folder: RunFolder,
    allocation: Allocation,
    launch: Launch,
    readings: Mapping[str, Reading],
    before: Sequence[Launch],
) -> Launch:
    """Return the launch with its figures, its proofs and, if it does not count, its failure.

    `readings` are by node, and `before` are the run's earlier launches.
    """
    recipe = plan.recipe_named(launch.recipe)
    earlier = first_valid(launch, before)
    logs = (folder.log(launch, node) for node in allocation.nodes)
    files = find_result_files(plan.launcher, folder.output(launch))
    outputs = Outputs([log for log in logs if log.exists()], files)
    launch = replace(launch, proofs=(), mishaps={}, file_sizes=_file_sizes(folder, launch, outputs))
    if plan.launcher.log_format == "junit":
        launch = _check_tests(launch, folder, plan)
    else:
        launch = check_logs(launch, readings, plan.launcher, recipe, earlier, outputs=outputs)
    if launch.failure:
        failure = _failed_download(launch.failure, folder, launch, allocation.nodes)
        if failure and earlier and _got_past(failure, folder, earlier):
            failure = None
        failure = _quote_log(failure or launch.failure, folder, launch, allocation.nodes)
        return replace(launch, failure=failure)
    ranks = merge_readings(readings.values()).ranks
    earlier = earlier if launch.side == Side.BASELINE else None
    proofs = prove(LaunchEvidence(plan, recipe, folder, allocation, launch, ranks, earlier))
    launch = replace(launch, proofs=proofs)
    # A proof that is only not found can be waived later, so its pairs are worth measuring. A bisect
    # could not choose its next build from them.
    contradicted = any(proof.failed and proof.status == "contradicted" for proof in proofs)
    return replace(launch, failure=failed_proof(launch) if contradicted or plan.bisect else None)


def check_logs(
    launch: Launch,
    readings: Mapping[str, Reading],
    settings: LaunchSettings,
    recipe: Recipe,
    earlier: Launch | None,
    hinted_steps: int | None = DEFAULT_STEPS,
    outputs: Outputs | None = None,
) -> Launch:
    """Return the launch with its steps or points, and with a failure if it fell short of its end.

    Where neither the workload nor the log says where the end is, two things do: the `earlier`
    launch, and `hinted_steps`, which the command was given as GATE_STEPS and need not heed.
    """
    reading = merge_readings(readings.values())
    launch = replace(launch, steps=reading.steps, points=reading.points, failure=None)
    launch = replace(launch, memory=reading.memory)
    if settings.log_format in OWN_FORMATS:
        settings = replace(settings, steps=settings.steps or hinted_steps)
        return _check_own_figures(launch, readings, settings, recipe, earlier, outputs or Outputs())
    if has_steps(settings.log_format):
        shortfall = _missing_steps(settings, launch, reading, earlier, hinted_steps)
        shortfall = shortfall or _node_left_behind(launch, readings)
    else:
        shortfall = _missing_points(recipe, launch, reading, earlier)
    if shortfall or reading.spoiled:
        return replace(launch, failure=_find_cause(launch, readings, reading, shortfall or ""))
    return replace(launch, failure=_skipped_steps(launch), mishaps=find_mishaps(launch, readings))


def _check_own_figures(
    launch: Launch,
    readings: Mapping[str, Reading],
    settings: LaunchSettings,
    recipe: Recipe,
    earlier: Launch | None,
    outputs: Outputs,
) -> Launch:
    """Return the launch with the workload's own figures, or with a failure if one is lacking."""
    wanted = [variant.point for variant in recipe.variants if variant.point]
    points, gaps = gather_figures(settings, wanted, readings.values(), outputs)
    if earlier and not wanted:
        gaps += find_absent(scored_names(earlier.points), points)
    if launch.traced:
        gaps = []  # its files stay on the nodes, and it is never scored
    launch, ended_badly = replace(launch, points=points), _ended_badly(launch)
    if not gaps and (not ended_badly or shows_its_end(settings, points)):
        return replace(launch, mishaps=find_mishaps(launch, readings))
    message, nearest = gaps[0] if gaps else ("did not finish", ())
    cause = _find_cause(launch, readings, merge_readings(readings.values()), message)
    if cause.kind in (CauseKind.STOPPED_EARLY, CauseKind.NO_RESULTS) and not ended_badly:
        cause = Cause(CauseKind.NO_RESULTS, message, lines=nearest)
    return replace(launch, failure=cause)


def first_valid(launch: Launch, before: Sequence[Launch]) -> Launch | None:
    """Return the baseline's first valid launch of the same pairs, or else that of the own side.

    So the baseline is never held against the candidate, whichever went first.
    """
    alike = (x for x in before if (x.attempt, x.recipe) == (launch.attempt, launch.recipe))
    valid = [x for x in alike if x.counts and x.candidate in (0, launch.candidate)]  # 0: a sweep's
    return next((x for side in (Side.BASELINE, launch.side) for x in valid if x.side == side), None)


def has_steps(log_format: str) -> bool:
    """Tell whether this kind of log has training steps, and not points or tests."""
    return log_format in FORMATS and FORMATS[log_format].has_steps


def last_step(settings: LaunchSettings, reading: Reading) -> int | None:
    """Return the number of the step that ends the launch, if the plan or the log states it."""
    if settings.steps is None:
        return reading.final_step
    return FORMATS[settings.log_format].first_step + settings.steps - 1


def _file_sizes(folder: RunFolder, launch: Launch, outputs: Outputs) -> dict[str, int]:
    """Measure the files that a launch is judged from, so that `gate rescore` can miss them."""
    root = folder.launch(launch)
    results = (file for files in outputs.files.values() for file in files)
    files = sorted([*root.glob("*.log"), *results, *folder.output(launch).rglob("*.xml")])
    return {str(file.relative_to(root)): file.stat().st_size for file in files if file.is_file()}


def _check_tests(launch: Launch, folder: RunFolder, plan: Plan) -> Launch:
    """Return a suite's launch with its tests, or with a failure if it gave none."""
    try:
        reports = read_reports(folder.output(launch))
    except ValueError as error:
        shortfall = f"wrote results that cannot be read: {error}"
    else:
        tests, today = merge_reports(reports), date.fromtimestamp(plan.created)
        enabled = {test for test in tests if must_run(test, plan.rules.expectations, today)}
        if tests and not launch.stopped:
            # A suite exits badly whenever a test fails, so only a signal is a crash.
            signals = {node: code for node, code in launch.exits.items() if not 0 <= code < 128}
            return replace(
                launch,
                tests=tests,
                failure=None,
                mishaps=find_mishaps(replace(launch, exits=signals), {}),
                reports=tuple(name for name in reports if enabled & reports[name].keys()),
                times_reported=dict(
                    Counter(t for r in reports.values() for t in r if t in enabled)
                ),
            )
        shortfall = "did not finish" if launch.stopped else "wrote no test results to GATE_OUTPUT"
    return replace(launch, tests={}, failure=_find_cause(launch, {}, Reading(), shortfall))


def _skipped_steps(launch: Launch) -> Cause | None:
    """Return a cause if most of the launch's second half was skipped, or all of its last steps."""

    def is_skipped(step: Step, before: int) -> bool:
        return bool(step.skipped and (not step.loss or step.skipped >= step.step - before))

    skipped = list(map(is_skipped, launch.steps, [0, *(step.step for step in launch.steps)]))
    late = skipped[len(skipped) // 2 :]
    if 2 * sum(late) <= len(late) and sum(skipped[-_LAST_SKIPPED:]) < _LAST_SKIPPED:
        return None
    message = f"skipped {sum(skipped)} of its {len(skipped)} steps, and so did not train"
    return Cause(CauseKind.NAN_LOSS, message)


def _missing_steps(
    settings: LaunchSettings,
    launch: Launch,
    reading: Reading,
    earlier: Launch | None,
    hinted_steps: int | None,
) -> str | None:
    if not reading.steps:
        return f"printed no step in the {settings.log_format} format"
    reached = reading.steps[-1].step
    last = last_step(settings, reading)
    if last is None:
        count = len(reading.steps)
        unclean_exit = count != hinted_steps and _ended_badly(launch)
        failed_early = count < (hinted_steps or 0) and reading.failure is not None
        if unclean_exit or failed_early:
            return f"stopped at step {reached}"
        last = earlier.steps[-1].step if earlier else reached
    if reached < last:
        return f"stopped at step {reached} of {last}"
    if reading.failure and reached < (reading.final_step or 0):
        return f"stopped at step {reached} of {reading.final_step}"
    return None if step_costs(reading.steps) else "printed neither step times nor throughput"


def _node_left_behind(launch: Launch, readings: Mapping[str, Reading]) -> str | None:
    """Find a node that died while the others went on. One that ends with them may miss a line."""
    last = launch.steps[-1].step
    for node, reading in readings.items():
        if launch.exits.get(node) and reading.steps and reading.steps[-1].step < last - 1:
            return f"stopped at step {reading.steps[-1].step} of {last}"
    return None


def _ended_badly(launch: Launch) -> bool:
    return launch.stopped is not None or any(launch.exits.values())


def _missing_points(
    recipe: Recipe, launch: Launch, reading: Reading, earlier: Launch | None
) -> str | None:
    given = {point.name for point in measured(reading.points)}
    wanted = [variant.point for variant in recipe.variants if variant.point]
    if not wanted and earlier:
        wanted = scored_names(earlier.points)
    missing = [name for name in wanted if name not in given]
    for point in reading.points:
        if (point.name in wanted or not recipe.variants[0].point) and not measured([point]):
            return f"gave {point.value:.2f} {point.unit} for {point.name}"
    if missing:
        return f"gave no figure for {missing[0]} (it gave: {', '.join(sorted(given)) or 'none'})"
    if not given:
        return "printed no figures"
    unfinished = reading.failure or (_ended_badly(launch) and not reading.complete)
    return "did not finish" if unfinished else None


def _find_cause(
    launch: Launch, readings: Mapping[str, Reading], merged: Reading, shortfall: str
) -> Cause:
    """Say why a launch fell short: it was stopped, its log states a failure, or it exited badly."""
    crashed = next((node for node, status in launch.exits.items() if status), None)
    stated, stopped = merged.failure, launch.stopped
    if stated and stated.kind in _CLUSTERS_DOING:
        # It stands even where the gate then ended the launch, for the hang that came of it.
        node = _node_that_states(stated, readings, crashed)
        message = " and ".join(filter(None, (describe_cluster_fault(stated), shortfall)))
        return Cause(stated.kind, message, node, stated.lines)
    if stopped:
        # What a launch prints while it is being killed is no cause.
        explains_hang = (
            stopped.kind == CauseKind.HANG and stated and stated.kind in _CAUSES_OF_HANGS
        )
        if not explains_hang:
            return _add_telling_lines(stopped, stated)
    if stated:
        stated = _first_crash(stated, readings.get(crashed or ""))
        node = _node_that_states(stated, readings, crashed)
        # The job lives on, so a time limit in the log is the workload's own.
        kind = stated.kind if stated.kind in FAILURE_WORDS else CauseKind.CRASH
        name = signal_name(launch.exits.get(node or "", 0)) if kind == CauseKind.CRASH else None
        words = f"crashed with {name}" if name else FAILURE_WORDS[kind]
        message = " and ".join(filter(None, (words, shortfall)))
        if leaver := _first_to_leave(launch, readings, stated):
            return Cause(kind, f"{message}, after {leaver} had left with status 0", leaver)
        return Cause(kind, message, node, stated.lines)
    if crashed:
        message = f"{describe_exit(launch.exits[crashed])} and {shortfall}"
        return Cause(CauseKind.CRASH, message, crashed)
    printed = merged.steps or merged.points
    return Cause(CauseKind.STOPPED_EARLY if printed else CauseKind.NO_RESULTS, shortfall)


def _first_crash(stated: Failure, first_to_die: Reading | None) -> Failure:
    """Prefer the words of the node that died first: the others may crash as they are ended."""
    own = first_to_die.failure if first_to_die else None
    if own and own.kind == stated.kind == CauseKind.CRASH and weigh(own) > Weight.ECHO:
        return own
    return stated


def _node_that_states(
    stated: Failure, readings: Mapping[str, Reading], crashed: str | None
) -> str | None:
    stating = [node for node, reading in readings.items() if reading.failure == stated]
    return crashed if crashed in stating else next(iter(stating), crashed)


def _add_telling_lines(stopped: Cause, stated: Failure | None) -> Cause:
    """Quote a fault of the GPU or the fabric: it says more than a stopped log's last lines."""
    if stated and not stopped.lines and weigh(stated) >= Weight.LIBRARY:
        return replace(stopped, lines=stated.lines)
    return stopped


def _first_to_leave(launch: Launch, readings: Mapping[str, Reading], stated: Failure) -> str | None:
    """Return the node that left first and without a word, if what the others state is its loss."""
    missed = stated.kind == CauseKind.COLLECTIVE_TIMEOUT or any(map(LOST_PEER.search, stated.lines))
    quiet = [
        node
        for node, status in launch.exits.items()
        if not (status or node in launch.spared or readings.get(node, Reading()).failure)
    ]
    is_first = quiet and quiet[0] == next(x for x in launch.exits if x not in launch.spared)
    # Where most nodes leave so, that is how the script works.
    return quiet[0] if missed and is_first and 2 * len(quiet) <= len(readings) else None


def _failed_download(
    cause: Cause, folder: RunFolder, launch: Launch, nodes: Sequence[str]
) -> Cause | None:
    """Return a cause that blames no build, if the launch failed to start for want of a download."""
    if launch.steps or launch.points or cause.kind not in _AFTER_DOWNLOADS:
        return None
    if cause.kind == CauseKind.CRASH and any(map(NATIVE_CRASH.search, cause.lines)):
        return None
    if cause.kind == CauseKind.HANG and cause.node not in launch.exits:
        return None  # the command went on after the download, and hung at something else
    for node in [cause.node] if cause.node else nodes:
        log = folder.log(launch, node)
        lines = [quote(line) for line in last_lines(log, _SEARCHED_LINES)] if log.exists() else []
        # Scripts go on after downloads that they can do without, so it must be near the failure.
        stated = cause.lines if cause.kind == CauseKind.CRASH else ()
        stating = (at + 1 for at, line in enumerate(lines) if line in stated)
        nearby = [*lines[: next(stating, len(lines))][-_NEARBY_LINES:], *stated]
        if found := list(dict.fromkeys(filter(UNREACHABLE.search, nearby))):
            message = f"node {node} could not download what its command needs: {found[-1]}"
            return Cause(CauseKind.CLUSTER, message, node, tuple(found[-_QUOTED_LINES:]))
    return None


def _got_past(download: Cause, folder: RunFolder, valid: Launch) -> bool:
    """Tell whether a valid launch has failed at the same downloads, which so are not needed."""

    def wordings(lines: Iterable[str]) -> set[str]:
        return {re.sub("[0-9a-f]", "", quote(line)) for line in lines}

    log = folder.log(valid, download.node or "")
    cues = [found[0].encode() for found in map(UNREACHABLE.search, download.lines) if found]
    return log.exists() and wordings(download.lines) <= wordings(grep_lines(log, cues))


def _quote_log(cause: Cause, folder: RunFolder, launch: Launch, nodes: Sequence[str]) -> Cause:
    """Add the log's last lines to a cause that no line states."""
    if cause.lines:
        return cause
    logs = [folder.log(launch, node) for node in ([cause.node] if cause.node else nodes[::-1])]
    log = next((log for log in logs if log.exists() and log.stat().st_size), None)
    if log is None:
        return cause
    return replace(cause, lines=tuple(map(quote, last_lines(log, _QUOTED_LINES))))


def failed_proof(launch: Launch) -> Cause | None:
    """Return the worst of the proofs that do not hold and are not waived, as a cause."""
    failed = [proof for proof in launch.proofs if proof.failed]
    if not failed:
        return None
    # Sockets can be the build's fault, but only if the launch did run that build.
    proof = min(failed, key=lambda proof: (proof.name == "transport", proof.status == "not_found"))
    if (proof.name, proof.status) == ("transport", "contradicted"):
        return Cause(CauseKind.SOCKETS, "fell back to sockets", proof.node)
    status = proof.status.replace("_", " ")
    message = f"failed the proof `{proof.name}` ({status}): {proof.message}"
    return Cause(CauseKind.PROOF, message, proof.node)
