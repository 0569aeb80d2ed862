"""Whether a red night is new or since when, its builds, and the command that searches them."""

import html
import shlex
import shutil

import pytest

from gate.core.onset import JudgedBuild, Night
from gate.verdict.onset import GOOD, WRONG_RESULTS, find_streak
from tests.support.inboxes import inbox

SLOW, CRASH = "ms=1250", "fault=crash"
TWO = {"BF16": {"env": {"PART": "BF16"}}, "FP8": {"env": {"PART": "FP8"}}}


def bounds(result):
    return [
        (*each["variants"], each["new"], each["last_good"]["name"], each["first_bad"]["name"])
        for each in result["onsets"]
    ]


def undecided(pipeline, day, script, folder=None):
    """A night on which both sides fail, so that it says nothing of its build."""
    pipeline.workload(env={"FAULT": "early"})
    assert pipeline.night(day, script, folder)["verdict"] == "error"
    pipeline.workload()


def test_the_message_finishes_the_triage(pipeline):
    pipeline.workload(variants={"BF16": {}})
    with inbox() as hook:
        pipeline.site(notifications=[{"url": f"json://{hook.address}", "when": "regression"}])
        assert pipeline.night(17)["onsets"] == []
        first, second = pipeline.night(18, SLOW), pipeline.night(19, SLOW)
    day = first["onsets"][0]["since"]
    assert [message["title"] for message in hook.received] == [
        f"REGRESSION, {age}: scripted BF16 is 20.0% slower (mine on local)"
        for age in ("new tonight", f"since {day}")
    ]
    for message, result in zip(hook.received, (first, second), strict=True):
        assert html.unescape(message["message"]).splitlines()[:3] == [
            "<p>First bad build 20261218 (c0ffe18); last good 20261217 (c0ffe17). Commits: "
            "https://git.example.com/rccl/compare/c0ffe17...c0ffe18</p>",
            "<p>No cause found: nothing in the evidence stands out.</p>",
            f"<p>Reproduce: gate reproduce {result['run']}</p>",
        ]


def test_only_a_slowdown_that_was_reported_is_in_the_plan(pipeline):
    space, known = pipeline.space, []
    for day, script in enumerate(("true", SLOW, CRASH, SLOW, "true", SLOW), 1):
        pipeline.night(day, script)
        known.append(space.last.plan().slow_since.get("default"))
    first = space.home.run_ids()[1]
    assert known == [None, None, first, first, first, None]
    space.gate("run", "--from", space.home.run_ids()[3])
    assert (space.last.plan().slow_since, space.last.result().onsets) == ({}, ())


def test_a_crash_after_a_slowdown_is_new_and_ends_no_streak(pipeline):
    pipeline.night(1)
    pipeline.night(2, SLOW)
    crash = pipeline.night(3, CRASH)
    assert bounds(crash) == [("default", True, "20261202", "20261203")]
    assert "New tonight: scripted crashes" in pipeline.space.gate("attach").stdout
    assert bounds(pipeline.night(4, SLOW)) == [("default", False, "20261201", "20261202")]


def test_another_variant_that_goes_red_is_new_and_leads(pipeline):
    pipeline.workload(variants=TWO)
    pipeline.night(1)
    pipeline.night(2, "[[ $PART == BF16 ]] && ms=2000")
    both = pipeline.night(3, "[[ $PART == BF16 ]] && ms=2000 || ms=1250")
    assert bounds(both) == [
        ("FP8", True, "20261202", "20261203"),
        ("BF16", False, "20261201", "20261202"),
    ]
    shown = pipeline.space.gate("rescore", "last").stdout
    assert "New tonight: scripted FP8 is 20.0% slower (and 1 more red variant)" in shown
    assert f"BF16, since {both['onsets'][1]['since']}: First bad build 20261202" in shown


