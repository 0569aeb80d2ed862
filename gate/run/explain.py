"""Finds what `gate explain` says of a run."""

from contextlib import suppress
from dataclasses import replace

from gate.core.errors import GateError, input_error
from gate.core.records import Result
from gate.core.rundir import RunFolder
from gate.diagnosis.explain import explain_run
from gate.verdict.variants import load_run_state

_IN_FLIGHT = "The run is not finished, so its traces may be yet to come: `gate attach {}`."


def read_explained(folder: RunFolder) -> Result:
    """Return a run's result with its diagnosis. It changes no file.

    What is stored stands, since it outlasts the logs. Where that is nothing, the logs are read: an
    earlier release did not compare them.
    """
    name, result = folder.path.name, folder.result()
    if result is None:
        raise input_error("run", f"{name} has no verdict yet", f"`gate attach {name}` waits for it")
    is_bare = not result.explanation and not result.diagnosis
    if is_bare and folder.plan_file.exists() and not folder.pruned_file.exists():
        with suppress(GateError):
            fresh = explain_run(folder, load_run_state(folder))
            result = replace(result, explanation=fresh.explanation, diagnosis=fresh.diagnosis)
    if not folder.finished_file.exists() and _is_running(folder):
        return replace(result, diagnosis_notes=(*result.diagnosis_notes, _IN_FLIGHT.format(name)))
    return result


def _is_running(folder: RunFolder) -> bool:
    return any(launch.ended is None for launch in folder.traced_launches())
