"""The rules that a workload must meet on a cluster. Each yields its findings."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from itertools import compress
from pathlib import Path

from gate.builds.git import fetch_source
from gate.builds.spec import SET_BY_GATE
from gate.config.loader import Key, suggest
from gate.config.metrics import check_metrics
from gate.config.site import is_secret
from gate.config.workload import load_expectations
from gate.core.durations import format_duration, slurm_time
from gate.core.errors import Finding, InputError
from gate.knobs.reader import Knobs, read_command_knobs
from gate.plan.scenario import PAIRS_TO_FIT, Scenario, is_called
from gate.verdict.launch_check import has_steps

_LOCAL_NODES = 4
_SCRIPT_SUFFIXES = (".sh", ".bash", ".py")
# Of RCCL's log: the subsystems that may get a line for each collective, and all that matter here.
_PER_CALL = frozenset({"INIT", "COLL", "TUNING"})
_SUBSYSTEMS = _PER_CALL | {"NET", "ENV"}


def check_rules(scenario: Scenario) -> Iterator[Finding]:
    """Apply every rule that needs only the workload's and the site's files."""
    yield from _check_scale(scenario)
    yield from _check_variants(scenario)
    yield from check_metrics(scenario.workload)
    yield from _check_skips(scenario)
    yield from check_cluster(scenario)
    yield from _check_variables(scenario)
    yield from check_layout(scenario)
    if scenario.cluster.configured:  # the shipped one stands for any site until a run is asked for
        yield from _check_fabric(scenario)
    yield from _check_proofs(scenario)
    yield from _check_logging(scenario)
    yield from _check_time_limit(scenario)
    yield from _check_expectations(scenario)


def _finding(scenario: Scenario, key: Key, rule: str, cause: str, fix: str) -> Finding:
    return scenario.workload.document.finding(key, rule, cause, fix)


def _check_scale(scenario: Scenario) -> Iterator[Finding]:
    workload, cluster = scenario.workload, scenario.cluster
    if cause := workload.explain_wrong_scale(scenario.nodes):
        fix = "leave --nodes out, or add this scale to `allowed_nodes`"
        yield _finding(scenario, ("required_nodes",), "nodes", cause, fix)
    elif cluster.embedded and scenario.nodes > _LOCAL_NODES:
        cause = f"the local cluster has {_LOCAL_NODES} nodes, not {scenario.nodes}"
        yield _finding(scenario, ("required_nodes",), "nodes", cause, "use a larger cluster")
    if scenario.gpus_per_node > cluster.gpus_per_node:
        cause = f"nodes of {cluster.name} have {cluster.gpus_per_node} GPUs"
        yield _finding(scenario, ("gpus_per_node",), "nodes", cause, "ask for fewer")


def _check_variants(scenario: Scenario) -> Iterator[Finding]:
    known, workload = scenario.all_variants, scenario.workload
    for chosen in scenario.chosen:
        named = [name for name in known if is_called(name, [chosen])]
        if not named:
            form = "the scaled-down form of " if workload.scaled_down else ""
            cause = f"{form}{workload.name} has no variant {chosen}"
            yield _finding(scenario, ("variants",), "variant", cause, suggest(chosen, known))
        elif not any(name in scenario.variants for name in named):
            where, skip = scenario.cluster.gpu_architecture, scenario.architecture.skip
            reason = next(why for name, why in skip.items() if is_called(named[0], [name]))
            cause = f"{named[0]} is left out on {where}: {reason}"
            yield _finding(scenario, ("architectures", where), "variant", cause, "choose another")
    if not scenario.variants and not scenario.chosen:
        cause = f"every variant is left out on {scenario.cluster.gpu_architecture}"
        yield _finding(scenario, ("architectures",), "variant", cause, "use another cluster")


def _check_skips(scenario: Scenario) -> Iterator[Finding]:
    known = scenario.workload.document.data.get("variants", {}) | scenario.workload.metrics
    for architecture, settings in scenario.workload.architectures.items():
        for name in settings.skip.keys() - known.keys():
            key = ("architectures", architecture, "skip", name)
            yield _finding(scenario, key, "variant", f"no variant is {name}", suggest(name, known))


def check_cluster(scenario: Scenario) -> Iterator[Finding]:
    """Refuse a cluster that lacks the GPUs or the container runtime that the workload needs."""
    workload, cluster = scenario.workload, scenario.cluster
    fetched = workload.source or workload.prepare
    if workload.family and fetched and cluster.on_cpu and not workload.scaled_down:
        cause = f"{workload.name} needs GPUs: it has no scaled-down form for {cluster.name}"
        yield _finding(scenario, ("family",), "cluster", cause, "name a GPU cluster")
    elif workload.image and not cluster.runtime:
        cause = f"{cluster.name} names no container runtime"
        yield _finding(scenario, ("image",), "cluster", cause, "set `runtime` in gate.yaml")


def _check_variables(scenario: Scenario) -> Iterator[Finding]:
    workload = scenario.workload
    sections: dict[Key, dict[str, str]] = {("env",): workload.env, ("knobs",): workload.knobs}
    for name, variant in workload.variants.items():
        sections["variants", name, "env"] = variant.env
        sections["variants", name, "knobs"] = variant.knobs
    for name, architecture in workload.architectures.items():
        sections["architectures", name, "env"] = architecture.env
    for section, values in sections.items():
        for name in values:
            if name in SET_BY_GATE:
                cause = f"the gate sets {name} itself"
                yield _finding(scenario, (*section, name), "variables", cause, "remove it")
            elif is_secret(name, (*workload.secrets, *scenario.cluster.secrets), values[name]):
                cause = f"{name} is a secret, and this file's values go into every record"
                fix = f"export it in the shell, and write `secrets: [{name}]`"
                yield _finding(scenario, (*section, name), "variables", cause, fix)


def check_layout(scenario: Scenario) -> Iterator[Finding]:
    """Refuse a layout that the framework would, and launches that would do unequal work."""
    several = len(scenario.configured) > 1
    names_by_problem: dict[tuple[str, str], list[str]] = {}
    for name, builds in scenario.configured.items():
        for cause, fix in dict.fromkeys(problem for build in builds for problem in build.problems):
            whose = _name_builds([(cause, fix) in build.problems for build in builds])
            names_by_problem.setdefault((whose + cause, fix), []).append(name)
    for (cause, fix), names in names_by_problem.items():
        which = f" ({', '.join(names)})" if several else ""
        yield _finding(scenario, _layout_key(scenario, names[0]), "layout", cause + which, fix)
    variants = scenario.configured.values()
    steps_differ = len({build.steps for builds in variants for build in builds}) > 1
    sequences_differ = any(len({build.sequence for build in builds}) > 1 for builds in variants)
    if steps_differ or sequences_differ:
        cause = "the launches would differ in their number of steps or their sequence length"
        yield _finding(scenario, ("steps",), "layout", cause, "set both for the whole workload")


def _name_builds(affected: Sequence[bool]) -> str:
    """Return the words that lead a finding about some of the builds; none if it is about all."""
    if all(affected):
        return ""
    names = ["the baseline", "the candidate"]
    if len(affected) > 2:
        names[1:] = (f"build {number}" for number in range(2, len(affected) + 1))
    return f"with the variables of {' and '.join(compress(names, affected))}, "


def _check_fabric(scenario: Scenario) -> Iterator[Finding]:
    """Refuse a cluster that leaves facts of its network to a launch script's defaults."""
    for builds in scenario.configured.values():
        for cause, fix in dict.fromkeys(each for build in builds for each in build.lacking):
            whose = _name_builds([(cause, fix) in build.lacking for build in builds])
            yield _finding(scenario, ("family",), "fabric", whose + cause, fix)