@pytest.mark.parametrize("script", [SLOW, CRASH])
def test_the_command_finds_a_build_that_no_night_settled(pipeline, script):
    pipeline.workload(variants=TWO, allowed_nodes=[1, 2])
    pipeline.site(["lib:builds/YYYYMMDD/", "env:ON=1"], [{"workload": "scripted", "nodes": 2}])
    bad = f"[[ $ON && $PART == FP8 && $NNODES == 2 ]] && {script}"
    pipeline.night(10)
    pipeline.deliver(11)
    pipeline.deliver(12, bad)
    (pipeline.space.root / "builds/20261213").mkdir()
    (onset,) = pipeline.night(14, bad)["onsets"]
    assert onset["between"] == ["20261211", "20261212", "20261213"]
    assert onset["bisect"] in pipeline.space.gate("attach").stdout
    pipeline.deliver(15, bad)
    found = pipeline.paste(onset["bisect"])
    assert (found.status, found.json["candidate"]["name"]) == (1, "20261212"), found.text
    assert "20261212 env:ON=1 (2.30.12, c0ffe12)." in found.json["summary"]
    assert len(found.json["bisection"]["probes"]) == 4
    assert "20261213 holds no librccl.so" in found.json["warnings"][0]
    assert {launch.recipe for launch in pipeline.space.last.launches()} == {"FP8"}


@pytest.mark.parametrize("folder", [None, "latest"])
def test_an_error_between_leaves_its_build_to_a_search_although_it_is_gone(pipeline, folder):
    pipeline.site(f"lib:builds/{folder or 'YYYYMMDD'}")
    pipeline.night(1, folder=folder)
    undecided(pipeline, 2, SLOW, folder)
    shutil.rmtree(pipeline.space.root / "builds")
    (onset,) = pipeline.night(3, SLOW, folder)["onsets"]
    assert (onset["new"], onset["last_good"]["commit"], len(onset["between"])) == (
        True,
        "c0ffe01",
        1,
    )
    assert pipeline.paste(onset["bisect"]).json["candidate"]["commit"] == "c0ffe02"


def test_an_inconclusive_night_is_in_between_also_for_variables(space):
    space.workload(required_nodes=1, max_pairs=2)
    space.site(schedules={"mine": {"legs": [{"workload": "scripted"}]}})
    legs = [
        space.gate("schedule", "run", "mine", f"--candidate=env:STEP_MS={ms}", "--json").json[
            "legs"
        ][0]
        for ms in ("1000", "1030", "1500")
    ]
    assert [leg["verdict"] for leg in legs] == ["pass", "inconclusive", "regression"]
    (onset,) = legs[2]["onsets"]
    assert (onset["last_good"]["run"], onset["between"]) == (
        legs[0]["run"],
        ["env:STEP_MS=1030"],
    )
    found = space.gate(*shlex.split(onset["bisect"])[1:], "--json").json["bisection"]
    assert [probe["build"] for probe in found["probes"]] == [x["candidate"]["label"] for x in legs]


def test_dated_images_are_searched_with_the_accepted_library(pipeline, space):
    pipeline.deliver(1)
    space.run()
    space.gate("baseline", "accept", "last", "--reason", "why")
    space.write("images/20261202.sif", "2")
    pipeline.site("image:images/YYYYMMDD.sif")
    pipeline.night()
    for day in "34":
        space.write(f"images/2026120{day}.sif", day)
    pipeline.site(["image:images/YYYYMMDD.sif", "env:STEP_MS=1500"])
    (onset,) = pipeline.night()["onsets"]
    assert (onset["between"], onset["also_changed"]) == (["20261203"], ["variables"])
    pipeline.paste(onset["bisect"])
    builds = [(b.image.reference[-6:], b.library.version) for b in space.last.plan().builds]
    assert builds == [(f"0{day}.sif", "2.30.1") for day in "234"]


def test_an_error_within_a_streak_does_not_make_it_new(pipeline):
    pipeline.night(1)
    pipeline.night(2, SLOW)
    undecided(pipeline, 3, SLOW)
    assert bounds(pipeline.night(4, SLOW)) == [("default", False, "20261201", "20261202")]


