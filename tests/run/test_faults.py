"""The quick faults of `scripts/fault_drill.py`, on the real local Slurm."""

import pytest

from tests.support.faults.fault import rehearse
from tests.support.faults.table import FAULTS, markdown


@pytest.mark.parametrize("fault", [f for f in FAULTS if f.quick], ids=lambda fault: fault.name)
@pytest.mark.slurm
def test_a_fault_gets_its_verdict_and_leaves_nothing_running(fault, tmp_path):
    rehearse(fault, tmp_path)


def test_the_drills_table_describes_each_fault_once():
    rows = markdown(FAULTS).splitlines()
    assert [f.name for f in FAULTS if not f.inject.__doc__ or rows.count(f.row) != 1] == []
