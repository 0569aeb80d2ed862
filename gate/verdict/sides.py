"""Says how the sides differ in what follows from their builds: the layout, and the network."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from gate.core.enums import Side
from gate.core.plan import Plan
from gate.core.records import Launch
from gate.verdict.blame import valid_launches

# The trainer's arguments that a layout such as `TP1 x PP4 x DP4 (FSDP2)` shows already.
_IN_LAYOUT = {
    *(f"{kind}_model_parallel_size" for kind in ("tensor", "pipeline", "expert")),
    *("context_parallel_size", "data_parallel_size", "use_torch_fsdp2", "tp_size"),
}


def describe_derived(plan: Plan, candidate: int) -> list[str]:
    """Return a line for each thing that the candidate's variables change beyond themselves."""
    recipes_by_line: dict[str, list[str]] = {}
    for recipe in plan.recipes:
        if str(candidate) not in recipe.derived:
            continue
        own = recipe.for_build(candidate)
        pairs = [(recipe.layout, own.layout)]
        old, new = recipe.arguments[0], recipe.arguments[candidate]
        shared = (name for name in new if name in old and name not in _IN_LAYOUT)
        pairs += [(_assign(name, old), _assign(name, new)) for name in shared]
        # A build's own variables win over derived ones, and its label shows them.
        stated = {*plan.builds[0].env, *plan.builds[candidate].env}
        followers = (name for name in own.env if name not in stated)
        pairs += [(_assign(name, recipe.env), _assign(name, own.env)) for name in followers]
        for before, after in pairs:
            if before != after:
                line = f"the baseline has {before}, the candidate {after}"
                recipes_by_line.setdefault(line, []).append(recipe.name)
    return [
        line if len(names) == len(plan.recipes) else f"in {', '.join(names)} {line}"
        for line, names in recipes_by_line.items()
    ]


def _assign(name: str, values: Mapping[str, str]) -> str:
    return f"{name}={values[name]}" if values.get(name) else f"no {name}"


def warn_of_networks(launches: Sequence[Launch]) -> Iterator[str]:
    """Yield a warning if the sides named different networks, or one that leaves a transport out."""
    proofs = {
        side: [proof for launch in valid_launches(launches, side) for proof in launch.proofs]
        for side in Side
    }
    old, new = (" and ".join(sorted({p.network for p in proofs[s] if p.network})) for s in Side)
    if old and new and old != new:
        yield (
            f"RCCL used the network {old} for the baseline and {new} for the candidate, "
            "so the comparison is also one of two transports"
        )
    yield from dict.fromkeys(p.caveat for side in Side for p in proofs[side] if p.caveat)
