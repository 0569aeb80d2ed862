"""What must be in place on the day of a run. A workload file is valid without it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from gate.families.scenario import Scenario
from gate.model.errors import Finding


def check_readiness(scenario: Scenario) -> Iterator[Finding]:
    workload = scenario.workload
    trainer = scenario.family.cpu_trainer
    if workload.scaled_down and trainer and find_spec(trainer) is None:
        cause = f"the scaled-down run trains with {trainer}, which is not installed"
        yield Finding(
            "local", cause, "install the gate with its extra `local`, or use scripts/gate"
        )
    if workload.weights:
        yield from _weights(scenario, workload.weights)
    for name in workload.secrets:
        if not os.environ.get(name) and not workload.scaled_down:
            cause = f"{name} is not set, and {workload.name} may need it"
            yield Finding("secrets", cause, f"export {name}", severity="warning")


def _weights(scenario: Scenario, weights: str) -> Iterator[Finding]:
    """Where they are missing, MAD's script downloads hundreds of gigabytes inside the job."""
    document, models = scenario.workload.document, scenario.cluster.models
    if not models:
        cause = f"{scenario.cluster.name} does not say where its model weights are"
        yield document.finding(("weights",), "weights", cause, "set `models` in gate.yaml")
        return
    folder = Path(models, weights)
    shards = any(folder.glob("*.safetensors")) or any(folder.glob("*.bin"))
    if not (shards and (folder / "config.json").is_file()):
        cause = f"{folder} lacks config.json or the weight shards"
        yield document.finding(("weights",), "weights", cause, "download the model there first")
