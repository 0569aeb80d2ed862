"""The shell as the analysis runs it: what each variable may hold, over all paths at once."""

from __future__ import annotations

import os
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

from tree_sitter import Node

from gate.knobs.syntax import NAME, Place, Source, parse

HOLE = "\0"  # stands for text that is known only at run time
GAP = "\x1f"  # separates the words that one expansion gives
CUT = f"{HOLE}_cut_{HOLE}"  # stands for texts that were too long or too many to keep
_MAX_TEXTS = 64
_MAX_LENGTH = 20_000

# Setting one of these has an effect without an `export`.
_ALWAYS_EXPORTED = {"PATH", "HOME", "IFS", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "TMPDIR"}
_MAX_CALL_DEPTH = 32
_EXACT_CALLS = 500


@dataclass(frozen=True)
class DeadKnob:
    """A name that occurs, though its value from the environment cannot reach anything."""

    place: Place
    reason: str  # completes "NAME is ..."


@dataclass(frozen=True)
class Unfollowed:
    """A script that is sourced or run, and that could not be resolved or read."""

    place: Place
    text: str
    target: str = field(default="", compare=False)  # the script's name, where that is known


class Value(NamedTuple):
    """All that a variable or a word may hold at one point, over the paths that lead there."""

    texts: tuple[str, ...] = (HOLE,)  # alternatives; they resolve paths, commands and names
    origins: frozenset[str] = frozenset()  # the environment variables that were copied into it
    inherited: bool = False  # on some path it is still the environment's own value
    exported: bool = False
    depth: int = 0  # how many child shells down it was set
    lost: DeadKnob | None = None  # what replaced the environment's


_INHERITED = Value(inherited=True)
Changes = Mapping[str, Value]
Summary = tuple[Changes, list[Changes]]  # of a call: the values that it consulted, and its outcomes
Action = Callable[[], object]


def distinct(texts: Iterable[str]) -> tuple[str, ...]:
    """Drop duplicate texts, and put a CUT for those that are too long or too many."""
    kept = tuple(dict.fromkeys(text if len(text) < _MAX_LENGTH else CUT for text in texts))
    return kept if len(kept) <= _MAX_TEXTS else distinct((*kept[: _MAX_TEXTS - 1], CUT))


def concatenate(values: Iterable[Value], separator: str = "") -> Value:
    """Join the values in every combination of their texts."""
    parts = list(values)
    choices = islice(product(*(part.texts for part in parts)), _MAX_TEXTS + 1)
    return Value(distinct(map(separator.join, choices)), blend(parts).origins)


def _either(values: list[Value]) -> Value:
    if len(values) == 1:
        return values[0]
    return Value(
        distinct(text for value in values for text in value.texts),
        blend(values).origins,
        any(value.inherited for value in values),
        any(value.exported for value in values),
        lost=next((value.lost for value in values if value.lost), None),
    )


def blend(values: Iterable[Value]) -> Value:
    """Return an unknown text into which all of `values` flow."""
    return Value(origins=frozenset[str]().union(*(value.origins for value in values)))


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
        """Return the variables that have changed since `mark`."""
        at_mark = dict(reversed(self._trail[mark:]))
        now = ((name, self._values[name], old or _INHERITED) for name, old in at_mark.items())
        return {name: new for name, new, old in now if new and not _same(new, old)}

    def attempt(self, action: Action) -> list[Changes]:
        """Run `action`, undo it, and return its changes: none if it never comes to its end."""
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
            self.set(name, _either(untouched + values))

    def run_one_of(self, actions: list[Action]) -> None:
        """Go on from any one of `actions`, as after a branch."""
        if len(actions) == 1:
            actions[0]()
        else:
            self.join([outcome for action in actions for outcome in self.attempt(action)])

    def run_maybe(self, action: Action) -> None:
        """Go on both with and without `action`."""
        self.join([{}, *self.attempt(action)])


# The shell that runs on that state.


