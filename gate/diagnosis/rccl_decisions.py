"""What RCCL decided at set-up: channels, transports, GPU Direct and graphs, and its variables.

A log becomes facts, each a topic with a value. Addresses, ids, times and the order of lines are in
none of them, so two launches of one build have the same facts.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gate.core.diagnosis import Diagnosis, Explanation
from gate.core.text import list_some, shorten_text
from gate.diagnosis.base import Collector, Evidence, Sides, read_records, write_records
from gate.diagnosis.rccl_log import (
    INFO,
    grep_all,
    is_rccl_log,
    latest_launches,
    log_files,
    saved_logs,
)
from gate.logs.base import NOTE

Facts = dict[str, frozenset[str]]  # values by topic


@dataclass(frozen=True)
class Fact:
    topic: str
    value: str


_COMM = r"(?: comm \S+ nRanks \d+.*)?"
_LINK = rf"Channel (\d+)(?:/\d+)? : \S+ -> \S+ (?:\[\w+\] )?via (\w+(?:/[\w()-]+)*){_COMM}$"
# By topic: the message, and the value that it gives. Each ends where a cut one could not.
_MESSAGES = {
    "channels": (r"(\d+) coll channels,", "{0}"),
    "p2p": (r"\d+ coll channels,.* (\d+) p2p channels, (\d+) p2p channels per", "{0} ({1} a peer)"),
    "network": (r"Using network ([\w -]+)$", "{0}"),
    "ports": (r"NET/IB : Using ((?:\[\d+\]\S+ +)+)(?:\[RO\])?;", "{0}"),
    "direct": (r"NET/\w+ : GPU Direct RDMA (Enabled|Disabled) for HCA \d", "{0}"),
    "graph": (
        r"Pattern (\d+), crossNic (\d+), nChannels (\d+), bw ([\d.]+)/[\d.]+, type ([\w/]+),",
        "{2} channels of {3} GB/s over {4} (pattern {0}, crossNic {1})",
    ),
    "model": (r"Found matching Rome model index (\d+) ", "{0}"),
    "unroll": (r"RCCL Unroll Factor \(.*\): (\d+)$", "{0}"),
    "tuner": (r"TUNER/Plugin:.* Using (?:tuner plugin )?([\w-]+)", "{0}"),
}
_PATTERNS = {topic: (re.compile(text), value) for topic, (text, value) in _MESSAGES.items()}
_LINK_PATTERN = re.compile(_LINK)
_RING = re.compile(r"Ring (\d+) : \d+ -> \d+ -> \d+(?: comm (\S+) nRanks .*)?$")
_THREAD = re.compile(r"[\w.-]+:\d+:\d+ \[")
_VARIABLE = re.compile(r"([A-Z][A-Z0-9_]+) set by environment to (.*?)\.?$")
_OF_THE_LAUNCH = re.compile(r"NCCL_(DEBUG\w*|COMM_ID|HOSTID|RAS_ADDR)")
_GRAPHS = tuple(f"graph {pattern}" for pattern in (4, 1, 2, 3, 5, 6))  # the ring's is 4
_NUMBERED = ("most rings", "links")  # from 0, so only the last says anything
_COUNTED = ("rings", *_NUMBERED)  # from many lines, of which none may be missing

# Each row is one decision, most telling first, with the topics that can show it, the best first.
_DECISIONS = (
    (("network",), "RCCL used the network {new}, where the baseline used {old}."),
    (("links direct", "direct"), "GPU Direct RDMA is {new}; in the baseline it is {old}."),
    (("transport",), "RCCL connected by {new}, where the baseline connected by {old}."),
    (("ports",), "RCCL found {new} network ports on a node, where the baseline found {old}."),
    (("channels", *_COUNTED), "RCCL chose {new} channels, where the baseline has {old}."),
    (_GRAPHS, "RCCL's graph search gave {new}; the baseline's gave {old}."),
    (("p2p",), "RCCL chose {new} point-to-point channels, where the baseline has {old}."),
    (("model",), "RCCL matched its topology model {new}, where the baseline matched {old}."),
    (("unroll",), "RCCL's unroll factor is {new}, where the baseline's is {old}."),
    (("tuner",), "RCCL's tuner is {new}, where the baseline's is {old}."),
)
_ROUGH = "That is the highest channel that the logs name, and they may lack lines."
_MOST_VARIABLES = 4


def read_facts(lines: Iterable[str]) -> set[Fact]:
    """Return the facts in a log's lines."""
    # Where processes share a file, a line's last record is the one that is whole.
    messages, folded = set(), False
    rings: dict[str, set[int]] = defaultdict(set)  # by communicator
    for line in lines:
        place, _, message = line.rstrip().rpartition(INFO)
        if NOTE in line:
            folded = folded or "Ring" in line or "Channel" in line
        elif ring := _RING.match(message):
            # NCCL names no communicator, so its thread stands for one.
            rings[ring[2] or "".join(_THREAD.findall(place)[-1:])].add(int(ring[1]))
        elif "opCount" not in message:
            messages.add(re.sub(r"0x[0-9a-f]+", "0x", message))
    facts = {fact for message in messages for fact in _read_message(message)}
    facts |= {Fact("most rings", str(max(own))) for own in rings.values()}
    if all(len(own) == max(own) + 1 for own in rings.values()):  # no line was lost
        facts |= {Fact("rings", str(len(own))) for own in rings.values()}
    return {fact for fact in facts if not folded or fact.topic not in _COUNTED}


