"""What each shipped workload would submit, so that a change to it shows in review.

To renew the files: GATE_RENEW_GOLDEN=1 pytest tests/plan/test_golden_plans.py
"""

import os
from pathlib import Path

import pytest

from gate.cli.display import print_preview
from gate.config.site import load_valid_site
from gate.config.workload import shipped_path
from gate.plan.request import Request
from gate.run.preview import preview
from gate.store.home import Home

GOLDEN = Path(__file__).with_name("golden")
WORKLOADS = [
    *("llama-3.1-70b-training", "llama-3.1-70b-pp4-training", "gpt-oss-120b-training"),
    *("llama-3.1-405b-maxtext", "deepseek-r1-sglang-disagg", "rccl-collectives"),
]


@pytest.mark.parametrize("workload", WORKLOADS)
def test_the_plan_is_as_reviewed(workload, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GATE_CONFIG", raising=False)
    for name, ids in (("getuid", 1000), ("getgid", 1000), ("getgroups", [44, 109])):
        monkeypatch.setattr(os, name, lambda ids=ids: ids)
    request = Request(workload, "mi355x")
    print_preview(preview(load_valid_site(), Home(Path("/shared/gate")), request, offline=True))
    shown = capsys.readouterr().out.replace(
        str(Path(shipped_path("workloads")).resolve()), "workloads"
    )
    file = GOLDEN / f"{workload}.txt"
    if os.environ.get("GATE_RENEW_GOLDEN"):
        file.write_text(shown)
    assert shown == file.read_text()