def _layout_key(scenario: Scenario, variant: str) -> Key:
    """Return the key whose line most likely holds a variant's layout."""
    sections = [("variants", variant, "knobs"), ("knobs",), ("env",)]
    keys: list[Key] = [(*section, "PRIMUS_EXTRA_ARGS") for section in sections]
    return next((key for key in keys if key in scenario.workload.document.places), ("defaults",))


def _check_proofs(scenario: Scenario) -> Iterator[Finding]:
    """Refuse a proof that cannot succeed, which would waste the allocation."""
    workload, wanted = scenario.workload, set(scenario.proofs) - scenario.cluster.waivers.keys()
    if "library" in wanted and not workload.image:
        cause = "the proof `library` hashes RCCL in a container, and there is no image"
        yield _finding(scenario, ("proofs",), "proofs", cause, "set `image`")
    if "layout" in workload.proofs and not workload.family:
        cause = "the proof `layout` needs a `family`, which knows the planned layout"
        yield _finding(scenario, ("proofs",), "proofs", cause, "remove it, or set `family`")
    logged = [each for name in scenario.variants for each in _logged_by_build(scenario, name)]
    if None in logged and wanted & {"library", "transport"}:
        cause = "below NCCL_DEBUG=INFO, RCCL does not print the lines that the proofs read"
        yield _finding(scenario, ("env", "NCCL_DEBUG"), "proofs", cause, "leave NCCL_DEBUG unset")
    if "transport" in wanted and any(each and not each & {"INIT", "NET"} for each in logged):
        cause = "without NET in NCCL_DEBUG_SUBSYS, RCCL does not print which network it uses"
        yield _finding(scenario, ("env", "NCCL_DEBUG_SUBSYS"), "proofs", cause, "add NET to it")
    if workload.loss_tolerance and workload.log_format and not has_steps(workload.log_format):
        cause = f"a {workload.log_format} log has no loss"
        yield _finding(scenario, ("loss_tolerance",), "proofs", cause, "remove `loss_tolerance`")


