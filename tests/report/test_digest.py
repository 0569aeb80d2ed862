"""`gate report --digest`."""

import time

import pytest

from gate.config.site import load_site
from gate.core.enums import CauseKind, Verdict
from gate.core.records import Cause, SweptBuild
from gate.report.digest import make_digest
from gate.report.digest_page import digest_markdown
from gate.store.home import Accepted, mark_set_aside, store_accepted
from tests.support.past import DAY, FIRST_NIGHT, build, night, ratios, variant

TODAY = 20  # 2024-01-21
NOW = FIRST_NIGHT + (TODAY + 0.5) * DAY
NEVER_STARTED = {
    "verdict": Verdict.ERROR,
    "variants": (),
    "nodes": (),
    "baseline": None,
    "candidate": None,
    "fingerprint": "",
    "cause": Cause(CauseKind.CANDIDATE_MISSING, "gone"),
    "summary": "There is no build in /home/ann/builds/tonight.",
}
VERDICTS = {"p": "pass", "r": "regression", "i": "inconclusive"}


@pytest.fixture(autouse=True)
def in_utc():
    """A cron line is in local time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


def schedule(space, *legs, cron="0 1 * * *"):
    for name in {leg["workload"] for leg in legs}:
        space.workload(name, allowed_nodes=[2, 4])
    space.site(schedules={"mine": {"cron": cron, "legs": list(legs)}})


def tell(home, story, **others):
    """Store a night for each letter, up to today: a verdict's first, or `-` for no run."""
    runs = []
    for day, letter in enumerate(story, TODAY + 1 - len(story)):
        if letter == "e":
            runs.append(night(home, day, schedule="mine", **others | NEVER_STARTED))
        elif letter != "-":
            judged = variant(ratio=0.9 if letter == "r" else 1, verdict=VERDICTS[letter])
            runs.append(night(home, day, schedule="mine", variants=(judged,), **others))
    return runs


def digest(space, now=NOW):
    return make_digest(load_site(space.root / "gate.yaml"), space.home, 7, now)


@pytest.mark.parametrize(
    ("story", "state", "missed", "incidents"),
    [
        ("ppp", "pass", 0, []),
        ("prerirp", "pass", 0, [("regression", "16", "20", "21")]),
        ("prrrrrrrrrrr", "regression", 0, [("regression", "11", "21", None)]),
        ("rppppppppp", "pass", 0, []),
        ("prpe", "error", 0, [("error", "21", "21", None), ("regression", "19", "19", "20")]),
        ("pei", "inconclusive", 0, [("error", "20", "20", "21")]),
        ("pri", "regression", 0, [("regression", "20", "20", None)]),
        ("pre", "regression", 0, [("regression", "20", "21", None)]),
        ("per", "regression", 0, [("regression", "21", "21", None), ("error", "20", "20", "21")]),
        ("p-p-p", "pass", 2, []),
        ("pp--", "not run", 2, []),
        ("pr-", "regression", 1, [("regression", "20", "20", None)]),
        ("p" + "-" * 19, "not run", 7, []),
        ("", "not run", 7, []),
    ],
)
def test_the_state_and_the_incidents_of_a_leg(space, story, state, missed, incidents):
    schedule(space, {"workload": "scripted"})
    tell(space.home, story)
    found = digest(space)
    assert [(leg.state, len(leg.missed)) for leg in found.workloads] == [(state, missed)]
    days = [(i.verdict, i.since[8:], i.until[8:], i.ended and i.ended[8:]) for i in found.incidents]
    assert days == incidents


def test_a_run_is_not_missed_while_it_may_still_come(space):
    schedule(space, {"workload": "scripted"})
    tell(space.home, "pp-")
    assert digest(space, FIRST_NIGHT + TODAY * DAY).workloads[0].state == "pass"
    schedule(space, {"workload": "scripted"}, cron="0 1 1 * *")
    assert digest(space, NOW + 9 * DAY).workloads[0].state == "pass"
    assert digest(space, NOW + 12 * DAY).workloads[0].missed == ["2024-02-01"]


