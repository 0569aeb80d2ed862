"""`log_format: custom` and `madengine`: in runs, and in `gate parse` and `gate compare`."""

import csv

import pytest

from gate.core.own_metrics import OwnMetric
from gate.logs.dedup import DedupedLog, skim
from gate.logs.formats import format_for
from gate.logs.reader import LogReader, read_logs
from gate.verdict.metrics import speed
from tests.run.test_reproduce import hand_over, submit, summaries

RATE = {"pattern": "samples/sec: ([0-9.]+)", "unit": "samples/s"}
P99 = {"file": "result.json", "key": "p99.ms", "unit": "ms", "better": "lower"}
BENCH = r"""
for ((step = 1; step <= ${LAST:-12}; step++)); do
    rate=$((step <= ${WARM:-2} ? 100 : ${RATE:-1000} * ${1:-1}))
    [[ $NODE_RANK == "${QUIET:-}" ]] || printf '\e[1m%s:\e[0m %s\r' "${WORDS:-samples/sec}" $rate
done
[[ $NODE_RANK != 0 || $P99 == none ]] ||
    echo "{\"p99\": {\"ms\": ${P99:-12.5}}}" >"$GATE_OUTPUT/result.json"
eval "${THEN:-}"
"""
MODEL = """
echo "performance: 1 pass"
((NODE_RANK == 1)) || exit 0
cat >"${WHERE:-..}/$MAD_OUTPUT_CSV" <<END
model,inp,out,performance,metric,unit
$MAD_MODEL_NAME,128,128,1500,throughput_tot,tok/sec
$MAD_MODEL_NAME,128,128,${TTFT-40},median_ttft,ms
$MAD_MODEL_NAME,128,128,0,failed,requests
END
"""


@pytest.fixture
def custom(space):
    def write(metrics=None, **keys):
        space.write("workloads/bench.sh", BENCH)
        keys = {"log_format": "custom", "steps": None, "explain": False, **keys}
        metrics = {"rate": RATE, "p99": P99} if metrics is None else metrics
        return space.workload(command=["bash", "bench.sh"], metrics=metrics, **keys)

    write()
    return write


@pytest.fixture
def model(space):
    def write(script=MODEL, **keys):
        space.write("workloads/run.sh", script)
        command = ["bash", "run.sh"]
        space.workload(command=command, log_format="madengine", steps=None, explain=False, **keys)

    return write


def by_name(outcome):
    return {variant["name"]: variant for variant in outcome.json["variants"]}


def verdicts(outcome):
    return {name: variant["verdict"] for name, variant in by_name(outcome).items()}


@pytest.mark.parametrize(
    ("unit", "word"),
    [("ms", "slower"), ("items_per_second", "slower"), ("QPS", "slower"), ("GiB", "worse")],
)
def test_only_a_speed_is_called_slower(space, custom, unit, word):
    custom({"p99": P99 | {"unit": unit}})
    summary = space.run("--candidate", "env:P99=25", "--summary", "s.md").json["summary"]
    assert summary.startswith(f"The candidate is 50.0% {word}")
    assert f"p99 is 50.0% {word}" in (space.root / "s.md").read_text()


def test_each_metric_is_a_variant_of_one_launch(space, custom):
    outcome = space.run("--candidate", "env:P99=25", "--summary", "summary.md")
    rate, p99 = by_name(outcome).values()
    assert (outcome.status, rate["verdict"], p99["verdict"]) == (1, "pass", "regression")
    assert (rate["baseline"]["value"], rate["baseline"]["unit"]) == (1000, "samples/s")
    assert (p99["ratio"], p99["candidate"]["value"]) == (pytest.approx(0.5), 25)
    assert space.story == "b c c b"
    stored = space.last.result().variants[1]
    assert speed(stored.candidate) < speed(stored.baseline)
    assert "25.0 ms (lower is better)" in (space.root / "summary.md").read_text()
    rows = list(csv.DictReader(space.gate("history", "--csv").stdout.splitlines()))
    shown = [(row["candidate_unit"], row["candidate_higher_is_better"]) for row in rows]
    assert shown == [("samples/s", "True"), ("ms", "False")]
    assert space.gate("rescore", "last", "--json").json["variants"] == outcome.json["variants"]
    space.gate("report", "--out", "pages")
    pages = "".join(page.read_text() for page in (space.root / "pages").rglob("*.html"))
    assert "samples/s, by step" in pages
    assert "ms; lower is better" in pages
    (space.last.output(space.last.launches()[0]) / "result.json").unlink()
    assert "result.json is missing" in space.gate("rescore", "last").stderr


