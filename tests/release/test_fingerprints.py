"""An upgrade restarts neither a workload's history nor its learnt noise.

Both are kept by fingerprint. If what a shipped workload measures has really changed, name it in
CHANGED with the reason, and leave the stored fingerprint as it is.
"""

import pytest

from tests.release.stored import RELEASES, read_json

CHANGED = {}  # such as {("format-1", "rccl-collectives"): "it measures other message sizes"}


@pytest.mark.parametrize(
    ("release", "command"),
    [
        pytest.param(release, command, id="-".join((release.name, *command.split()[1:4:2])))
        for release in RELEASES
        for command in read_json(release / "fingerprints.json")
        if (release.name, command.split()[1]) not in CHANGED
    ],
)
def test_a_new_plan_has_the_same_fingerprint_and_noise(shared_copies, release, command):
    copy = shared_copies[release]
    old, plan = copy.load("fingerprints.json")[command], copy.call(*command.split()).json["plan"]
    assert plan["fingerprint"] == old["fingerprint"]
    assert plan["rules"]["noise"] == pytest.approx(old["noise"], rel=1e-9)


def plan_training(copy):
    return copy.call("plan", "training", "--json").json["plan"]


def test_the_noise_is_learnt_from_the_stored_runs(shared):
    plan = plan_training(shared)
    stored = {
        read_json(file)["fingerprint"] for file in shared.home.glob("runs/*-training-*/plan.json")
    }
    assert stored == {plan["fingerprint"]}
    # The workload states no noise, so this figure can only come from the runs.
    assert (plan["rules"]["default_noise"], "BF16" in plan["rules"]["noise"]) == (None, True)


def test_the_stored_runs_are_history(shared):
    accepted = plan_training(shared)
    stock = shared.call("plan", "training", "--baseline=stock", "--json").json["plan"]
    runs = [run for plan in (accepted, stock) for run in plan["rules"]["history"].get("BF16", [])]
    assert len(runs) > 1
    assert {run["first"] for run in runs} == {"baseline"}
    assert accepted["rules"]["first"] == "candidate"


def test_a_run_that_is_set_aside_teaches_no_noise_until_it_is_restored(copy):
    before = plan_training(copy)["rules"]["noise"]
    [mark] = copy.home.glob("runs/*/set-aside.json")
    assert copy.call("history", "--restore", mark.parent.name).status == 0
    assert plan_training(copy)["rules"]["noise"] != before


def test_a_real_change_does_start_anew(copy):
    before = plan_training(copy)
    with (copy.site / "workloads/training/trainer.sh").open("a") as script:
        script.write("echo more work\n")
    after = plan_training(copy)
    assert after["fingerprint"] != before["fingerprint"]
    assert after["rules"]["noise"] == {}
