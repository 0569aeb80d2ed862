import csv
import io
import json
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.core.errors import InputError
from gate.logs.tables import Row
from gate.trends.history import load_history
from gate.trends.importer import Choices, import_files
from tests.support.past import ratios

WORKLOAD = "llama-3.1-70b-training"
MODEL = "primus_pyt_megatron_lm_train_llama-3.1-70b_overlay_Llama-3.1-70B"


def old_line(day, speed=1700.5, **more):
    return {
        "run_id": str(9000 + day),
        "timestamp": (datetime(2024, 1, 1, 2, tzinfo=UTC) + timedelta(day)).isoformat(),
        "commit": f"c{day}",
        "workload": WORKLOAD,
        "scale": "2N/16GPU",
        "precision": "BF16",
        "tflops_per_gpu": 770.25,
        "tokens_per_sec_per_gpu": speed,
        "metric_value": speed,
        "status": "pass" if speed else "fail",
        **more,
    }


def pair(day, ratio=1.0, md5="aa"):
    shared = {"cluster": "ruby", "nodelist": "n[01-02]", "baseline_rccl_md5": md5}
    return [
        old_line(day, phase="baseline", **shared),
        old_line(day, 1700.5 * ratio, phase="candidate", ratio=ratio, rccl_md5=f"b{day}", **shared),
    ]


def jsonl(lines):
    return "".join(json.dumps(line) + "\n" for line in lines)


def perf(duration=612.34, speed=1719.123456789):
    metrics = {
        "tok_per_s_per_gpu": 1.5,
        "tok_per_s_per_gpu_avg": speed,
        "TFLOPS_per_gpu_avg": 773.2,
    }
    shared = {"model": MODEL, "nnodes": 2, "gpus_per_node": 8, "test_duration": duration}
    return [
        shared | {"performance": value, "metric": metric, "status": "SUCCESS", "precision": name}
        for name in ("BF16", "FP8")
        for metric, value in metrics.items()
    ]


