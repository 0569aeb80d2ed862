"""Every output names a build by its pattern's match, its version and its commit."""

import csv
import io
import json
from dataclasses import replace

import pytest

from gate.builds.patterns import name_match
from gate.config.site import Notification
from gate.core.diagnosis import Explanation
from gate.core.enums import CauseKind, Verdict
from gate.core.naming import describe_sides
from gate.core.records import BuildSummary, Cause, Result
from gate.report.notify import publish
from gate.report.summary import markdown, summarise_run
from tests.support.inboxes import inbox
from tests.support.past import variant

OLD, NEW = (f"lib:builds/202612{day}/ (2.30.{day}, c0ffe{day})" for day in (17, 18))
SLOW = variant(ratio=0.943, verdict=Verdict.REGRESSION)
RED = Result("run-1", "llama", "mi355x", "7", (), Verdict.REGRESSION, variants=(SLOW,))


def test_a_comment_mentions_nobody():
    text = markdown(summarise_run(replace(RED, warnings=("ask @ROCm/rccl about a@sha256:1",))))
    assert ("@ROCm" in text, "a@sha256:1" in text) == (False, True)


def test_no_output_shows_the_pattern(pipeline, space):
    pipeline.night(17)
    accepted = space.gate("baseline", "accept", "last", "--reason", "why").stdout
    pipeline.deliver(18)
    terminal = space.gate("schedule", "run", "mine", "--summary", "s.md", "--junit", "j.xml").text
    space.gate("report", "last", "--out", "page")
    files = [(space.root / name).read_text() for name in ("s.md", "j.xml", "page/index.html")]
    for text in (terminal, *files, space.gate("history").stdout):
        assert (OLD in text, NEW in text, "YYYYMMDD" in text) == (True, True, False)
    assert OLD in accepted
    assert OLD in space.gate("baseline", "scripted").stdout
    stored = json.loads((space.root / "baselines/accepted/local/scripted.json").read_text())
    assert (stored["name"], stored["commit"]) == ("20261217", "c0ffe17")
    *_, row = csv.DictReader(io.StringIO(space.gate("history", "--csv").stdout))
    named = [row[f"candidate_{key}"] for key in ("name", "version", "commit")]
    assert (named, row["baseline_name"]) == (["20261218", "2.30.18", "c0ffe18"], "20261217")


def test_a_dated_image_and_a_link_are_named(pipeline, space):
    space.write("images/train-20261201.sif", "image")
    pipeline.workload(image="../images/train-YYYYMMDD.sif")
    pipeline.deliver(18)
    (space.root / "builds/latest").symlink_to("20261218")
    shown = space.gate("run", "scripted", "--candidate", "lib:builds/latest").stdout
    assert "lib:builds/latest (20261218, 2.30.18, c0ffe18) against stock (20261201)" in shown


@pytest.mark.parametrize(
    ("pattern", "match", "name"),
    [
        ("b/YYYYMMDD/rccl-*.tar.zst", "b/20261218/rccl-1.tar.zst", "20261218"),
        ("b/rccl_YYYYMMDD-*.tar.zst", "b/rccl_20261218-2.tar.zst", "20261218-2"),
        ("b [[]1]/build*/", "b [1]/build-9/", "9"),
        ("host:5000/train:d-YYYYMMDD", "host:5000/train:d-20261218", "20261218"),
    ],
)
def test_a_name_is_what_the_wildcards_stand_for(pattern, match, name):
    assert name_match(match, pattern) == name


def test_an_earlier_release_s_builds_are_told_apart_by_what_it_stored():
    def sides(label, key, values):
        return describe_sides(*(BuildSummary(label, each, **{key: each}) for each in values))

    versions = ("2.30.4-HEAD:c0ffe17", "2.30.4-fix/a-b:c0ffe18+")
    assert sides("lib:YYYYMMDD", "library_version", versions)[1].endswith("(2.30.4, c0ffe18+)")
    assert sides("lib:YYYYMMDD", "library_sha256", ("a" * 64, "b" * 64))[1].endswith("b" * 12)
    assert sides("image:r:YYYYMMDD", "image", ("r:20261217", "r:20261218"))[1].endswith("1218)")


@pytest.mark.parametrize(
    ("kind", "words"),
    [(None, "is 5.7% slower"), (CauseKind.CRASH, "crashes"), (CauseKind.HANG, "hangs")],
)
def test_the_title_tells_a_crash_from_a_slowdown(kind, words):
    result = replace(RED, variants=(replace(SLOW, cause=kind and Cause(kind, "why")),))
    assert summarise_run(result).title == f"REGRESSION: llama BF16 {words} on mi355x"


def test_a_message_has_two_lines_of_the_explanation_and_a_summary_all(tmp_path, monkeypatch):
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    lines = ("Fewer channels.", "Slower gathers.", "More memory.")
    result = replace(RED, explanation=tuple(Explanation("kind", line) for line in lines))
    files = tmp_path / "summary.md", tmp_path / "junit.xml"
    with inbox() as hook:
        to = [Notification(f"json://{hook.address}")]
        assert list(publish(replace(summarise_run(result), is_schedule=True), [], *files, to)) == []
    assert [hook.received[0]["message"].count(line) for line in lines] == [1, 1, 0]
    assert all(line in file.read_text() for line in lines for file in files)
    assert "No cause found" not in files[0].read_text()