def test_variants_multiply_and_either_name_chooses(space, custom):
    metrics = {"rate": RATE, "p99": P99 | {"tolerance": 0.3}}
    custom(metrics, variants={"small": {"args": [1]}, "large": {"args": [2]}})
    outcome = space.run("--candidate", "env:P99=14")
    assert list(verdicts(outcome)) == ["small/rate", "small/p99", "large/rate", "large/p99"]
    assert (outcome.status, by_name(outcome)["large/rate"]["baseline"]["value"]) == (0, 2000)
    assert [launch.recipe for launch in space.last.launches()] == ["small"] * 2 + ["large"] * 2
    assert list(verdicts(space.run("--variant", "large"))) == ["large/rate", "large/p99"]
    chosen = space.run("--variant", "rate", "--candidate", "env:P99=none")
    assert verdicts(chosen) == {"small/rate": "pass", "large/rate": "pass"}


def test_a_long_warm_up_that_both_sides_have_is_left_out(space, custom):
    custom(env={"WARM": "10", "LAST": "40"})
    assert by_name(space.run())["rate"]["candidate"]["value"] == 1000


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("P99=none", "wrote no result.json"),
        ("P99=0", "gave 0 ms for p99"),
        ("P99=NaN", "blank or NaN"),
        ("LAST=6", "gave only 12 of 24 values of rate"),
        ("QUIET=1", "of 24 values of rate"),
        ("WORDS=images/sec", "printed no number that matches"),
        ("THEN=exit 1", "exited with status 1"),
    ],
)
def test_a_candidate_that_falls_short_is_red(space, custom, change, words):
    result = space.run("--candidate", f"env:{change}").json
    assert result["verdict"] == "regression"
    assert words in result["cause"]["message"]


def test_a_pattern_that_matches_nothing_is_an_error_with_the_nearest_lines(space, custom):
    custom(env={"WORDS": "Samples/s", "THEN": "seq 20"})
    outcome = space.run()
    assert (outcome.status, outcome.json["cause"]["kind"]) == (3, "no_results")
    assert outcome.json["cause"]["lines"] == ["Samples/s: 1000"]


def test_what_a_metric_reads_is_in_the_fingerprint(space, custom):
    def fingerprint(**changes):
        custom({"p99": P99 | changes})
        return space.run().json["fingerprint"]

    assert fingerprint() == fingerprint(tolerance=0.1)
    assert len({fingerprint(), fingerprint(file="*.json"), fingerprint(better="higher")}) == 3


@pytest.mark.parametrize(
    ("metric", "keys", "words"),
    [
        ({"pattern": "rate: ([0-9"}, {}, "no regular expression"),
        ({"pattern": "rate: [0-9]+"}, {}, "has no groups"),
        ({"pattern": "(a): ([0-9]+)"}, {}, "has 2 groups"),
        ({"pattern": "a: ([0-9]++)"}, {}, "Python 3.11"),
        (RATE | P99, {}, "both `pattern` and `file`"),
        ({"unit": "ms"}, {}, "neither"),
        ({"file": "a.json"}, {}, "no `key`"),
        (P99 | {"file": "../a.json"}, {}, "not a path within GATE_OUTPUT"),
        (P99 | {"file": "/tmp/a.json"}, {}, "not a path within GATE_OUTPUT"),
        (P99 | {"better": "less"}, {}, "cannot be 'less'"),
        (RATE, {"log_format": "megatron"}, "no use for `metrics`"),
        (RATE, {"variants": {"a": {"point": "n"}}}, "no metric is called n"),
        (None, {}, "needs `metrics`"),
    ],
)
def test_a_wrong_metric_is_refused_before_any_node(space, custom, metric, keys, words):
    custom({"m": metric} if metric else {}, **keys)
    outcome = space.run()
    assert outcome.status == 2
    assert words in outcome.stderr
    assert not space.home.run_ids()


