"""The history's scale: its column, what changed in words, and the efficiency."""

import csv
import io
import json
import shutil
from dataclasses import replace

import pytest

import gate
from gate.core.enums import CauseKind
from gate.core.plan import Build, Image, JobRequest, LaunchSettings, Recipe, Variant
from gate.core.records import Allocation, Cause, Score, SweptBuild, VariantResult
from gate.store.accounts import current_account
from gate.store.home import Home, mark_set_aside
from gate.trends.history import load_history
from scripts.simulated_runs import plan_of, store
from tests.support.past import build, night, ratios, variant


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "home")


def changes(home):
    return [list(change.changes) for change in load_history(home).fingerprint_changes]


def test_real_runs_say_what_changed_and_how_they_scale(space):
    keys = {"allowed_nodes": [1, 2], "variants": {"A": {}, "B": {}}}
    space.workload(**keys)
    space.run("--nodes", 1, "--variant", "A")
    space.run()
    space.workload(**keys, env={"NCCL_X": "1"})
    with (space.root / "workloads/trainer.sh").open("a") as script:
        script.write("# edited\n")
    space.write("workloads/unrelated.sh", "true")
    space.run("--nodes", 1)
    assert space.gate("prune", "--older-than", "1s").status == 0
    assert changes(space.home) == [
        ["nodes went from 1 to 2"],
        ["NCCL_X=1 was added", "trainer.sh changed"],
    ]
    text = space.gate("history").stdout
    assert "new series at 1 node: NCCL_X=1 was added and trainer.sh changed." in text
    assert [line.split()[2] for line in text.splitlines()[:4]] == ["nodes", "1", "2", "1"]
    assert "By scale: scripted on local, with stock" in text
    # A has a pair from before the edit. B has none, and must say so.
    notes = [t["scales"][1]["note"] for t in space.gate("history", "--json").json["scaling"]]
    assert notes == ["", "not only the scale: NCCL_X=1 was removed and trainer.sh changed"]


def recipe(name="BF16", command="train", layout="TP1 x DP16", **env):
    return Recipe(name, tuple(command.split()), (Variant(name, 0.03),), env, layout=layout)


def launches(*recipes, **others):
    return {"recipes": recipes, **others}


def on_image(reference):
    own = Build(("stock",), ("stock",), image=Image(reference), workload_image=reference)
    return {"builds": (own, own)}


FOUR = JobRequest(4, "01:00:00")


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ({}, launches(recipe(layout="TP1 x DP32"), job=FOUR), ["nodes went from 2 to 4"]),
        (
            {},
            launches(recipe(layout="TP4 x DP8"), job=FOUR),
            ["nodes went from 2 to 4", "the layout went from TP1 x DP16 to TP4 x DP8"],
        ),
        (
            launches(recipe(command="t steps=12"), launcher=LaunchSettings("maxtext", 8, 12)),
            launches(
                recipe(command="t steps=20", PRIMUS_TRAIN_ITERS="20"),
                launcher=LaunchSettings("maxtext", 8, 20),
            ),
            ["steps went from 12 to 20"],
        ),
        (
            {},
            launches(recipe(MAD_SYSTEM_GPU_ARCHITECTURE="gfx950"), gpu="MI355X"),
            ["the GPU went from simulated to MI355X"],
        ),
        (on_image("a:1"), on_image("a:2"), ["the image went from a:1 to a:2"]),
        (
            launches(recipe(NCCL_DEBUG_SUBSYS="INIT,NET", NCCL_NET="IB", A="1", B="")),
            launches(recipe(NCCL_DEBUG_SUBSYS="NET,GRAPH,ENV", GATE_PYTHON="/p", A="2")),
            ["A went from 1 to 2", "B='' was removed"],
        ),
        (
            launches(recipe(NCCL_DEBUG="INFO")),
            launches(recipe(NCCL_DEBUG="TRACE")),
            ["NCCL_DEBUG went from INFO to TRACE"],
        ),
        ({}, launches(recipe(NCCL_NET="IB")), ["NCCL_NET=IB was added"]),
        (
            launches(recipe(command="t --batch 4 --fast", ARGS="--a 1")),
            launches(recipe(command="t --batch 8 --fast", ARGS="--a 1 --b")),
            ["ARGS gained `--b`", "the command has `--batch 8` in place of `--batch 4`"],
        ),
        (
            launches(recipe(), recipe("FP8")),
            launches(recipe(), recipe("FP8", X="1")),
            ["in FP8, X=1 was added"],
        ),
        ({}, launches(recipe(), recipe("FP8")), ["the variant FP8 was added"]),
        ({"left_out": ("FP8",)}, launches(recipe(X="1"), recipe("FP8")), ["X=1 was added"]),
        ({"schedule": None}, launches(recipe(X="1"), recipe("FP8")), ["X=1 was added"]),
        (
            {"scripts_hash": "a"},
            {"scripts_hash": "b"},
            ["a script changed that runs keep no copy of"],
        ),
        ({}, {"scaled_down": True, "gpu": "cpu"}, ["it is now scaled down"]),
        ({}, {}, []),
    ],
)
def test_a_change_is_said_without_what_follows_from_it(home, old, new, said):
    for day, own in enumerate((old, new)):
        store(home, plan_of(night=day, fingerprint=f"f{day}", **launches(recipe()) | own), [])
    assert changes(home) == [said]


