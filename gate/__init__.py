"""A performance gate for multi-node LLM training on Slurm."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gate.trends.frame import history
    from gate.verdict.statistics import compare

__all__ = ["compare", "history"]

# Loaded on first use: this file also runs on compute nodes, which have no pandas.
_HOMES = {"compare": "gate.verdict.statistics", "history": "gate.trends.frame"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gate' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
