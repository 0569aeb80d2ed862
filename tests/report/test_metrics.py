"""One row in the table of metrics, and a result's explanation, reach every output."""

import csv
import json
import re
from dataclasses import replace

import pytest

import gate
from gate.cli.display import print_result
from gate.cli.history import history
from gate.core.diagnosis import Explanation
from gate.core.records import Score
from gate.core.rundir import decode, encode, save
from gate.report.html import write_report
from gate.report.links import run_file, workload_file
from gate.report.summary import chat_markdown, chat_text, junit, mail, markdown, summarise_run
from gate.store.home import Home
from gate.verdict.metrics import METRICS, Metric, launch_line, speed
from scripts.simulated_runs import launches_of, plan_of, store

MESSAGES = (markdown, mail, chat_text, chat_markdown)


def peak_memory(side):
    return max((61.5 + launch.number for launch in side.launches), default=None)


MEMORY = Metric("peak_gib", "peak memory", "GiB", False, peak_memory)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("GATE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("gc.disable", lambda: None)
    return Home(tmp_path / "home")


@pytest.fixture
def add_metric():
    shipped = list(METRICS)
    yield METRICS.append
    METRICS[:] = shipped


def store_night(home, night):
    plan = plan_of(night=night)
    return store(home, plan, launches_of(plan))


def test_one_row_adds_a_metric_to_every_output(home, add_metric, tmp_path, capsys):
    older = store_night(home, 0)
    add_metric(MEMORY)
    folder = store_night(home, 1)
    result, shown = folder.result(), "64.5 GiB peak memory"

    assert json.loads(folder.result_file.read_text())["variants"][0]["baseline"]["peak_gib"] == 65.5
    assert older.result().variants[0].baseline.get("peak_gib") is None
    assert shown in launch_line(folder.plan(), folder.launches()[2])
    assert all(shown in write(summarise_run(result)) for write in MESSAGES)

    print_result(result)
    assert re.search(r"GiB peak memory +65.5 +64.5", capsys.readouterr().out)
    history()
    assert shown in capsys.readouterr().out
    history(as_json=True)
    runs = json.loads(capsys.readouterr().out)["runs"]
    assert [run["variants"][0]["candidate"]["peak_gib"] for run in runs] == [None, 64.5]
    history(as_csv=True)
    header, _, newest = csv.reader(capsys.readouterr().out.splitlines())
    assert newest[header.index("candidate_peak_gib")] == "64.5"
    assert list(gate.history().baseline_peak_gib.fillna(0)) == [0, 65.5]

    write_report(home, tmp_path)
    assert shown in (tmp_path / run_file(result.run)).read_text()
    charts = (tmp_path / workload_file("training", "simulated")).read_text()
    assert "<b>Peak memory</b> GiB; lower is better" in charts
    assert "64.5 GiB, candidate" in charts


def test_a_side_keeps_its_released_keys_where_nothing_was_measured():
    unknown = ("tokens_per_s_per_gpu", "tflops_per_gpu", "mfu", "step_seconds", "value", "unit")
    known = {"launches": 2, "scores": [], "higher_is_better": True}
    assert encode(Score(launches=2)) == dict.fromkeys(unknown) | known
    assert decode(Score, encode(Score(launches=2))) == Score(launches=2)


@pytest.mark.parametrize(
    ("figures", "expected"),
    [
        ({"tokens_per_s_per_gpu": 1500, "step_seconds": 4, "tflops_per_gpu": 680}, 1500),
        ({"step_seconds": 4, "tflops_per_gpu": 680}, 0.25),
        ({"value": 0, "mfu": 0.3}, None),
    ],
)
def test_a_higher_speed_is_always_better(figures, expected):
    assert speed(Score(1, figures)) == expected


def test_an_explanation_is_shown_everywhere_most_likely_first(home, tmp_path, capsys):
    folder = store_night(home, 0)

    def outputs(result):
        save(folder.result_file, result)
        write_report(home, tmp_path)
        print_result(result)
        summary, page = summarise_run(result), (tmp_path / run_file(result.run)).read_text()
        messages = (write(summary) for write in MESSAGES)
        return [capsys.readouterr().out, page, junit(summary).decode(), *messages]

    assert not any("Explanation" in text for text in outputs(folder.result()))
    found = Explanation("slow_rank", "Rank 3 lags"), Explanation("clocks", "GPU 1 is throttled")
    for text in outputs(replace(folder.result(), explanation=found)):
        assert re.search("slow rank.*Rank 3 lags.*GPU 1 is throttled", text, re.DOTALL)
