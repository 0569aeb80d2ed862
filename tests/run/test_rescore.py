"""`gate rescore` refuses a run whose files are lost, and changes nothing."""

import json
import shutil
from dataclasses import replace

import pytest

from gate.core.rundir import save

DAMAGE = {
    "missing": lambda file: file.unlink(),
    "emptied": lambda file: file.write_text(""),
    "cut": lambda file: file.write_bytes(file.read_bytes()[: file.stat().st_size // 2]),
    "zeroed": lambda file: file.write_bytes(bytes(file.stat().st_size)),
}
SUITE = """echo "<testsuite><testcase name='a'/></testsuite>" >"$GATE_OUTPUT/$NODE_RANK.xml" """


def refuses(space, words):
    def files():
        return {f: f.read_bytes() for f in space.last.path.rglob("*") if f.is_file()}

    before, done = files(), space.gate("rescore", "last")
    return done.status == 2 and words in done.stderr and files() == before


def run(space, sizes="recorded", **keys):
    """Run and rescore. With the sizes `unknown`, the records are those of the first release."""
    space.workload(**keys)
    result = space.run().json
    assert space.gate("rescore", "last", "--json").json == result
    for file in space.last.path.glob("attempt-*/*/launch.json") if sizes == "unknown" else ():
        file.write_text(
            json.dumps(json.loads(file.read_text()) | {"file_sizes": {}, "checksums": {}})
        )
    return space.last


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("sizes", ["recorded", "unknown"])
def test_a_damaged_log(space, damage, sizes):
    folder = run(space, sizes)
    log = folder.log(folder.launches()[1], "n2")
    DAMAGE[damage](log)
    assert refuses(space, str(log))


@pytest.mark.parametrize("sizes", ["recorded", "unknown"])
def test_a_missing_log_of_a_node_that_prints_no_steps(space, sizes):
    folder = run(space, sizes)
    log = folder.log(folder.launches()[0], "n1")
    log.unlink()
    assert refuses(space, str(log))


@pytest.mark.parametrize("sizes", ["recorded", "unknown"])
def test_the_logs_of_all_launches_are_missing(space, sizes):
    for log in run(space, sizes).path.glob("attempt-*/*/*.log"):
        log.unlink()
    assert refuses(space, "is missing")


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_xml_and_evidence(space, damage):
    space.write("workloads/suite.sh", SUITE)
    folder = run(space, command=["bash", "suite.sh"], log_format="junit")
    first, second = folder.launches()
    evidence = folder.evidence(first, "n1", "rccl")
    evidence.write_text("Using network IB\n")
    assert space.gate("rescore", "last").status == 0
    for file in (next(folder.output(second).rglob("*.xml")), evidence):
        DAMAGE[damage](file)
        assert refuses(space, str(file))


@pytest.mark.parametrize("index", [0, -1])
def test_a_lost_launch(space, index):
    folder = run(space)
    shutil.rmtree(folder.launch(folder.launches()[index]))
    assert refuses(space, "is missing from")


def test_a_log_that_is_partly_overwritten(space):
    folder = run(space)
    log = folder.log(folder.launches()[1], "n2")
    log.write_text(log.read_text().replace("iteration 12", "x" * 12))
    assert refuses(space, str(log))


def test_a_whole_log_may_be_read_otherwise_than_before(space):
    folder = run(space)
    launch = folder.launches()[1]
    save(folder.launch_file(launch), replace(launch, steps=launch.steps * 2))
    assert space.gate("rescore", "last").status == 0
    assert folder.launches()[1] == launch


@pytest.mark.parametrize("name", ["allocation.json", "progress.json"])
def test_a_lost_record_of_an_attempt(space, name):
    folder = run(space)
    shutil.rmtree(folder.launch(folder.launches()[-1]))
    (folder.attempt(1) / name).unlink()
    assert refuses(space, f"{name} is missing")


def test_a_lost_last_attempt(space):
    folder = run(space)
    save(folder.result_file, replace(folder.result(), job_id="4711", attempts=2))
    assert refuses(space, "job 4711 is missing")


def test_a_pruned_run(space):
    run(space)
    assert space.gate("prune", "--older-than", "0s").status == 0
    assert refuses(space, "has no saved logs")


@pytest.mark.parametrize(("step_ms", "verdict"), [(1000, "pass"), (1250, "regression")])
def test_a_proof_that_is_not_found_withholds_the_verdict_until_it_is_waived(
    space, step_ms, verdict
):
    fabric = {"fabric": {"preset": "auto"}, "waivers": {}}
    space.site(fabric)
    space.workload(proofs=["transport"])
    result = space.run("--candidate", f"env:STEP_MS={step_ms}").json
    assert (result["verdict"], result["cause"]["kind"]) == ("error", "proof")
    assert "withheld" in result["summary"]
    space.site(fabric | {"waivers": {"transport": "this library words it otherwise"}})
    assert space.gate("rescore", "last", "--json").json["verdict"] == verdict