def test_only_scheduled_runs_that_count_decide_and_every_run_costs(space):
    schedule(space, {"workload": "scripted"})
    *_, aside = tell(space.home, "pppppppppr", node_hours=1, owner="ci")
    mark_set_aside(space.home.folder(aside.run), "a bad switch")
    red = {
        "variants": (variant(ratio=0.5, verdict="regression"),),
        "schedule": None,
        "owner": "ann",
    }
    night(space.home, TODAY + 0.1, node_hours=2, label="PR 7", **red)
    night(space.home, TODAY + 0.2, node_hours=4, candidates=(SweptBuild("a", "regression"),), **red)
    found = digest(space)
    assert ([leg.state for leg in found.workloads], found.incidents) == (["pass"], [])
    assert found.node_hours.by_kind == {"scheduled": 7, "sweeps": 4, "by hand": 2}
    assert (found.node_hours.total, found.node_hours.by_owner) == (13, {"ci": 7, "ann": 6})


def test_each_scale_has_its_own_state_also_after_an_error_with_no_scale(space):
    schedule(space, {"workload": "scripted"}, {"workload": "scripted", "nodes": 4})
    tell(space.home, "pep")
    tell(space.home, "pee", required_nodes=None, nodes=tuple("abcd"))
    found = digest(space)
    assert [(leg.nodes, leg.state) for leg in found.workloads] == [(4, "error"), (2, "pass")]
    assert [(each.nodes, len(each.runs)) for each in found.incidents] == [(4, 2), (2, 1)]


def test_the_page_names_the_build_the_alert_and_the_baseline_but_no_path(space):
    schedule(space, {"workload": "scripted"}, {"workload": "other"})
    tell(space.home, "rr-e", workload="other", candidate=build("lib:/home/ann/b|d/rccl.so"))
    for day, ratio in enumerate(ratios(-0.02, nights=TODAY + 1, since=10)):
        night(space.home, day, ratio, schedule="mine")
    for cluster, date in (("local", "2024-01-19"), ("old", "2024-01-02")):
        kept = Accepted("scripted", cluster, ("stock",), "env:A=1", cluster, "<b>ok", date, "bob")
        store_accepted(space.root, kept)
    page = digest_markdown(digest(space))
    incident = "regression from 2024-01-18 to 2024-01-21, 2 red runs and 1 error"
    assert f"{incident}: BF16 is 10.0% slower." in page
    assert "First red with lib:" in page
    assert "BF16 of scripted on local has been" in page
    assert "2024-01-19: scripted on local moved to env:A=1, by bob: &lt;b&gt;ok" in page
    assert [text for text in ("/home/ann", "on old") if text in page] == []


def test_an_incident_of_an_unnamed_variant_is_a_sentence(space):
    space.site()
    night(space.home, TODAY, variants=(variant("default", 0.9, "regression"),))
    assert "1 run: it is 10.0% slower." in digest_markdown(digest(space))


def test_a_leg_that_was_taken_out_says_so_and_then_goes(space):
    schedule(space, {"workload": "scripted"})
    tell(space.home, "rr--", workload="former")
    assert "(2 nodes, mine, not in gate.yaml), regression" in digest_markdown(digest(space))
    later = digest(space, NOW + 7 * DAY)
    assert ([leg.workload for leg in later.workloads], later.incidents) == (["scripted"], [])


def test_thirty_troubled_workloads_stay_one_page(space):
    space.site()
    for number in range(30):
        tell(space.home, ("rprprpr", "epepepe", "ppppppp")[number % 3], workload=f"w{number:02}")
    page = digest_markdown(digest(space))
    assert len(page.splitlines()) <= 60
    assert len(page) < 5000
    assert [n for n in range(30) if f"w{n:02}" not in page] == []


def test_the_command_tells_of_a_real_schedule(space):
    schedule(space, {"workload": "scripted"})
    assert "| not run |" in space.gate("report", "--digest").stdout
    assert space.gate("schedule", "run", "mine", "--candidate", "env:STEP_MS=1200").status == 1
    assert space.gate("baseline", "accept", "last", "--reason", "worth it").status == 0
    assert space.gate("baseline", "undo", "scripted").status == 0
    found = space.gate("report", "--digest", "--json", "--out", "a/week.md").json
    assert [move["action"] for move in found["baseline_changes"]] == ["undo", "accept"]
    assert found["incidents"][0]["first_bad"] == "env:STEP_MS=1200"
    page = (space.root / "a/week.md").read_text()
    assert page == space.gate("report", "--digest").stdout
    assert "went back to stock" in page
    assert not (space.root / "gate-report").exists()
    for wrong in (("--digest", "last"), ("--days", 3), ("--digest", "--out", "a/week.md/b")):
        assert space.gate("report", *wrong).status == 2
