"""The frameworks, by a workload's `family`."""

from gate.frameworks import maxtext, megatron, rccl_tests, sglang
from gate.frameworks.base import OWN_COMMAND, Framework

FRAMEWORKS: dict[str | None, Framework] = {
    None: OWN_COMMAND,
    "megatron": megatron.FRAMEWORK,
    "maxtext": maxtext.FRAMEWORK,
    "sglang": sglang.FRAMEWORK,
    "rccl-tests": rccl_tests.FRAMEWORK,
}
