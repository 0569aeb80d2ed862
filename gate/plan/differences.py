"""Says in words why two runs have different fingerprints, from their stored plans and scripts.

It leaves out what only follows from another change, and what the gate sets for its own ends.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from gate.core.own_metrics import OwnMetric
from gate.core.plan import Plan, Recipe
from gate.core.rundir import RunFolder
from gate.core.text import list_some, shorten_text
from gate.diagnosis import COLLECTORS
from gate.frameworks.sglang import AIDS
from gate.plan.fingerprint import HASHED_BY_FORMAT_1
from gate.plan.launch_files import read_launch_files

_LONGEST_VALUE = 80
_SET_BY_THE_GATE = {
    *(pair for each in (*COLLECTORS, HASHED_BY_FORMAT_1) for pair in each.env.items()),
    *AIDS.items(),
    ("GLOO_SOCKET_IFNAME", "lo"),
}
# By a setting or a variable: the variables that are worked out from it.
_FOLLOWERS = {
    "steps": ("PRIMUS_TRAIN_ITERS",),
    "the GPU": ("MAD_SYSTEM_GPU_ARCHITECTURE", "MAD_SYSTEM_GPU_PRODUCT_NAME"),
    "GPUs per node": ("ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    "NCCL_IB_HCA": ("IB_DEVICES", "MORI_RDMA_DEVICES"),
    "NCCL_IB_GID_INDEX": ("MORI_IB_GID_INDEX",),
    "NCCL_SOCKET_IFNAME": ("MORI_SOCKET_IFNAME",),
}
# The gate sets it at some scales and in some releases, and so may a site.
_DOUBTFUL = ("NCCL_NET=IB was added", "NCCL_NET=IB was removed")


@dataclass(frozen=True)
class Setup:
    """What one run's folder shows of the facts behind its fingerprint."""

    plan: Plan
    recipes: dict[str, Recipe]  # by variant
    scripts: dict[str, bytes]  # the files that its commands lead to


def read_setup(folder: RunFolder) -> Setup:
    """Read a run's plan and its copy of the scripts. Raise OSError or GateError if it cannot."""
    plan = folder.plan()
    scripts: dict[str, bytes] = {}
    for recipe in plan.recipes:
        # The plan does not say where the copy came from, but an absolute path into it does.
        paths = (Path(word) for word in recipe.command if re.fullmatch(r"/\S{,200}", word))
        copied = (path.parent for path in paths if (folder.files / path.name).is_file())
        original = next(copied, folder.files)
        scripts |= read_launch_files(folder.files, recipe.command, recipe.env, original)
    recipes = {variant.name: recipe for recipe in plan.recipes for variant in recipe.variants}
    return Setup(plan, recipes, scripts)


def describe_setting(name: str, old: object, new: object) -> list[str]:
    """Return the change of one setting as a list, which is empty if there is none."""
    return [f"{name} went from {old or 'none'} to {new or 'none'}"] if old != new else []


def describe_scale(old: Plan, new: Plan) -> list[str]:
    """Say how the nodes and the GPUs of each changed."""
    nodes = describe_setting("nodes", old.job.nodes, new.job.nodes)
    if nodes and new.scaled_down:  # the CPU trainer spreads the same ranks over any nodes
        return nodes
    each = old.launcher.gpus_per_node, new.launcher.gpus_per_node
    return nodes + describe_setting("GPUs per node", *each)


def describe_differences(old: Setup, new: Setup, variant: str | None = None) -> list[str]:
    """Say what changed other than the scale: for one variant, or else for all."""
    if old.plan.scaled_down != new.plan.scaled_down:
        return [f"it is {'now' if new.plan.scaled_down else 'no longer'} scaled down"]
    before, after = _settings(old.plan), _settings(new.plan)
    said = [text for name in after for text in describe_setting(name, before[name], after[name])]
    moved = {name for name in after if before[name] != after[name]}
    if old.plan.launcher.gpus_per_node != new.plan.launcher.gpus_per_node:
        moved.add("GPUs per node")
    launches = _describe_recipes(old, new, moved, variant)
    scripts = _describe_scripts(old, new, same_launches=not launches)
    said += [*_describe_image(old.plan, new.plan), *launches, *scripts]
    said += _describe_metrics(old, new)
    doubtful = [text for text in said if text.endswith(_DOUBTFUL)]
    for own, other, verb in () if variant else ((new, old, "added"), (old, new, "removed")):
        unknown = [name for name in own.recipes if name not in other.recipes]
        if names := [name for name in unknown if name not in other.plan.left_out]:
            noun, was = ("variants", "were") if names[1:] else ("variant", "was")
            said.append(f"the {noun} {list_some(names)} {was} {verb}")
            # A plan from before runs had owners does not say what --variant left out.
            doubtful += [] if other.plan.owner or other.plan.schedule else said[-1:]
    certain = [text for text in said if text not in doubtful]
    return certain if certain or describe_scale(old.plan, new.plan) else said


def _settings(plan: Plan) -> dict[str, object]:
    return {"the GPU": plan.gpu, "steps": plan.launcher.steps}


def _describe_metrics(old: Setup, new: Setup) -> Iterator[str]:
    """Say what changed in how the workload's own figures are read."""
    launchers = old.plan.launcher, new.plan.launcher
    yield from describe_setting("`log_format`", *(each.log_format for each in launchers))
    before, after = ({metric.name: metric for metric in each.metrics} for each in launchers)
    for name in (name for name in after if name in before):
        was, now = _metric_keys(before[name]), _metric_keys(after[name])
        for key in now:
            subject = f"`{key}` of {name}" if name else "`multiple_results`"
            yield from describe_setting(subject, was[key], now[key])
    for name in sorted(before.keys() ^ after.keys()):
        if name not in old.recipes.keys() ^ new.recipes.keys():  # else it is said of the variant
            subject = f"the metric {name}" if name else "`multiple_results`"
            yield f"{subject} was {'added' if name in after else 'removed'}"


