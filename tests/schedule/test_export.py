import re
import subprocess
import sys

import pytest
import yaml

from gate.config.site import load_site
from gate.core.errors import InputError
from gate.schedule.entries import make_entries
from gate.schedule.export import Placement, export_entries
from gate.store.home import Home
from tests.support.inboxes import inbox

GPUS = {"default_cluster": "big", "clusters": {"big": {"extends": "mi355x", "account": "team"}}}


def export(space, target, *names, home=None):
    site = load_site(space.root / "gate.yaml")
    entries = make_entries(site, home or space.home, names, None, False)
    return export_entries(target, entries, Placement("cpu"))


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


def test_every_scheduler_gets_numbers_for_names(space):
    space.site(**GPUS, schedules={"weekly": {"cron": "0 1 * jan-mar sat,sun"}})
    for target in ("cron", "scrontab", "github"):
        assert "0 1 * 1-3 0,6" in export(space, target, "weekly")


def export_weekly(space, target, *options, cluster=None, **env):
    clusters = {"big": GPUS["clusters"]["big"] | (cluster or {})}
    space.site(default_cluster="big", clusters=clusters)
    env["XDG_CONFIG_HOME"] = str(space.root)
    return space.gate("schedule", "export", "--to", target, "weekly", *options, **env)


def scron_options(done):
    return re.findall(r"^#SCRON (.*)", done.stdout, re.MULTILINE)


def test_the_waiting_job_is_billed_like_the_legs_and_asks_for_none_of_their_resources(space):
    options = ["--wckey=rccl", "--mem=1500G", "--reservation=gpus", "-A other"]
    done = export_weekly(space, "scrontab", cluster={"sbatch_options": options, "qos": "gpu"})
    assert scron_options(done)[2:] == ["--ntasks=1", "--mem=3G", "--account=other", "--wckey=rccl"]


def test_the_users_options_replace_those_of_the_waiting_job(space):
    options = ["--time=2-0", "--mem-per-cpu=2G", "--constraint=login&x86"]
    done = export_weekly(space, "scrontab", *(f"--scron-option={option}" for option in options))
    assert scron_options(done)[1:] == ["--ntasks=1", "--account=team", *options]


@pytest.mark.parametrize(
    ("labels", "runs_on"),
    [([], "self-hosted"), (["self-hosted, slurm", "355"], ["self-hosted", "slurm", "355"])],
)
def test_the_runner_is_chosen_by_its_labels(space, labels, runs_on):
    done = export_weekly(space, "github", *(f"--runner-label={label}" for label in labels))
    assert yaml.safe_load(done.stdout)["jobs"]["gate-weekly"]["runs-on"] == runs_on


@pytest.mark.parametrize(
    ("target", "option", "status", "words"),
    [
        ("scrontab", "--scron-option=qos=cron", 2, "one long option"),
        ("scrontab", "--scron-option=--comment=two words", 2, "holds a blank"),
        ("github", "--runner-label=a,,b", 2, "empty label"),
        ("cron", "--runner-label=slurm", 0, "--runner-label is ignored"),
    ],
)
def test_an_option_that_cannot_work_is_named(space, target, option, status, words):
    done = export_weekly(space, target, option)
    assert done.status == status
    assert words in done.stderr


@pytest.mark.parametrize("target", ["cron", "scrontab", "github"])
def test_variables_for_the_job_are_named_without_their_values(space, target):
    space.write("gate/secrets.env", "# LICENCE=old\nexport SITE_KEY='x'\n")
    cluster = {"pass_env": ["LICENCE", "SITE_*"]}
    env = {"https_proxy": "http://me:s3cret@127.0.0.1:1", "SITE_KEY": "s3cret"}
    done = export_weekly(space, target, cluster=cluster, **env)
    (comment,) = (line for line in done.stdout.splitlines() if "inherit" in line)
    assert all(name in comment for name in ("LICENCE", "SITE_", "https_proxy"))
    assert "s3cret" not in done.stdout + done.stderr
    assert "LICENCE" in done.stderr
    assert "https_proxy" in done.stderr
    assert ("SITE_" in done.stderr) == (target == "github")  # which does not read secrets.env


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
