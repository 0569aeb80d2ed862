import pytest


def builds(*times):
    """Each has a variable of its own, as real builds differ whether or not their speed does."""
    fault = {0: "env:FAULT=crash"}
    return [f"env:BUILD={n} " + fault.get(ms, f"env:STEP_MS={ms}") for n, ms in enumerate(times, 1)]


def bisect(space, listed):
    return space.gate("bisect", "scripted", *listed, "--cluster", "local", "--json")


def test_the_first_bad_of_eight_builds_is_found_past_one_that_does_not_run(space):
    space.workload(required_nodes=1)
    listed = builds(1000, 1000, 1000, 0, 1000, 1300, 1300, 1300)
    done = bisect(space, listed)
    found = done.json["bisection"]
    assert (done.status, found["first_bad"], done.json["attempts"]) == (1, listed[5], 1)
    statuses = [probe["status"] for probe in found["probes"]]
    assert statuses[3:6] == ["skipped", "good", "bad"]
    assert "untested" in statuses


def test_a_skipped_build_leaves_two_suspects(space):
    space.workload(required_nodes=1)
    listed = builds(1000, 0, 1300)
    found = bisect(space, listed).json["bisection"]
    assert (found["first_bad"], found["suspects"]) == (None, listed[1:])


@pytest.mark.slurm
def test_the_same_command_takes_up_a_search_that_was_cut_short(space):
    pause = "[[ $BUILD != 2 || -e $STATE/go ]] || { echo waiting; sleep 600; }"
    space.workload(required_nodes=1, env={"AT_START": pause})
    listed = builds(1000, 1000, 1300)
    first = space.start("bisect", "scripted", *listed, "--cluster", "local", "--json")
    space.wait_for_launch(6)
    first.terminate()
    stopped = space.finish(first).json
    assert not stopped["bisection"]["complete"]
    (space.state / "go").touch()
    resumed = bisect(space, listed).json
    assert (resumed["run"], resumed["bisection"]["first_bad"]) == (stopped["run"], listed[2])
    assert [x.candidate for x in space.last.launches() if x.attempt == 2] == [1, 1]
