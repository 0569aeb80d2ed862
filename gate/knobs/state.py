"""What each variable may hold at one point of a script, over all the paths that lead there."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from itertools import islice, product
from typing import NamedTuple

from gate.knobs.records import DeadKnob

HOLE = "\0"  # stands for text that is known only at run time
GAP = "\x1f"  # separates the words that one expansion gives
_MAX_TEXTS = 64
_MAX_LENGTH = 20_000


class Value(NamedTuple):
    texts: tuple[str, ...] = (HOLE,)  # alternatives; they resolve paths, commands and names
    origins: frozenset[str] = frozenset()  # the environment variables that were copied into it
    inherited: bool = False  # on some path it is still the environment's own value
    exported: bool = False
    depth: int = 0  # how many child shells down it was set
    lost: DeadKnob | None = None  # what replaced the environment's


_INHERITED = Value(inherited=True)
Changes = Mapping[str, Value]
Action = Callable[[], object]


def distinct(texts: Iterable[str]) -> tuple[str, ...]:
    kept = tuple(dict.fromkeys(text if len(text) < _MAX_LENGTH else HOLE for text in texts))
    return kept if len(kept) <= _MAX_TEXTS else distinct((*kept[: _MAX_TEXTS - 1], HOLE))


def concatenate(values: Iterable[Value], separator: str = "") -> Value:
    parts = list(values)
    choices = islice(product(*(part.texts for part in parts)), _MAX_TEXTS + 1)
    return Value(distinct(map(separator.join, choices)), _all_origins(parts))


def either(values: list[Value]) -> Value:
    if len(values) == 1:
        return values[0]
    return Value(
        distinct(text for value in values for text in value.texts),
        _all_origins(values),
        any(value.inherited for value in values),
        any(value.exported for value in values),
        lost=next((value.lost for value in values if value.lost), None),
    )


def _all_origins(values: list[Value]) -> frozenset[str]:
    return frozenset[str]().union(*(value.origins for value in values))


def _same(new: Value, old: Value) -> bool:
    return new == old or (old is _INHERITED and new._replace(depth=0) == old)


class State:
    """Variables with an undo trail, so that a branch costs only as much as it changes.

    Functions (`name()`), arguments (`@`) and options are kept as variables too, under names
    that no variable can have: branches, subshells and child shells treat them alike.
    """

    def __init__(self) -> None:
        self._values: dict[str, Value | None] = {}
        self._trail: list[tuple[str, Value | None]] = []
        self.consulted: set[str] = set()
        self.depth = 0
        self.reachable = True

    def get(self, name: str) -> Value:
        self.consulted.add(name)
        value = self._values.get(name) or _INHERITED
        if value.depth == self.depth or value.exported or value is _INHERITED:
            return value
        # A variable that came from the environment is passed on even without `export`.
        return value._replace(texts=(HOLE,), origins=value.origins & {name})

    def set(self, name: str, value: Value) -> None:
        self.consulted.add(name)
        self._trail.append((name, self._values.get(name)))
        self._values[name] = (
            value if value.depth == self.depth else value._replace(depth=self.depth)
        )

    def mark(self) -> int:
        return len(self._trail)

    def changes(self, mark: int) -> Changes:
        at_mark = dict(reversed(self._trail[mark:]))
        now = ((name, self._values[name], old or _INHERITED) for name, old in at_mark.items())
        return {name: new for name, new, old in now if new and not _same(new, old)}

    def attempt(self, action: Action) -> list[Changes]:
        """Run `action` and undo it. Gives its changes, or nothing if it never comes to its end."""
        mark = self.mark()
        action()
        outcomes = [self.changes(mark)] if self.reachable else []
        while len(self._trail) > mark:
            name, self._values[name] = self._trail.pop()
        self.reachable = True
        return outcomes

    def join(self, outcomes: list[Changes]) -> None:
        """Go on from any one of `outcomes`."""
        self.reachable = bool(outcomes)
        changed: dict[str, list[Value]] = {}
        for outcome in outcomes:
            for name, value in outcome.items():
                changed.setdefault(name, []).append(value)
        for name, values in changed.items():
            untouched = [self.get(name)] if len(values) < len(outcomes) else []
            self.set(name, either(untouched + values))

    def one_of(self, actions: list[Action]) -> None:
        if len(actions) == 1:
            actions[0]()
        else:
            self.join([outcome for action in actions for outcome in self.attempt(action)])

    def maybe(self, action: Action) -> None:
        self.join([{}, *self.attempt(action)])
