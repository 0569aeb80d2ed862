"""Joins what the collectors found into one diagnosis, with the most likely cause first."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from gate.core.diagnosis import Diagnosis, Explanation, SideDiagnosis

# Where the time went. The traces' collector has put these in order, by the time that each explains.
_TRACED = ("straggler", "collective", "kernel")
_RANKS = {
    "absent_rank": 0,
    "rccl_decision": 1,
    **dict.fromkeys(_TRACED, 2),
    "memory": 4,
    "variable": 5,
    "package": 6,
    "warning": 7,
}


def merge_diagnoses(found: Sequence[Diagnosis]) -> Diagnosis:
    """Join the collectors' findings on one pair of sides, and rank them."""
    return Diagnosis(
        _rank([each for diagnosis in found for each in diagnosis.explanation]),
        _merge_figures(diagnosis.baseline for diagnosis in found),
        _merge_figures(diagnosis.candidate for diagnosis in found),
        tuple(dict.fromkeys(note for diagnosis in found for note in diagnosis.notes)),
    )


def join_recipes(by_recipe: Mapping[str, Diagnosis], named: bool) -> Diagnosis:
    """Join a run's recipes, which come worst first. A finding that only some have names them."""
    recipes: dict[tuple[str, str], list[str]] = {}
    first: dict[tuple[str, str], Explanation] = {}
    for name, diagnosis in by_recipe.items():
        for each in diagnosis.explanation:
            recipes.setdefault((each.kind, each.summary), []).append(name)
            first.setdefault((each.kind, each.summary), each)
    explanation = [
        replace(each, summary=f"{', '.join(recipes[key])}: {each.summary}")
        if named and len(recipes[key]) < len(by_recipe)
        else each
        for key, each in first.items()
    ]
    return replace(merge_diagnoses(list(by_recipe.values())), explanation=tuple(explanation))


def _rank(found: Sequence[Explanation]) -> tuple[Explanation, ...]:
    """Put a cause before its effect, unless the traces show that the time went elsewhere."""
    ranks = dict(_RANKS)
    longest = next((each.kind for each in found if each.kind in _TRACED), None)
    if longest in ("straggler", "kernel"):
        ranks["rccl_decision"] = 4
    if longest == "kernel":
        ranks["package"] = 3
    ranked = sorted(dict.fromkeys(found), key=lambda each: ranks.get(each.kind, len(ranks)))
    # A message has two lines: after a decision, what it cost says more than another decision.
    effect = next((each for each in ranked if each.kind in _TRACED), None)
    if effect and ranked[0].kind == "rccl_decision":
        ranked.remove(effect)
        ranked.insert(1, effect)
    return tuple(ranked)


def _merge_figures(parts: Iterable[SideDiagnosis | None]) -> SideDiagnosis | None:
    """Take each field from the first part that has it."""
    known = [part for part in parts if part]
    filled = {key: value for part in reversed(known) for key, value in vars(part).items() if value}
    return SideDiagnosis(**filled) if known else None
