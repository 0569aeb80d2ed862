"""What the overview and a workload's page answer to "what is wrong now?"."""

from types import SimpleNamespace

import pytest

from gate.report import html
from gate.report.html import write_report, write_run_report
from gate.report.links import night, run_file, workload_file
from gate.store.home import Home
from tests.support.past import dead_links
from tests.support.troubles import RED, fill_with_troubles, noisy, tell


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    home, out = Home(tmp_path_factory.mktemp("home")), tmp_path_factory.mktemp("report")
    runs = fill_with_troubles(home)
    assert write_report(home, out).warnings == []
    return SimpleNamespace(runs=runs, out=out, uri=lambda name: (out / name).as_uri())


def cells(page, workload):
    row = page.locator(".nights tr", has=page.get_by_role("link", name=workload, exact=True))
    return row.locator(".cell").evaluate_all("all => all.map(cell => cell.classList[1])")


@pytest.mark.slow
def test_the_overview_opens_with_what_is_wrong_now(report, page):
    page.goto(report.uri("index.html"))
    counts = [text.split() for text in page.locator(".lead .count").all_inner_texts()[1:]]
    assert [words[0] for words in counts] == ["3", "1", "1", "1", "4"]
    assert "drift" in page.inner_text(".lead")
    wrong = page.locator("#now .place a").all_inner_texts()
    assert (sorted(wrong[:3]), wrong[3:]) == (
        ["memory", "scales", "weekly"],
        ["suite", "drifting", "silent"],
    )
    now = page.inner_text("#now")
    assert "FP8: out of memory" in now
    assert "scales on local, 2 nodes" in now
    assert now.count("slower since") == 1
    [past] = page.locator("#past li").all_inner_texts()
    first, last = (night(report.runs["fixed"][at].created) for at in (17, 19))
    assert f"from {first} to {last}, 3 runs" in past


@pytest.mark.slow
def test_the_grid_has_every_day_and_shows_each_as_what_it_is(report, page):
    page.goto(report.uri("index.html"))
    assert len(cells(page, "gaps")) == 30
    assert "pass pass none none pass pass" in " ".join(cells(page, "gaps"))
    assert "in-flight" in cells(page, "gaps")
    assert [kind for kind in cells(page, "weekly") if kind != "none"][-2:] == [
        "regression",
        "aside",
    ]
    assert [kind for kind in cells(page, "aside") if kind != "none"][-1] == "aside"
    assert set(cells(page, "silent")[-20:]) == {"none"}


@pytest.mark.slow
def test_the_keyboard_leads_from_the_trouble_to_its_scale_and_its_run(report, page):
    page.goto(report.uri("index.html"))
    for text in ("scales", "Run of"):
        for _ in range(15):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.innerText").startswith(text):
                break
        with page.expect_navigation():
            page.keyboard.press("Enter")
        if text == "scales":
            places = page.locator("#now .place").all_inner_texts()
            assert "began a new series" not in page.inner_text("#now")
            assert places == ["2 nodes, nightly", "64 nodes, nightly"]
            assert page.locator(".era[open] > summary").first.inner_text().startswith("2 nodes")
    assert page.url == report.uri(run_file(report.runs["scales"][-1].run))


@pytest.mark.slow
def test_on_a_phone_the_worst_is_on_the_first_screen(report, page):
    page.set_viewport_size({"width": 375, "height": 700})
    for name in ("coverage.html", workload_file("scales", "local"), "index.html"):
        page.goto(report.uri(name))
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, name
    box = page.locator("#now li").first.bounding_box()
    assert box["y"] + box["height"] < 700
    with page.expect_navigation():
        page.locator("#now .more a").first.tap()
    assert page.title().startswith("regression")


@pytest.mark.slow
def test_coverage_says_that_a_suite_crashes(report, page):
    page.goto(report.uri("coverage.html"))
    assert "No results in 5 runs" in page.inner_text(".tallies")
    assert ("100%" in page.inner_text("main"), page.locator("progress").count()) == (False, 0)
    page.locator("summary").press("Enter")
    assert page.locator(".passing li:visible").all_inner_texts() == ["copy", "sum"]


def test_a_run_links_to_its_neighbours_and_its_incident(report):
    before, run, after = report.runs["fixed"][16:19]
    text = (report.out / run_file(run.run)).read_text()
    targets = run_file(before.run), run_file(after.run), f"{workload_file('fixed', 'local')}#past"
    assert [target for target in targets if f'href="{target}"' not in text] == []
    assert dead_links(report.out) == set()


def test_a_day_on_which_a_schedule_was_due_is_marked_as_missed(space):
    space.workload()
    space.site(schedules={"mine": {"cron": "0 2 * * *", "legs": [{"workload": "scripted"}]}})
    tell(space.home, "scripted", [1, None, None, 1, 1, 1], schedule="mine")
    space.gate("report", "--out", "out", "--pages", 0)
    assert (space.root / "out/index.html").read_text().count('class="cell missed"') == 2


def test_after_a_long_silence_the_grid_keeps_the_last_runs(tmp_path):
    tell(Home(tmp_path), "w", [1] * 3, ago=100)
    write_report(Home(tmp_path), tmp_path, most_pages=0)
    text = (tmp_path / "index.html").read_text()
    assert (text.count('class="cell pass"'), "then no run for 10" in text) == (3, True)


def test_red_runs_and_those_of_alerts_get_pages_first(tmp_path):
    home = Home(tmp_path)
    for number in range(8):
        tell(home, f"green{number}", [1] * 3)
    red = tell(home, "red", [1, RED, RED] + [1] * 22)[1:3]
    shifted = tell(home, "shifted", noisy((1, 15), (0.98, 15)))
    write_report(home, tmp_path, most_pages=4)
    written = {file.name for file in tmp_path.glob("run-*")}
    assert written == {run_file(run.run) for run in (*red, shifted[15], shifted[-1])}
    assert dead_links(tmp_path) == set()


def test_a_page_that_fails_leaves_no_dead_link(tmp_path, monkeypatch):
    broken, gather = tell(Home(tmp_path), "w", [1] * 3)[1], html.gather_run_page

    def fail_once(run, *arguments):
        if run.run == broken.run:
            raise ValueError("odd")
        return gather(run, *arguments)

    monkeypatch.setattr(html, "gather_run_page", fail_once)
    assert len(write_report(Home(tmp_path), tmp_path).warnings) == 1
    assert dead_links(tmp_path) == set()


def test_the_overview_survives_a_runs_page_in_either_order(tmp_path):
    home, out = Home(tmp_path), tmp_path / "out"
    tell(home, "w", [1, RED], ago=1)
    for _ in range(2):  # a run's page may replace another
        assert write_run_report(home, "last", out).index == str(out / "index.html")
    write_report(home, out)
    overview = (out / "index.html").read_text()
    assert "What is wrong now" in overview
    for workload in ("w", "new"):
        [run] = tell(home, workload, [1])
        assert write_run_report(home, run.run, out).index == str(out / run_file(run.run))
    assert ((out / "index.html").read_text(), dead_links(out)) == (overview, set())