@dataclass
class Frame:
    """A loop, function or script: the states in which it is left early, and its locals."""

    kind: str
    mark: int
    exits: list[Changes] = field(default_factory=list)
    shadowed: dict[str, Value] = field(default_factory=dict)


@dataclass
class Notes:
    """What has been learnt so far. It only grows, whichever path is being followed."""

    used: set[str] = field(default_factory=set)
    expanded: dict[str, Place] = field(default_factory=dict)
    too_late: dict[str, DeadKnob] = field(default_factory=dict)
    copied: dict[str, DeadKnob] = field(default_factory=dict)
    assigned: dict[str, DeadKnob] = field(default_factory=dict)
    called: set[str] = field(default_factory=set)
    followed: set[Unfollowed] = field(default_factory=set)
    unfollowed: list[Unfollowed] = field(default_factory=list)
    given_up: list[Unfollowed] = field(default_factory=list)  # at a limit of the analysis
    files: dict[Path, Source] = field(default_factory=dict)
    crlf: list[Path] = field(default_factory=list)
    python: dict[Path, list[tuple[str, Place]]] = field(default_factory=dict)
    script: Path | None = None


class Shell:
    """Runs a script along every path at once, and notes which values get used."""

    def __init__(self, source: Source, run: Callable[[Shell, Node], None]) -> None:
        self.source = source
        self.state = State()
        self.notes = Notes()
        self.frames: list[Frame] = []
        self.functions: dict[str, tuple[str, Source, Node]] = {}
        self.stdin: tuple[str, Place] | None = None
        self._run = run
        self._active: list[Hashable] = []
        self._runs: Counter[Hashable] = Counter()
        self._summaries: dict[Hashable, deque[Summary]] = defaultdict(lambda: deque(maxlen=8))

    def run(self, *nodes: Node) -> None:
        for node in nodes:
            if self.state.reachable:
                self._run(self, node)

    def run_in(self, source: Source, *nodes: Node) -> None:
        with self.inside(source):
            self.run(*nodes)

    def run_text(self, text: str, place: Place) -> None:
        """Run code that was given as text, as to `eval`."""

        self.note_cut(text, place)

        def run() -> None:
            source = parse(text.replace(CUT, HOLE).replace(HOLE, "${?}"), place.file, place.line)
            self.run_in(source, source.root)

        self.call((text, place), place, run)

    def give_up(self, what: str, place: Place) -> None:
        self.notes.given_up.append(Unfollowed(place, what))

    def note_cut(self, text: str, place: Place) -> None:
        """Give up on `text`, which is code or a name, if a part of it was not kept."""
        if CUT in text:
            self.give_up(f"text over {_MAX_LENGTH:,} characters or {_MAX_TEXTS} forms", place)

    @contextmanager
    def inside(self, source: Source) -> Iterator[None]:
        outer, self.source = self.source, source
        yield
        self.source = outer

    def expand(self, name: str, place: Place) -> Value:
        """Return a variable's value, with itself as an origin if it may be the environment's."""
        value = self.state.get(name)
        if not NAME.fullmatch(name):
            return Value(value.texts)
        is_own = value.inherited or name in value.origins
        withheld = is_own and self.state.get("-withheld").lost
        if withheld and not name.startswith("SLURM_"):
            self.notes.too_late.setdefault(name, withheld)
            return Value(value.texts, value.origins - {name})
        if value.inherited:
            self.notes.expanded.setdefault(name, place)
            return Value(value.texts, value.origins | {name})
        if value.lost and name not in value.origins:
            self.notes.too_late.setdefault(name, value.lost)
        return Value(value.texts, value.origins)

    def withhold_environment(self, place: Place) -> None:
        """Keep the environment's values from what runs next, as Slurm's `--export` does."""
        lost = DeadKnob(place, "not passed on by --export")
        self.state.set("-withheld", Value(exported=True, lost=lost))

    def use(self, value: Value) -> Value:
        """Note that `value` has an effect, so the variables that flowed into it are read."""
        self.notes.used |= value.origins
        return value

    def depend_on_texts(self) -> None:
        """Note that what happens here may depend on the very words that a function was given."""
        self.state.get("-texts")

    def read(self, name: str, place: Place) -> None:
        self.depend_on_texts()
        self.use(self.expand(name, place))

    def assign(self, name: str, value: Value, place: Place, how: str = "overwritten") -> None:
        """Set a variable, and note why the values involved would be dead if never used."""
        if not NAME.fullmatch(name):
            return
        exported = self.state.get(name).exported or name in _ALWAYS_EXPORTED
        exported = exported or "on" in self.state.get("-a").texts
        if exported:
            self.use(value)
        for origin in value.origins.difference(self.notes.copied):
            what = "given a default" if origin == name else f"copied to {name}"
            self.notes.copied[origin] = DeadKnob(place, f"only {what}, and then never used")
        self.notes.assigned.setdefault(name, DeadKnob(place, "set by the script, and never read"))
        lost = DeadKnob(place, f"{how} before it is read")
        self.state.set(name, Value(value.texts, value.origins, exported=exported, lost=lost))

    def export(self, name: str) -> None:
        self.state.set(name, self.use(self.state.get(name))._replace(exported=True))

    def run_in_frame(self, kind: str, action: Action, *local: tuple[str, Value]) -> None:
        """Run `action` in a frame, with the `local` variables, and join the ways out of it."""
        frame = Frame(kind, self.state.mark())

        def run() -> None:
            for name, value in local:
                frame.shadowed[name] = self.state.get(name)
                self.state.set(name, value)
            action()

        self.frames.append(frame)
        outcomes = self.state.attempt(run)
        self.frames.pop()
        self.state.join(outcomes + frame.exits)
        for name, value in frame.shadowed.items():
            self.state.set(name, value)

    def run_subshell(self, action: Action) -> None:
        self.state.attempt(lambda: self.run_in_frame("subshell", action))

    def call(self, key: Hashable, place: Place, action: Action) -> None:
        """Run a function or script, unless an earlier run from the same values can stand in.

        Nested calls would otherwise cost exponential time. Recursion adds nothing and is cut.
        """
        if key in self._active:
            return
        if len(self._active) >= _MAX_CALL_DEPTH:
            self.give_up("calls that are nested too deeply", place)
            return
        exact = self._runs[key] < _EXACT_CALLS
        for inputs, outcomes in self._summaries[key]:
            if all(_is_alike(self.state.get(name), old, exact) for name, old in inputs.items()):
                differ = (self.state.get(name).texts != old.texts for name, old in inputs.items())
                if not exact and "-texts" in inputs and any(differ):
                    self.give_up(f"code that runs in more than {_EXACT_CALLS} ways", place)
                self.state.join(outcomes)
                return
        self._runs[key] += 1
        outer, self.state.consulted = self.state.consulted, set()
        self._active.append(key)
        outcomes = self.state.attempt(action)
        self._active.pop()
        consulted, self.state.consulted = self.state.consulted, outer
        inputs = {name: self.state.get(name) for name in consulted}
        if "-texts" not in inputs and not any(outcomes):
            inputs.pop("@", None)  # as for a logging function: one run serves every message
        self._summaries[key].appendleft((inputs, outcomes))
        self.state.join(outcomes)

    def run_traps(self, place: Place) -> None:
        for handler in self.state.get("-trap").texts:
            if handler not in (HOLE, CUT):
                self.run_subshell(partial(self.run_text, handler, place))

    def paths(self, word: str) -> list[Path]:
        """Return where `word` may point from the working folder, as far as that is known."""
        paths = distinct(os.path.normpath(Path(cwd, word)) for cwd in self.state.get("PWD").texts)
        return [Path(path) for path in paths if HOLE not in path and HOLE not in word]


def _is_alike(new: Value, old: Value, exact: bool) -> bool:
    """Compare two values. The texts count only if `exact`: until a function has run very often."""
    if new is old:
        return True
    flows = (new.origins, new.inherited, new.exported) == (old.origins, old.inherited, old.exported)
    return flows and (new.texts == old.texts or not exact)
