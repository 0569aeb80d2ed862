"""A run's page and the charts as a reader uses them: by mouse, by keyboard and on a phone."""

import shutil
from dataclasses import replace
from itertools import combinations

import pytest

from gate.core.enums import CauseKind, Verdict
from gate.core.plan import Build, JobRequest
from gate.core.records import Allocation, CaseOutcome, Cause, Launch, Point
from gate.report.html import write_report
from gate.report.links import run_file, workload_file
from gate.store.home import Home
from scripts.simulated_runs import DAY, FIRST_NIGHT, launches_of, plan_of, store
from tests.support import past

pytestmark = pytest.mark.slow

OOM_LINE = "torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB"
OOM = Cause(CauseKind.OUT_OF_MEMORY, "ran out of memory", "n2", (OOM_LINE,))
COMMAND = "gate run shifted --cluster simulated --candidate 'env:A=x y'"
PHONE = {"width": 320, "height": 700}
TEXT_BOXES = """plots => plots.map(plot =>
    [...plot.querySelectorAll("text"), plot.previousElementSibling]
    .map(text => ({text: text.textContent, ...text.getBoundingClientRect().toJSON()}))
    .filter(box => box.width))"""


def failing(plan, recipe, start=0):
    """Return the launches of a recipe whose candidate always runs out of memory."""
    good = launches_of(plan)[0]
    bad = replace(good, side="candidate", steps=good.steps[:5], failure=OOM)
    order = enumerate((good, bad, bad, good, good, bad), start + 1)
    return [replace(launch, number=number, recipe=recipe) for number, launch in order]


def with_a_second_variant_out_of_memory(home):
    plan = plan_of("two", 39, ("BF16", "FP8"))
    launches = [*launches_of(plan, 1.1)[:4], *failing(plan, "FP8", 4)]
    folder = store(home, plan, launches)
    (folder.attempt(1) / "slurm.log").write_text("the job began\n")
    for launch in launches:
        for node in ("n1", "n2"):
            folder.log(launch, node).write_text(f"all of launch {launch.number} on {node}\n")
    return folder


def with_many_tests(home):
    plan = plan_of("suite", 39, log_format="junit")
    old = {f"ops::case{n}": CaseOutcome("passed") for n in range(600)}
    tests = {
        "baseline": old | {"ops::was_skipped": CaseOutcome("skipped")},
        "candidate": old | dict.fromkeys(("ops::was_skipped", "ops::new"), CaseOutcome("passed")),
    }
    return store(home, plan, [replace(x, steps=(), tests=tests[x.side]) for x in launches_of(plan)])


def with_long_names(home):
    plan = plan_of("points", 39, log_format="collectives")
    points = tuple(Point(f"input_1024_output_1024_concurrency_{n}", 9e9, "B/s") for n in range(5))
    sides = enumerate(("baseline", "candidate"), 1)
    return store(
        home, plan, [Launch(1, n, "default", x, 1, 0, 60, points=points) for n, x in sides]
    )


def with_a_shift_and_crashes(home):
    """Forty nights: slower from night 20 on, out of memory on 30, and with no plan on 31."""
    runs = {}
    for night in range(40):
        plan = plan_of("shifted", night)
        if night != 31:
            launches = launches_of(plan, 1.02 if night >= 20 else 1)
            runs[night] = store(home, plan, failing(plan, "default") if night == 30 else launches)
    gone = Cause(CauseKind.CANDIDATE_MISSING, "the candidate is missing")
    unplanned = {"variants": (), "fingerprint": "", "verdict": Verdict.ERROR, "cause": gone}
    leg = {"workload": "shifted", "cluster": "simulated", "required_nodes": 2, "command": COMMAND}
    day = (FIRST_NIGHT + 31 * DAY - past.FIRST_NIGHT) / DAY
    runs[31] = home.folder(past.night(home, day, **unplanned, **leg, baseline=None).run)
    return {f"night {night}": folder for night, folder in runs.items()}


