"""The report's pages, as files and in a real browser."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from gate.core.enums import CauseKind
from gate.core.plan import Build, JobRequest, Rules
from gate.core.records import (
    Allocation,
    CaseOutcome,
    Cause,
    Expectation,
    Launch,
    Point,
    Proof,
    Step,
    SweptBuild,
)
from gate.core.rundir import save
from gate.diagnosis.outside_files import explain_files
from gate.report.charts import value_axis
from gate.report.html import write_report
from gate.report.links import run_file, workload_file
from gate.store.home import Home, mark_set_aside
from gate.store.imported import Measurement, store_measurements
from scripts.simulated_runs import launches_of, plan_of, store
from tests.support.past import dead_links
from tests.support.traces import MIB, write_side

MARKUP = "</title></script>\"'><img src=x id=injected onerror=alert(1)>{{7*7}}"
TRAINING = workload_file("training", "simulated")


def with_a_stall(home):
    plan = plan_of(night=29.5, variants=("BF16",), schedule=None)
    launches = launches_of(plan, 1.1)
    steps = [replace(s, seconds=61.25) if s.step == 8 else s for s in launches[1].steps]
    launches[1] = replace(launches[1], steps=tuple(steps))
    return store(home, plan, launches)


def with_markup(home):
    plan = plan_of("hostile", 29, (MARKUP,), cluster=MARKUP, notes=(MARKUP,), warnings=(MARKUP,))
    build = Build((MARKUP,), (), {"X": MARKUP})
    plan = replace(plan, builds=(plan.builds[0], build), rules=Rules(waivers={"library": MARKUP}))
    failure, proof = (
        Cause(CauseKind.CRASH, MARKUP, MARKUP, (MARKUP,)),
        Proof("library", "not_found", "m", waived=MARKUP),
    )
    launches = [
        replace(launch, proofs=(proof,), failure=failure if launch.side == "candidate" else None)
        for launch in launches_of(plan)
    ]
    return store(home, plan, launches)


def with_tests(home, cluster, status):
    expected = (Expectation("sum", "known_failure", MARKUP, "javascript:alert(1)"),)
    plan = plan_of(
        "suite", 29, log_format="junit", cluster=cluster, rules=Rules(expectations=expected)
    )
    tests = {"ops::sum": CaseOutcome(status, MARKUP), "ops::copy": CaseOutcome("passed")}
    return store(home, plan, [replace(x, steps=(), tests=tests) for x in launches_of(plan)])


def with_points(home):
    plan = plan_of("collectives", 29, log_format="collectives")
    sides = enumerate((("baseline", 1), ("candidate", 0.99)), 1)
    launches = [
        Launch(
            1,
            n,
            "default",
            side,
            1,
            0,
            60,
            points=tuple(Point(f"{2**k}MiB", share * 40 * (k + 1), "GB/s") for k in range(8)),
        )
        for n, (side, share) in sides
    ]
    return store(home, plan, launches)


def with_two_attempts(home):
    plan = plan_of("retried", 28)
    first, launches = Cause(CauseKind.NODE_FAILURE, "n2 stopped answering"), launches_of(plan)
    allocations = [
        Allocation(1, "1", ("n1", "n2"), 0, 900, first),
        Allocation(2, "2", ("n1", "n3"), 0, 900),
    ]
    return store(home, plan, [launches[0], *(replace(x, attempt=2) for x in launches)], allocations)


def with_traces(home):
    plan = plan_of("explained", 29, ("BF16",))
    folder = store(home, plan, launches_of(plan, 1.1))
    slower = {"transfers": {("_allgather_base", 256 * MIB): 18}, "kernels": {MARKUP * 9: 90}}
    old, new = write_side(folder.path / "old"), write_side(folder.path / "new", **slower)
    found = explain_files([old], [new])
    figures = {"baseline": found.baseline, "candidate": found.candidate}
    result = replace(folder.result(), explanation=found.explanation, diagnosis=figures)
    save(folder.result_file, result)
    return folder


def with_scales_and_trials(home):
    """Two scales, and then a sweep and a pull request that both lose."""
    for night, (nodes, slowdown) in enumerate(((2, 1), (4, 1.25)), 26):
        plan = plan_of("scaled", night, job=JobRequest(nodes, "1:00"), fingerprint=f"f{nodes}")
        timed = [
            replace(x, steps=tuple(Step(n, 40 * slowdown, 1500 / slowdown) for n in range(1, 13)))
            for x in launches_of(plan)
        ]
        store(home, plan, timed, [Allocation(1, "1", tuple("abcd"[:nodes]), 0, 900)])
    by_hand = {"schedule": None, "fingerprint": "f2", "owner": "ann"}
    plan = plan_of("scaled", 28, **by_hand)
    folder = store(home, plan, launches_of(plan, 1.2))
    result = folder.result()
    swept = SweptBuild("env:A=1", result.verdict, result.variants)
    save(folder.result_file, replace(result, candidates=(swept,)))
    quick = {"quick": ("--max-pairs 2",), "left_out": ("FP8",)}
    plan = plan_of("scaled", 29, label=MARKUP, url="javascript:alert(1)", **by_hand | quick)
    return store(home, plan, launches_of(plan, 1.2))


def fill(home):
    """A month of nights with a shift in it, and one run of every other kind."""
    for night in range(30):
        plan = plan_of(night=night, variants=("BF16",))
        store(home, plan, launches_of(plan, 1.02 if night >= 18 else 1))
    small, bisect = plan_of(night=3.5, scaled_down=True), plan_of("bisected", 27, bisect=True)
    refused = [Allocation(1, cause=Cause(CauseKind.QUEUE, "the job never started"))]
    older = plan_of(night=-1, fingerprint="older")
    runs = {
        "stall": with_a_stall(home),
        "markup": with_markup(home),
        "suite": with_tests(home, "a", "failed"),
        "other suite": with_tests(home, "b", "passed"),
        "points": with_points(home),
        "attempts": with_two_attempts(home),
        "traced": with_traces(home),
        "trial": with_scales_and_trials(home),
        "small": store(home, small, launches_of(small)),
        "bisect": store(home, bisect, launches_of(bisect, 1.2)),
        "refused": store(home, plan_of("retried", 29), [], refused),
        "pruned": store(home, older, launches_of(older)),
    }
    runs["pruned"].pruned_file.touch()
    mark_set_aside(runs["attempts"], "the fabric was being repaired")
    line = Measurement("k", "k", "legacy", "old", older.created, "BF16", "candidate", False)
    store_measurements(home, [replace(line, tokens_per_s_per_gpu=1518.9, ratio=0.99)])
    return {kind: run_file(folder.path.name) for kind, folder in runs.items()}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    home, out = Home(tmp_path_factory.mktemp("home")), tmp_path_factory.mktemp("report")
    files = fill(home)
    assert write_report(home, out).warnings == []
    files |= {"imported": next(out.glob("run-imported-*")).name, "workload": TRAINING}
    files |= {"overview": "index.html", "coverage": "coverage.html"}
    files |= {"scaled": workload_file("scaled", "simulated")}
    return {kind: out / name for kind, name in files.items()}


@pytest.mark.parametrize(
    ("kind", "texts"),
    [
        (
            "stall",
            ["slower", "BUILD", "transport", "n1, n2", "3 node-hours", "gate run --from 2026"],
        ),
        ("markup", ["Not found, and waived", "launch 2, candidate (failed)"]),
        ("suite", ["already failing", "expected, known failure"]),
        ("points", ["Every point", "320.0 GB/s"]),
        ("attempts", ["Attempt 2", "n2 stopped answering", "set aside: the fabric"]),
        ("traced", ["Transfer in all-gather at 256 MiB", "Where the time went", "10.0 → 18.0"]),
        ("small", ["Scaled down, on the CPU"]),
        ("bisect", ["first bad"]),
        ("refused", ["The job never started.", "none was started"]),
        ("pruned", ["logs were pruned", "Step time"]),
        ("imported", ["was imported", "1,518.9"]),
        ("workload", ["tok/s/GPU", "TFLOPS/GPU", "tolerance", "shift -", "from older to"]),
        ("scaled", ["nodes went from 2 to 4", "sweep of 1", "quick: --max-pairs 2"]),
        ("trial", ["started by ann", "A quick run", "Left out:</b> FP8"]),
        ("overview", ["slower since 2026-01-19", "example/trainer:v1 @5e5e"]),
        ("coverage", ["1 of 2 enabled tests pass, 50%", "The gap between a and b"]),
    ],
)
def test_each_page_says_what_it_should(report, kind, texts):
    html = report[kind].read_text()
    assert [text for text in texts if text not in html] == []


def test_a_scaled_down_run_never_shares_a_chart(report):
    charts = re.findall(r"<figure.*?</figure>", report["workload"].read_text(), re.DOTALL)
    linked = [set(re.findall(r'<a href="(.*?)"', chart)) for chart in charts]
    assert [runs for runs in linked if report["small"].name in runs] == [{report["small"].name}] * 3


@pytest.mark.slow
def test_every_page_fits_a_phone_and_markup_stays_text(report, page):
    page.set_viewport_size({"width": 375, "height": 700})
    for kind, file in report.items():
        page.goto(file.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, kind
        assert page.locator("#injected, [href^=javascript]").count() == 0, kind
        if kind in ("markup", "suite", "overview", "coverage", "trial", "scaled"):
            assert MARKUP in page.inner_text("main")


@pytest.mark.slow
def test_the_bars_of_both_sides_share_one_scale(report, page):
    page.goto(report["traced"].as_uri())
    old, new = (part.bounding_box()["width"] for part in page.locator(".bar .part2:visible").all())
    assert new / old == pytest.approx(18 / 12, rel=0.03)


@pytest.mark.slow
def test_a_cell_leads_to_its_run_and_a_trial_does_not_take_it(report, page):
    page.goto(report["overview"].as_uri())
    cell = page.locator(".nights tr", has_text="training").locator("a.cell").last
    cell.hover()
    assert re.search(r"BUILD=29\n→ example/trainer.*\n→ run 2026", page.inner_text("#tip"))
    cell.click()
    assert "env:BUILD=29 →" in page.inner_text(".trail")


@pytest.mark.slow
def test_losing_trials_are_grey_and_the_scales_have_their_efficiency(report, page):
    page.goto(report["overview"].as_uri())
    rows = page.locator(".nights tr", has=page.get_by_role("link", name="scaled", exact=True))
    kinds = [cell.get_attribute("class") for cell in rows.locator("a.cell").all()]
    assert kinds == ["cell pass", "cell aside", "cell aside", "cell pass"]  # at 2 nodes, then at 4
    rows.first.locator("th a").click()
    assert page.inner_text("#now").count("the last was pass") == 2
    assert page.locator("#scaling td.number").all_inner_texts()[4:] == [
        "4",
        "32",
        "1,200.0",
        "80.0%",
    ]


def test_a_label_is_a_link_to_its_pull_request(space):
    plan = plan_of(label="PR 7", url="https://example.com/pull/7?a&b")
    store(space.home, plan, launches_of(plan))
    write_report(space.home, space.root)
    link = '<a href="https://example.com/pull/7?a&amp;b" rel="noreferrer">PR 7</a>'
    for name in ("index.html", TRAINING, run_file(plan.run)):
        assert link in (space.root / name).read_text()


@pytest.mark.slow
def test_hovering_shows_a_value_and_the_sides_differ_in_shape(report, page):
    page.goto(report["stall"].as_uri())
    page.hover(".mark.stall")
    assert page.inner_text("#tip") == "61.25 s\nstep 8, stall\nlaunch 2, candidate"
    assert page.locator(".mark.warmup").count() == 4 * 3
    shapes = {page.get_attribute(f".{side} .mark", "href") for side in ("baseline", "candidate")}
    assert len(shapes) == 2


@pytest.mark.slow
def test_the_pages_follow_the_readers_theme(report, page):
    page.goto(report["overview"].as_uri())
    for scheme, bright in (("light", True), ("dark", False)):
        page.emulate_media(color_scheme=scheme)
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (int(re.findall(r"\d+", colour)[0]) > 128) == bright


def test_a_bounded_report_has_no_dead_link(space, report):
    assert dead_links(report["overview"].parent) == set()
    fill(space.home)
    index = Path(space.gate("report", "--out", "a/b", "--nights", 5, "--pages", 3).stdout.strip())
    assert len(list(index.parent.glob("run-*"))) == 3
    assert index.read_text().count('<th title="2026') == 5
    assert dead_links(index.parent) == set()


def test_one_run_is_one_file(space):
    run = with_a_stall(space.home).path.name
    assert space.gate("report", "last", "--out", "out", "--json").json["pages"] == 1
    assert f"gate run --from {run}" in (space.root / "out/index.html").read_text()
    assert dead_links(space.root / "out") == set()


def test_damaged_records_cost_only_themselves(space):
    next(with_a_stall(space.home).path.glob("*/*/launch.json")).write_text("{")
    with_points(space.home).result_file.write_text("")
    done = space.gate("report", "--out", "out")
    assert (done.status, "is left out" in done.stderr) == (0, True)
    (file,) = space.root.glob("out/run-*")
    assert "launches cannot be shown" in file.read_text()


def test_no_runs_and_wrong_input(space):
    assert space.gate("report", "--out", "out").status == 0
    assert "no runs yet" in (space.root / "out/index.html").read_text()
    assert space.gate("report", "--out", "out/index.html").status == 2
    with_a_stall(space.home).result_file.unlink()
    done = space.gate("report", "last")
    assert (done.status, "no verdict yet" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    "values", [[0], [5, 5], [-0.03, 0.004], [1e-7, 3e-7], [1500, 1500.1], [0, 9e9]]
)
def test_an_axis_holds_its_values_and_tells_its_ticks_apart(values):
    axis = value_axis(values)
    labels = [label for _, label in axis.ticks]
    assert all(0 < axis.at(value) < 100 for value in values)
    assert 2 <= len(set(labels)) == len(labels) <= 8
