"""`gate explain`, for a run and for files from elsewhere."""

import pytest

from tests.support.traces import gpu_events, write_side, write_trace


def test_files_give_the_explanation_and_each_sides_ranks(space):
    write_side(space.root / "old")
    write_side(space.root / "new", late={2: 20})
    space.write("new/notes.txt", "what we tried")
    found = space.gate("explain", "--baseline", "old", "--candidate", "new", "--json").json
    assert found["explanation"][0]["kind"] == "straggler"
    assert [rank["wait_ms"] for rank in found["candidate"]["ranks"]] == [60, 60, 0, 60]
    assert (found["baseline"]["absent_ranks"], "notes.txt" in found["notes"][0]) == ([], True)
    text = space.gate("explain", "--baseline", "old", "--candidate", "new").stdout
    assert text.startswith("1. The other ranks wait for rank 2")
    assert "Where the time went, ms a step" in text
    assert "all-gather at 256 MiB" in text
    alone = space.gate("explain", "--candidate", "old")
    assert (alone.status, alone.stdout.startswith("No cause found")) == (0, True)


def test_a_run_is_found_as_any_other_command_finds_it(space):
    space.workload()
    run = space.run().json["run"]
    found = space.gate("explain", "--json").json
    assert (found["run"], found["verdict"], found["explanation"]) == (run, "pass", [])
    assert "No cause found" in space.gate("explain", run).stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--candidate", "nowhere"], "does not exist"),
        (["--candidate", "notes.txt"], "nothing in --candidate notes.txt is a PyTorch"),
        (["--candidate", "cut.json"], "cut.json cannot be used: it is cut short"),
        (["--baseline", "whole.json"], "--baseline needs --candidate"),
        (["--baseline", "rccl.log", "--candidate", "whole.json"], "different kinds of evidence"),
        (["whole.json"], "gate explain --candidate whole.json"),
    ],
)
def test_wrong_input_is_refused_with_its_cause(space, arguments, words):
    whole = write_trace(space.root / "whole.json", gpu_events(0, 1))
    space.write("cut.json", whole.read_bytes()[:900])
    space.write("notes.txt", "what we tried")
    space.write("rccl.log", "n1:1:1 [0] NCCL INFO Using network IB\n")
    done = space.gate("explain", *arguments)
    assert (done.status, words in " ".join(done.stderr.split())) == (2, True), done.text
