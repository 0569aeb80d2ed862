"""Name the points of a sweep in madengine's rows, from the columns that hold its settings."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from gate.logs.tables import Row

Settings = Mapping[str, str]  # each value under its short name

# Each model's script names its own columns.
_LOAD = {
    "isl": ("inp", "isl", "input_len", "input_length", "random_input_len"),
    "osl": ("out", "osl", "output_len", "output_length", "random_output_len"),
    "con": ("max_concurrency", "concurrency", "con"),
}
_OTHER = {
    "": ("benchmark",),
    "mode-": ("mode",),
    "tp": ("tp",),
    "pp": ("pp",),
    "ep": ("ep",),
    "dp": ("dp",),
    "dtype-": ("dtype", "datatype"),
    "kv-": ("kv_cache_dtype",),
    "bs": ("bs", "batch_size"),
    "seq": ("seq_len", "sequence_length"),
    "rate": ("request_rate",),
    "n": ("num_prompts",),
}


def read_settings(*rows: Row) -> Settings:
    """Return the settings that a row, or the record nested in it, gives."""
    values = {
        short: next(filter(None, (row.identifier(name) for row in rows for name in columns)), "")
        for short, columns in (_LOAD | _OTHER).items()
    }
    return {short: _ungroup(value) for short, value in values.items() if value}


def _ungroup(value: str) -> str:
    """Spell 1,024 as 1024, whichever mark a spreadsheet put between the thousands."""
    is_grouped = re.fullmatch(r"[1-9]\d{0,2}([.,\s']\d{3})+", value)
    return re.sub(r"\D", "", value) if is_grouped else value


def name_points(rows: Sequence[Settings], places: Sequence[str]) -> list[str]:
    """Name the point of each of one workload's rows. Where nothing is swept, the name is empty.

    Rows with one place are of one run and metric. Lengths and load name a point wherever they vary,
    and another setting only where such rows differ in nothing else.
    """
    names = [_spell(row, list(_LOAD)) for row in rows]
    if len(set(names) - {""}) < 2:
        names = [""] * len(rows)
    rivals: dict[tuple[str, str], list[Settings]] = {}
    for row, place, name in zip(rows, places, names):
        rivals.setdefault((place, name), []).append(row)
    swept = [
        short
        for short in _OTHER
        if any(len({row.get(short) for row in group}) > 1 for group in rivals.values())
    ]
    return ["_".join(filter(None, (name, _spell(row, swept)))) for name, row in zip(names, rows)]


def _spell(settings: Settings, shorts: Sequence[str]) -> str:
    return "_".join(short + settings[short] for short in shorts if short in settings)