def test_a_good_build_that_was_nearly_too_slow_is_no_yardstick(pipeline):
    pipeline.workload(tolerance=0.1)
    assert pipeline.night(1, "ms=1060")["verdict"] == "pass"
    pipeline.deliver(2, "ms=1150")
    (onset,) = pipeline.night(3, "ms=1150")["onsets"]
    assert pipeline.paste(onset["bisect"]).json["candidate"]["name"] == "20261202"


def test_an_accepted_slowdown_is_the_last_good_build(pipeline):
    pipeline.night(1)
    pipeline.night(2, SLOW)
    pipeline.night(3, SLOW)
    pipeline.space.gate("baseline", "accept", "last", "--reason", "worth it")
    again = pipeline.night(4, "ms=1500")
    assert bounds(again) == [("default", True, "20261203", "20261204")]
    assert (again["onsets"][0]["also_changed"], pipeline.space.last.plan().slow_since) == ([], {})


def test_a_pass_against_another_baseline_clears_no_build(pipeline):
    pipeline.night(1)
    pipeline.deliver(2, "ms=800")
    pipeline.space.run()
    pipeline.space.gate("baseline", "accept", "last", "--reason", "faster")
    pipeline.deliver(3)
    result = pipeline.night(4)
    assert bounds(result) == [("default", True, "20261202", "20261204")]
    assert "last good 20261202 (c0ffe02), the baseline." in pipeline.space.gate("attach").stdout
    assert pipeline.paste(result["onsets"][0]["bisect"]).json["candidate"]["name"] == "20261203"


def test_trials_other_scales_and_runs_set_aside_are_no_nights(pipeline):
    pipeline.workload(allowed_nodes=[1, 2])
    pipeline.site(legs=[{"workload": "scripted", "nodes": nodes} for nodes in (1, 2)])
    pipeline.night(1)
    aside = pipeline.night(2, SLOW)["run"]
    pipeline.space.gate("history", "--set-aside", aside, "--reason", "a bad switch")
    assert pipeline.space.run().status == 1
    assert bounds(pipeline.night(3, SLOW)) == [("default", True, "20261201", "20261203")]


def test_what_else_changed_is_said(pipeline):
    pipeline.night(1)
    pipeline.workload(steps=14)
    assert pipeline.night(2, SLOW)["onsets"][0]["also_changed"] == ["workload"]


def test_a_build_that_passed_before_is_not_called_the_first_bad(pipeline):
    pipeline.night(1)
    (pipeline.space.state / "2.30.1").write_text(SLOW)
    assert pipeline.night()["onsets"][0]["commits_url"] is None
    shown = pipeline.space.gate("attach").stdout
    assert "The same build, 20261201 (c0ffe01), was good on" in shown
    assert "First bad" not in shown


def test_a_further_failing_test_is_new():
    def night(outcome, *tests):
        return Night(JudgedBuild("", ""), {"suite": outcome}, failing_tests=tests)

    nights = [night(WRONG_RESULTS, "a", "b"), night(WRONG_RESULTS, "a"), night(GOOD)]
    assert find_streak(nights, "suite", WRONG_RESULTS, ["a", "b"]) == (0, 1)
    assert find_streak(nights, "suite", WRONG_RESULTS, ["a"]) == (1, 2)


@pytest.mark.parametrize(
    "url",
    [
        "https://git.example.com/compare/{good}",
        "https://git.example.com/compare/{good}...{bad}/{typo}",
        "javascript:{good}{bad}",
        "https://git.example.com/{good} {bad}",
        "https://me@git.example.com/{good}...{bad}",
    ],
)
def test_a_wrong_link_is_named(space, url):
    space.site(builds={"commits_url": url})
    done = space.gate("validate")
    assert done.status == 2
    assert "builds.commits_url" in done.text
    assert "{good} and {bad}" in done.text


