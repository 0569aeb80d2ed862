"""The command that a run records when it fails before it has a plan."""

import shlex
from dataclasses import replace

import pytest

from gate.builds.spec import split_specs
from gate.config.site import load_site
from gate.plan.request import PinnedCandidate, Request, SlurmChoices
from gate.report.html import write_run_report
from gate.run.command_line import spell_command
from tests.support.past import night


@pytest.fixture
def site(space, monkeypatch):
    space.site()
    monkeypatch.chdir(space.root)
    return load_site()


def test_the_recorded_command_fails_in_the_same_way_and_records_itself(space):
    space.workload(image="localhost/train:1", variants={"a": {}, "b": {}})
    space.site(builds={"candidate": "lib:builds/gone"})
    asked = ["--baseline", "env:A=x y", "--variant", "b", "--nodes", "2"]
    asked += ["--sbatch-option=--qos=high", "--steps", "8", "--label", "Ann's PR", "--trace"]
    first = space.run(*asked).json
    words = shlex.split(first["command"])
    assert words == ["gate", "run", "scripted", "--cluster", "local", *asked]
    again = space.gate(*words[1:], "--json").json
    assert (again["command"], again["summary"]) == (first["command"], first["summary"])
    space.gate("report", first["run"], "--out", "out")
    assert (
        "--baseline &#39;env:A=x y&#39; --variant b" in (space.root / "out/index.html").read_text()
    )


def test_a_schedules_leg_keeps_its_candidate_and_its_folder(space):
    space.workload(image="localhost/train:1")
    space.site(schedules={"mine": {"legs": [{"workload": "scripted", "nodes": 2}]}})
    (leg,) = space.gate("schedule", "run", "mine", "--candidate", "lib:gone", "--json").json["legs"]
    command = "gate run scripted --cluster local --candidate lib:gone --nodes 2"
    assert leg["command"] == f"cd {space.root} && {command}"


@pytest.mark.parametrize(
    ("spec", "is_relative"),
    [
        ("lib:builds/YYYYMMDD", True),
        ("image:train.sif", True),
        ("lib:/builds/monday", False),
        ("lib:https://example.com/rccl.zip", False),
        ("image:rocm/primus:v26", False),
    ],
)
def test_only_a_relative_path_needs_the_folder(site, spec, is_relative):
    command = spell_command(site, Request("w", candidate=(spec,)))
    assert command.startswith(f"cd {site.root} && gate run") == is_relative


def test_another_folder_names_the_sites_file(site):
    command = spell_command(site, Request("w"), base=site.root / "elsewhere")
    assert command == f"gate run w --config {site.file}"


def test_a_schedules_relative_build_is_pinned(site):
    held = PinnedCandidate(("lib:nightly", "env:A=1"), ("lib:sha256:ab", "env:A=1"))
    command = spell_command(site, Request("w", held=held))
    assert command == "gate run w --candidate lib:sha256:ab --candidate env:A=1"


@pytest.mark.parametrize("verb", ["bisect", "sweep"])
def test_a_search_keeps_each_builds_specs_together(site, verb):
    builds = (("lib:/a b", "env:A='1'"), ("env:B=x y",), ("stock",))
    words = shlex.split(spell_command(site, Request("w", **{verb: builds})))
    assert (words[:3], tuple(map(split_specs, words[3:]))) == (["gate", verb, "w"], builds)


def test_no_secret_is_recorded(site):
    specs = (
        "env:HF_TOKEN=hunter22",
        "env:OURS=two hunter22",
        "lib:https://me:hunter22@example.com/a.zip",
        "lib:https://example.com/a.zip?X-Amz-Signature=hunter22",
    )
    slurm = SlurmChoices(sbatch_options=("--export=ALL,WANDB_API_KEY=hunter22",))
    request = Request("w", baseline=specs, slurm=slurm)
    for each in (request, replace(request, sweep=(specs,))):
        command = spell_command(site, each, ("OURS",))
        assert ("hunter22" in command, "env:OURS=<secret>" in command) == (False, True)


def test_an_earlier_releases_run_gets_no_command_that_drops_its_builds(space):
    run = night(space.home, 0, variants=(), candidate=None).run
    write_run_report(space.home, run, space.root)
    page = (space.root / "index.html").read_text()
    assert ("the command is not known" in page, "gate run" in page) == (True, False)
