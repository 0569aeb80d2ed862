"""Tells whether a table's rows, or a list's records, are steps of one thing or different things."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from gate.core.text import list_some
from gate.logs.notation import split_figure
from gate.logs.tables import is_blank

Fields = Mapping[str, str]  # a row's cells by heading, less the one that is read

_STEP = r"(?:step|it|iter|iteration|epoch|run|trial|rep|repeat|repetition|round|pass)"
_STEP_HEADING = re.compile(
    rf"(?:global |train |training )?{_STEP}(?: ?(?:id|no|num|number|index))?"
)
_STEP_NAME = re.compile(rf"(?i)(?<![a-z]){_STEP}[ _#-]*\d+")
_NAME = re.compile(r"name|metric|key|label|benchmark|op|model")
_SETTING = re.compile(
    r"(?:^|(?:batch|msg|message|block|buffer|chunk|input|model|world|[tpde]p) ?)(?:size|bytes)\b"
    r"|\b(?:bs|batch|gpus|nodes|ranks|threads|concurrency|seq ?len|isl|osl|tp|pp|percentile)$"
)
_REMARK = re.compile(r"time|date|\b(?:status|level|notes?|comments?|warm ?up|id|uuid)\b")
_MOMENT = re.compile(r"\d:\d\d|\d[-/.]\w+[-/.]\d")


def _words(heading: str) -> str:
    return re.sub(r"[\W_]+", " ", re.sub(r"[(\[].*", "", heading).lower()).strip()


def counts_steps(heading: str) -> bool:
    return bool(_STEP_HEADING.fullmatch(_words(heading)))


def names_things(heading: str) -> bool:
    return bool(_NAME.fullmatch(_words(heading)))


def is_numbered(name: str) -> bool:
    """Tell whether a row's name is such as `3` or `step3`."""
    return name.strip()[:1].isdigit() or bool(_STEP_NAME.match(name.strip()))


def find_labels(rows: Sequence[Fields]) -> list[str]:
    """Return the headings under which the rows name different things."""
    headings = dict.fromkeys(heading for row in rows for heading in row)
    columns = {heading: [row.get(heading, "").strip() for row in rows] for heading in headings}
    has_steps = any(
        counts_steps(heading) and len(set(filter(is_numbered, cells))) == len(rows)
        for heading, cells in columns.items()
    )
    return [
        heading
        for at, (heading, cells) in enumerate(columns.items())
        if (names_things(heading) or not has_steps) and _is_label(heading, cells, not at)
    ]


def _is_label(heading: str, cells: list[str], is_first: bool) -> bool:
    names = [name for name in dict.fromkeys(cells) if not is_blank(name)]
    if len({_STEP_NAME.sub("", name) for name in names}) < 2:
        return False
    if names_things(heading):
        return True
    if not any(map(split_figure, names)):
        return not _REMARK.search(_words(heading)) and not all(map(_MOMENT.search, names))
    whole = [int(name) for name in names] if all(map(str.isdecimal, names)) else []
    pairs = list(zip(whole, whole[1:]))
    rises = {later - earlier for earlier, later in pairs}
    is_counter = rises == {1} or (len(rises) == 1 and len(pairs) > 1)
    if counts_steps(heading) or (_words(heading) == "batch" and is_counter):
        return False
    doubles = len(pairs) > 1 and all(0 < 2 * a <= b and b % a == 0 for a, b in pairs)
    return bool(_SETTING.search(_words(heading))) or (is_first and doubles)


def refuse_mixture(rows: Sequence[Fields], path: str, key: str, by_place: bool = False) -> None:
    """Refuse rows of different things, which must not be taken for steps.

    With `by_place`, a number in a key is a place in the list, and so cannot name a row.
    """
    for heading in find_labels(rows)[:1]:
        names = list(dict.fromkeys(filter(None, (row.get(heading, "").strip() for row in rows))))
        which = list_some([f"`{name}`" for name in names])
        example = f"{path}{0 if by_place and names[0].isdecimal() else names[0]}.{key}"
        raise ValueError(f"`{path}{key}` is given for {which}; choose one, as in `key: {example}`")
