"""A new kind of evidence takes one file and one row."""

import shutil
from pathlib import Path

import pytest

import gate
from gate.diagnosis import explain
from gate.diagnosis.base import Collector

CHANNELS = """
from gate.core.diagnosis import Diagnosis, Explanation
from gate.diagnosis.base import Collector, read_lines

def differences(baseline, candidate):
    for node in candidate:
        old, new = (side[node].read_text().strip() for side in (baseline, candidate))
        if old != new:
            yield Explanation("rccl_decision", f"{node} has {new} channels, not {old}")

def compare(sides):
    return Diagnosis(tuple(differences(sides.baseline[-1].files, sides.candidate[-1].files)))

COLLECTOR = Collector(
    "channels",
    env={"COUNT_CHANNELS": "1"},
    files={"CHANNELS_FILE": "channels.txt"},
    gather=lambda task: read_lines(task.folder.glob("channels.txt")),
    compare=compare,
)
"""


@pytest.mark.slurm
def test_a_new_collector_gathers_and_compares_and_keeps_the_fingerprint(space, tmp_path):
    package = shutil.copytree(Path(gate.__file__).parent, tmp_path / "upgraded/gate")
    (package / "diagnosis/channels.py").write_text(CHANNELS)
    with (package / "diagnosis/__init__.py").open("a") as table:
        table.write("from gate.diagnosis import channels\nCOLLECTORS += (channels.COLLECTOR,)\n")
    script = '((COUNT_CHANNELS)) && echo $((${CHANNELS:-64} - NODE_RANK)) >"$CHANNELS_FILE"'
    space.workload(env={"AT_START": script})
    before = space.gate("plan", "scripted", "--cluster", "local", "--json").json["plan"]
    upgraded = {"PYTHONPATH": str(package.parent)}
    result = space.run("--candidate", "env:CHANNELS=32", **upgraded).json
    summaries = [each["summary"] for each in result["explanation"]]
    assert summaries == ["n1 has 32 channels, not 64", "n2 has 31 channels, not 63"]
    assert result["fingerprint"] == before["fingerprint"]
    assert summaries[0] in space.gate("rescore", "last", **upgraded).stdout


def test_a_collector_that_fails_costs_no_verdict(space, monkeypatch):
    space.workload()
    space.run()
    for launch in space.last.launches():
        space.last.evidence(launch, "n1", "odd").write_text("not a number")
    odd = Collector("odd", compare=lambda sides: int(sides.baseline[0].files["n1"].read_text()))
    monkeypatch.setattr(explain, "COLLECTORS", [odd])
    result = space.gate("rescore", "last", "--json").json
    assert (result["verdict"], result["explanation"]) == ("pass", [])
    assert "`odd` cannot be compared" in result["warnings"][0]
