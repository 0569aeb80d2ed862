"""Sweeps, statuses and limits in imported files."""

import json

import pytest

from gate.core.errors import InputError
from gate.store.imported import key_of, load_measurements
from tests.trends.test_import import bring, jsonl, old_line, runs, table


def served(concurrency, speed, **more):
    row = {"model": "chat", "performance": speed, "metric": "throughput_gen", "status": "SUCCESS"}
    load = {"inp": 512, "out": 128, "max_concurrency": concurrency, "num_prompts": 10 * concurrency}
    return row | load | {"tp": 8} | more


def nested(rows):
    own = ("inp", "out", "max_concurrency")
    return json.dumps(
        [
            {k: v for k, v in row.items() if k not in own}
            | {"multi_results": {k: float(row[k]) for k in own}}
            for row in rows
        ]
    )


def figures(space):
    return [{v.name: v.candidate.get("value") for v in run.variants} for run in runs(space)]


@pytest.mark.parametrize("saved", [table, nested])
def test_a_sweep_is_one_run_and_its_repeat_another(space, saved):
    rows = [served(2, 90.5), served(16, 600.5), served(2, 91.5), served(16, 610.5)]
    assert bring(space, saved(rows)).runs == 2
    names = [f"isl512_osl128_con{limit}/throughput_gen" for limit in (2, 16)]
    found = sorted([run[name] for name in names] for run in figures(space))
    assert found == [[90.5, 600.5], [91.5, 610.5]]
    assert bring(space, table(rows)).added == 0


@pytest.mark.parametrize(
    ("rows", "names"),
    [
        ([served(2, 1.5)], ["throughput_gen"]),
        (
            [served(2, 1.5), served(2, 2.5, inp="4,096")],
            ["isl512_osl128_con2/throughput_gen", "isl4096_osl128_con2/throughput_gen"],
        ),
        ([served(2, 1.5), served(2, 2.5, tp=4)], ["tp8/throughput_gen", "tp4/throughput_gen"]),
    ],
)
def test_only_what_is_swept_is_in_a_name(space, rows, names):
    bring(space, table(rows))
    assert [list(run) for run in figures(space)] == [names]


def test_a_sweep_keeps_the_keys_that_it_had_as_separate_runs(space):
    bring(space, table([served(2, 90.5), served(16, 600.5)]))
    run = key_of("chat", 0, 0, "", "", "", "", "0")
    rows = (key_of(run, "chat", "throughput_gen", "throughput_gen", x) for x in ("90.5", "600.5"))
    assert set(load_measurements(space.home, [])) == {key_of(row, 1) for row in rows}


def test_a_skipped_model_is_no_error(space):
    skipped = {"model": "chat", "performance": "", "metric": "", "status": "SKIPPED"}
    alone = bring(space, table([skipped]))
    assert (alone.added, [finding.severity for finding in alone.findings]) == (0, ["warning"])
    assert bring(space, jsonl([old_line(0, None, status="skipped")])).added == 0
    bring(space, table([skipped, served(2, 90.5)]))
    assert [run.verdict for run in runs(space)] == ["unjudged"]


def test_an_unknown_status_is_named_and_a_failure_is_an_error(space):
    with pytest.raises(InputError, match="`status` is 'Pending'"):
        bring(space, table([served(2, 90.5, status="Pending")]))
    bring(space, table([served(2, 90.5, status="FAILED")]))
    assert [run.verdict for run in runs(space)] == ["error"]


def with_depth(depth):
    nest = "[" * (depth - 1) + "]" * (depth - 1)
    return json.dumps(old_line(0, extra="NEST")).replace('"NEST"', nest) + "\n"


@pytest.mark.parametrize("before", ["", jsonl([old_line(1)])], ids=["alone", "second line"])
@pytest.mark.parametrize("depth", [65, 100_000])
def test_depth_has_a_limit(space, before, depth):
    with pytest.raises(InputError, match="deeper than the limit of 64 levels"):
        bring(space, before + with_depth(depth))
    assert runs(space) == []
    assert bring(space, with_depth(64)).added == 1


def test_a_cell_beyond_a_limit_spoils_its_row(space):
    rows = [
        served(1, 1.5),
        served(2, 2.5, multi_results="[" * 9000),
        served(4, 1, model="m" * 1001),
    ]
    assert [finding.line for finding in bring(space, table(rows)).findings] == [3, 4]


def test_line_length_has_a_limit(space, monkeypatch):
    monkeypatch.setattr("gate.trends.rows._LONGEST_LINE", 1000)
    line = json.dumps(old_line(0))
    with pytest.raises(InputError, match="line 2 is longer than the limit of 1,000 characters"):
        bring(space, f"{line}\n{line:1001}\n")
    assert bring(space, f"{line:1000}\n").added == 1
