"""The shell as the analysis runs it: every path at once, noting which values get used."""

from __future__ import annotations

import os
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tree_sitter import Node

from gate.knobs.records import DeadKnob, Place, Unfollowed
from gate.knobs.state import HOLE, Action, Changes, State, Value, distinct
from gate.knobs.syntax import NAME, Source, parse

# Setting one of these has an effect without an `export`.
_ALWAYS_EXPORTED = {"PATH", "HOME", "IFS", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "TMPDIR"}
_MAX_CALL_DEPTH = 32
_EXACT_CALLS = 500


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
    files: dict[Path, Source] = field(default_factory=dict)
    crlf: list[Path] = field(default_factory=list)
    python: dict[Path, list[tuple[str, Place]]] = field(default_factory=dict)
    script: Path | None = None


class Shell:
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
        self._summaries: dict[Hashable, deque[tuple[Changes, list[Changes]]]] = defaultdict(
            lambda: deque(maxlen=8)
        )

    def run(self, *nodes: Node) -> None:
        for node in nodes:
            if self.state.reachable:
                self._run(self, node)

    def run_in(self, source: Source, *nodes: Node) -> None:
        with self.inside(source):
            self.run(*nodes)

    def run_text(self, text: str, place: Place) -> None:
        def run() -> None:
            source = parse(text.replace(HOLE, "${?}"), place.file, place.line)
            self.run_in(source, source.root)

        self.call((text, place), place, run)

    @contextmanager
    def inside(self, source: Source) -> Iterator[None]:
        outer, self.source = self.source, source
        yield
        self.source = outer

    def expand(self, name: str, place: Place) -> Value:
        value = self.state.get(name)
        if not NAME.fullmatch(name):
            return Value(value.texts)
        if value.inherited:
            self.notes.expanded.setdefault(name, place)
            return Value(value.texts, value.origins | {name})
        if value.lost and name not in value.origins:
            self.notes.too_late.setdefault(name, value.lost)
        return Value(value.texts, value.origins)

    def use(self, value: Value) -> Value:
        self.notes.used |= value.origins
        return value

    def depend_on_texts(self) -> None:
        """Note that what happens here may depend on the very words that a function was given."""
        self.state.get("-texts")

    def read(self, name: str, place: Place) -> None:
        self.depend_on_texts()
        self.use(self.expand(name, place))

    def assign(self, name: str, value: Value, place: Place, how: str = "overwritten") -> None:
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

    def within(self, kind: str, action: Action, *local: tuple[str, Value]) -> None:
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

    def subshell(self, action: Action) -> None:
        self.state.attempt(lambda: self.within("subshell", action))

    def call(self, key: Hashable, place: Place, action: Action) -> None:
        """Run a function or script, unless an earlier run from the same values can stand in.

        Nested calls would otherwise cost exponential time. Recursion adds nothing and is cut.
        """
        if key in self._active:
            return
        if len(self._active) >= _MAX_CALL_DEPTH:
            self.notes.unfollowed.append(Unfollowed(place, "calls that are nested too deeply"))
            return
        exact = self._runs[key] < _EXACT_CALLS
        for inputs, outcomes in self._summaries[key]:
            if all(_alike(self.state.get(name), old, exact) for name, old in inputs.items()):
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
            if handler != HOLE:
                self.subshell(partial(self.run_text, handler, place))

    def paths(self, word: str) -> list[Path]:
        """Where `word` may point from the working folder, as far as that is known."""
        paths = distinct(os.path.normpath(Path(cwd, word)) for cwd in self.state.get("PWD").texts)
        return [Path(path) for path in paths if HOLE not in path and HOLE not in word]


def _alike(new: Value, old: Value, exact: bool) -> bool:
    """A function that has run very often is no longer told apart by its texts."""
    if new is old:
        return True
    flows = (new.origins, new.inherited, new.exported) == (old.origins, old.inherited, old.exported)
    return flows and (new.texts == old.texts or not exact)
