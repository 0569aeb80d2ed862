"""The packages whose versions differ between the sides' images. Staging lists them."""

from __future__ import annotations

import re

from gate.core.diagnosis import Diagnosis, Explanation
from gate.core.text import list_some
from gate.diagnosis.base import Collector, Sides

# What a step's time goes through, the likeliest first.
_ON_THE_PATH = (
    "[rn]ccl",
    "blas|aiter|transformer.?engine|flash.?attn|turbo|triton|miopen|composable|cudnn",
    "torch|jax|primus|megatron|maxtext|sglang",
    "rocm|hip|hsa|cuda|verbs|rdma|ucx|mpi|mori",
    "",
)
_MOST_DETAILS = 20


def _compare(sides: Sides) -> Diagnosis:
    builds = [side[-1].build if side else None for side in (sides.baseline, sides.candidate)]
    old, new = (build.packages if build else {} for build in builds)
    if not old or not new:
        return Diagnosis()

    def rank(name: str) -> tuple[int, bool, str]:
        tier = next(at for at, words in enumerate(_ON_THE_PATH) if re.search(words, name.lower()))
        return tier, name not in old or name not in new, name

    names = sorted((name for name in {*old, *new} if old.get(name) != new.get(name)), key=rank)
    changes = [_describe(name, old.get(name), new.get(name)) for name in names]
    if not changes:
        return Diagnosis()
    summary = f"The images differ in {list_some(changes)}."
    return Diagnosis((Explanation("package", summary, tuple(changes[3 : 3 + _MOST_DETAILS])),))


def _describe(name: str, old: str | None, new: str | None) -> str:
    """Name a change. After a version comes a hash of the package's libraries, if it has any."""
    before, after = ((each or "").partition(" ")[0] for each in (old, new))
    if old is None or new is None:
        return f"{name} ({before or after}, {'added' if old is None else 'removed'})"
    return f"{name} ({before}, rebuilt)" if before == after else f"{name} ({before} to {after})"


COLLECTOR = Collector(name="packages", compare=_compare)
