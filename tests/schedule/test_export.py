import re
import subprocess
import sys

import pytest
import yaml

from gate.config.site import load_site
from gate.core.errors import InputError
from gate.schedule.export import EXPORTERS, make_entries
from gate.store.home import Home
from tests.support.inboxes import inbox

GPUS = {"default_cluster": "big", "clusters": {"big": {"extends": "mi355x", "account": "team"}}}


def export(space, target, *names, home=None):
    site = load_site(space.root / "gate.yaml")
    return EXPORTERS[target](make_entries(site, home or space.home, names, None, "cpu", False))


def entry_lines(text):
    return [line for line in text.splitlines() if line and not line.startswith("#")]


@pytest.mark.slurm
def test_the_cron_command_runs_in_an_empty_environment(space, tmp_path, monkeypatch):
    home = Home(tmp_path / "100% it's $(home)")
    space.home = home
    space.workload()
    schedule = {"cron": "@daily", "legs": [{"workload": "scripted"}]}
    space.site(schedules={"mine": schedule}, notifications=[{"url_env": "HOOK"}])
    monkeypatch.setenv("XDG_CONFIG_HOME", str(space.root))
    monkeypatch.setenv("HOOK", "json://127.0.0.1/s3cret")
    text = export(space, "cron")
    (line,) = entry_lines(text)
    assert line.startswith("0 0 * * * ")
    assert "s3cret" not in text
    assert not re.search(r"(?<!\\)%", line)
    command = line.split(" ", 5)[5].replace(r"\%", "%")
    with inbox() as hook:
        space.write("gate/secrets.env", f"HOOK='json://{hook.address}'\n")
        done = subprocess.run(["/bin/sh", "-c", command], env={}, cwd="/", capture_output=True)
    log = (home.path / "schedules" / "mine.log").read_text()
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b""), log
    assert "PASS" in log
    assert len(hook.received) == 1


def test_scrontab_asks_for_the_time_of_all_budgets(space, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", "/site/slurm.conf")
    legs = [{"workload": "llama-3.1-405b-maxtext", "budget": budget} for budget in (450, 480)]
    space.site(**GPUS, schedules={"weekly": {"legs": legs}})
    *directives, entry = export(space, "scrontab", "weekly").splitlines()
    for option in ("time=15:30:00", "partition=cpu", "account=team"):
        assert f"#SCRON --{option}" in directives
    assert entry.startswith("0 1 * * 6 ")
    assert "SLURM_CONF=/site/slurm.conf" in entry
    assert entry.endswith("schedule run weekly --cluster big")


def test_the_workflow_has_a_job_for_each_schedule(space):
    schedules = {"weekly": {"cron": "0 1 * * 6-7"}}
    space.site(**GPUS, schedules=schedules, notifications=[{"url_env": "TEAMS"}])
    workflow = yaml.safe_load(export(space, "github"))
    assert workflow["on"]["schedule"] == [{"cron": "0 1 * * 0-5"}, {"cron": "0 1 * * 0,6"}]
    nightly, weekly = workflow["jobs"].values()
    assert "'0 1 * * 0,6'" in weekly["if"]
    assert nightly["timeout-minutes"] == 210 + 390
    run, report, upload = nightly["steps"]
    assert run["env"]["TEAMS"] == "${{ secrets.TEAMS }}"
    assert sys.prefix in run["run"]
    assert "report --out" in report["run"]
    assert upload["if"] == "always()"


@pytest.mark.parametrize(
    ("target", "folder"), [("cron", "a\\b"), ("scrontab", "a\nb"), ("github", "${{ a }}")]
)
def test_a_path_that_the_scheduler_would_change_is_refused(space, target, folder):
    space.site(**GPUS)
    with pytest.raises(InputError, match="cannot carry"):
        export(space, target, home=Home(space.root / folder))


def test_an_invalid_schedule_is_not_exported(space):
    space.site(**GPUS, schedules={"weekly": {"legs": [{"workload": "nothing"}]}})
    with pytest.raises(InputError, match="no workload"):
        export(space, "cron")
    assert len(entry_lines(export(space, "cron", "nightly"))) == 1


def test_the_list_shows_the_shipped_schedules(space):
    nightly, weekly = space.gate("schedule", "--json").json
    assert (nightly["cron"], weekly["cron"]) == ("0 1 * * 0-5", "0 1 * * 6")
    assert "llama-3.1-405b-maxtext" in space.gate("schedule", "list").stdout