def test_matches_are_never_folded_or_skimmed_and_their_numbers_may_decide(tmp_path):
    metrics = [OwnMetric("p99", pattern=r"p99: ([0-9.]+)")]
    log = b"warning p50: 1\nwarning p99: 7\n" * 1500
    saved = DedupedLog(tmp_path / "log", 1 << 20, LogReader("custom", metrics).sieve)
    saved.write(log)
    saved.close()
    assert [p.value for p in read_logs([tmp_path / "log"], "custom", metrics).points] == [7] * 1500
    assert (tmp_path / "log").read_text().count("p50") < 5
    assert skim(log, None, format_for("custom", metrics).wants).count(b"p99") == 1500


def parse(space, *paths):
    return space.gate("parse", *paths, "--workload", "scripted", "--json")


def test_parse_joins_ranks_and_takes_whole_numbers(space, custom):
    lines = ["[rank0]: samples/sec: 1,000.5", "[rank1]: samples/sec: 2e+03", "samples/sec: ..."]
    space.write("a.log", "\n".join([*lines, "[rank2] samples/sec: 2999.5."]))
    outcome = parse(space, "a.log")
    (point,) = outcome.json["points"]
    assert (outcome.status, point["value"], point["sources"], point["step"]) == (0, 2000, 3, None)
    assert "p99 is left out: give result.json" in outcome.stderr


@pytest.mark.parametrize(
    ("pattern", "keys", "line", "value"),
    [
        ("([0-9.]+) tokens/s", {}, "rate 12,345.6 tokens/s", 12345.6),
        ("([0-9.]+) tokens/s", {}, "rate 1.2e+04 tokens/s", 12000),
        ("step.*([0-9.]+) ms", {}, "step 1 took 125.5 ms", 125.5),
        (r"(\d+)", {}, "took 1.9", 1.9),
        (r"row,\d+,([0-9.]+)", {}, "row,8,125.5", 125.5),
        ("r: ([0-9.]+)", {}, "r: 1.2k", 1200),
        ("r: ([0-9.]+)", {"decimal_mark": ","}, "r: 12,9", 12.9),
        ("r: ([0-9.]+)", {"decimal_mark": "."}, "r: 12,9", 12),
        ("r: ([0-9.]+)", {"unit": "ms"}, "r: 1.9 s", 1900),
        ("r: ([0-9.]+)", {"unit": "ms"}, "r: 12 min 3 max 20", 12),
        ("r: ([0-9.]+)", {"unit": "tok/s"}, "r: 120 tokens per minute", 2),
        ("r: ([0-9.]+)", {"unit": "it/s"}, "r: 2.0s/it", 0.5),
        ("r: (.*)", {"unit": "GB/s"}, "r: 300 MB/s", 0.3),
    ],
)
def test_a_match_is_a_whole_number_in_the_metrics_unit(tmp_path, pattern, keys, line, value):
    (tmp_path / "log").write_text(line)
    reading = read_logs([tmp_path / "log"], "custom", [OwnMetric("m", pattern=pattern, **keys)])
    assert [point.value for point in reading.points] == pytest.approx([value])


