"""Lengths of time, in Slurm's forms and in plain ones."""

from __future__ import annotations

import math
import re

_SLURM = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?", re.ASCII)
_PART = re.compile(r"(\d+(?:\.\d+)?)\s*(d|h|min|m|s)\s*", re.ASCII)
_UNIT_SECONDS = {"d": 86400, "h": 3600, "min": 60, "m": 60, "s": 1}
# An unlimited wait, as a number that JSON, a shell and the system's timers can all hold.
FOREVER = 10 * 365 * 86400.0


def parse_duration(text: str) -> float:
    """Return seconds from one of Slurm's six forms (a bare number is minutes) or from `1h30m`."""
    text = text.strip().lower()
    if text in ("unlimited", "infinite"):
        return math.inf
    slurm = _SLURM.fullmatch(text)
    if slurm:
        days, *clock = slurm.groups()
        fields = [int(field) for field in clock if field is not None]
        units = (3600, 60, 1) if days is not None or len(fields) == 3 else (60, 1)
        return int(days or 0) * 86400 + sum(field * unit for field, unit in zip(fields, units))
    if text and not _PART.sub("", text):
        return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in _PART.findall(text))
    raise ValueError(f"{text!r} is not a length of time")


def slurm_time(seconds: float) -> str:
    """Format seconds for `--time`, rounded up to whole minutes as Slurm does."""
    if math.isinf(seconds):
        return "UNLIMITED"
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    return f"{hours:02}:{minutes:02}:00"


def format_duration(seconds: float) -> str:
    """Format seconds for a person, such as `45 s` or `2 h 5 min`."""
    if seconds < 120:
        return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes = round(seconds / 60)
    if minutes < 120:
        return f"{minutes} min"
    hours, minutes = divmod(minutes, 60)
    if hours >= 72:
        return f"{hours / 24:.0f} days"
    return f"{hours} h {minutes} min" if minutes else f"{hours} h"