def table(rows, delimiter=",", cell=str):
    text = io.StringIO()
    names = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.DictWriter(text, names, delimiter=delimiter)
    writer.writeheader()
    writer.writerows({name: cell(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def german(value):
    return f"{value:,.4f}".translate({44: ".", 46: ","}) if isinstance(value, float) else value


def bring(space, content, **choices):
    return import_files(space.home, [space.write("file", content)], Choices(**choices))[0]


def runs(space):
    return load_history(space.home).runs


def test_sixty_nights_give_a_shift_even_when_imported_twice_at_once(space):
    lines = [line for day, ratio in enumerate(ratios(-0.02)) for line in pair(day, ratio)]
    space.write("history.jsonl", jsonl(lines))
    space.write("earlier.jsonl", jsonl(lines[:51]))
    started = [space.start("import", name) for name in ("history.jsonl", "earlier.jsonl")]
    assert [space.finish(process).status for process in started] == [0, 0]
    shown = space.gate("history", WORKLOAD, "--json").json
    assert [(a["kind"], a["since"][:10]) for a in shown["alerts"]] == [("step", "2024-01-31")]
    assert [run["imported"] for run in shown["runs"]] == [True] * 60
    assert space.home.run_ids() == []
    last = shown["runs"][-1]["run"]
    assert space.gate("history", "--set-aside", last, "--reason", "why").status == 0
    assert runs(space)[-1].set_aside == "why"


@pytest.mark.parametrize("md5", [lambda day: f"a{day}", lambda day: None])
def test_ratios_against_other_or_unknown_baselines_are_not_compared(space, md5):
    nights = enumerate(ratios(-0.02))
    bring(space, jsonl(line for day, ratio in nights for line in pair(day, ratio, md5(day))))
    found = load_history(space.home)
    assert (len(found.runs), found.alerts, found.past_alerts) == (60, [], [])


def test_old_and_new_lines(space):
    by_hand = [old_line(day, run_id="local") for day in (2, 2.1)]
    bring(space, jsonl([old_line(0), old_line(1, None), *by_hand, *pair(3, 0.9)]))
    found = runs(space)
    assert [run.verdict for run in found] == ["unjudged", "error", *["unjudged"] * 2, "regression"]
    assert {run.cluster for run in found} == {"ruby"}
    assert (found[-1].nodes, found[-1].variants[0].ratio) == (("n01", "n02"), 0.9)


def test_a_bad_line_is_named_and_the_rest_is_kept(space):
    bad = [old_line(1, timestamp="01/02/2024"), old_line(2, "fast"), [], old_line(3, -1)]
    outcome = bring(space, jsonl([old_line(0), *bad]) + '{"run_id": \n' + jsonl(pair(4)))
    assert [finding.line for finding in outcome.findings] == [2, 3, 4, 5, 6]
    assert len(runs(space)) == 2


def test_a_stray_quote_spoils_one_row(space):
    outcome = bring(space, 'model,performance,metric\na,1,x\n"b,2\nc,3,x\n')
    assert [finding.line for finding in outcome.findings] == [3]
    assert outcome.workloads == ["a", "c"]


def test_a_history_that_grew_or_went_through_a_spreadsheet(space):
    lines = [old_line(0), *pair(1, 1.002), *pair(2, 0.998)]
    assert bring(space, jsonl(lines[:4])).added == 4
    assert bring(space, jsonl(lines)).added == 1
    assert bring(space, table(lines, ";", german)).added == 0
    assert bring(space, "".join(table([{"a": json.dumps(x)}])[3:] for x in lines)).added == 0
    assert [run.variants[0].ratio for run in runs(space)] == [None, 1.002, 0.998]


def super_json(rows):
    nested = [
        row | {"multi_results": {"precision": row["precision"]}, "precision": float("nan")}
        for row in rows
    ]
    return json.dumps(
        [row | {"nnodes": "2", "test_duration": "612.34s"} for row in nested], indent=2
    )


@pytest.mark.parametrize(
    "saved",
    [
        table,
        super_json,
        lambda rows: table(rows[::-1]).encode("utf-8-sig"),
        lambda rows: "sep=;\nNightly\n\n" + table(rows, ";", german) + ";;;\n",
        lambda rows: table(rows, "\t").encode("utf-16"),
        lambda rows: table([row | {"nnodes": 2.0} for row in rows]).replace("\r\n", "\r"),
    ],
)
def test_madengine_rows_however_they_are_saved(space, saved):
    assert bring(space, saved(perf()), cluster="ruby").findings == []
    [run] = runs(space)
    assert (run.workload, run.cluster, run.node_count) == (WORKLOAD, "ruby", 2)
    figures = {variant.name: variant.candidate for variant in run.variants}
    assert figures.keys() == {"BF16", "FP8"}
    assert figures["FP8"].get("tokens_per_s_per_gpu") == pytest.approx(1719.1235)
    assert figures["FP8"].get("tflops_per_gpu") == 773.2
    assert bring(space, table(perf())).added == 0
    assert bring(space, table(perf() + perf(speed=1700.1) + perf(700.5))).runs == 2


def test_an_imported_latency_is_better_when_lower(space):
    bring(space, "model,performance,metric,unit\nm,40,median_ttft,ms\nm,900,rate,tok/sec\n")
    (run,) = runs(space)
    directions = {variant.name: variant.candidate.higher_is_better for variant in run.variants}
    assert directions == {"median_ttft": False, "rate": True}


def test_an_ambiguous_number_is_not_guessed(space):
    with pytest.raises(InputError, match="`performance` is '1,518'"):
        bring(space, "model;performance;metric\na;1,518;x\n")


@pytest.mark.parametrize("content", ["", "a,b\n1,2\n", b"PK\x03\x04\xff", '[\n{"model": 1},\n{'])
def test_a_file_of_another_kind_changes_nothing(space, content):
    files = [space.write("good", jsonl(pair(0))), space.write("bad", content)]
    with pytest.raises(InputError, match="bad holds no results"):
        import_files(space.home, files, Choices())
    assert runs(space) == []


def test_one_name_is_not_given_to_two_workloads(space):
    with pytest.raises(InputError, match="--workload gives one name"):
        bring(space, jsonl([old_line(0), old_line(1, workload="other")]), workload="mine")
    assert bring(space, table(perf()), workload="mine", created=1e9).workloads == ["mine"]
    assert runs(space)[0].created == 1e9


@settings(derandomize=True, deadline=None)
@given(st.floats(0, 1e9))
def test_numbers_in_either_spelling(value):
    expected = float(f"{value:.4f}")
    assert Row(1, {"x": german(value)}, ",").number("x") == expected
    assert Row(1, {"x": f"{value:,.4f}"}, ".").number("x") == expected


@pytest.mark.skipif(not os.environ.get("GATE_CORPUS"), reason="GATE_CORPUS is not set")
def test_a_published_file(space):
    file = Path(os.environ["GATE_CORPUS"], "logs/madengine/perf_Kimi-K3.csv")
    assert import_files(space.home, [file], Choices())[0].added == 6
    assert runs(space)[0].variants[0].candidate.get("value") == pytest.approx(68.204, abs=0.001)
