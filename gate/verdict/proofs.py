"""Evidence, from a launch's saved logs, that it measured what the plan says."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Callable

from gate.core.plan import Plan, Recipe
from gate.core.records import Allocation, Launch, PreparedBuild, Proof
from gate.core.rundir import RunFolder
from gate.logs.base import matching_lines
from gate.logs.dedup import NOTE

_HASH = re.compile(r"gate: loaded library ([0-9a-f]{64}) (.*)")
# A launcher's `RCCL version: 2.27.7`, with no space, is what PyTorch was compiled against.
_BANNER = re.compile(r"RCCL version (?:: )?(\d+\.\d+\.\d+)(?:(?:-|\S* )\S*?:([0-9a-f]{7,}))?")
_NETWORK = re.compile(r"(?:Using network |via NET/)([\w-]+)")
_PRINTED = (
    r"(?:^|\s){key} \.{{3,}} (\S*)",  # Megatron
    r"Config param {key}: ?(\S*)",  # MaxText
    r"\b{key}: (\d+), shape",  # MaxText's mesh
    r"server_args=.*?[ ('{{]{key}(?:=|': )([\w.]+)",  # SGLang
)


@dataclass(frozen=True)
class Case:
    plan: Plan
    recipe: Recipe
    folder: RunFolder
    allocation: Allocation
    launch: Launch
    ranks: int | None
    earlier: Launch | None  # the first launch of this recipe that counted

    def lines(self, node: str, *needles: str) -> Iterator[str]:
        for file in (self.folder.evidence(self.launch, node), self.folder.log(self.launch, node)):
            if file.exists():
                found = matching_lines(file, [needle.encode() for needle in needles])
                # A note on folded lines quotes a part of one.
                yield from (line for line in found if not line.startswith(NOTE))


def prove(case: Case) -> tuple[Proof, ...]:
    proofs = (PROOFS[name](case) for name in case.plan.rules.proofs)
    return tuple(replace(p, waived=case.plan.rules.waivers.get(p.name)) for p in proofs)


def _worst(proofs: Sequence[Proof]) -> Proof:
    """Of the nodes' proofs. Where all hold, no node is named."""
    worst = min(
        proofs, key=lambda proof: ("contradicted", "not_found", "proved").index(proof.status)
    )
    return replace(worst, node=None) if worst.status == "proved" else worst


def _library(case: Case) -> Proof:
    loaded = case.allocation.loaded.get(str(case.launch.build), PreparedBuild())
    return _worst([_library_on(node, case, loaded) for node in case.allocation.nodes])


def _library_on(node: str, case: Case, loaded: PreparedBuild) -> Proof:
    def proof(status: str, message: str) -> Proof:
        return Proof("library", status, message, node)

    hashes = [m.groups() for m in map(_HASH.search, case.lines(node, "gate: loaded")) if m]
    banners = [m for line in case.lines(node, "RCCL version") for m in _BANNER.finditer(line)]
    expected = "-".join(filter(None, (loaded.version, loaded.commit)))
    for digest, path in hashes:
        if digest not in loaded.hashes.get(node, ()):
            return proof("contradicted", f"{path} ({digest[:12]}) is not this side's RCCL")
    for banner in banners:
        if _names_another_build(banner, loaded):
            return proof("contradicted", f"`{banner[0]}`, but this side has {expected}")
    if not banners:
        return proof("not_found", "RCCL printed no version banner")
    if not hashes:
        return proof("not_found", "no loaded RCCL could be hashed")
    return proof("proved", f"RCCL {expected} ({hashes[0][0][:12]}) on every node")


def _names_another_build(banner: re.Match[str], loaded: PreparedBuild) -> bool:
    """Ranks that share an output splice their lines, so the commit may be cut off or run on."""
    version, commit = banner.groups()
    own_commit = (loaded.commit or "").rpartition(":")[2].rstrip("+")
    return loaded.version not in (None, version) or not (commit or own_commit).startswith(
        own_commit
    )


def _transport(case: Case) -> Proof:
    return _worst([_transport_on(node, case) for node in case.allocation.nodes])


def _transport_on(node: str, case: Case) -> Proof:
    lines = case.lines(node, "Using network", "via NET/")
    networks = {name for line in lines for name in _NETWORK.findall(line)}
    if "Socket" in networks:
        return Proof("transport", "contradicted", "RCCL fell back to sockets", node)
    if not networks:
        return Proof("transport", "not_found", "RCCL did not say which network it uses", node)
    return Proof("transport", "proved", f"network {', '.join(sorted(networks))}", node)


def _layout(case: Case) -> Proof:
    planned = case.recipe.arguments[case.launch.build]
    unseen = set(planned)
    for node in case.allocation.nodes:
        for key, value in _printed_arguments(case.lines(node, *planned), list(planned)):
            unseen.discard(key)
            if not _same(value, planned[key]):
                message = f"the trainer has {key} = {value!r}, the plan {planned[key]!r}"
                return Proof("layout", "contradicted", message, node)
    if unseen:
        message = f"the trainer did not print {', '.join(sorted(unseen))}"
        return Proof("layout", "not_found", message, case.allocation.nodes[0])
    return Proof("layout", "proved", f"{case.recipe.layout}, as planned")


def _printed_arguments(lines: Iterator[str], keys: Sequence[str]) -> Iterator[tuple[str, str]]:
    for line in lines:
        for key in (key for key in keys if key in line):
            for pattern in _PRINTED:
                match = re.search(pattern.format(key=re.escape(key)), line)
                if match:
                    yield key, match[1]


def _same(printed: str, planned: str) -> bool:
    try:
        return float(printed) == float(planned)
    except ValueError:
        # An enumeration prints as `QuantizationType.FP8`, and its empty member as `NONE`.
        name = printed.lower().rpartition(".")[2]
        return fnmatchcase(name or "none", planned.lower() or "none")


def _knobs(case: Case) -> Proof:
    for node in case.allocation.nodes:
        if any(case.lines(node, "had no effect on this run")):
            return Proof("knobs", "contradicted", "the script says the knobs had no effect", node)
    return Proof("knobs", "proved", "no warning that the knobs had no effect")


def _ranks(case: Case) -> Proof:
    first_node = case.allocation.nodes[0]
    if case.ranks is None:
        return Proof("ranks", "not_found", "the log lists no ranks", first_node)
    if case.ranks != case.plan.gpus:
        message = f"{case.ranks} ranks took part, not {case.plan.gpus}"
        return Proof("ranks", "contradicted", message, first_node)
    return Proof("ranks", "proved", f"{case.ranks} ranks, one a GPU")


def _work(case: Case) -> Proof:
    last_node = case.allocation.nodes[-1]
    work = _work_done(case.launch)
    if not work:
        return Proof("work", "not_found", "the log does not say how much work was done", last_node)
    for what, before in _work_done(case.earlier or case.launch).items():
        if work.get(what, before) != before:
            message = f"{what} did {work[what]:g} units of work, and {before:g} in the first launch"
            return Proof("work", "contradicted", message, last_node)
    return Proof("work", "proved", "the same work as in the first launch")


def _work_done(launch: Launch) -> dict[str, float]:
    work = {f"step {step.step}": step.work for step in launch.steps if step.work}
    for point in launch.points:
        if point.work:
            work[point.name] = min(point.work, work.get(point.name, point.work))
    return work


PROOFS: dict[str, Callable[[Case], Proof]] = {
    "library": _library,
    "transport": _transport,
    "layout": _layout,
    "knobs": _knobs,
    "ranks": _ranks,
    "work": _work,
}
