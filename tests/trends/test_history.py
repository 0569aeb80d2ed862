import csv
import io
import json
import random
from itertools import cycle

import pytest

import gate
from gate.core.enums import CauseKind
from gate.core.records import Bisection, Cause
from gate.store.home import Home, mark_set_aside
from gate.trends.export import history_json
from gate.trends.history import load_history
from tests.support.past import build, night, ratios, variant


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "home")


def nights(home, step=0.0, **changes):
    return [night(home, day, ratio, **changes) for day, ratio in enumerate(ratios(step))]


def cron(home, step=0.0):
    for day, ratio in enumerate(ratios(step)):
        label = f"lib:/builds/2024-{day:03}-a{day:x}f/librccl.so"
        night(home, day, ratio, schedule=None, candidate=build(label))


def test_a_lasting_shift_is_alerted_with_its_first_run(home):
    results = nights(home, -0.02)
    [alert] = load_history(home).alerts
    assert (alert.kind, alert.variant, alert.run) == ("step", "BF16", results[30].run)
    assert alert.since == "2024-01-31T02:00:00+00:00"
    assert alert.change == pytest.approx(-0.02, abs=0.003)


def test_a_leak_is_drift(home):
    for day, ratio in enumerate(ratios(nights=40)):
        night(home, day, ratio * 0.997 ** max(0, day - 20))
    assert [alert.kind for alert in load_history(home).alerts] == ["drift"]


@pytest.mark.parametrize("nightly", [nights, cron])
@pytest.mark.parametrize(("step", "trial", "alerts"), [(0, 0.9, 0), (-0.02, 1.03, 1)])
def test_trials_neither_raise_nor_hide_an_alert(home, nightly, step, trial, alerts):
    nightly(home, step)
    for day in range(30, 60):
        night(home, day + 0.4, trial, schedule=None, candidate=build(f"lib:/home/ann/try{day}"))
        night(
            home, day + 0.5, trial, schedule=None, candidate=build("lib:/builds/1-1-1/librccl.so")
        )
    found = load_history(home).alerts
    assert [alert.since[:10] for alert in found] == ["2024-01-31"] * alerts


def test_unrelated_trials_and_an_afternoon_of_repeats_are_no_series(home):
    for day, name in enumerate("ABCDEFGH"):
        night(home, day, 0.9, schedule=None, candidate=build(f"env:{name}=1"))
        night(home, 10 + day / 100, 0.9, schedule=None, candidate=build("env:SLOW=1"))
    assert load_history(home).alerts == []


def test_bisects_errors_and_runs_set_aside_do_not_count(home):
    nights(home)
    for day in range(60, 68):
        night(home, day, 0.9, bisection=Bisection((), True))
        night(home, day, variants=(variant(ratio=0.9, verdict="error"),))
        mark_set_aside(home.folder(night(home, day, 0.9).run), "a bad switch")
    found = load_history(home)
    assert found.alerts == []
    assert sum(run.set_aside == "a bad switch" for run in found.runs) == 8


@pytest.mark.parametrize("change", [{"baseline": build("env:NEW=1")}, {"fingerprint": "f2"}])
def test_an_alert_ends_with_its_series(home, change):
    nights(home, -0.02)
    night(home, 61, schedule=None, **change)
    assert len(load_history(home).alerts) == 1
    night(home, 62, **change)
    found = load_history(home)
    assert (len(found.alerts), len(found.past_alerts)) == (0, 1)


def test_another_scale_neither_joins_nor_ends_a_series(home):
    nights(home, -0.02)
    wide = {"fingerprint": "f4", "nodes": ("a", "b", "c", "d")}
    first = night(home, 60, 1.1, **wide)
    found = load_history(home)
    assert len(found.alerts) == 1
    assert [(c.run, c.before, c.after) for c in found.fingerprint_changes] == [
        (first.run, "f1", "f4")
    ]


def on_random_nodes(home, speed_of):
    chance = random.Random(3)
    for day in range(60):
        nodes = tuple(chance.sample([f"n{n}" for n in range(6)], 2))
        night(home, day, speed=1500 * chance.gauss(speed_of(day, nodes), 0.008), nodes=nodes)
    return [slow.node for slow in load_history(home).slow_nodes]


@pytest.mark.parametrize(
    ("speed_of", "named"),
    [
        (lambda day, nodes: 0.94 if "n3" in nodes else 1, ["n3"]),
        (lambda day, nodes: 1, []),
        (lambda day, nodes: 0.94 if "n3" in nodes and day < 25 else 1, []),
        (lambda day, nodes: 0.94 if day > 25 else 1, []),
    ],
    ids=["one node", "none", "repaired", "the whole cluster"],
)
def test_slow_nodes(home, speed_of, named):
    assert on_random_nodes(home, speed_of) == named