def test_without_its_plans_a_change_falls_back_on_the_results(home):
    night(home, 0)
    home.folder(night(home, 1, fingerprint="f2").run).plan_file.write_text("{")
    night(home, 2, fingerprint="quick", quick=("--steps 6",))
    night(home, 3, fingerprint="f3", nodes=("a", "b", "c", "d"))
    unknown, wider = load_history(home).fingerprint_changes
    assert "do not show why. The fingerprint went from f1 to f2." in unknown.summary
    assert (wider.before, wider.changes) == ("f2", ("nodes went from 2 to 4",))


def test_a_released_run_that_never_got_nodes_has_a_scale_and_an_owner(space):
    refused = [Allocation(1, cause=Cause(CauseKind.QUEUE, "the job never started"))]
    file = store(space.home, plan_of(job=FOUR), [], refused).result_file
    data = json.loads(file.read_text())
    file.write_text(json.dumps({k: data[k] for k in data.keys() - {"required_nodes", "owner"}}))
    [run] = space.gate("history", "--json").json["runs"]
    assert (run["node_count"], run["required_nodes"], run["owner"]) == (0, 4, current_account())
    assert space.gate("history").stdout.splitlines()[1].split()[2] == "4"


def at_scale(home, day, nodes, speed=1500.0, **others):
    scale = {"required_nodes": nodes, "gpus_per_node": 8, "fingerprint": f"f{nodes}"}
    return night(home, day, speed=speed, **scale | others)


def points(home):
    [table] = load_history(home).scaling
    return [(point.gpus, point.value, point.efficiency, point.runs) for point in table.scales]


def test_the_efficiency_is_of_one_build_in_sound_runs(home):
    for day, speed in enumerate((1490, 1500, 1700)):
        at_scale(home, day, 2, speed)
    at_scale(home, 3, 4, 1350)
    at_scale(home, 4, 2, 3000, baseline=build("new"))
    at_scale(home, 5, 8, 2000, baseline=build("newer"))
    at_scale(home, 6, 4, 10, quick=("--max-pairs 1",))
    at_scale(home, 7, 4, variants=(variant(speed=10, verdict="error"),))
    mark_set_aside(home.folder(at_scale(home, 8, 4, 10).run), "a bad switch")
    assert points(home) == [(16, 1500, 1, 3), (32, 1350, 0.9, 1), (64, 2000, None, 1)]
    [table] = load_history(home).scaling
    assert (table.build, table.scales[2].note) == ("stock", "another build: newer")


@pytest.mark.parametrize(
    ("units", "higher", "efficiencies"),
    [
        (("samples/s/GPU",) * 2, True, [1, 0.5]),
        (("images_per_gpu",) * 2, True, [1, 0.5]),
        (("tok/s",) * 2, True, [1, 0.25]),  # the whole job's, and so divided by its GPUs
        (("samples_per_second",) * 2, True, [1, 0.25]),
        (("tok/s/user",) * 2, True, [None, None]),
        (("samples/node/s",) * 2, True, [None, None]),
        (("accuracy",) * 2, True, [None, None]),
        (("GB/s",) * 2, True, [None, None]),
        (("ms/GPU",) * 2, False, [None, None]),
        (("samples/s/GPU", "images/s/GPU"), True, []),
    ],
)
def test_only_a_throughput_has_an_efficiency(home, units, higher, efficiencies):
    for nodes, unit in zip((2, 4), units, strict=True):
        score = Score(1, {"value": 8 / nodes}, unit, higher_is_better=higher)
        at_scale(home, nodes, nodes, variants=(VariantResult("x", "pass", 1, None, score, score),))
    tables = load_history(home).scaling
    assert [point.efficiency for table in tables for point in table.scales] == efficiencies


def test_pull_requests_on_many_days_are_no_series(home):
    for day, ratio in enumerate(ratios(-0.05)):
        night(home, day, ratio, schedule=None, label=f"PR {day}")
    assert load_history(home).alerts == []
    shutil.rmtree(home.path)
    for day, ratio in enumerate(ratios(-0.05)):
        night(home, day, ratio, label="develop")
    assert len(load_history(home).alerts) == 1


def test_every_export_says_what_a_run_was_for(space):
    said = {"owner": "ann", "label": "PR 7", "url": "https://example.com/7", "left_out": ("FP8",)}
    night(space.home, 0, schedule=None, quick=("--steps 6",), **said)
    loser = variant(ratio=0.9, verdict="regression")
    swept = tuple(SweptBuild(f"env:A={n}", "regression", (loser,)) for n in (1, 2))
    night(space.home, 1, schedule=None, variants=(replace(loser),), candidates=swept)
    _, trial, sweep, *_ = space.gate("history").stdout.splitlines()
    assert " ann " in trial
    assert trial.endswith("PR 7 https://example.com/7; quick: --steps 6; without FP8")
    assert ("regression" in sweep, "best: env:A=1" in sweep, " sweep " in sweep) == (
        False,
        True,
        True,
    )
    first, second = space.gate("history", "--json").json["runs"]
    assert (first["quick"], first["sweep"], second["sweep"]) == (["--steps 6"], False, True)
    assert (second["verdict"], second["variants"][0]["verdict"]) == ("unjudged", "unjudged")
    row, _ = csv.DictReader(io.StringIO(space.gate("history", "--csv").stdout))
    assert {key: row[key] for key in said} == said | {"left_out": "FP8"}
    frame = gate.history(home=space.home)
    assert list(frame.verdict) == list(frame.run_verdict) == ["pass", "unjudged"]
    assert (list(frame.sweep), list(frame.required_nodes)) == ([False, True], [2, 2])
