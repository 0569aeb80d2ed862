"""Evidence, from a launch's saved logs, that it measured what the plan says."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Callable

from gate.core.naming import join_version
from gate.core.plan import Plan, Recipe
from gate.core.records import Allocation, Launch, PreparedBuild, Proof
from gate.core.rundir import RunFolder
from gate.logs.base import grep_lines
from gate.logs.dedup import NOTE

_HASH = re.compile(r"gate: loaded library ([0-9a-f]{64}) (.*)")
# A launcher's `RCCL version: 2.27.7`, with no space, is what PyTorch was compiled against.
# So is an `NCCL version 2.21.5` with no `+cuda`.
_BANNER = re.compile(
    r"(?:RCCL version (?:: )?|NCCL version (?=\S+\+cuda))"
    r"(\d+\.\d+\.\d+)(?:(?:-|\S* )\S*?:([0-9a-f]{7,}))?"
)
_NETWORK = re.compile(r"(?:Using network |Assigned NET plugin |via NET/)([\w-]+)")
_GENERIC_ON_AMD = (
    "RCCL used its generic network IB on AMD's NICs, so its own transport for them is not "
    "measured: set the fabric's `preset` to amd, and leave NCCL_NET and NCCL_NET_PLUGIN to it"
)
_PRINTED = (
    r"(?:^|\s){key} \.{{3,}} (\S*)",  # Megatron
    r"Config param {key}: ?(\S*)",  # MaxText
    r"\b{key}: (\d+), shape",  # MaxText's mesh
    r"server_args=.*?[ ('{{]{key}(?:=|': )([\w.]+)",  # SGLang
)


@dataclass(frozen=True)
class LaunchEvidence:
    """One launch, with all that a proof may look at."""

    plan: Plan
    recipe: Recipe
    folder: RunFolder
    allocation: Allocation
    launch: Launch
    ranks: int | None
    earlier: Launch | None  # for the baseline, its first launch of this recipe that counted

    def lines(self, node: str, *needles: str) -> Iterator[str]:
        for file in (
            self.folder.evidence(self.launch, node, "rccl"),
            self.folder.log(self.launch, node),
        ):
            if file.exists():
                found = grep_lines(file, [needle.encode() for needle in needles])
                # A note on de-duplicated lines quotes a part of one.
                yield from (line for line in found if not line.startswith(NOTE))


def prove(evidence: LaunchEvidence) -> tuple[Proof, ...]:
    """Try each of the plan's proofs on the launch, and mark those that the site waives."""
    proofs = (PROOFS[name](evidence) for name in evidence.plan.rules.proofs)
    return tuple(replace(p, waived=evidence.plan.rules.waivers.get(p.name)) for p in proofs)


def _worst(proofs: Sequence[Proof]) -> Proof:
    """Return the worst of the nodes' proofs. Where all hold, no node is named."""
    worst = min(
        proofs, key=lambda proof: ("contradicted", "not_found", "proved").index(proof.status)
    )
    return replace(worst, node=None) if worst.status == "proved" else worst


def _prove_library(evidence: LaunchEvidence) -> Proof:
    """Prove that every node loaded this side's RCCL, by its hash and its banner."""
    loaded = evidence.allocation.loaded.get(str(evidence.launch.build), PreparedBuild())
    return _worst([_prove_library_on(node, evidence, loaded) for node in evidence.allocation.nodes])


def _prove_library_on(node: str, evidence: LaunchEvidence, loaded: PreparedBuild) -> Proof:
    def proof(status: str, message: str) -> Proof:
        return Proof("library", status, message, node)

    hashes = [m.groups() for m in map(_HASH.search, evidence.lines(node, "gate: loaded")) if m]
    banners = [m for line in evidence.lines(node, "CCL version") for m in _BANNER.finditer(line)]
    expected = join_version(loaded.version, loaded.commit) or ""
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
    return proof("proved", f"{banners[0][0][:4]} {expected} ({hashes[0][0][:12]}) on every node")


def _names_another_build(banner: re.Match[str], loaded: PreparedBuild) -> bool:
    """Tell whether a banner is another build's. Spliced lines may cut its commit, or run on."""
    version, commit = banner.groups()
    own_commit = (loaded.commit or "").rpartition(":")[2].rstrip("+")
    return loaded.version not in (None, version) or not (commit or own_commit).startswith(
        own_commit
    )


