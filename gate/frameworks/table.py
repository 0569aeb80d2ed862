"""The families. `None` is a user's own workload."""

from gate.frameworks import maxtext, megatron, rccl_tests, sglang
from gate.frameworks.base import FAMILY, Framework

FRAMEWORKS: dict[str | None, Framework] = {
    None: FAMILY,
    "megatron": megatron.FAMILY,
    "maxtext": maxtext.FAMILY,
    "sglang": sglang.FAMILY,
    "rccl-tests": rccl_tests.FAMILY,
}
