"""Run folders with simulated launches and the gate's own verdicts, for the report's checks."""

import json
import random
from dataclasses import replace

from gate.core.enums import Side
from gate.core.plan import (
    Budget,
    Build,
    Deadlines,
    Image,
    JobRequest,
    LaunchSettings,
    NodeSite,
    Plan,
    Recipe,
    Rules,
    SlurmAccess,
    Variant,
)
from gate.core.records import Allocation, Launch, Proof, Step
from gate.core.rundir import to_document
from gate.store.home import new_run_id
from gate.verdict.result import conclude
from gate.verdict.variants import RunState

FIRST_NIGHT, DAY = 1767229200, 86400  # 2026-01-01, 01:00 UTC
IMAGE = Image("example/trainer:v1", "sha256:" + "5e" * 32)


def plan_of(workload="training", night=0, variants=("default",), log_format="megatron", **changes):
    created = FIRST_NIGHT + night * DAY
    nightly = (f"env:BUILD={night}",)
    plan = Plan(
        run=new_run_id(workload, created),
        workload=workload,
        cluster="simulated",
        gpu="simulated",
        fingerprint="0123456789ab",
        created=created,
        builds=(
            Build(("stock",), ("stock",), image=IMAGE),
            Build(nightly, nightly, {"BUILD": str(night)}, IMAGE),
        ),
        recipes=tuple(Recipe(name, ("train",), (Variant(name, 0.03),)) for name in variants),
        launcher=LaunchSettings(log_format, 8),
        rules=Rules(default_noise=0.008),
        deadlines=Deadlines(60, 60, 60),
        budget=Budget(1, 60),
        job=JobRequest(2, "01:00:00"),
        slurm=SlurmAccess(),
        site=NodeSite(),
        schedule="nightly",
    )
    return replace(plan, **changes)


def launches_of(plan, slowdown=1.0):
    """Simulate two pairs of each recipe."""
    rng, launches = random.Random(f"{plan.workload} {plan.created}"), []
    proofs = (Proof("transport", "proved", "RCCL uses the network IB"),)
    for recipe in plan.recipes:
        for side in (Side.BASELINE, Side.CANDIDATE, Side.CANDIDATE, Side.BASELINE):
            usual = 40 * rng.gauss(1, 0.004) * (slowdown if side == Side.CANDIDATE else 1)
            times = [5 * usual, *(usual * rng.gauss(1, 0.003) for _ in range(11))]
            steps = tuple(
                Step(n, time, 60000 / time, 27000 / time, 12 - n**0.5 / 2)
                for n, time in enumerate(times, 1)
            )
            launch = Launch(1, len(launches) + 1, recipe.name, side, 1, 0, sum(times))
            launches.append(replace(launch, steps=steps, proofs=proofs))
    return launches


def store(home, plan, launches, allocations=None):
    """Write a run's folder, with the result that the gate concludes from the launches."""
    allocations = allocations or [Allocation(1, "4711", ("n1", "n2"), 0, 5400)]
    folder = home.folder(plan.run)
    records = {
        folder.plan_file: plan,
        folder.result_file: conclude(RunState(plan, allocations, launches)),
        **{folder.allocation_file(each.attempt): each for each in allocations},
        **{folder.launch_file(each): each for each in launches},
    }
    for file, record in records.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(to_document(record)))  # `save` would wait for the disk each time
    return folder