def _read_message(message: str) -> Iterator[Fact]:
    if link := _LINK_PATTERN.match(message):
        parts = link[2].split("/")
        yield Fact("links", link[1])
        yield Fact("transport", "/".join(parts[:2]))
        if parts[0] == "NET":
            yield Fact("links direct", "on" if "/GDRDMA" in link[2] else "off")
    elif variable := _VARIABLE.match(message):
        if not _OF_THE_LAUNCH.fullmatch(variable[1]):
            yield Fact(f"${variable[1]}", variable[2])
    else:
        for topic, (pattern, wording) in _PATTERNS.items():
            if match := pattern.match(message):
                value = _tidy(topic, wording.format(*match.groups()))
                yield Fact(f"graph {match[1]}" if topic == "graph" else topic, value)


def _tidy(topic: str, value: str) -> str:
    if topic == "ports":
        return str(len(value.split()))
    if topic == "direct":
        return "on" if value == "Enabled" else "off"
    return re.sub(r"\d+\.\d+", lambda number: f"{float(number[0]):g}", value)


def _reduce(files: Sequence[Path]) -> Iterator[bytes]:
    return write_records(read_facts(grep_all(files, INFO)))


def _facts_of(evidence: Evidence) -> Facts:
    """Return a launch's facts: those that its nodes sent, or else those of its saved logs."""
    found = set(read_records(evidence, Fact)) or read_facts(grep_all(saved_logs(evidence), INFO))
    values: dict[str, set[str]] = defaultdict(set)
    for fact in found:
        values[fact.topic].add(fact.value)
    for topic in values.keys() & _NUMBERED:
        values[topic] = {str(max(map(int, values[topic])) + 1)}
    return {topic: frozenset(own) for topic, own in values.items()}


class _Side:
    """The facts of a side's latest launches."""

    def __init__(self, evidence: Sequence[Evidence]) -> None:
        launches, self.is_whole = latest_launches(evidence)
        self._facts = list(filter(None, map(_facts_of, launches)))
        self.topics = {topic for facts in self._facts for topic in facts}

    def always(self, topic: str) -> frozenset[str]:
        return frozenset.intersection(*(facts.get(topic, frozenset()) for facts in self._facts))

    def ever(self, topic: str) -> frozenset[str]:
        return frozenset().union(*(facts.get(topic, ()) for facts in self._facts))


def _differs(old: _Side, new: _Side, topic: str) -> bool:
    """Tell whether one side always has a value that the other, which ran to its end, never has."""
    return any(
        other.is_whole and one.always(topic) - other.ever(topic)
        for one, other in ((old, new), (new, old))
    )


def _compare(sides: Sides) -> Diagnosis:
    old, new = _Side(sides.baseline), _Side(sides.candidate)
    if not old.topics or not new.topics:
        alone = new.topics and not sides.plan
        return Diagnosis(notes=("RCCL's decisions need a baseline's log.",) if alone else ())
    return Diagnosis((*_compare_decisions(old, new), *_compare_variables(old, new)))


def _compare_decisions(old: _Side, new: _Side) -> Iterator[Explanation]:
    for topics, wording in _DECISIONS:
        # A topic that only one side has shows what it logs, and not what it decided.
        shared = [topic for topic in topics if topic in old.topics and topic in new.topics]
        is_count = topics[0] == "channels"
        if is_count and not (old.is_whole and new.is_whole):
            shared = [topic for topic in shared if topic not in _COUNTED]
        for topic in shared[:1] if is_count else shared:
            if _differs(old, new, topic):
                before, after = old.ever(topic), new.ever(topic)
                if (
                    topic in ("channels", "rings", "p2p", *_GRAPHS)
                    and before - after
                    and after - before
                ):
                    before, after = before - after, after - before  # other communicators agree
                text = wording.format(old=_list_values(before), new=_list_values(after))
                yield Explanation("rccl_decision", text, (_ROUGH,) if topic in _NUMBERED else ())
                break


def _list_values(values: frozenset[str]) -> str:
    if values == {"on", "off"}:
        return "off in some places"
    return list_some(sorted(values, key=lambda value: (len(value), value)))


def _compare_variables(old: _Side, new: _Side) -> Iterator[Explanation]:
    def describe(side: _Side, topic: str) -> str:
        values = shorten_text(_list_values(side.ever(topic)), 80)
        return f"{topic[1:]}={values}" if side.ever(topic) else f"no {topic[1:]}"

    names = sorted(t for t in old.topics | new.topics if t[0] == "$" and _differs(old, new, t))
    lines = [f"RCCL took {describe(new, t)}; the baseline took {describe(old, t)}." for t in names]
    for at, line in enumerate(lines[:_MOST_VARIABLES], 1):
        yield Explanation("variable", line, tuple(lines[at:]) if at == _MOST_VARIABLES else ())


COLLECTOR = Collector(
    name="rccl-decisions",
    # The saved log folds its repeats, so the nodes read theirs before that.
    gather=lambda task: _reduce(log_files(task)),
    gives_records=True,
    recognises=is_rccl_log,
    adopt=_reduce,
    compare=_compare,
)