def _logged_by_build(scenario: Scenario, variant: str) -> list[frozenset[str] | None]:
    """Return for each build the subsystems that RCCL logs, or None below NCCL_DEBUG=INFO."""
    return [logged_subsystems(scenario.env(variant) | dict(own)) for own in scenario.build_envs]


def logged_subsystems(env: dict[str, str]) -> frozenset[str] | None:
    """Return the subsystems that RCCL logs with these variables, or None below NCCL_DEBUG=INFO."""
    text = (env.get("NCCL_DEBUG_SUBSYS") or "INIT,BOOTSTRAP,ENV").upper()  # RCCL's default
    named = frozenset(text.removeprefix("^").split(","))
    named = _SUBSYSTEMS if "ALL" in named else named
    chosen = _SUBSYSTEMS - named if text.startswith("^") else named
    return chosen if env.get("NCCL_DEBUG", "").upper() in ("INFO", "TRACE") else None


def _check_logging(scenario: Scenario) -> Iterator[Finding]:
    """Warn where RCCL may log in the middle of what is timed, and so slow one side more."""
    if scenario.cluster.gpu_vendor != "amd" or scenario.workload.log_format == "junit":
        return
    for name in scenario.variants:
        costly = [(each or frozenset()) & _PER_CALL for each in _logged_by_build(scenario, name)]
        if any(costly):
            whose = _name_builds(list(map(bool, costly)))
            subsystems = ", ".join(sorted(frozenset().union(*costly)))
            cause = (
                f"{whose}RCCL logs {subsystems}, where some releases write a line for each "
                "collective, so the sides may differ by their logging"
            )
            key, fix = ("env", "NCCL_DEBUG_SUBSYS"), "leave NCCL_DEBUG_SUBSYS unset"
            yield replace(_finding(scenario, key, "logging", cause, fix), severity="warning")


def _check_time_limit(scenario: Scenario) -> Iterator[Finding]:
    limit, needed = scenario.workload.time_limit, scenario.seconds_for(PAIRS_TO_FIT)
    if limit and needed and needed > limit:
        cause = (
            f"`time_limit` is {format_duration(limit)}, but a cold start and {PAIRS_TO_FIT} pairs "
            f"of every variant take {format_duration(needed)}"
        )
        fix = f'write time_limit: "{slurm_time(needed)}" or more, or run fewer steps'
        yield _finding(scenario, ("time_limit",), "time-limit", cause, fix)
    elif limit and limit <= scenario.cluster.closing_time:
        cause = f"`time_limit` is {format_duration(limit)}, which a job needs just to close"
        fix = "give it longer; to Slurm 30:00 is 30 minutes, and 4:00 is 4"
        yield _finding(scenario, ("time_limit",), "time-limit", cause, fix)


def _check_expectations(scenario: Scenario) -> Iterator[Finding]:
    try:
        load_expectations(scenario.workload, scenario.cluster.gpu_architecture)
    except InputError as error:
        yield from error.findings


def check_readiness(scenario: Scenario) -> Iterator[Finding]:
    """Check what must be in place on the day of a run. A workload file is valid without it."""
    workload = scenario.workload
    yield from _check_fabric(scenario)
    trainer = scenario.family.cpu_trainer
    if workload.scaled_down and trainer and find_spec(trainer) is None:
        cause = f"the scaled-down run trains with {trainer}, which is not installed"
        yield Finding(
            "local", cause, "install the gate with its extra `local`, or use scripts/gate"
        )
    if workload.weights:
        yield from _check_weights(scenario, workload.weights)
    for name in workload.secrets:
        if not os.environ.get(name) and not workload.scaled_down:
            cause = f"{name} is not set, and {workload.name} may need it"
            yield Finding("secrets", cause, f"export {name}", severity="warning")


