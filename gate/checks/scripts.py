"""The launch script: where it is, that it can start, and that it reads every knob."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path

from gate.builds.sources import fetch_source
from gate.config.schema import nearest
from gate.config.yamlfile import Key
from gate.families.scenario import Scenario
from gate.model.errors import Finding
from gate.shell.knobs import Knobs, read_command_knobs

_SCRIPT_SUFFIXES = (".sh", ".bash", ".py")


def script_folder(scenario: Scenario, sources: Path, offline: bool) -> Path | None:
    """What the command runs in a copy of. None where it is offline and not in the cache."""
    workload = scenario.workload
    if workload.scaled_down and scenario.family.cpu_trainer:
        return Path(str(files("gate.cpu") / "launchers"))
    if not workload.source:
        return workload.folder
    checkout = fetch_source(workload.source.git, workload.source.commit, sources, offline)
    return checkout / workload.source.folder if checkout else None


def check_scripts(scenario: Scenario, folder: Path) -> Iterator[Finding]:
    document = scenario.workload.document
    if not folder.is_dir():
        key: Key = ("source", "folder") if scenario.workload.source else ("files",)
        yield document.finding(key, "script", f"there is no folder {folder}", "correct the path")
        return
    for name, (configured, *_) in scenario.configured.items():
        missing = list(_cannot_start(scenario, configured.command, folder))
        yield from missing
        if missing or not configured.command:
            continue
        knobs = _read(configured.command, folder)
        for file in knobs.crlf:
            cause = "this script has Windows line ends (CRLF), on which bash fails"
            yield Finding("script", cause, "convert it with dos2unix", str(file), 1)
        wanted: dict[str, Key] = dict.fromkeys(configured.knobs, ("steps",))
        wanted |= {knob: ("knobs", knob) for knob in scenario.workload.knobs}
        wanted |= {k: ("variants", name, "knobs", k) for k in scenario.variants[name].knobs}
        for knob, key in wanted.items():
            if knob not in knobs.reads:
                yield document.finding(key, "knobs", *_unread(knob, knobs, configured.command))


@cache
def _read(command: tuple[str, ...], folder: Path) -> Knobs:
    return read_command_knobs(command, folder)


def _cannot_start(scenario: Scenario, command: Sequence[str], folder: Path) -> Iterator[Finding]:
    document = scenario.workload.document
    words = (word for word in command[:3] if word.endswith(_SCRIPT_SUFFIXES) and " " not in word)
    script = next(words, None)
    # An absolute path may exist only in the image, or only on the compute nodes.
    if script is None or script.startswith("/") or "=" in script:
        return
    if not (folder / script).is_file():
        fix = nearest(script, (f.name for f in folder.iterdir() if f.suffix in _SCRIPT_SUFFIXES))
        yield document.finding(("command",), "script", f"{script} is not in {folder}", fix)
    elif script == command[0] and not ("/" in script and os.access(folder / script, os.X_OK)):
        cause = f"{script} cannot be started by itself"
        yield document.finding(("command",), "script", cause, f"write [bash, {script}]")


def _unread(knob: str, knobs: Knobs, command: Sequence[str]) -> tuple[str, str]:
    script = knobs.script.name if knobs.script else command[0]
    cause = f"{script} does not read the knob {knob}"
    if knob in knobs.dead:
        cause += f": it is {knobs.dead[knob].reason} ({knobs.dead[knob].place})"
    elif knobs.unfollowed:
        cause += f" (not followed: {knobs.unfollowed[0].text} at {knobs.unfollowed[0].place})"
    guess = nearest(knob, knobs.reads)
    remedy = f"make the script read ${knob}, or move it to `env` if a library reads it"
    return cause, f"{guess} Otherwise {remedy}" if guess.startswith("did") else remedy