@pytest.mark.parametrize(
    ("labels", "steps"),
    [([0, 1, 0, 1], [1, 1, 2, 2]), ([0, 0, 1, 1], [1, 2, 1, 2]), ([0, 1, 2, 3], [1, 2, 3, 4])],
)
def test_sruns_labels_are_ranks_and_rising_numbers_are_steps(tmp_path, labels, steps):
    (tmp_path / "log").write_text("".join(f" {label}: r: 5\n" for label in labels))
    reading = read_logs([tmp_path / "log"], "custom", [OwnMetric("m", pattern=r"r: (\d+)")])
    assert [point.step for point in reading.points] == steps


@pytest.mark.parametrize(
    ("last", "words"),
    [
        ("nan", "gave nan for m at step 9"),
        ("-inf", "gave -inf for m at step 9"),
        ("12,9", "set the metric's `decimal_mark`"),
        ("1m2.5s", "'1m2.5s' is not a plain number"),
        ("1.9 s", "gave m in ms and s; set the metric's `unit`"),
    ],
)
def test_no_match_is_dropped_without_a_word(space, custom, last, words):
    custom({"m": {"pattern": RATE["pattern"]}})
    space.write("a.log", "samples/sec: 100 ms\n" * 8 + f"samples/sec: {last}\n")
    outcome = parse(space, "a.log")
    assert (outcome.status, words in outcome.stderr) == (2, True), outcome.stderr


def compare_tables(space, old, new):
    for name, rows in (("old.csv", old), ("new.csv", new)):
        space.write(name, f"model,performance,metric,unit\n{rows}\n")
    sides = ["--baseline", "old.csv", "--candidate", "new.csv"] * 2
    return space.gate("compare", *sides, "--workload", "scripted", "--json")


def test_sides_in_different_units_are_not_compared(space, model):
    model()
    outcome = compare_tables(space, "a,950,ttft,ms", "a,1.9,ttft,s")
    assert outcome.json["verdict"] == "error"
    assert "a/ttft in s, and the baseline in ms" in outcome.json["cause"]["message"]


def test_parse_and_compare_go_by_the_variants(space, custom, model):
    model(variants={"t": {"point": "a/x", "tolerance": 0.2}})
    assert verdicts(compare_tables(space, "a,100,x\nb,100,x", "a,90,x\nb,50,x")) == {"t": "pass"}
    model(variants={"t": {"point": "a/x"}, "u": {"point": "b/x", "args": ["b"]}})
    assert verdicts(compare_tables(space, "a,100,x", "a,100,x")) == {"t": "pass"}
    model(variants={"t": {"point": "a/x"}, "u": {"point": "typo"}})
    outcome = parse(space, "old.csv")
    assert (outcome.status, "for typo; it gave a/x" in outcome.stderr) == (2, True)
    custom({"m": {"file": "r.csv", "key": "a"}}, variants={"bf16": {"tolerance": 0.2}})
    assert verdicts(compare_tables(space, "a,100,x", "a,90,x")) == {"bf16/m": "pass"}


def test_the_history_names_a_change_of_a_metric(space, custom):
    for changes in ({}, {"unit": "s", "better": "higher"}):
        custom({"p99": P99 | changes})
        space.run()
    text = " ".join(space.gate("history", "scripted").text.split())
    assert "`unit` of p99 went from ms to s" in text
    assert "`better` of p99 went from lower to higher" in text


def test_a_backslash_needs_single_quotes(space):
    space.write("w.yaml", 'metrics: {m: {pattern: "rate: (\\d+)"}}\n')
    assert "single quotes" in space.gate("parse", "a.log", "--workload", "w.yaml").stderr


def test_parse_takes_a_file_or_a_folder_and_shows_what_is_near(space, custom):
    space.write("launch/n1.log", "loading\nthroughput in samples / sec = 12\ndone\n")
    space.write("launch/output/n1/result.json", '{"p99": {"ms": 3}}')
    space.write("other.json", '{"p99": {"us": 3}}')
    whole, other = parse(space, "launch"), parse(space, "other.json")
    assert (whole.status, [point["value"] for point in whole.json["points"]]) == (2, [3])
    assert "| throughput in samples / sec = 12" in whole.stderr
    assert "loading" not in whole.stderr
    assert (other.status, "the nearest are `p99.us`" in other.stderr) == (2, True)
    assert parse(space, "launch/output/n1/result.json").status == 0


