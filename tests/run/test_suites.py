"""Suites on the real local Slurm."""

import pytest

# Each of BROKEN, FLAKY, GONE and SILENT spoils the results in its own way. It always exits 1.
SUITE = r"""
[[ -z $SILENT ]] || exit 0
test_case() {
    echo "<testcase classname='suite' name='$1'>${2:+<failure message='$2'/>}</testcase>"
}
{
    echo "<testsuite>"
    test_case "on_${GPUS_PER_NODE}_gpus"
    test_case old "always"
    test_case sum "$BROKEN"
    test_case race "$([[ -n $FLAKY ]] && mkdir "$STATE/raced" && echo once)"
    [[ -n $GONE ]] || test_case optional
    echo "</testsuite>"
} >"$GATE_OUTPUT/results.xml"
exit 1
"""
EXPECTATIONS = """
cpu:
  - {test: old, status: known_failure, reason: rounding, ticket: 4711, expires: 2999-01-01}
gfx942:
  - {test: sum, status: known_failure, reason: for another GPU}
all:
  - {test: removed, status: backlog, reason: later, expires: 2020-01-01}
"""


@pytest.fixture
def suite(space):
    space.write("workloads/suite.sh", SUITE)
    space.write("workloads/scripted.expectations.yaml", EXPECTATIONS)
    command = ["bash", "suite.sh"]
    space.workload(command=command, log_format="junit", required_nodes=1, gpus_per_node=2)
    return space


def changes(result):
    return {test["name"].split("::")[1]: test["change"] for test in result["variants"][0]["tests"]}


def test_the_xml_decides_and_a_flaky_test_is_no_regression(suite):
    done = suite.run("--candidate", "env:FLAKY=1")
    assert done.status == 0
    steady = dict.fromkeys(("on_2_gpus", "optional", "sum"), "passing")
    assert changes(done.json) == steady | {"old": "already_failing", "race": "flaky"}
    assert [w.partition(") ")[2] for w in done.json["warnings"]] == [
        "expired on 2020-01-01",
        "matches nothing",
    ]
    covered = suite.gate("coverage").stdout
    assert "3 of 5 enabled tests pass, 60%" in covered
    assert "known failure: rounding (4711)" in covered


@pytest.mark.parametrize(("most", "pairs"), [({}, 4), ({"max_pairs": 2}, 2)])
def test_a_new_failure_must_repeat_as_often_as_the_workload_allows(suite, most, pairs):
    suite.workload(command=["bash", "suite.sh"], log_format="junit", required_nodes=1, **most)
    result = suite.run("--candidate", "env:BROKEN=1").json
    assert (result["verdict"], result["variants"][0]["candidate"]["launches"]) == (
        "regression",
        pairs,
    )


@pytest.mark.slurm
def test_a_new_failure_that_repeats_is_named(suite):
    done = suite.gate("run", "scripted", "--cluster", "local", "--candidate", "env:BROKEN=off by 1")
    assert done.status == 1
    assert "suite::sum" in done.stdout.splitlines()[-1]
    assert "off by 1" in done.stdout
    assert "Seen 4 times" in done.stdout


@pytest.mark.parametrize(
    ("fault", "status", "kind"), [("GONE", 3, "tests_gone"), ("SILENT", 1, "no_results")]
)
def test_vanished_tests_and_no_results_never_pass(suite, fault, status, kind):
    done = suite.run("--candidate", f"env:{fault}=1")
    assert (done.status, done.json["cause"]["kind"]) == (status, kind)


ON_TWO_NODES = r"""
eval "$USUAL"
((NODE_RANK)) && eval "$ODD"
echo "<testsuite><testcase name='a'/><testcase name='b'>${B:+<$B/>}</testcase></testsuite>" \
    >"$GATE_OUTPUT/$NODE_RANK.xml"
exit "${STATUS:-0}"
"""
ONCE = "mkdir $STATE/once &&"


@pytest.mark.parametrize(
    ("usual", "odd", "verdict", "words"),
    [
        ("", "B=skipped", "regression", "newly failing: b"),
        ("", f"{ONCE} B=skipped", "pass", "1 flaky"),
        ("((NODE_RANK)) && B=skipped", "true", "pass", "2 passing"),
        ("", "STATUS=2", "regression", "status 2, although no test failed"),
        ("", f"{ONCE} STATUS=1", "pass", "the candidate exited with status 1"),
        ("STATUS=1", "true", "pass", "the baseline exited with status 1"),
        ("STATUS=1; ((NODE_RANK)) && B=failure", "B=", "pass", "1 fixed"),
    ],
)
def test_one_nodes_skips_and_unexplained_exits(space, usual, odd, verdict, words):
    space.write("workloads/suite.sh", ON_TWO_NODES)
    space.workload(command=["bash", "suite.sh"], log_format="junit", env={"USUAL": usual})
    result = space.run(f"--candidate=env:ODD={odd}").json
    assert result["verdict"] == verdict
    assert words in " ".join((result["summary"], *result["warnings"]))


@pytest.mark.slurm
def test_the_shipped_example(space):
    pytest.importorskip("torch")
    done = space.run(workload="torch-distributed-tests")
    assert (done.status, done.json["warnings"]) == (0, [])
    assert changes(done.json)["test_all_reduce[bfloat16]"] == "passing"
    assert len(list(space.last.path.glob("attempt-1/*/output/rank-*.xml"))) == 4
    assert "7 of 7 enabled tests pass, 100%" in space.gate("coverage", "--tag", "functional").stdout
