"""From the flight recorder's dumps to the ranks that a hang waits for."""

import json
import pickle

import pytest

from gate.core.errors import InputError
from gate.diagnosis.outside_files import explain_files

GROUPS = {"0": [0, 1, 2, 3], "1": [0, 1], "2": [2, 3], "3": [0, 2], "4": [1, 3]}


def entry(group, number, name="all_reduce", done=False, size=256):
    is_p2p = name.startswith(("send", "recv", "coalesced"))
    return {
        "process_group": (group, "default_pg" if group == "0" else "undefined"),
        "pg_id": int(group),
        "collective_seq_id": 0 if is_p2p else number,
        "p2p_seq_id": number if is_p2p else 0,
        "is_p2p": is_p2p,
        "profiling_name": f"nccl:{name}",
        "input_sizes": [[size]],
        "input_dtypes": ["Float"],
        "state": "completed" if done else "scheduled",
        "retired": done,
    }


@pytest.fixture(params=[pickle.dumps, lambda dump: json.dumps(dump).encode()])
def explain(request, tmp_path):
    def explain(*ranks):
        """Each rank's entries, or the bytes of its file, or None where it wrote none."""
        for rank, entries in enumerate(ranks):
            own = {name: {"ranks": str(all)} for name, all in GROUPS.items() if rank in all}
            dump = {"version": "2.10", "pg_config": own, "pg_status": {}, "entries": entries}
            if entries is not None:
                content = entries if isinstance(entries, bytes) else request.param(dump)
                (tmp_path / f"dump_{rank}").write_bytes(content)
        found = explain_files([], [tmp_path])
        said = [each.summary for each in found.explanation]
        return list(found.candidate.absent_ranks), " ".join([*said, *found.notes])

    return explain


IN_WORLD, BEFORE = [entry("0", 7)], [entry("0", 6, done=True)]


def test_the_rank_that_did_not_join_is_named_with_the_collective(explain):
    summary = "Rank 2 did not join all-reduce at 1 KiB (number 7 of group 0)."
    assert explain(IN_WORLD, IN_WORLD, BEFORE, IN_WORLD) == ([2], summary)


def test_a_rank_that_only_waits_for_another_is_not_named(explain):
    assert explain(IN_WORLD, IN_WORLD, [entry("2", 3)], [])[0] == [3]


def test_if_all_joined_nobody_is_absent(explain):
    absent, text = explain(*[IN_WORLD] * 4)
    assert (absent, "All ranks" in text, "RCCL or the fabric" in text) == ([], True, True)


def test_ranks_that_are_stuck_together_in_their_own_collective_are_not_absent(explain):
    absent, text = explain(IN_WORLD, IN_WORLD, [entry("2", 3)], [entry("2", 3)])
    assert (absent, "joined all-reduce at 1 KiB (number 3 of group 2)" in text) == ([], True)


def test_a_rank_that_has_queued_it_behind_a_finished_collective_has_not_joined(explain):
    stuck, past = [entry("2", 3), *IN_WORLD], [entry("2", 3, done=True), *IN_WORLD]
    assert explain(IN_WORLD, IN_WORLD, stuck, past)[0] == [2]


@pytest.mark.parametrize(
    "odd", [entry("0", 7, "_all_gather_base"), entry("0", 7, size=512), entry("4", 2)]
)
def test_a_rank_that_skipped_a_collective_is_the_odd_one_out(explain, odd):
    assert explain(IN_WORLD, [*BEFORE, odd], IN_WORLD, IN_WORLD)[0] == [1]


def test_an_even_deadlock_blames_nobody(explain):
    other = [entry("0", 7, "broadcast")]
    absent, text = explain(IN_WORLD, IN_WORLD, other, other)
    assert (absent, "wait for each other" in text) == ([], True)


def test_a_send_waits_for_its_peer_in_the_group(explain):
    assert explain([entry("3", 5, "send 0->1")], IN_WORLD, [], IN_WORLD)[0] == [2]


def test_the_parts_of_a_finished_batch_are_finished(explain):
    batch = [entry("3", 5, "send 0->1"), entry("3", 5, "coalesced", done=True)]
    assert explain(batch, IN_WORLD, IN_WORLD, IN_WORLD)[0] == [0]


def test_a_missing_dump_is_evidence_and_a_damaged_one_is_not(explain):
    absent, text = explain(IN_WORLD, IN_WORLD, IN_WORLD, None)
    assert (absent, "No dump came from rank 3" in text) == ([3], True)
    absent, text = explain(IN_WORLD, BEFORE, IN_WORLD, b"\x80\x04")
    assert (absent, "rank 3 cannot be read" in text) == ([1], True)


def test_a_damaged_dump_does_not_shift_the_blame(explain):
    absent, text = explain(IN_WORLD, IN_WORLD, [entry("2", 3)], b"")
    assert (absent, "leaves rank 3 in doubt" in text) == ([3], True)


def test_a_rank_with_no_dump_has_joined_what_another_has_finished(explain):
    past = [entry("0", 7, done=True), entry("3", 1)]
    assert explain(past, None, IN_WORLD, [entry("0", 7, done=True)])[0] == [2]


def test_a_rank_that_alone_gives_no_dump_is_named_even_if_no_collective_is_open(explain):
    assert explain(BEFORE, None, BEFORE, BEFORE)[0] == [1]


def test_dumps_with_nothing_unfinished_claim_nothing(explain):
    assert explain(*[BEFORE] * 4) == (
        [],
        "In the candidate's dumps, no rank is in a collective. "
        "The recorder does not see other code, nor gloo's sends and receives.",
    )


def test_a_pickle_that_names_a_class_is_refused_and_runs_nothing(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    (tmp_path / "dump_0").write_bytes(pickle.dumps({"pg_config": {}, "entries": [Touch()]}))
    with pytest.raises(InputError, match=r"names .*open, and only plain data is loaded"):
        explain_files([], [tmp_path])
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("names", "words"), [(["dump"], "which rank"), (["a_1", "b_1"], "both dumps of rank 1")]
)
def test_dumps_whose_ranks_are_unclear_are_refused(tmp_path, names, words):
    for name in names:
        (tmp_path / name).write_text(json.dumps({"entries": IN_WORLD}))
    with pytest.raises(InputError, match=words):
        explain_files([], [tmp_path])