def test_compare_uses_the_workload_unless_a_flag_says_otherwise(space, custom):
    custom(tolerance=0.2)
    space.write("old.log", "samples/sec: 100\n")
    space.write("new.log", "samples/sec: 90\n")
    sides = ["--baseline", "old.log", "--candidate", "new.log"] * 2
    command = ("compare", *sides, "--workload", "workloads/scripted.yaml", "--json")
    assert verdicts(space.gate(*command)) == {"rate": "pass"}
    assert verdicts(space.gate(*command, "--tolerance", "3%")) == {"rate": "regression"}
    custom({"rate": {"pattern": "samples/s: ([0-9]+)"}})
    refused = space.gate(*command)
    assert (refused.status, "| samples/sec: 100" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("log", "name", "value"),
    [
        ("performance: 123.4 samples_per_second\nperformance: 9 samples_per_second", "sam", 123.4),
        ("+ echo 'performance: 1.2e3/s, tokens'\nperformance: 1.2e3/s, tokens\n", "tokens", 1200),
        ("{'train_samples_per_second': 4.5, 'epoch': 1}\n", "samples_per_second", 4.5),
        ("'train_samples_per_second': 4.5\nperformance: 7 latency_ms\n", "latency_ms", 7),
    ],
)
def test_mads_line_needs_no_workload(space, log, name, value):
    parsed = space.gate("parse", space.write("a.log", log), "--json").json
    (point,) = parsed["points"]
    assert (parsed["log_format"], point["value"]) == ("madengine", value)
    assert point["name"].startswith(name)
    assert point["higher_is_better"] == (name != "latency_ms")


def test_a_model_that_prints_its_performance(space, model):
    model('echo "performance: ${RATE-123.4} samples_per_second"')
    outcome = space.run("--candidate", "env:RATE=100")
    assert verdicts(outcome) == {"samples_per_second": "regression"}
    assert by_name(outcome)["samples_per_second"]["baseline"]["value"] == 123.4
    assert space.run("--candidate", "env:RATE=").json["cause"]["kind"] == "no_results"


@pytest.mark.parametrize("where", [".", ".."])
def test_a_model_with_multiple_results(space, model, where):
    model(multiple_results="perf_x.csv", env={"WHERE": where})
    space.write("workloads/perf_x.csv", "model,performance,metric\nstale,1,x\n")
    outcome = space.run("--candidate", "env:TTFT=30")
    expected = {"scripted/throughput_tot": "pass", "scripted/median_ttft": "improved"}
    assert verdicts(outcome) == expected
    assert "0 or less for scripted/failed" in outcome.json["warnings"][-1]


def test_a_models_csv_is_found_unnamed_and_a_blank_row_fails(space, model):
    model(variants={"ttft": {"point": "scripted/median_ttft", "better": "higher"}})
    assert verdicts(space.run("--candidate", "env:TTFT=30")) == {"ttft": "regression"}
    model(env={"TTFT": ""})
    assert "no figure for scripted/median_ttft" in space.run().json["cause"]["message"]


@pytest.mark.slurm
def test_on_slurm_a_stall_is_a_hang_and_a_models_csv_comes_back(space, custom, model, site_cluster):
    space.site({"stall_floor": "1s"})
    custom(steps=12, env={"THEN": "echo; sleep 600", "LAST": "5"})
    assert "hung after step 5" in space.run().json["cause"]["message"]
    model(multiple_results="perf_x.csv")
    assert space.run("--candidate", "env:TTFT=60").status == 1
    status, output = submit(site_cluster, hand_over(space), PAIRS="1")
    assert status == 0, output
    assert "128,60,median_ttft,ms" in summaries(output)["02-default-candidate"]
