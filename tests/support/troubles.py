"""A month up to today in which each workload has another kind of trouble."""

import time
from dataclasses import replace

from gate.core.enums import CauseKind, Verdict
from gate.core.plan import Budget, JobRequest
from gate.core.records import Allocation, Cause, ComparedTest, VariantResult
from gate.core.rundir import save
from gate.store.home import mark_set_aside
from scripts.simulated_runs import plan_of
from tests.support.past import DAY, FIRST_NIGHT, build, night, ratios, variant

TODAY = (time.time() - FIRST_NIGHT) // DAY  # the newest night that has begun
RED = 0.87


def judged(ratio, name="BF16"):
    return variant(name, ratio, Verdict.REGRESSION if ratio < 0.97 else Verdict.PASS)


def tell(home, workload, story, *, ago=0, every=1, names=("BF16",), **changes):
    """Store a run for each ratio, the last one `ago` days back. None is a day with no run."""
    runs = []
    for back, ratio in zip(range(len(story) - 1, -1, -1), story, strict=True):
        if ratio is not None:
            words = "is as fast as the baseline" if ratio > 0.97 else f"is {1 - ratio:.0%} slower"
            told = {"variants": tuple(judged(ratio, name) for name in names)}
            told |= {"summary": f"The candidate {words}.", "workload": workload} | changes
            runs.append(night(home, TODAY - ago - back * every, **told))
    return runs


def noisy(*levels):
    """Return nightly ratios with everyday noise, from pairs of a level and its nights."""
    flat = [level for level, nights in levels for _ in range(nights)]
    return [a * b for a, b in zip(flat, ratios(nights=len(flat)), strict=True)]


def start_run(home, workload, hours_ago=0.5, **changes):
    """Store the plan of a run that is on its nodes, with a time limit of two hours."""
    created = time.time() - hours_ago * 3600
    plan = plan_of(workload, cluster="local", job=JobRequest(2, "2:00:00"), **changes)
    plan = replace(plan, created=created, budget=Budget(1, 60, 3600, 7200))
    folder = home.folder(plan.run)
    folder.attempt(1).mkdir(parents=True)
    save(folder.plan_file, plan)
    save(folder.allocation_file(1), Allocation(1, "7", ("n1", "n2"), created))
    return plan


def crash_suite(home, nights=5):
    tests = tuple(ComparedTest(name, "passing") for name in ("sum", "copy"))
    passing = (VariantResult("default", Verdict.PASS, tests=tests),)
    tell(home, "suite", [1] * 3, ago=nights, variants=passing, summary="2 tests pass.")
    crashed = (VariantResult("default", Verdict.ERROR, cause=Cause(CauseKind.CRASH, "it crashed")),)
    return tell(home, "suite", [1] * nights, variants=crashed, summary="Both sides crash.")


def fill_with_troubles(home):
    """Return the runs of each workload."""
    both = {"names": ("BF16", "FP8")}
    wide = {"required_nodes": 64, "fingerprint": "f64"}
    cause = Cause(CauseKind.OUT_OF_MEMORY, "the candidate ran out of memory")
    lost = (judged(RED), VariantResult("FP8", Verdict.ERROR, cause=cause))
    by_hand = {"schedule": None, "candidate": build("lib:/home/ann/fix")}
    runs = {
        "fixed": tell(home, "fixed", noisy((1, 17), (RED, 3), (1, 10)), **both),
        "weekly": tell(home, "weekly", [1, 1, RED], ago=3, every=7, schedule="weekly"),
        "trial": tell(home, "weekly", [1], ago=0.7, **by_hand),
        "aside": tell(home, "aside", [1, 1, 1, RED]),
        "silent": tell(home, "silent", [1] * 5, ago=21),
        "gaps": tell(home, "gaps", [1, 1, None, None, 1, 1], ago=1),
        "scales": tell(home, "scales", [1, 1, 1, RED, RED], ago=0.02),
        "wide": tell(home, "scales", [1] * 5, **wide),
        "memory": tell(home, "memory", [RED], variants=lost, summary="BF16: It is 13% slower."),
        "drifting": tell(home, "drifting", noisy((1, 15), (0.98, 15)), **both),
        "suite": crash_suite(home),
        "in flight": [start_run(home, "gaps")],
    }
    mark_set_aside(home.folder(runs["aside"][-1].run), "a bad switch")
    return runs
