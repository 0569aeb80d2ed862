"""Who is to blame when a launch fails."""

import pytest


def story(space):
    return " ".join(x.side[0] + ("" if x.counts else "!") for x in space.last.launches())


@pytest.mark.parametrize(
    ("fault", "kind", "line"),
    [
        ("crash", "crash", "Segmentation fault"),
        ("oom", "out_of_memory", "HIP out of memory"),
        ("nan", "nan_loss", "lm loss: nan"),
        ("early", "stopped_early", "iteration 4/"),
        ("chatty-hang", "hang", "still waiting"),
    ],
)
def test_a_candidate_that_fails_twice_is_a_regression(space, fault, kind, line):
    space.workload(stall_timeout="3s")
    done = space.run("--candidate", f"env:FAULT={fault}")
    cause = done.json["cause"]
    assert (done.status, done.json["verdict"], cause["kind"]) == (1, "regression", kind)
    assert any(line in shown for shown in cause["lines"])
    assert story(space) == "b c! b c!"


def test_one_failure_is_flaky_and_measuring_goes_on(space):
    space.workload()
    done = space.run("--candidate", "env:FAULT=crash", "--candidate", "env:FAULT_TIMES=1")
    assert (done.status, story(space)) == (0, "b c! b c")
    assert "flaky" in done.json["warnings"][0]


def test_a_baseline_that_fails_is_an_error_that_names_the_node(space):
    space.workload(env={"FAULT": "crash", "FAULT_NODE": 0})
    done = space.run()
    assert (done.status, done.json["cause"]["node"], story(space)) == (3, "n1", "b! b!")


@pytest.mark.parametrize("fault", ["exit-1", "teardown-hang"])
def test_a_launch_that_reached_its_last_step_counts(space, fault):
    space.site({"teardown_timeout": "3s"})
    space.workload()
    assert (space.run("--candidate", f"env:FAULT={fault}").status, story(space)) == (0, "b c")


def test_a_hang_at_start_up_gathers_evidence_and_skips_the_other_variants(space):
    space.site({"on_hang": ["sh", "-c", 'kill -0 "$GATE_PID" && echo alive on $SLURMD_NODENAME']})
    space.workload(startup_timeout="3s", variants={"BF16": {}, "FP8": {}})
    result = space.run("--candidate", "env:FAULT=startup-hang").json
    assert (result["verdict"], result["cause"]["kind"]) == ("regression", "hang")
    assert result["variants"][1]["cause"]["kind"] == "skipped"
    launches = space.last.launches()
    assert {launch.recipe for launch in launches} == {"BF16"}
    for node in ("n1", "n2"):
        evidence = space.last.launch(launches[1]) / f"{node}.on-hang.log"
        assert evidence.read_text() == f"alive on {node}\n"


def failing_where_marked(space):
    return {"checks": {"marked": ["sh", "-c", f'test ! -e "{space.state}/$SLURMD_NODENAME"']}}


def test_a_node_that_fails_preflight_is_left_out_of_a_second_attempt(space):
    space.site(failing_where_marked(space))
    space.workload()
    (space.state / "n2").touch()
    result = space.run().json
    assert (result["verdict"], result["attempts"]) == ("pass", 2)
    assert (
        "n2" not in result["nodes"] and "node n2 fails the check `marked`" in result["warnings"][0]
    )


def test_attempts_are_bounded(space):
    space.site({"max_attempts": 2, "checks": {"never": ["false"]}})
    space.workload(required_nodes=1)
    result = space.run().json
    assert (result["verdict"], result["attempts"], result["cause"]["node"]) == ("error", 2, "n2")


def test_a_candidate_that_breaks_a_node_in_two_allocations_is_a_regression(space):
    space.site(failing_where_marked(space))
    space.workload()
    breaker = 'env:AT_START=((NODE_RANK)) && touch "$STATE/$SLURMD_NODENAME" && exit 1'
    result = space.run("--candidate", breaker).json
    assert (result["verdict"], result["cause"]["kind"]) == ("regression", "node_failure")
    assert result["attempts"] == 2


def test_a_node_that_breaks_once_under_the_candidate_is_no_regression(space):
    space.site(failing_where_marked(space))
    space.workload()
    breaker = 'env:AT_START=[[ $SLURMD_NODENAME == n2 ]] && touch "$STATE/n2" && exit 1'
    result = space.run("--candidate", breaker).json
    assert (result["verdict"], result["attempts"]) == ("pass", 2)


def test_the_run_stops_itself_before_the_time_limit_with_what_it_has(space):
    space.site({"closing_time": "48s"})
    space.workload(time_limit="1", noise=0.2, max_pairs=50, env={"PAUSE": 0.05})
    done = space.run()
    assert (done.status, done.json["variants"][0]["ratio"]) == (4, 1)
    assert "time limit" in done.json["warnings"][0]


def test_a_process_that_the_command_left_behind_is_ended(space):
    daemon = 'setsid bash -c "exec sleep 600" & echo $! >>"$STATE/pids"'
    space.workload(env={"AT_START": daemon})
    assert space.run().status == 0
    pids = (space.state / "pids").read_text().split()
    assert len(pids) == 4
    space.wait_until(
        lambda: not any(space.state.joinpath(f"/proc/{pid}/cwd").exists() for pid in pids)
    )
