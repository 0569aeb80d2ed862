"""What an earlier run was made of, for those who start it again: its builds and its scripts."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from gate.core.enums import Verdict
from gate.core.errors import input_error, storage_errors
from gate.core.files import hash_file, link_tree, make_once
from gate.core.plan import Build, Plan, Recipe
from gate.core.rundir import RunFolder
from gate.plan.snapshot import Snapshot
from gate.store.home import Home
from gate.verdict.result import shown_candidate
from gate.verdict.variants import load_run_state


def read_pinned_plan(source: RunFolder) -> Plan:
    """Return a run's plan, with the digests that its nodes found."""
    if not source.plan_file.exists() or not source.files.is_dir():
        cause = f"{source.path.name} never had a plan, so there is nothing to repeat"
        raise input_error("run", cause, "start a new run")
    plan = source.plan()
    digests = {index: got.digest for a in source.allocations() for index, got in a.loaded.items()}
    builds = (build.with_digest(digests.get(str(at))) for at, build in enumerate(plan.builds))
    return replace(plan, builds=tuple(builds))


def locate_library(build: Build, source: RunFolder, home: Home) -> Build:
    """Return the build with a folder that still has its library. Raise InputError if none does."""
    if not (library := build.library):
        return build
    name = Path(library.folder).name
    files = [folder / name / library.file for folder in (home.libraries, source.libraries)]
    if not (present := [file for file in files if file.is_file()]):
        cause = f"the library of {build.label} was pruned"
        raise input_error("run", cause, f"name it again; its sha256 was {library.sha256}")
    for file in present:
        if hash_file(file) == library.sha256:
            folder = file.parents[len(Path(library.file).parts) - 1]
            return replace(build, library=replace(library, folder=str(folder)))
    cause = f"the library of {build.label} has changed: {present[0]} is not what the run loaded"
    raise input_error("run", cause, f"put back the file whose sha256 is {library.sha256}")


def restore_library(build: Build, source: RunFolder, home: Home) -> Build:
    """Return the build with its library kept in GATE_HOME, where it is put back if need be."""
    build = locate_library(build, source, home)
    if not build.library:
        return build
    found = Path(build.library.folder)
    if (kept := home.libraries / found.name).is_dir():
        return build
    with storage_errors():
        make_once(kept, partial(link_tree, found))
    return replace(build, library=replace(build.library, folder=str(kept)))


def read_snapshot(source: RunFolder) -> Snapshot:
    """Return the run's copy of the launch script's folder. An earlier release's has secrets."""
    entries = sorted(source.files.iterdir())
    links = tuple(path for path in entries if path.is_symlink())
    return Snapshot(tuple(path for path in entries if path not in links), links)


def find_suspects(plan: Plan, source: RunFolder) -> tuple[int, tuple[Recipe, ...]]:
    """Return the index of the run's candidate, and the recipes that were red, or else not green.

    Where all were green, it returns all. A bisect's candidate is its first bad build.
    """
    state = load_run_state(source)
    candidate = shown_candidate(state)
    verdicts = [(r, {v.verdict for v in state.results_of(candidate, r)}) for r in plan.recipes]
    red = tuple(recipe for recipe, found in verdicts if Verdict.REGRESSION in found)
    unclear = tuple(recipe for recipe, found in verdicts if not all(v.is_green for v in found))
    return candidate, red or unclear or plan.recipes
