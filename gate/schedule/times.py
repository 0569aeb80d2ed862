"""Rewrite a cron line in plain numbers, since schedulers disagree on names, steps and Sunday."""

from calendar import monthrange
from datetime import datetime
from itertools import groupby

from cronsim import CronSim

from gate.core.errors import input_error

_FIELD_SIZES = (60, 24, 31, 12, 7)
_LEAP_YEAR = 2024


def cron_times(line: str) -> str:
    """Return the line for cron. A field keeps its leading `*`, which has a meaning there."""
    fields = zip(line.split(), _read_fields(line), strict=True)
    return " ".join(text if text[0] == "*" else _write_field(numbers) for text, numbers in fields)


def portable_times(line: str, scheduler: str) -> str:
    """Return the same times in nothing but numbers and bare stars, or raise InputError.

    Where both day and weekday are restricted, such a line is due when either matches.
    """
    minutes, hours, days, months, weekdays = _read_fields(line)
    every_day, every_weekday = set(range(1, 32)), set(range(7))
    _, _, day_text, _, weekday_text = line.split()
    if day_text.startswith("*") or weekday_text.startswith("*"):  # then cron requires both
        if days != every_day and weekdays != every_weekday:
            cause = (
                f"`{line}` needs day and weekday to match together, which {scheduler} cannot say"
            )
            raise input_error("export", cause, "write `*` for one of the two, or export to cron")
    elif days == every_day or weekdays == every_weekday:
        days, weekdays = every_day, every_weekday
    elif min(days) > max(monthrange(_LEAP_YEAR, month)[1] for month in months):
        days = every_day  # only the weekday counts, and scrontab refuses a day that never comes
    fields = zip((minutes, hours, days, months, weekdays), _FIELD_SIZES, strict=True)
    return " ".join("*" if len(each) == size else _write_field(each) for each, size in fields)


def _read_fields(line: str) -> list[set[int]]:
    """Return the numbers that each field stands for, with Sunday as 0."""
    read = CronSim(line, datetime.now())
    weekdays = {day % 7 for day in read.weekdays if isinstance(day, int)}
    return [read.minutes, read.hours, read.days, read.months, weekdays]


def _write_field(numbers: set[int]) -> str:
    """Write numbers like `0,2-5`."""
    parts = []
    for _, neighbours in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in neighbours)
        parts.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ",".join(parts)
