"""What a kernel's or a collective's name says, in the words that reports use."""

from __future__ import annotations

import re
from functools import cache

from gate.core.text import format_bytes

POINT_TO_POINT = ("send", "recv", "coalesced")

# TraceLens counts the same kernels as communication and as copies. DeepEP's are our addition.
_COMMUNICATION = re.compile(r"[nr]ccl|cross_device_reduce|deep_ep::", re.IGNORECASE)
_COPY = re.compile(r"MEMORY_COPY_\w+_TO_|__amd_rocclr_copyBuffer")  # kernels until ROCm 7.1
_COLLECTIVES = {
    "reduce-scatter": "reducescatter|psumscatter",
    "all-reduce": "allreduce|crossdevicereduce|psum|pmean",
    "all-gather": "allgather",
    "all-to-all": "alltoall|deepep",
    "send-recv": "sendrecv|collectivepermute|ppermute",
    **{name: name for name in ("broadcast", "barrier", "reduce", "gather", "scatter")},
    **{name: name for name in POINT_TO_POINT},
}
_XLA_COLLECTIVE = re.compile(
    r"all[-_](gather|reduce|to[-_]all)|reduce[-_]scatter|psum|pmean|ppermute|collective[-_]"
)
# These names spell out their tuning, so they differ between images that do the same work.
_FAMILIES = {
    "attention": re.compile(r"fmha|flash|attn|attention|sdpa", re.IGNORECASE),
    "grouped GEMM": re.compile(r"grouped_?gemm", re.IGNORECASE),
    "convolution": re.compile(r"conv(?!ert)|fprop|[dw]grad|igemm_(fwd|bwd|wrw)", re.IGNORECASE),
    "GEMM": re.compile(r"Cijk_|gemm|nvjet|matmul", re.IGNORECASE),
}
_ELEMENT_BYTES = {
    1: "byte|char|bool|float8|int8",
    2: "half|bfloat16|float16|short",
    8: "double|long|complexfloat|int64|float64",
    4: "float|int",
}


@cache
def is_communication(kernel: str) -> bool:
    return _COMMUNICATION.search(kernel) is not None


@cache
def is_copy(kernel: str) -> bool:
    return _COPY.match(kernel) is not None


def is_xla_collective(operation: str) -> bool:
    return _XLA_COLLECTIVE.match(operation) is not None


@cache
def name_collective(text: str) -> str:
    """Return "all-gather" for `_allgather_base`, `gloo:all_gather` or `AllGather`."""
    letters = re.sub(r"[^a-z]", "", text.partition("(")[0].lower())
    known = (name for name, pattern in _COLLECTIVES.items() if re.search(pattern, letters))
    return next(known, "collective")


def name_sized(collective: str, size: int | None) -> str:
    return f"{collective} at {format_bytes(size)}" if size else collective


@cache
def element_bytes(dtype: str) -> int | None:
    """Return the size of one element of a PyTorch type, as C++ or Python spells it."""
    sizes = (size for size, names in _ELEMENT_BYTES.items() if re.search(names, dtype.lower()))
    return next(sizes, None)


@cache
def kernel_family(kernel: str) -> str:
    """Return what a kernel does, or else its name without template arguments and numbers."""
    if kernel.startswith("aten::"):
        return kernel
    name = re.split(r"[<(]", kernel.replace("(anonymous namespace)::", ""))[0].removeprefix("void ")
    # CUTLASS and Composable Kernel say what they do only in their template arguments.
    text = kernel if name.startswith(("cutlass", "ck")) else name
    family = next((family for family, pattern in _FAMILIES.items() if pattern.search(text)), None)
    return family or re.sub(r"[._]\d+$", "", name.strip().removesuffix(".kd")) or kernel
