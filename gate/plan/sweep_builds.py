"""Turns the builds and the `--vary` options of `gate sweep` into its list of candidates."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from gate.builds.spec import STOCK, BuildSpec, parse_spec, split_specs
from gate.core.errors import InputError, input_error
from gate.plan.request import Request

MOST_CANDIDATES = 200
_VALUE = r"""\s*(?:"([^"]*)"\s*|'([^']*)'\s*|([^,"'\s][^,]*)),"""
_FORM = "write --vary NAME=A,B,C, and quote a value that is empty or has a comma: 'NAME=\"A,B\",C'"


def sweep_request(request: Request, builds: Sequence[str], vary: Sequence[str]) -> Request:
    """Return the request for each build with each combination of the values.

    With no build, the values are tried on the baseline.
    """
    axes = _parse_axes(vary)
    if not (builds or axes):
        raise input_error("sweep", "there is nothing to sweep", f"list builds, or {_FORM}")
    kept = (s for s in request.baseline if axes.keys().isdisjoint(parse_spec(s).variables))
    bases = [*map(split_specs, builds)] or [tuple(spec for spec in kept if spec != STOCK)]
    check_size(len(bases) * math.prod(map(len, axes.values())))
    settings = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    candidates = (
        (*base, *(BuildSpec(setting).texts() if setting else ()))
        for base, setting in product(bases, settings)
    )
    return replace(request, sweep=tuple(dict.fromkeys(candidates)))


def check_size(candidates: int) -> None:
    """Raise InputError for a sweep so large that it is surely a mistake."""
    if candidates > MOST_CANDIDATES:
        cause = f"that makes {candidates} candidates, and a sweep takes {MOST_CANDIDATES} at most"
        raise input_error("sweep", cause, "take fewer builds or values at a time")


def _parse_axes(options: Sequence[str]) -> dict[str, list[str]]:
    """Return each variable's values. What is wrong with a name shows when it becomes a build."""
    axes: dict[str, list[str]] = {}
    for option in options:
        name, _, text = option.strip().removeprefix("env:").partition("=")
        name = name.strip()
        if name in axes:
            raise _wrong(name, "is given twice", "list all its values in one option")
        axes[name] = _split_values(name, text)
    return axes


def _split_values(name: str, text: str) -> list[str]:
    """Split at the commas. Only quotes around a whole value are taken off."""
    if not text.strip():
        raise _wrong(name, "has no values", _FORM)
    if not re.fullmatch(f"(?:{_VALUE})+", f"{text},"):
        raise _wrong(name, "has an empty value, or a quote that is not closed", _FORM)
    return ["".join(parts).strip() for parts in re.findall(_VALUE, f"{text},")]


def _wrong(name: str, what: str, fix: str) -> InputError:
    return input_error("option", f"--vary {name} {what}", fix)  # a value may be a secret
