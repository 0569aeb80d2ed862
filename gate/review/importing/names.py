"""This gate's names for what madengine ran."""

from __future__ import annotations

import re

from gate.model.plan import UNNAMED

# No column records the layout, so a 70B run counts as FSDP2 unless its name says otherwise.
_WORKLOADS = {
    r"megatron.*llama-3\.1-70b.*pp4": "llama-3.1-70b-pp4-training",
    r"megatron.*llama-3\.1-70b|^llama-3\.1-70b$": "llama-3.1-70b-training",
    r"megatron.*gpt-oss-120b|^gpt-oss-120b$": "gpt-oss-120b-training",
    r"maxtext.*llama-?3\.1[-_]405b": "llama-3.1-405b-maxtext",
    r"sglang.disagg.*deepseek-r1": "deepseek-r1-sglang-disagg",
}
_POINT = re.compile(r"isl\d+_osl\d+_con\d+")


def workload_of_model(model: str) -> str:
    known = (name for pattern, name in _WORKLOADS.items() if re.search(pattern, model, re.I))
    return next(known, model)


def variant_name(precision: str, model: str = "") -> str:
    point = _POINT.search(f"{precision} {model}")
    if point:
        return point[0]
    is_precision = re.fullmatch(r"[a-z]{2,4}\d+", precision)
    return (precision.upper() if is_precision else precision) or UNNAMED
