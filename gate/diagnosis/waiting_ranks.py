"""Works out from the ranks' dumps who waits for whom, and so which ranks a hang comes from.

Each rank is in its oldest unfinished operation, and waits for the members that have not reached it.
The ranks to look at are those that are waited for, and wait for nobody.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gate.core.text import list_some, name_ranks
from gate.diagnosis.flight_dumps import Group, Operation, RankDump
from gate.diagnosis.traces.names import name_sized

_WORLD = "default_pg"
_SAME_SIZE = ("all-reduce", "reduce-scatter", "broadcast")  # on every rank


class Hang(NamedTuple):
    absent: tuple[int, ...]
    summary: str
    details: tuple[str, ...]


class Waits:
    """The dumps of one launch, by rank. A member of a group with no dump counts as silent."""

    def __init__(self, dumps: Mapping[int, RankDump]) -> None:
        self.dumps = dumps
        self._groups: dict[str, Group] = {}
        self._users: dict[str, set[int]] = defaultdict(set)
        for rank, dump in dumps.items():
            for name, group in dump.groups.items():
                self._users[name].add(rank)
                if group.ranks or name not in self._groups:
                    self._groups[name] = group
        self._silent = {rank for rank, dump in dumps.items() if dump.is_silent}
        self._unreadable = {rank for rank, dump in dumps.items() if dump.problem}
        self._stuck_in = {rank: dump.pending[0] for rank, dump in dumps.items() if dump.pending}
        self._awaits = {rank: self._find_awaited(rank, own) for rank, own in self._stuck_in.items()}

    def explain(self) -> Hang | None:
        """Say what the hang waits for, or return None if the dumps show nothing."""
        if not self._stuck_in:
            if not self._silent or self._silent == self.dumps.keys():
                return None
            text = f"No dump came from {self._name_ranks(self._silent)}, which may have died."
            return Hang(tuple(sorted(self._silent)), text, ("the others: in no collective",))
        awaited = {other for others in self._awaits.values() for other in others}
        roots = {rank for rank in awaited if not self._awaits.get(rank)}
        # Ranks that are all in one collective wait for RCCL, and not for each other.
        joined = {rank for rank in self._stuck_in if self._have_all_joined(rank)}
        # Gloo does not list a group's members, but a group of one would not hang.
        alone = {rank for rank, own in self._stuck_in.items() if not self._groups[own.group].ranks}
        alone = {rank for rank in alone if not self._members(rank, self._stuck_in[rank])}
        suspects = roots - joined - alone
        # A rank whose dump is damaged did answer, so it is blamed only for want of another.
        if absent := suspects - self._unreadable or suspects:
            return self._blame(absent, suspects - absent)
        if alone:
            operation = self._most_common(self._stuck_in[rank] for rank in alone)
            summary = (
                f"No dump says which rank keeps {self._name_ranks(alone)} waiting in "
                f"{self._name(operation)}: one may be missing."
            )
            return Hang((), summary, self._list_positions(self._stuck_in))
        if odd := self._find_odd_ones_out():
            return self._blame(odd, set())
        if joined:
            operation = self._most_common(self._stuck_in[rank] for rank in roots or joined)
            summary = (
                f"All ranks of its group joined {self._name(operation)}, and it did not finish: "
                "that points at RCCL or the fabric."
            )
        elif awaited:
            summary = "The ranks wait for each other in different collectives."
        else:
            operation = self._most_common(self._stuck_in.values())
            summary = (
                f"All ranks of its group joined {self._name(operation)}, and it did not "
                f"finish on {self._name_ranks(self._stuck_in)}."
            )
        return Hang((), summary, self._list_positions(self._stuck_in))

    def _members(self, rank: int, operation: Operation) -> set[int]:
        """Return the other ranks that take part."""
        group = self._groups[operation.group]
        if operation.is_p2p:
            members = set(operation.peers)
        elif group.ranks or group.description == _WORLD:
            members = set(group.ranks or self.dumps)
        else:
            members = self._users[operation.group] | self._silent | self._unreadable
        return members - {rank}

    def _find_awaited(self, rank: int, operation: Operation) -> set[int]:
        members = self._members(rank, operation)
        past = {other for other in members if self._is_past(other, operation)}
        if past:  # it could not have finished there without those that have no dump
            past |= self._silent | self._unreadable
        return {other for other in members - past if not self._is_in(other, rank, operation)}

    def _is_in(self, other: int, rank: int, operation: Operation) -> bool:
        """Tell whether the other rank is in the same operation, or in its other half."""
        theirs = self._stuck_in.get(other)
        if theirs is None or (theirs.group, theirs.is_p2p) != (operation.group, operation.is_p2p):
            return False
        if operation.is_p2p:
            is_batch = len(theirs.peers) > 1 or len(operation.peers) > 1
            return rank in theirs.peers and (is_batch or theirs.name != operation.name)
        return _identify(theirs) == _identify(operation)

    def _is_past(self, other: int, operation: Operation) -> bool:
        dump = self.dumps[other]
        if operation.is_p2p or dump.latest.get(operation.group, 0) < operation.number:
            return False
        # The CPU runs ahead, so a rank may have queued it and still be in an earlier one.
        key = operation.group, operation.number, False
        return all((each.group, each.number, each.is_p2p) != key for each in dump.pending)

    def _have_all_joined(self, rank: int) -> bool:
        operation = self._stuck_in[rank]
        members = self._members(rank, operation)
        return bool(members) and all(self._is_in(other, rank, operation) for other in members)

    def _find_odd_ones_out(self) -> set[int]:
        """Where ranks wait for each other, return those in another operation than most are in."""
        # Those that nobody waits for, in turn, only suffer from it.
        circle = {rank for rank, others in self._awaits.items() if others}
        while circle != (left := circle & {x for rank in circle for x in self._awaits[rank]}):
            circle = left
        involved = {_identify(self._stuck_in[rank]) for rank in circle}
        positions = map(_identify, self._stuck_in.values())
        counts = Counter(each for each in positions if each in involved).most_common(2)
        if len(counts) < 2 or counts[0][1] == counts[1][1]:
            return set()
        most = [rank for rank in circle if _identify(self._stuck_in[rank]) == counts[0][0]]
        return circle & {other for rank in most for other in self._awaits[rank]}

    def _blame(self, absent: set[int], doubtful: set[int]) -> Hang:
        waiting = [rank for rank, others in self._awaits.items() if others & absent]
        missed: dict[str, set[int]] = defaultdict(set)
        left = set(absent)
        while left:
            own = [rank for rank in waiting if self._awaits[rank] & left]
            operation = self._most_common(self._stuck_in[rank] for rank in own)
            for rank in own:
                if _identify(self._stuck_in[rank]) == _identify(operation):
                    missed[self._name(operation)] |= self._awaits[rank] & left
            left -= missed[self._name(operation)]
        parts = [f"{self._name_ranks(ranks)} did not join {name}" for name, ranks in missed.items()]
        summary = f"{list_some(parts, 2)}."
        details = []
        if silent := absent & self._silent:
            summary += f" No dump came from {self._name_ranks(silent)}, which may have died."
        if unknown := doubtful | absent & self._unreadable:
            summary += f" A damaged dump leaves {self._name_ranks(unknown)} in doubt."
        if elsewhere := absent - self._silent - self._unreadable - self._stuck_in.keys():
            details.append(f"{self._name_ranks(elsewhere)}: in no collective, so in other code")
        first = sorted(self._stuck_in, key=lambda rank: (rank not in absent, rank not in waiting))
        return Hang(tuple(sorted(absent)), summary, (*details, *self._list_positions(first)))

    def _most_common(self, operations: Iterable[Operation]) -> Operation:
        listed = list(operations)
        counts = Counter(map(_identify, listed))
        return max(listed, key=lambda each: (not each.is_p2p, counts[_identify(each)]))

    def _list_positions(self, ranks: Iterable[int]) -> tuple[str, ...]:
        """Say which ranks are in which operation, for the first few operations."""
        positions: dict[object, list[int]] = defaultdict(list)
        for rank in ranks:
            positions[_identify(self._stuck_in[rank])].append(rank)
        return tuple(
            f"{self._name_ranks(own)}: in {self._name(self._stuck_in[own[0]])}"
            for own in list(positions.values())[:5]
        )

    def _name(self, operation: Operation) -> str:
        description = self._groups[operation.group].description
        group = operation.group + ("" if description in ("", "undefined") else f", {description}")
        size = None if operation.name == "all-to-all" else operation.bytes
        return f"{name_sized(operation.name, size)} (number {operation.number} of group {group})"

    def _name_ranks(self, ranks: Iterable[int]) -> str:
        return name_ranks({rank: self.dumps[rank].node for rank in ranks})


def _identify(operation: Operation) -> tuple[object, ...]:
    """Return what is equal on all ranks that are in one and the same collective."""
    size = operation.bytes if operation.name in _SAME_SIZE else None
    return operation.group, operation.is_p2p, operation.number, operation.name, size
