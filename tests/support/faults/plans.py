"""A plan made directly, for tests of what reads one."""

from dataclasses import replace

from gate.core.plan import (
    Budget,
    Build,
    Deadlines,
    JobRequest,
    LaunchSettings,
    NodeSite,
    Plan,
    Recipe,
    Rules,
    SlurmAccess,
    Variant,
)

HOUR = 3600
_STOCK = Build(("stock",), ("stock",))
_PLAN = Plan(
    run="20260101-000000-training-abcdef",
    workload="training",
    cluster="site",
    gpu="MI355X",
    fingerprint="0",
    created=0,
    builds=(_STOCK, Build(("env:NEW=1",), ("env:NEW=1",), env={"NEW": "1"})),
    recipes=(Recipe("BF16", ("train",), (Variant("BF16", 0.03),)),),
    launcher=LaunchSettings("megatron", 8, steps=12),
    rules=Rules(default_noise=0.005),
    deadlines=Deadlines(startup=HOUR, stall_floor=300, teardown=200),
    budget=Budget(attempts=3, least=HOUR, queue=4 * HOUR, time_limit=2 * HOUR),
    job=JobRequest(2, "02:00:00"),
    slurm=SlurmAccess(),
    site=NodeSite(),
)


def plan_with(**parts):
    """Each keyword names a part of the plan, and gives changes to it."""
    return replace(_PLAN, **{k: replace(getattr(_PLAN, k), **v) for k, v in parts.items()})
