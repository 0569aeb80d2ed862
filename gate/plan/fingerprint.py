"""Hashes what decides the figures, other than the build: workload, layout, scale, cluster.

Runs with one fingerprint form a series in the history, and share their learnt noise. So it must be
the same in every release, unless what is measured has really changed.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gate.config.workload import shipped_path
from gate.core.errors import GateError
from gate.core.own_metrics import OWN_FORMATS
from gate.core.plan import Plan
from gate.core.rundir import RunFolder, encode
from gate.diagnosis.base import Collector
from gate.plan.launch_files import read_launch_files
from gate.plan.scenario import Scenario
from gate.store.home import Home

# Variables that only collect evidence do not change what is measured, so today's collectors stay
# out of the fingerprint. Format 1 hashed these two, and they stand in it unchanged for ever.
HASHED_BY_FORMAT_1 = Collector(
    name="rccl",
    for_proofs=("library", "transport"),
    env={"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,NET"},
)
# The shipped collectives have gained these launches, and their script these words for them. The
# older launches are unchanged, and a series keeps each variant's history apart.
_ADDED_COMMANDS = [
    ("bash", "run.sh", program, "-b", "2M", "-f", "8")
    for program in ("all_reduce_perf", "alltoall_perf")
]
_ADDED_WORDS = b' "${@:2}"'


def take_fingerprint(scenario: Scenario, folder: Path | None, home: Home) -> tuple[str, str]:
    """Return the fingerprint, and a hash of all the scripts that the command leads to.

    Format 1 hashed only the scripts that the command names. Its hash is kept where those are all,
    or where a stored series has it and ran the same scripts. Otherwise the two are hashed together.
    """
    whole = replace(
        scenario, chosen=(), build_envs=({},), collectors=(HASHED_BY_FORMAT_1,), with_aids=False
    )
    if scenario.workload.source or folder is None:
        return _hash_as_format_1(whole, []), ""
    named, files = _named_scripts(whole, folder), _hash_files(whole, folder, folder)
    plain, scripts = _hash_as_format_1(whole, named), _hash(files)
    if {folder / name for name in files} <= set(named):
        return plain, scripts
    extended = _hash([plain, scripts])
    for run, plan in _newest_plans(home, scenario.workload.name):
        if plan.fingerprint == extended:
            return extended, scripts
        if plan.fingerprint == plain:
            theirs = plan.scripts_hash or _hash(_hash_files(whole, run.files, folder))
            return plain if theirs == scripts else extended, scripts
    # A shipped workload has the same fingerprint at every site, with or without runs.
    is_shipped = folder.resolve().is_relative_to(shipped_path("workloads"))
    return plain if is_shipped else extended, scripts


def _newest_plans(home: Home, workload: str) -> Iterator[tuple[RunFolder, Plan]]:
    """Yield the runs that show which scripts were in use, newest first."""
    for run in map(home.folder, reversed(home.run_ids(workload))):
        with suppress(OSError, GateError):
            plan = run.plan()
            # A repeat has the scripts of its original, however old that is.
            is_repeat = any(note.startswith("This repeats ") for note in plan.notes)
            if not is_repeat and (plan.scripts_hash or run.files.is_dir()):
                yield run, plan


def _named_scripts(whole: Scenario, folder: Path) -> list[Path]:
    words = {word for recipe in whole.recipes for word in recipe.command if len(word) < 200}
    paths = sorted(folder / word for word in words)
    # A path in the image, such as /root/train.py, may be closed to the user out here.
    return [f for f in paths if f.suffix in (".sh", ".py") and os.access(f, os.R_OK)]


def _hash_as_format_1(whole: Scenario, scripts: list[Path]) -> str:
    workload, cluster = whole.workload, whole.cluster
    recipes, texts = whole.recipes, [file.read_bytes() for file in scripts if file.is_file()]
    if [file.resolve() for file in scripts] == [shipped_path("workloads/rccl-collectives/run.sh")]:
        older = tuple(recipe for recipe in recipes if recipe.command not in _ADDED_COMMANDS)
        # The script once dropped any words after the program's name.
        if older and all(len(recipe.command) == 3 for recipe in older):
            recipes, texts = older, [text.replace(_ADDED_WORDS, b"") for text in texts]
    # Format 1 set this under `auto` too. Except on AMD's NICs, it is what RCCL chooses by itself.
    same_network = cluster.fabric.preset == "auto" and not cluster.fabric.has_amd_nics
    implied = {"NCCL_NET": "IB"} if same_network else {}
    facts: list[object] = [
        (workload.name, workload.image, workload.source, workload.prepare, workload.scaled_down),
        (cluster.name, cluster.gpu, whole.nodes, whole.gpus_per_node, whole.steps),
        [(recipe.name, recipe.command, implied | recipe.env, recipe.layout) for recipe in recipes],
        [text.hex() for text in texts],
    ]
    if workload.log_format in OWN_FORMATS:
        metrics = sorted(whole.metrics, key=lambda metric: metric.name)
        read = [
            (m.name, m.pattern, m.file, m.key, m.unit, m.higher_is_better, m.decimal_mark)
            for m in metrics
        ]
        facts.append((workload.log_format, read))
    return _hash(facts)


def _hash_files(whole: Scenario, folder: Path, original: Path) -> dict[str, str]:
    """Hash each file that a command leads to in `folder`, which is `original` or its copy."""
    files: dict[str, bytes] = {}
    for recipe in whole.recipes:
        files |= read_launch_files(folder, recipe.command, recipe.env, original)
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def _hash(facts: object) -> str:
    return hashlib.sha256(json.dumps(encode(facts), sort_keys=True).encode()).hexdigest()[:12]
