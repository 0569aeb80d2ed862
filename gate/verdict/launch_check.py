"""Whether a launch counts: it must reach its end, and its proofs must hold."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gate.core.enums import CauseKind
from gate.core.plan import DEFAULT_STEPS, LaunchSettings, Plan
from gate.core.records import Allocation, Cause, Launch, Reading
from gate.core.rundir import RunFolder
from gate.logs.base import plain_text
from gate.logs.formats import FORMATS
from gate.logs.reader import merge_readings
from gate.verdict.metrics import measured, scored_names, step_costs
from gate.verdict.proofs import Case, prove
from gate.verdict.suites import read_tests

_WORDS = {
    CauseKind.CRASH: "crashed",
    CauseKind.OUT_OF_MEMORY: "ran out of memory",
    CauseKind.COLLECTIVE_TIMEOUT: "timed out in a collective",
    CauseKind.NAN_LOSS: "gave a loss that is not finite",
}


def has_steps(log_format: str) -> bool:
    return log_format in FORMATS and FORMATS[log_format].has_steps


def last_step(launcher: LaunchSettings, reading: Reading) -> int | None:
    if launcher.steps is None:
        return reading.final_step
    return FORMATS[launcher.log_format].first_step + launcher.steps - 1


def check_launch(
    plan: Plan,
    folder: RunFolder,
    allocation: Allocation,
    launch: Launch,
    readings: Mapping[str, Reading],
    before: Sequence[Launch],
) -> Launch:
    """`readings` are by node; `before` are the run's earlier launches."""
    recipe = next(recipe for recipe in plan.recipes if recipe.name == launch.recipe)
    alike = (x for x in before if (x.attempt, x.recipe) == (launch.attempt, launch.recipe))
    earlier = next((other for other in alike if other.counts), None)
    reading = merge_readings(readings.values())
    launch = replace(launch, steps=reading.steps, points=reading.points, proofs=(), failure=None)
    if plan.launcher.log_format == "junit":
        launch, shortfall = _with_tests(folder, launch)
    elif has_steps(plan.launcher.log_format):
        shortfall = _missing_steps(plan.launcher, launch, reading, earlier)
        shortfall = shortfall or _left_behind(launch, readings)
    else:
        wanted = [variant.point for variant in recipe.variants if variant.point]
        shortfall = _missing_points(wanted, launch, reading, earlier)
    if shortfall or reading.spoiled:
        failure = _failure(launch, readings, reading, shortfall or "")
        return replace(launch, failure=_with_lines(failure, folder, launch, allocation.nodes))
    proofs = prove(Case(plan, recipe, folder, allocation, launch, reading.ranks, earlier))
    return _with_proofs(replace(launch, proofs=proofs))


def _with_tests(folder: RunFolder, launch: Launch) -> tuple[Launch, str | None]:
    try:
        tests = read_tests(folder.output(launch))
    except ValueError as error:
        return launch, f"wrote results that cannot be read: {error}"
    if launch.stopped:
        return launch, "did not finish"
    return replace(launch, tests=tests), None if tests else "wrote no test results to GATE_OUTPUT"


def _missing_steps(
    launcher: LaunchSettings, launch: Launch, reading: Reading, earlier: Launch | None
) -> str | None:
    if not reading.steps:
        return f"printed no step in the {launcher.log_format} format"
    reached = reading.steps[-1].step
    last = last_step(launcher, reading)
    if last is None:
        # Only GATE_STEPS says where the end is, and a command need not heed it.
        beyond = len(reading.steps) - DEFAULT_STEPS
        if (beyond and _ended_badly(launch)) or (beyond < 0 and reading.failure):
            return f"stopped at step {reached}"
        last = earlier.steps[-1].step if earlier else reached
    if reached < last:
        return f"stopped at step {reached} of {last}"
    if reading.failure and reached < (reading.final_step or 0):
        return f"stopped at step {reached} of {reading.final_step}"
    return None if step_costs(reading.steps) else "printed neither step times nor throughput"


def _left_behind(launch: Launch, readings: Mapping[str, Reading]) -> str | None:
    """A node that died while the others went on. One that ends with them may miss the last line."""
    last = launch.steps[-1].step
    for node, reading in readings.items():
        if launch.exits.get(node) and reading.steps and reading.steps[-1].step < last - 1:
            return f"stopped at step {reading.steps[-1].step} of {last}"
    return None


def _ended_badly(launch: Launch) -> bool:
    return launch.stopped is not None or any(launch.exits.values())


def _missing_points(
    wanted: Sequence[str], launch: Launch, reading: Reading, earlier: Launch | None
) -> str | None:
    given = {point.name for point in measured(reading.points)}
    if not wanted and earlier:
        wanted = scored_names(earlier.points)
    missing = [name for name in wanted if name not in given]
    if missing:
        return f"gave no figure for {missing[0]} (it gave: {', '.join(sorted(given)) or 'none'})"
    if not given:
        return "printed no figures"
    unfinished = reading.failure or (_ended_badly(launch) and not reading.complete)
    return "did not finish" if unfinished else None


def _failure(
    launch: Launch, readings: Mapping[str, Reading], merged: Reading, shortfall: str
) -> Cause:
    crashed = next((node for node, status in launch.exits.items() if status), None)
    stated = merged.failure
    # What a launch prints while it is being killed is no cause.
    if launch.stopped and not (launch.stopped.kind == CauseKind.HANG and _precedes_hangs(merged)):
        return launch.stopped
    if stated:
        telling = [node for node, reading in readings.items() if reading.failure == stated]
        node = crashed if crashed in telling else next(iter(telling), crashed)
        # The job lives on, so a time limit or a node failure in the log is the workload's own.
        kind = stated.kind if stated.kind in _WORDS else CauseKind.CRASH
        return Cause(
            kind, " and ".join(filter(None, (_WORDS[kind], shortfall))), node, stated.lines
        )
    if crashed:
        return Cause(
            CauseKind.CRASH, f"exited with status {launch.exits[crashed]} and {shortfall}", crashed
        )
    return Cause(
        CauseKind.STOPPED_EARLY if merged.steps or merged.points else CauseKind.NO_RESULTS,
        shortfall,
    )


def _precedes_hangs(reading: Reading) -> bool:
    return reading.failure is not None and reading.failure.kind in (
        CauseKind.OUT_OF_MEMORY,
        CauseKind.NAN_LOSS,
    )


def _with_lines(cause: Cause, folder: RunFolder, launch: Launch, nodes: Sequence[str]) -> Cause:
    """Where no line states the cause, the log's last ones show the most."""
    if cause.lines:
        return cause
    logs = [folder.log(launch, node) for node in ([cause.node] if cause.node else nodes[::-1])]
    log = next((log for log in logs if log.exists() and log.stat().st_size), None)
    if log is None:
        return cause
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 4096))
        lines = [line[:300] for line in plain_text(file.read()).splitlines() if line.strip()]
    return replace(cause, lines=tuple(lines[-4:]))


def _with_proofs(launch: Launch) -> Launch:
    failed = [proof for proof in launch.proofs if proof.failed]
    if not failed:
        return launch
    # Sockets can be the build's fault, but only if the launch did run that build.
    proof = min(failed, key=lambda proof: proof.name == "transport")
    if (proof.name, proof.status) == ("transport", "contradicted"):
        return replace(launch, failure=Cause(CauseKind.SOCKETS, "fell back to sockets", proof.node))
    status = proof.status.replace("_", " ")
    message = f"failed the proof `{proof.name}` ({status}): {proof.message}"
    return replace(launch, failure=Cause(CauseKind.PROOF, message, proof.node))