def test_a_slower_baseline_does_not_blame_its_nodes(home):
    kinds = cycle([(1500, ("a", "b"), "stock"), (1200, ("c", "d"), "env:OLD=1")])
    for day, (speed, nodes, label) in zip(range(20), kinds, strict=False):
        night(home, day, speed=speed, nodes=nodes, baseline=build(label))
    assert load_history(home).slow_nodes == []


@pytest.mark.parametrize(
    "change",
    [
        None,
        {"format": 9},
        *({"created": time} for time in ("x", None, -1, 1e30, 10**400)),
        {"variants": [3]},
        {"variants": [{"name": "a", "verdict": "pass", "ratio": "fast"}]},
        {"variants": [{"name": "a", "verdict": "pass", "baseline": {"value": "fast"}}]},
        {"nodes": None},
        {"nodes": [["n1"]]},
        {"verdict": "fine"},
        {"cause": "crash"},
        {"baseline": {"label": None, "identity": {}}},
    ],
)
def test_a_damaged_result_is_named_and_hides_no_other(home, change):
    broken, valid = night(home, 0), night(home, 1)
    file = home.folder(broken.run).result_file
    file.write_text(json.dumps(json.loads(file.read_text()) | change) if change else '{"for')
    home.folder("20240105-000000-scripted-aaaaaa").path.mkdir()  # in flight
    found = load_history(home)
    assert [run.run for run in found.runs] == [valid.run]
    assert [broken.run in warning for warning in found.warnings] == [True]


def test_figures_that_are_not_finite_and_keys_of_a_later_release_do_no_harm(home):
    file = home.folder(night(home, 0).run).result_file
    data = json.loads(file.read_text())
    data["variants"][0] |= {"ratio": float("nan"), "interval": [0.9, None]}
    data["variants"][0]["baseline"] |= {"watts": 700, "ranks": ["a"]}
    file.write_text(json.dumps(data | {"later": 1}))
    [only] = load_history(home).runs[0].variants
    assert (only.ratio, only.interval, only.baseline.get("watts")) == (None, None, 700)


def test_exports_hold_plain_text_and_the_kind_of_a_cause(home):
    night(home, 0, cause=Cause(CauseKind.CRASH, "it crashed"))
    row = gate.history(home=home).iloc[0]
    assert {type(row[key]) for key in ("run_verdict", "verdict", "cause")} == {str}
    assert json.loads(history_json(load_history(home)))["runs"][0]["cause"] == "crash"


def test_the_frame_has_the_same_types_when_empty(home):
    empty = gate.history(home=home)
    night(home, 0, variants=(variant("BF16", 0.99), variant("FP8")))
    night(home, 1, variants=(), baseline=None, candidate=None)
    night(home, 2, cluster="other")
    frame = gate.history("scripted", "local", home.path)
    assert empty.empty
    assert frame.dtypes.to_dict() == empty.dtypes.to_dict()
    assert list(frame.variant.fillna("")) == ["BF16", "FP8", ""]
    assert frame.candidate_tokens_per_s_per_gpu[0] == 1485
    assert frame.created[0].isoformat() == "2024-01-01T02:00:00+00:00"


def test_the_command_shows_alerts_and_sets_runs_aside(space):
    run = nights(space.home, -0.02)[-1].run
    assert "step: BF16 of scripted on local has been 2." in space.gate("history").stdout
    assert space.gate("history", "--set-aside", run).status == 2
    assert space.gate("history", "--set-aside", run, "--reason", "=1+1").status == 0
    assert space.gate("history", "--csv", "out.csv", "scripted").status == 0
    rows = list(csv.DictReader(io.StringIO((space.root / "out.csv").read_text())))
    assert (len(rows), rows[-1]["set_aside"]) == (60, "'=1+1")
    assert space.gate("history", "--restore", "last").status == 0
    shown = space.gate("history", "scripted", "--json").json
    assert (shown["runs"][-1]["set_aside"], shown["alerts"][0]["kind"]) == (None, "step")


def test_a_misspelt_name_gets_the_nearest(space):
    night(space.home, 0)
    wrong = space.gate("history", "scriptd")
    assert (wrong.status, "did you mean `scripted`?" in wrong.stderr) == (2, True)
    assert "did you mean `local`?" in space.gate("history", "--cluster", "locl").stderr
    assert space.gate("history", "gpt-oss-120b-training", "--json").json["runs"] == []
