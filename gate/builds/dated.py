"""Names with a day in them, such as `nightly-YYYYMMDD`."""

from __future__ import annotations

import re
from datetime import UTC, datetime

DAY = "YYYYMMDD"


def is_pattern(text: str) -> bool:
    return DAY in text or "*" in text


def day_in(name: str, pattern: str) -> float | None:
    """The start of the day, in UTC, that `name` has where `pattern` has YYYYMMDD."""
    form = re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".")
    found = re.fullmatch(form.replace(DAY, r"(?<!\d)(\d{8})"), name)
    if not found or DAY not in pattern:
        return None
    try:
        return datetime.strptime(found[1], "%Y%m%d").replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None
