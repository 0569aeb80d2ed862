import json
import re
from pathlib import Path

from gate.core.enums import CauseKind, Fault, Verdict, overall
from gate.core.records import Cause
from gate.core.rundir import decode, encode


def test_the_page_of_causes_explains_every_kind_of_cause():
    page = (Path(__file__).parents[2] / "docs/reference/causes.md").read_text()
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", page, re.MULTILINE))
    assert [kind for kind in CauseKind if f"`{kind}`" not in first_cells] == []


def test_only_a_fault_of_the_cluster_is_submitted_again():
    again = {kind: kind.fault for kind in CauseKind if kind.resubmit}
    assert again == {"node_failure": Fault.CLUSTER, "preempted": Fault.CLUSTER}


def test_a_kind_from_a_later_release_is_kept_and_blames_no_build():
    cause = decode(Cause, {"kind": "solar_flare", "message": ""})
    assert (cause.kind.fault, cause.kind.resubmit) == (Fault.GATE, False)
    assert json.loads(json.dumps(encode(cause)))["kind"] == "solar_flare"


def test_the_worst_verdict_stands():
    assert overall([Verdict.IMPROVED, Verdict.PASS]) == "pass"
    assert overall([Verdict.INCONCLUSIVE, Verdict.REGRESSION, Verdict.ERROR]) == "regression"
    assert f"{overall([])}" == "error"