def _metric_keys(metric: OwnMetric) -> dict[str, object]:
    keys = {key: getattr(metric, key) for key in ("pattern", "file", "key", "unit", "decimal_mark")}
    return keys | {"better": "higher" if metric.higher_is_better else "lower"}


def _describe_image(old: Plan, new: Plan) -> list[str]:
    """Compare the workload's own image and what is built on it. A build's image is no setting."""
    said = []
    before, after = _own_images(old), _own_images(new)
    if before and after - before:
        said += describe_setting("the image", min(before - after or before), min(after - before))
    images = old.builds[0].image, new.builds[0].image
    if len({image.recipe and image.recipe.key for image in images if image}) > 1:
        said.append("the image's `prepare` changed")
    return said


def _own_images(plan: Plan) -> set[str]:
    """Return the workload's image as each build knew it. An accepted one may know an older."""
    known = {build.workload_image for build in plan.builds if build.workload_image is not None}
    # Format 1 shows it only where a side ran it.
    stock = (build for build in plan.builds if "image:" not in build.label)
    return known or {build.image.reference for build in stock if build.image}


def _describe_scripts(old: Setup, new: Setup, same_launches: bool) -> list[str]:
    """Name the scripts that were edited. Those that came or went follow from such a change."""
    edited = [name for name, text in new.scripts.items() if old.scripts.get(name, text) != text]
    if edited:
        return [f"{list_some(edited)} changed"]
    if not same_launches or old.recipes.keys() != new.recipes.keys():
        return []
    if names := sorted(old.scripts.keys() ^ new.scripts.keys()):
        return [f"{name} was {'added' if name in new.scripts else 'removed'}" for name in names]
    hashes = old.plan.scripts_hash, new.plan.scripts_hash
    differ = all(hashes) and hashes[0] != hashes[1]
    return ["a script changed that runs keep no copy of"] if differ else []


# Each variant's variables, command and layout


def _describe_recipes(old: Setup, new: Setup, moved: set[str], only: str | None) -> list[str]:
    """Say each change once, and name its variants unless all that both runs have share it."""
    shared = [name for name in new.recipes if name in old.recipes]
    if only:  # a result names each point of a variant that names none
        shared = [name for name in shared if f"{only}/".startswith(f"{name}/")] or shared
    found: dict[str, list[str]] = {}
    for name in shared:
        before, after = old.recipes[name], new.recipes[name]
        commands = _own_words(old.plan, before), _own_words(new.plan, after)
        said = [*_describe_variables(before.env, after.env, moved)]
        said += _describe_words("the command", *commands)
        if not _has_same_layout(before.layout, after.layout, old.plan.gpus, new.plan.gpus):
            said += describe_setting("the layout", before.layout, after.layout)
        for text in said:
            found.setdefault(text, []).append(name)
    return [
        text if names == shared else f"in {list_some(names)}, {text}"
        for text, names in found.items()
    ]


def _describe_variables(old: dict[str, str], new: dict[str, str], moved: set[str]) -> Iterator[str]:
    changed = {name for name in (*old, *new) if old.get(name) != new.get(name)}
    following = {name for cause in moved | changed for name in _FOLLOWERS.get(cause, ())}
    for name in sorted(changed - following - {"GATE_PYTHON"}):
        values = [env[name] for env in (old, new) if name in env]
        if all((name, value) in _SET_BY_THE_GATE for value in values):
            continue
        if len(values) == 1:
            yield f"{name}={_quote(values)} was {'added' if name in new else 'removed'}"
        elif any(" " in value for value in values):
            yield from _describe_words(name, old[name].split(" "), new[name].split(" "))
        else:
            yield from describe_setting(name, _quote(values[:1]), _quote(values[1:]))


def _own_words(plan: Plan, recipe: Recipe) -> list[str]:
    """Return a command without the steps and the cache that the gate adds to it."""
    added = f"steps={plan.launcher.steps}", f"jax_cache_dir={plan.launcher.shared_cache}"
    return [word for word in recipe.command if word not in added]


def _describe_words(subject: str, old: list[str], new: list[str]) -> list[str]:
    """Quote the stretch in which two lists of words differ."""
    start = _count_alike(old, new)
    end = _count_alike(old[start:][::-1], new[start:][::-1])
    if start and old[start - 1].startswith("-") and min(len(old), len(new)) > start + end:
        start -= 1  # a value makes sense only with its option
    gone, came = (_quote(words[start : len(words) - end]) for words in (old, new))
    if gone and came:
        return [f"{subject} has `{came}` in place of `{gone}`"]
    return [f"{subject} {'gained' if came else 'lost'} `{came or gone}`"] if came or gone else []


def _count_alike(old: list[str], new: list[str]) -> int:
    """Count the words that both lists start with."""
    return sum(takewhile(bool, (a == b for a, b in zip(old, new, strict=False))))


def _quote(words: Sequence[str]) -> str:
    return shorten_text(shlex.join(words), _LONGEST_VALUE)


def _has_same_layout(old: str | None, new: str | None, old_gpus: int, new_gpus: int) -> bool:
    """Tell whether two layouts are equal, except for sizes that grew with the GPUs."""
    before, after = (re.split(r"(\d+)", layout or "") for layout in (old, new))
    return before[::2] == after[::2] and all(
        a == b or int(a) * new_gpus == int(b) * old_gpus
        for a, b in zip(before[1::2], after[1::2], strict=True)
    )