def _prove_transport(evidence: LaunchEvidence) -> Proof:
    """Prove that RCCL used the fabric on every node, and not sockets."""
    return _worst([_prove_transport_on(node, evidence) for node in evidence.allocation.nodes])


def _prove_transport_on(node: str, evidence: LaunchEvidence) -> Proof:
    needles = ("Using network", "Assigned NET plugin", "via NET/", "NET/IB : Using")
    lines = list(evidence.lines(node, *needles))
    networks = Counter(name for line in lines for name in _NETWORK.findall(line))
    # Another process's line may run into the name. RDMA has many: IB, IB-CAST, ROCM-IB, a plugin's.
    if any(name.startswith("Socket") for name in networks):
        return Proof("transport", "contradicted", "RCCL fell back to sockets", node)
    if not networks:
        return Proof("transport", "not_found", "RCCL did not say which network it uses", node)
    network = networks.most_common(1)[0][0]
    is_amd = "RCCL_AINIC_ROCE" in evidence.recipe.env or any("]ionic_" in line for line in lines)
    caveat = _GENERIC_ON_AMD if is_amd and network == "IB" else None
    message = f"network {', '.join(sorted(networks))}"
    return Proof("transport", "proved", message, node, network=network, caveat=caveat)


def _prove_layout(evidence: LaunchEvidence) -> Proof:
    """Prove that the trainer printed the planned layout and arguments."""
    planned = evidence.recipe.arguments[evidence.launch.build]
    unseen = set(planned)
    for node in evidence.allocation.nodes:
        for key, value in _printed_arguments(evidence.lines(node, *planned), list(planned)):
            unseen.discard(key)
            if not _is_same_value(value, planned[key]):
                message = f"the trainer has {key} = {value!r}, the plan {planned[key]!r}"
                return Proof("layout", "contradicted", message, node)
    if unseen:
        message = f"the trainer did not print {', '.join(sorted(unseen))}"
        return Proof("layout", "not_found", message, evidence.allocation.nodes[0])
    layout = evidence.recipe.for_build(evidence.launch.build).layout
    return Proof("layout", "proved", f"{layout}, as planned")


def _printed_arguments(lines: Iterator[str], keys: Sequence[str]) -> Iterator[tuple[str, str]]:
    for line in lines:
        for key in (key for key in keys if key in line):
            for pattern in _PRINTED:
                match = re.search(pattern.format(key=re.escape(key)), line)
                if match:
                    yield key, match[1]


def _is_same_value(printed: str, planned: str) -> bool:
    try:
        return float(printed) == float(planned)
    except ValueError:
        # An enumeration prints as `QuantizationType.FP8`, and its empty member as `NONE`.
        name = printed.lower().rpartition(".")[2]
        return fnmatchcase(name or "none", planned.lower() or "none")


def _prove_knobs(evidence: LaunchEvidence) -> Proof:
    for node in evidence.allocation.nodes:
        if any(evidence.lines(node, "had no effect on this run")):
            return Proof("knobs", "contradicted", "the script says the knobs had no effect", node)
    return Proof("knobs", "proved", "no warning that the knobs had no effect")


def _prove_ranks(evidence: LaunchEvidence) -> Proof:
    first_node = evidence.allocation.nodes[0]
    if evidence.ranks is None:
        return Proof("ranks", "not_found", "the log lists no ranks", first_node)
    if evidence.ranks != evidence.plan.gpus:
        message = f"{evidence.ranks} ranks took part, not {evidence.plan.gpus}"
        return Proof("ranks", "contradicted", message, first_node)
    return Proof("ranks", "proved", f"{evidence.ranks} ranks, one a GPU")


def _prove_work(evidence: LaunchEvidence) -> Proof:
    """Prove that each step or point says its work, and did as much as in the `earlier` launch.

    The candidate may launch first, so `verdict/shortfalls.py` compares its work.
    """
    last_node = evidence.allocation.nodes[-1]
    work = _work_done(evidence.launch)
    if not work:
        return Proof("work", "not_found", "the log does not say how much work was done", last_node)
    if not evidence.earlier:
        return Proof("work", "proved", "the log says how much work was done")
    for what, before in _work_done(evidence.earlier).items():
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


PROOFS: dict[str, Callable[[LaunchEvidence], Proof]] = {
    "library": _prove_library,
    "transport": _prove_transport,
    "layout": _prove_layout,
    "knobs": _prove_knobs,
    "ranks": _prove_ranks,
    "work": _prove_work,
}
