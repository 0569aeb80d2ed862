"""What users stored with a release opens, whole, in today's gate."""

import pytest

from tests.release.answers import ask, ask_python, find_differences
from tests.release.stored import RELEASES, read_files, read_json

# By command, the values that follow the clock or the length of the copy's path.
# A new plan may also have more to say.
CHANGING = {"plan": {"created", "notes", "warnings"}, "schedule": {"next"}, "prune": {"bytes"}}


def list_commands():
    """Each release with each command that it was asked, other than `rescore`, which writes."""
    return [
        pytest.param(release, command, id=f"{release.name}-{command}")
        for release in RELEASES
        for command in sorted({each.split()[0] for each in read_json(release / "answers.json")})
        if command != "rescore"
    ]


def ask_again(copy, command):
    """How today's answers to this command differ from the release's."""
    answers = copy.load("answers.json")
    old = {question: answers[question] for question in answers if question.split()[0] == command}
    assert old, f"the release was not asked `{command}`"
    new = {question: ask(copy, question) for question in old}
    return list(find_differences(old, new, CHANGING.get(command, ())))


def find_run(copy, candidate):
    """The stored run of `training` that had this candidate."""
    runs = copy.call("history", "training", "--json").json["runs"]
    [run] = (
        each["run"]
        for each in runs
        if not each["bisect"] and each["candidate"]["label"] == candidate
    )
    return run


def read_stored_files(copy):
    home = {k: v for k, v in read_files(copy.home).items() if not k.startswith("cache/")}
    return read_files(copy.site), home


@pytest.mark.parametrize(("release", "command"), list_commands())
def test_a_reading_command_answers_as_before_and_changes_nothing(shared_copies, release, command):
    copy = shared_copies[release]
    before = read_stored_files(copy)
    assert ask_again(copy, command) == []
    assert read_stored_files(copy) == before


def test_the_python_functions_answer_as_before(shared):
    assert list(find_differences(shared.load("python.json"), ask_python(shared))) == []


def test_a_stored_result_keeps_its_sentences(shared):
    for file in shared.home.glob("runs/*/result.json"):
        old, new = read_json(file), shared.call("attach", file.parent.name, "--json").json
        for key in ("summary", "notes", "warnings"):
            assert new[key] == old[key]
        assert list(find_differences(old, new)) == []


def test_the_report_has_a_page_for_every_stored_run(shared, tmp_path):
    assert shared.call("report", "--out", tmp_path, "--json").json["warnings"] == []
    pages = {file.name: file.read_text() for file in tmp_path.glob("*.html")}
    for file in shared.home.glob("runs/*/result.json"):
        [page] = (text for name, text in pages.items() if file.parent.name in name)
        assert read_json(file)["verdict"] in page


def test_the_stored_logs_get_the_same_scores(copy):
    assert ask_again(copy, "rescore") == []
    assert ask_again(copy, "history") == []


def test_a_stored_run_that_has_lost_a_log_is_not_scored_again(copy):
    run = find_run(copy, "env:STEP_MS=1200")
    max((copy.home / "runs" / run).glob("attempt-1/02-*/*.log")).unlink()
    before = read_stored_files(copy)
    assert copy.call("rescore", run).status == 2
    assert read_stored_files(copy) == before


def test_pruning_keeps_the_history_and_the_accepted_library(copy):
    pruned = copy.call("prune", "--older-than", "7d", "--json").json
    assert pruned["runs"] == sorted(path.name for path in copy.home.glob("runs/*"))
    assert list(copy.home.glob("runs/*/attempt-*/*/*.log")) == []
    assert ask_again(copy, "history") + ask_again(copy, "baseline") == []


def test_importing_the_same_file_again_adds_nothing(copy):
    assert copy.call("import", "old-results.csv").status == 0
    assert ask_again(copy, "history") == []


def test_a_stored_run_can_be_accepted(copy):
    run = find_run(copy, "env:STEP_MS=1200")
    assert copy.call("baseline", "accept", run, "--reason", "worth it").status == 0
    [now] = copy.call("baseline", "training", "--json").json
    assert (now["run"], now["build"]) == (run, ["env:STEP_MS=1200"])


@pytest.mark.slurm
def test_a_stored_run_can_be_repeated(copy):
    run = find_run(copy, "env:STEP_MS=1200")
    old = read_json(copy.home / "runs" / run / "result.json")
    done = copy.start("run", "--from", run, "--json")
    assert (done.status, done.json["verdict"]) == (1, "regression"), done.stderr
    same = {key: old[key] for key in ("workload", "fingerprint", "baseline", "candidate")}
    assert list(find_differences(same, done.json)) == []
    history = copy.call("history", "training", "--json").json
    assert done.json["run"] in {each["run"] for each in history["runs"]} - {run}
    assert history["fingerprint_changes"] == []