def test_a_trial_of_another_build_is_no_night(pipeline):
    pipeline.night(1)
    pipeline.night(2, SLOW)
    pipeline.deliver(25, folder="myfix")
    assert (
        pipeline.space.gate("schedule", "run", "mine", "--candidate=lib:builds/myfix").status == 0
    )
    assert bounds(pipeline.night(3, SLOW)) == [("default", False, "20261201", "20261202")]


def test_a_later_build_that_was_accepted_by_hand_ends_a_streak(pipeline):
    pipeline.night(1)
    pipeline.night(2, CRASH)
    pipeline.deliver(3)
    pipeline.space.run("--candidate", "lib:builds/YYYYMMDD/")
    pipeline.space.gate("baseline", "accept", "last", "--reason", "fixed")
    assert bounds(pipeline.night(4, CRASH)) == [("default", True, "20261203", "20261204")]


def test_the_command_keeps_to_its_own_schedules_builds(pipeline):
    space, legs = pipeline.space, [{"workload": "scripted"}]
    schedules = {n: {"legs": legs, "candidate": f"lib:builds/{n}/YYYYMMDD"} for n in ("a", "b")}
    space.site({"runtime": "apptainer"}, schedules=schedules)
    commands = []
    for name, first, second in (("a", 1, SLOW), ("b", 11, "true")):
        pipeline.deliver(first, folder=f"{name}/20261201")
        space.gate("schedule", "run", name)
        pipeline.deliver(first + 1, second, f"{name}/20261202")
        pipeline.deliver(first + 2, SLOW, f"{name}/20261203")
        commands.append(space.gate("schedule", "run", name, "--json").json["legs"][0]["onsets"][0])
    assert "a/20261202" in pipeline.paste(commands[0]["bisect"]).json["summary"]
    unclear = pipeline.paste("gate bisect scripted 20261201..20261203")
    assert (unclear.status, "is a build of" in unclear.text) == (2, True)


@pytest.mark.parametrize(
    ("candidate", "folders"),
    [
        ("YYYYMMDD/*/", ["20261201/1", "20261202/2", "20261202/3", "20261203/4"]),
        ("latest", [f"2026120{day}-c0ffe0{day}" for day in range(1, 5)]),
        ("*", [f"2026120{day}" for day in range(1, 5)]),
    ],
)
def test_no_build_in_between_is_lost_to_how_builds_are_named(pipeline, candidate, folders):
    pipeline.site(f"lib:builds/{candidate}")
    link = pipeline.space.root / "builds/latest"
    for day, folder in enumerate(folders, 1):
        pipeline.deliver(day, SLOW if day > 1 else "true", folder)
        link.unlink(missing_ok=True)
        link.symlink_to(folder)
        if day in (1, 4):
            onsets = pipeline.night()["onsets"]
    assert len(onsets[0]["between"]) == 2
    assert folders[1] in pipeline.paste(onsets[0]["bisect"]).json["summary"]


@pytest.mark.parametrize(
    ("folders", "arguments"),
    [
        ("r-2.9.1 r-2.10.0 r-2.11.1", "lib:builds/r-2.9.1..lib:builds/r-2.11.1"),
        ("20261201-1 20261201-2 20261202-1", "lib:builds/20261201-1..lib:builds/20261202-1"),
        ("20261202 20261203 20261204", "lib:./builds/20261202/librccl.so lib:builds/YYYYMMDD"),
    ],
)
def test_a_typed_range_has_every_build_between_its_ends_and_no_other(pipeline, folders, arguments):
    pipeline.deliver(9, SLOW, "20261130")
    for day, folder in enumerate(folders.split(), 1):
        pipeline.deliver(day, SLOW if day > 1 else "true", folder)
    assert folders.split()[1] in pipeline.paste(f"gate bisect scripted {arguments}").json["summary"]


def test_a_bad_build_that_was_overwritten_is_searched_as_it_was_judged(pipeline):
    pipeline.night(1)
    pipeline.deliver(2, SLOW)
    (onset,) = pipeline.night(3, SLOW)["onsets"]
    pipeline.deliver(9, "true", "20261203")
    assert "20261202" in pipeline.paste(onset["bisect"]).json["summary"]
