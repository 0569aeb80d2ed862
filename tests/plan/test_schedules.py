import pytest

from gate.config.schedule import cron_line, plan_legs
from gate.config.site import load_site
from gate.plan.validate import check_notifications, check_schedules, validate_site


def site_with(space, text):
    return load_site(space.write("gate.yaml", text))


def leg_findings(space, leg):
    site = site_with(space, f"schedules:\n  mine:\n    legs:\n      - {leg}\n")
    return [*site.document.findings, *check_schedules(site)]


@pytest.mark.parametrize("text", ["", "default_cluster: local\n", "schedules: {nightly: null}\n"])
def test_the_shipped_schedules_are_valid(space, text):
    assert list(check_schedules(site_with(space, text))) == []


def test_a_shipped_schedule_that_the_site_never_mentions_refuses_nothing(space):
    space.workload("llama-3.1-405b-maxtext")
    (finding,) = check_schedules(site_with(space, ""))
    assert finding.severity == "notice"
    assert "shipped schedule `weekly`" in finding.cause


@pytest.mark.parametrize("budget", ["450", "450m", '"07:30:00"', "420m", "UNLIMITED"])
def test_a_budget_that_leaves_an_hour_of_queue_is_accepted(space, budget):
    assert leg_findings(space, f"{{workload: llama-3.1-405b-maxtext, budget: {budget}}}") == []


@pytest.mark.parametrize(
    ("leg", "cause", "fix"),
    [
        ("{workload: llama-3.1-405b-maxtext, budget: 390}", "390 minutes", "420 minutes"),
        ("{workload: llama-3.1-405b-maxtext, budget: 419m}", "too short", "420 minutes"),
        ("{workload: llama-3.1-405b-maxtext, nodes: 2}", "on 4 nodes", "allowed_nodes"),
        ("{workload: llama-3.1-70b-trainig}", "no workload", "`llama-3.1-70b-training`"),
        ("{workload: gone.yaml}", "cannot read", "path"),
        ("{tag: trainig}", "no workload has the tag", "`training`"),
        ("{nodes: 2}", "either", "exactly one"),
        ("{tag: training, workload: rccl-collectives}", "either", "exactly one"),
        ("{worklod: rccl-collectives}", "unknown key", "`workload`"),
    ],
)
def test_a_wrong_leg_gets_one_finding_at_its_line(space, leg, cause, fix):
    (finding,) = leg_findings(space, leg)
    assert (finding.file, finding.line) == (str(space.root / "gate.yaml"), 4)
    assert finding.severity == "error"
    assert cause in finding.cause
    assert fix in finding.fix


def test_a_tag_gives_a_leg_for_each_workload_with_a_budget_that_fits(space):
    space.workload("one", tags=["quick"])
    space.workload("two", tags=["quick"], time_limit="00:30:00")
    site = site_with(space, "schedules: {mine: {legs: [{tag: quick}]}}")
    legs = plan_legs(site, "mine", site.clusters["mi355x"])
    assert [(leg.name, leg.budget / 60) for leg in legs] == [("one", 310), ("two", 330)]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("cron: 0 25 * * *", "bad hour"),
        ("cron: 0 1 * *", "4 fields"),
        ("cron: 0 0 1 * * *", "6 fields"),
        ("cron: 0 1 L * *", "only numbers"),
        ("cron: 0 1 31 2 *", "no cron line"),
        ("cluster: mi355", "no cluster"),
        ("cluster: local\n    legs: [{tag: serving}]", "needs GPUs"),
        ("legs: null", "no legs"),
    ],
)
def test_a_wrong_schedule(space, keys, cause):
    (finding,) = check_schedules(site_with(space, f"schedules:\n  nightly:\n    {keys}\n"))
    assert finding.severity == "error"
    assert cause in finding.cause


def test_cron_lines_as_people_type_them():
    assert cron_line("@daily") == "0 0 * * *"
    assert cron_line(" 0  1 * jul MON-WED") == "0 1 * jul MON-WED"


@pytest.mark.parametrize(
    ("notification", "severity"),
    [
        ("{url: 'json://127.0.0.1/s3cret'}", None),
        ("{url_env: GOOD}", None),
        ("{url_env: UNSET_HOOK}", "warning"),
        ("{url_env: BAD}", "error"),
        ("{url: 'nonsense://s3cret'}", "error"),
        ("{url: 'http://[s3cret'}", "error"),
        ("{url_env: 'json://127.0.0.1/s3cret'}", "error"),
        ("{url: 'json://127.0.0.1/s3cret', url_env: GOOD}", "error"),
        ("{when: error}", "error"),
    ],
)
def test_notifications_are_checked_without_showing_a_url(
    space, monkeypatch, notification, severity
):
    monkeypatch.setenv("GOOD", "json://127.0.0.1/s3cret\n")
    monkeypatch.setenv("BAD", "s3cret")
    site = site_with(space, f"notifications:\n  - {notification}\n")
    findings = [*site.document.findings, *check_notifications(site)]
    assert [(f.severity, f.line) for f in findings] == ([(severity, 2)] if severity else [])
    assert "s3cret" not in repr(findings)


def test_validate_checks_schedules_only_where_no_workload_is_named(space):
    space.workload()
    space.site(schedules={"mine": {"legs": [{"workload": "scripted", "budget": "20m"}]}})
    done = space.gate("validate", "--offline")
    assert done.status == 2
    assert "too short for scripted" in done.stdout
    site = load_site(space.root / "gate.yaml")
    assert validate_site(site, ["scripted"], None, None, space.home.sources, True).findings == []