def _check_weights(scenario: Scenario, weights: str) -> Iterator[Finding]:
    """Refuse missing weights: MAD's script would download hundreds of gigabytes in the job."""
    document, models = scenario.workload.document, scenario.cluster.models
    if not models:
        cause = f"{scenario.cluster.name} does not say where its model weights are"
        yield document.finding(("weights",), "weights", cause, "set `models` in gate.yaml")
        return
    folder = Path(models, weights)
    shards = any(folder.glob("*.safetensors")) or any(folder.glob("*.bin"))
    if not (shards and (folder / "config.json").is_file()):
        cause = f"{folder} lacks config.json or the weight shards"
        yield document.finding(("weights",), "weights", cause, "download the model there first")


def script_folder(scenario: Scenario, sources: Path, offline: bool) -> Path | None:
    """Return the folder that the command runs in a copy of; None if offline and not cached."""
    workload = scenario.workload
    if workload.scaled_down and scenario.family.cpu_trainer:
        return Path(str(files("gate.cpu") / "launchers"))
    if not workload.source:
        return workload.folder
    checkout = fetch_source(workload.source.git, workload.source.commit, sources, offline)
    return checkout / workload.source.folder if checkout else None


def check_scripts(scenario: Scenario, folder: Path) -> Iterator[Finding]:
    """Check that each variant's launch script can start, and that it reads every knob."""
    document = scenario.workload.document
    if not folder.is_dir():
        key: Key = ("source", "folder") if scenario.workload.source else ("files",)
        yield document.finding(key, "script", f"there is no folder {folder}", "correct the path")
        return
    for name, (configured, *_) in scenario.configured.items():
        missing = list(_check_startable(scenario, configured.command, folder))
        yield from missing
        if missing or not configured.command:
            continue
        knobs = _read_knobs_once(configured.command, folder)
        for file in knobs.crlf:
            cause = "this script has Windows line ends (CRLF), on which bash fails"
            yield Finding("script", cause, "convert it with dos2unix", str(file), 1)
        wanted: dict[str, Key] = dict.fromkeys(configured.knobs, ("steps",))
        wanted |= {knob: ("knobs", knob) for knob in scenario.workload.knobs}
        wanted |= {k: ("variants", name, "knobs", k) for k in scenario.variants[name].knobs}
        for knob, key in wanted.items():
            if knob not in knobs.reads:
                yield document.finding(
                    key, "knobs", *_explain_unread(knob, knobs, configured.command)
                )


@cache
def _read_knobs_once(command: tuple[str, ...], folder: Path) -> Knobs:
    return read_command_knobs(command, folder)


def _check_startable(scenario: Scenario, command: Sequence[str], folder: Path) -> Iterator[Finding]:
    document = scenario.workload.document
    words = (word for word in command[:3] if word.endswith(_SCRIPT_SUFFIXES) and " " not in word)
    script = next(words, None)
    # An absolute path may exist only in the image, or only on the compute nodes.
    if script is None or script.startswith("/") or "=" in script:
        return
    if not (folder / script).is_file():
        fix = suggest(script, (f.name for f in folder.iterdir() if f.suffix in _SCRIPT_SUFFIXES))
        yield document.finding(("command",), "script", f"{script} is not in {folder}", fix)
    elif script == command[0] and not ("/" in script and os.access(folder / script, os.X_OK)):
        cause = f"{script} cannot be started by itself"
        yield document.finding(("command",), "script", cause, f"write [bash, {script}]")


def _explain_unread(knob: str, knobs: Knobs, command: Sequence[str]) -> tuple[str, str]:
    """Return the cause and the fix for a knob that the script does not read."""
    script = knobs.script.name if knobs.script else command[0]
    cause = f"{script} does not read the knob {knob}"
    if knobs.given_up:
        cause += " as far as the checker got"
    if knob in knobs.dead:
        cause += f": it is {knobs.dead[knob].reason} ({knobs.dead[knob].place})"
    elif knobs.unfollowed and not knobs.given_up:
        cause += f" (not followed: {knobs.unfollowed[0].text} at {knobs.unfollowed[0].place})"
    if knobs.given_up:
        cause += f"; the checker gave up on {knobs.given_up.text} at {knobs.given_up.place}"
        return cause, "simplify the script there, move the knob to `env`, or waive `knobs`"
    guess = suggest(knob, knobs.reads)
    remedy = f"make the script read ${knob}, or move it to `env` if a library reads it"
    return cause, f"{guess} Otherwise {remedy}" if guess.startswith("did") else remedy
