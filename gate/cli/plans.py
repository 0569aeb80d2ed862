"""A plan on the terminal."""

import shlex
from collections.abc import Sequence

from gate.judging.wording import plural
from gate.model.build import Build
from gate.running.preview import PlannedLaunch, Preview

_NODE_HOURS = {"one_pair": "for one pair", "three_pairs": "for three", "limit": "at most"}


def print_preview(preview: Preview) -> None:
    plan = preview.plan
    nodes = plural(plan.job.nodes, "node")
    print(f"{plan.workload} on {plan.cluster}: {nodes} x {plan.launcher.gpus_per_node}")
    print(f"baseline    {_build(plan.builds[0])}")
    print(f"candidate   {_build(plan.builds[1])}")
    if source := preview.source:
        print(f"script      {source.folder} in {source.git} at {source.commit}")
    if (image := plan.builds[0].image) and image.recipe:
        print(f"prepared    once, with {image.recipe.dockerfile} in {image.recipe.context}")
    for recipe in plan.recipes:
        for variant in recipe.variants:
            steps = plural(plan.launcher.steps, "step") if plan.launcher.steps else None
            facts = filter(None, (recipe.layout, steps, f"tolerance {100 * variant.tolerance:g}%"))
            print(f"variant     {variant.name}: {', '.join(facts)}")
    print(f"proofs      {', '.join(plan.rules.proofs) or 'none beyond reaching the end'}")
    hours = [f"{value:g} {_NODE_HOURS[key]}" for key, value in preview.node_hours.items() if value]
    print(f"node-hours  {', '.join(hours) or 'unlimited'}")
    for label, lines in (
        ("note", plan.notes),
        ("warning", plan.warnings),
        ("unresolved", preview.unresolved),
    ):
        for line in lines:
            print(f"{label:<11} {line}")
    print(f"\n--- The job script\n{preview.job_script}")
    print(f"--- Each launch is one step, which starts the gate's agent\n{_wrapped(preview.srun)}")
    for launch in preview.launches:
        print(
            f"\n--- {launch.recipe}, {launch.side}: what the first agent starts\n{_shown(launch)}"
        )


def _build(build: Build) -> str:
    facts = []
    if build.image:
        facts.append(" ".join(filter(None, (build.image.reference, build.image.digest))))
    if build.library:
        facts.append(f"every {build.library.name} replaced by {build.library.sha256[:12]}")
    return f"{build.label} ({'; '.join(facts)})" if facts else build.label


def _shown(launch: PlannedLaunch) -> str:
    if launch.in_container:
        return _wrapped(launch.command)
    lines = [f"{name}={shlex.quote(value)} \\" for name, value in launch.env.items()]
    return "\n".join([*lines, shlex.join(launch.command)])


def _wrapped(command: Sequence[str], width: int = 96) -> str:
    """An option stays on one line with its value."""
    parts: list[str] = []
    for word in map(shlex.quote, command):
        is_value = parts and parts[-1].startswith("-") and not {" ", "="} & set(parts[-1])
        parts.append(f"{parts.pop()} {word}" if is_value and not word.startswith("-") else word)
    lines = [parts[0]]
    for part in parts[1:]:
        if len(lines[-1]) + len(part) < width:
            lines[-1] += f" {part}"
        else:
            lines.append(f"  {part}")
    return " \\\n".join(lines)
