"""The most likely cause comes first."""

import pytest

from gate.core.diagnosis import Diagnosis, Explanation
from gate.diagnosis.ranking import join_recipes, merge_diagnoses


def diagnosis(kinds):
    return Diagnosis(tuple(Explanation(kind, f"{at}.") for at, kind in enumerate(kinds.split())))


@pytest.mark.parametrize(
    ("found", "ranked"),
    [
        (
            "warning variable rccl_decision absent_rank",
            "absent_rank rccl_decision variable warning",
        ),
        ("rccl_decision rccl_decision collective", "rccl_decision collective rccl_decision"),
        ("rccl_decision kernel collective package", "kernel collective package rccl_decision"),
        ("rccl_decision straggler", "straggler rccl_decision"),
    ],
)
def test_a_cause_comes_before_its_effect_unless_the_time_went_elsewhere(found, ranked):
    merged = merge_diagnoses([diagnosis(found)])
    assert [each.kind for each in merged.explanation] == ranked.split()


def test_a_finding_that_only_some_variants_have_names_them():
    joined = join_recipes({"FP8": diagnosis("package memory"), "BF16": diagnosis("package")}, True)
    assert [each.summary for each in joined.explanation] == ["0.", "FP8: 1."]
