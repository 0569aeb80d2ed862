"""Writes the README of the folder, for people who have neither the gate nor the run."""

from collections.abc import Iterator, Sequence

from gate.core.records import BuildSummary, Result
from gate.core.text import printable
from gate.plan.planner import SCALED_DOWN
from gate.run.reproduce.contents import PackedSide
from gate.run.reproduce.launches import LaunchWriter
from gate.run.reproduce.settings import PAIRS
from gate.verdict.metrics import plural

_FINDINGS_SHOWN, _VARIANTS_SHOWN = 3, 8


def write_readme(
    writer: LaunchWriter,
    sides: Sequence[PackedSide],
    variants: tuple[Sequence[str], Sequence[str]],
    result: Result | None,
) -> str:
    """Return the README. `variants` are those that run by default, and all."""
    plan, (chosen, known) = writer.plan, variants
    others = [name for name in known if name not in chosen]
    summaries = (result.baseline, result.candidate) if result else (None, None)
    lines = [
        f"# {plan.workload}: {result.verdict if result else 'no verdict yet'}",
        "",
        f"Run {plan.run}, on {plural(plan.job.nodes, 'node')} with "
        f"{plan.launcher.gpus_per_node} x {plan.gpu} each.",
        "",
        "## What was seen",
        "",
        *(_seen(result) if result else ["The run had not ended when this was written."]),
        "",
        "## The builds",
        "",
        *(line for pair in zip(sides, summaries, strict=True) for line in _build(*pair)),
        "",
        "## Run it",
        "",
        "Put this folder where the nodes see it, and from within it:",
        "",
        "    sbatch reproduce.sbatch",
        "",
        f"That launches {', '.join(chosen)} in {PAIRS} pairs on the same nodes, logs to results/,",
        "and ends with a summary: each launch's figures, which should be as above, and any",
        "RCCL that a container loaded. The job fails only if a launch does.",
        *([f"Other variants can be named after the script: {', '.join(others)}."] * bool(others)),
        "",
        "## What to set",
        "",
        *_settings(writer, sides),
        "",
        "`launches/` has the exact command of each side, and `files/` the scripts that it runs.",
        *(_LIBRARIES if any(side.mounts for side in sides) else ()),
    ]
    return "".join(f"{printable(writer.secrets.hide(line))}\n" for line in lines)


_LIBRARIES = (
    "In `libraries/SIDE/`, `built/` is the build as it came. `fitted/` is mounted over each copy",
    "in the image: the same file, with that copy's search path (`patchelf --print-rpath`). To try",
    "a fix, put it there with the same search path.",
)


def _seen(result: Result) -> Iterator[str]:
    yield result.summary
    if result.scaled_down:
        yield SCALED_DOWN
    yield ""
    shown = [variant for variant in result.variants if not variant.verdict.is_green]
    for variant in (shown or result.variants)[:_VARIANTS_SHOWN]:
        steps = [side.get("step_seconds") for side in (variant.baseline, variant.candidate)]
        values = [side.get("value") for side in (variant.baseline, variant.candidate)]
        if steps[0] and steps[1]:
            figures = f"{1000 * steps[0]:,.1f} ms a step, and the candidate {1000 * steps[1]:,.1f}"
            yield f"- {variant.name}: the baseline took {figures} ms."
        elif values[0] and values[1]:
            figures = f"{values[0]:g} {variant.baseline.unit}, and the candidate {values[1]:g}"
            better = "" if variant.baseline.higher_is_better else "; lower is better"
            yield f"- {variant.name}: the baseline gave {figures}{better}."
        elif variant.summary != result.summary:
            yield f"- {variant.name}: {variant.summary}"
    yield from (f"- `{line.strip()}`" for line in (result.cause.lines if result.cause else ()))
    yield from (f"- {found.summary}" for found in result.explanation[:_FINDINGS_SHOWN])


def _build(packed: PackedSide, summary: BuildSummary | None) -> Iterator[str]:
    build, library = packed.build, packed.build.library
    version = summary.library_version if summary else None
    yield f"- **The {packed.side}** is `{build.label}`."
    if library:
        file = f"libraries/{packed.side}/built/{library.file}"
        yield f"  - Library: {version or library.name}, `{file}`, sha256 {library.sha256}"
    elif version:
        yield f"  - Library: {version}, the image's own"
    if build.image and packed.image:
        base = "prepared from " if build.image.recipe else ""
        whence = f"Here it is {packed.image.whence}."
        yield f"  - Image: {base}`{build.image.reference}`, {build.image.digest}. {whence}"


def _settings(writer: LaunchWriter, sides: Sequence[PackedSide]) -> Iterator[str]:
    site, files = writer.plan.site, writer.files
    needs = f"bash and {site.runtime}" if any(side.image for side in sides) else "bash"
    yield f"- The nodes need {needs}. For another cluster, look through `settings.sh`, and give"
    yield "  sbatch your own `--partition` and `--account`."
    if site.interface or site.fabric_ports:
        yield "- The variables in `launches/` name the original cluster's network ports."
    for name in site.secrets:
        yield f"- Export `{name}`, which the workload may need."
    for name, place in writer.secrets.places.items():
        yield f"- Export `{name}`. It is left out of `{place}`."
    if site.pass_env:
        yield f"- The run took {', '.join(site.pass_env)} from its shell, and so does this job."
    for name, mount in writer.site_paths.items() if any(side.image for side in sides) else ():
        yield f"- `{name}` is `{mount.source}`, which containers see at `{mount.target}`."
    if files.private:
        names = ", ".join(f"`files/{name}`" for name in files.private)
        yield f"- Left out, since a secret may be in it: {names}. Put your own there."
    if files.large:
        names = ", ".join(f"`{name}`" for name in files.large)
        yield f"- Not copied, being large or hidden: {names}. See `LARGE_FILES` in `settings.sh`."
    yield from {f"- {side.image.warning}." for side in sides if side.image and side.image.warning}
