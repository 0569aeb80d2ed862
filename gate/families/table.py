"""The families. `None` is a user's own workload."""

from gate.families import maxtext, megatron, own, rccl_tests, sglang
from gate.families.family import Family

FAMILIES: dict[str | None, Family] = {
    None: own.FAMILY,
    "megatron": megatron.FAMILY,
    "maxtext": maxtext.FAMILY,
    "sglang": sglang.FAMILY,
    "rccl-tests": rccl_tests.FAMILY,
}