def with_crowded_labels(home):
    """Shifts that come and go, and then a new baseline every night."""
    for night in range(90):
        plan = plan_of("crowded", night - 50)
        stock = Build((f"env:OLD={night}",), (f"env:OLD={night}",), {"OLD": str(night)})
        plan = replace(plan, builds=(stock, plan.builds[1])) if night > 75 else plan
        store(home, plan, launches_of(plan, 1.15 if night // 8 % 2 else 1))


def with_a_red_small_scale(home):
    for night in range(36, 40):
        for nodes, slowdown, hour in ((2, 1.2, 0), (64, 1, 0.1)):
            plan = plan_of("scales", night + hour, job=JobRequest(nodes, "1:00"))
            plan = replace(plan, fingerprint=f"f{nodes}")
            names = tuple(f"n{n}" for n in range(nodes))
            store(home, plan, launches_of(plan, slowdown), [Allocation(1, "1", names, 0, 900)])


def fill(home):
    with_crowded_labels(home)
    with_a_red_small_scale(home)
    trial = plan_of("shifted", 39.5, schedule=None)
    runs = {
        "oom": with_a_second_variant_out_of_memory(home),
        "suite": with_many_tests(home),
        "points": with_long_names(home),
        "trial": store(home, trial, launches_of(trial, 1.2)),
        **with_a_shift_and_crashes(home),
    }
    files = {kind: run_file(folder.path.name) for kind, folder in runs.items()}
    files |= {name: workload_file(name, "simulated") for name in ("shifted", "crowded", "scales")}
    return files | {"overview": "index.html"}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The pages' addresses, after the report has been moved and GATE_HOME is gone."""
    root = tmp_path_factory.mktemp("pages")
    files = fill(Home(root / "home"))
    assert write_report(Home(root / "home"), root / "first").warnings == []
    shutil.rmtree(root / "home")
    out = (root / "first").rename(root / "moved")
    return {kind: (out / name).as_uri() for kind, name in files.items()}


def test_a_second_variants_cause_is_in_the_headline_and_in_its_row(report, page):
    page.goto(report["oom"])
    headline = page.inner_text("h1")
    assert ("slower" in headline, headline.count("FP8"), "out of memory" in headline) == (1, 1, 1)
    rows = page.locator(".variants tbody", has_text="FP8")
    assert "out of memory" in rows.locator("tr").first.inner_text()
    assert OOM_LINE in rows.inner_text()
    page.locator(".mark.failed").last.hover()
    assert page.inner_text("#tip").count("out of memory · after step 5") == 3


def test_only_tests_that_the_baseline_passed_count_for_both_sides(report, page):
    page.goto(report["suite"])
    assert page.get_by_text("both sides: 600; passing with the candidate only: 2").is_visible()
    page.get_by_text("Those that pass on both sides").press("Enter")
    assert len(page.inner_text("details[open] pre").split()) == 600


def test_a_run_leads_to_its_neighbours_and_its_alert(report, page):
    page.goto(report["night 19"])
    page.click("[rel=next]")
    page.wait_for_url(report["night 20"])
    page.get_by_role("link", name="See the alert").click()
    assert "slower since 2026-01-21" in page.inner_text(":target")
    page.go_back()
    page.click("[rel=prev]")
    page.wait_for_url(report["night 19"])


def test_the_logs_move_with_the_report(report, page):
    page.goto(report["oom"])
    page.locator(".launches li", has_text="launch 6:").get_by_role("link", name="n2.log").click()
    page.wait_for_url("**/n2.log.txt")
    assert page.inner_text("body").strip() == "all of launch 6 on n2"


@pytest.mark.parametrize("has_clipboard", [True, False])
def test_the_command_is_copied(report, page, has_clipboard):
    if not has_clipboard:  # as over plain HTTP
        page.add_init_script("delete Navigator.prototype.clipboard")
    page.goto(report["night 31"])
    page.get_by_role("button", name="Copy").press("Enter")
    page.get_by_role("button", name="Copied").wait_for()
    page.evaluate("document.body.append(document.createElement('textarea'))")
    page.press("textarea", "Control+V")
    assert page.input_value("textarea") == COMMAND


def test_a_red_trial_looks_like_a_trial(report, page):
    looks = {}
    for kind in ("oom", "trial"):
        page.goto(report[kind])
        colour = page.locator(".over .status").evaluate("x => getComputedStyle(x).color")
        looks[kind] = colour, "TRIAL" in page.inner_text("header")
    assert looks == {"oom": ("rgb(196, 43, 43)", False), "trial": ("rgb(98, 105, 115)", True)}


def test_overlapping_marks_show_all_their_values(report, page):
    page.goto(report["night 0"])
    page.locator(".chart", has_text="Loss").locator(".mark").last.hover()
    lines = page.inner_text("#tip").splitlines()
    assert sorted(line.split(" · ")[2][:8] for line in lines) == [f"launch {n}" for n in "1234"]


def test_runs_that_crashed_have_a_mark_that_opens_them(report, page):
    for at, (night, cause) in enumerate(((30, "out of memory"), (31, "candidate missing"))):
        page.goto(report["shifted"])
        cross = page.locator(".chart").first.locator(".mark.failed").nth(at)
        cross.hover()
        assert page.inner_text("#tip").startswith(cause)
        cross.click()
        page.wait_for_url(report[f"night {night}"])


def test_the_red_scale_comes_first_and_unfolded(report, page):
    page.goto(report["scales"])
    assert page.locator(".era h2").all_inner_texts() == ["2 nodes", "64 nodes"]
    assert page.locator(".era .mark.regression:visible").count() == 4


@pytest.mark.parametrize("kind", ["crowded", "points", "oom"])
def test_no_labels_collide_or_leave_the_screen(report, page, kind):
    page.goto(report[kind])
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    for width in (1300, 320, 700):
        page.set_viewport_size({"width": width, "height": 700})
        page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        plots = page.locator(".plot").evaluate_all(TEXT_BOXES)
        assert all(0 <= box["left"] < box["right"] <= width for boxes in plots for box in boxes)
        pairs = (pair for boxes in plots for pair in combinations(boxes, 2))
        assert [(a["text"], b["text"]) for a, b in pairs if overlap(a, b)] == []
        assert page.locator(".flag:visible").count() >= {"crowded": 5, "oom": 2, "points": 0}[kind]
        assert page.locator(".tick:visible").count() >= 1


def overlap(one, other):
    across = one["left"] < other["right"] and other["left"] < one["right"]
    return across and one["top"] < other["bottom"] and other["top"] < one["bottom"]


@pytest.mark.parametrize("kind", ["overview", "crowded", "oom"])
def test_a_page_has_few_tab_stops_and_each_shows_its_focus(report, page, kind):
    page.goto(report[kind])
    drawn = """() => {
        const at = document.activeElement, ring = at.matches(".reach") && at.firstChild;
        if (at === document.body) return null;
        return getComputedStyle(ring || at)[ring ? "stroke" : "outlineStyle"] !== "none";
    }"""
    stops = []
    while len(stops) < 60 and None not in stops:
        page.keyboard.press("Tab")
        stops.append(page.evaluate(drawn))
    assert (set(stops[:-1]), stops[-1]) == ({True}, None)


def test_the_keys_walk_a_chart_and_open_a_run(report, page):
    page.goto(report["shifted"])
    page.locator(".era summary").nth(1).focus()
    for key in ("Tab", "Home", "ArrowRight"):
        page.keyboard.press(key)
    assert "2026-01-02" in page.inner_text("#tip:visible")
    page.keyboard.press("Enter")
    page.wait_for_url(report["night 1"])


def test_the_keys_walk_the_grid_and_a_long_table(report, page):
    page.goto(report["overview"])
    cells = page.locator(".nights tr", has_text="shifted").locator("a.cell")
    cells.last.press("ArrowLeft")
    assert "BUILD=38" in page.inner_text("#tip:visible")
    page.keyboard.press("Escape")
    assert page.is_hidden("#tip")
    page.goto(report["shifted"])
    page.locator("table[data-arrows] a[tabindex='0']").press("End")
    page.keyboard.press("ArrowUp")
    page.keyboard.press("Enter")
    page.wait_for_url(report["night 1"])


@pytest.mark.parametrize("how", [{"modifiers": ["Control"]}, {"button": "middle"}])
@pytest.mark.parametrize("beside", [0, -12])
def test_a_click_on_or_near_a_mark_can_open_a_tab(report, page, how, beside):
    page.goto(report["shifted"])
    with page.context.expect_page() as opened:
        mark = page.locator(".ratio .mark").first
        mark.click(position={"x": 3, "y": 3 + beside}, force=True, **how)
    opened.value.wait_for_url(report["night 0"])
    assert page.url == report["shifted"]


def test_on_a_phone_the_variants_keep_their_labels_and_a_tap_opens_a_run(report, page):
    page.set_viewport_size(PHONE)
    page.goto(report["oom"])
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    labels = page.locator(".variants tbody:first-of-type td.number").evaluate_all(
        "cells => cells.map(cell => getComputedStyle(cell, '::before').content.slice(1, -1))"
    )
    assert labels == ["Change, 90% interval", "Baseline", "Candidate", "Launches"]
    for beside in (0, -20):
        page.goto(report["shifted"])
        page.locator(".ratio .mark").last.tap(position={"x": 3, "y": 3 + beside}, force=True)
        page.wait_for_url(report["trial"])
