"""The copies of a library in an image, and whether their dependencies resolve."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gate.allocation.containers import elf, folders, runs
from gate.allocation.containers.interface import HeldImage
from gate.model import storage
from gate.model.nodes import Mount, NodeSite

# A build may want a newer release of this than the image has, and works with the older one.
STAND_IN = "libamd_smi.so"

_FIND = rf"""
find / -xdev ! -type d \( -name "$1*" -o -name '{STAND_IN}.*' -o -name 'lib[rn]ccl-*.so*' \) \
    >found 2>/dev/null
count=0
while IFS= read -r path; do
    case ${{path##*/}} in
    {STAND_IN}.*) [ -e "$path" ] && echo "${{path##*/}}" >>stand-ins ;;
    lib[rn]ccl-*) tr '\000' '\n' <"$path" | grep -aoE '{elf.VARIABLE}' >>plugin-variables ;;
    *)
        [ -L "$path" ] && continue
        count=$((count + 1))
        cp "$path" "$count.so" && printf %s "$path" >"$count.path" || exit 1
        ;;
    esac
done <found
touch stand-ins plugin-variables
"""

# This is all that ldd does, and an image need not have ldd.
_TRACE = """
for loader in /lib64/ld-linux*.so* /lib/ld-linux*.so*; do [ -x "$loader" ] && break; done
for path; do
    LD_TRACE_LOADED_OBJECTS=1 "$loader" "$path" 2>&1
    printf '%s\\0' $?
done
"""


@dataclass(frozen=True)
class Dependencies:
    found: tuple[str, ...]
    missing: tuple[str, ...]  # libraries, versions of their symbols, or the loader's own words


@dataclass(frozen=True)
class Copy:
    path: str
    sha256: str
    elf: elf.Elf


@dataclass(frozen=True)
class Survey:
    copies: tuple[Copy, ...]
    stand_ins: tuple[str, ...]  # the file names of the image's releases of STAND_IN
    plugin_variables: tuple[str, ...]


def survey(site: NodeSite, image: HeldImage, name: str, scratch: Path) -> Survey:
    """Searching a large image takes a while, so all nodes and runs share the answer."""
    cache = folders.image_cache(site) if site.shared_cache else scratch
    entry = folders.made_once(
        cache / f"survey-{folders.key(image.image_id, name, _FIND)}",
        lambda draft: storage.save(draft / "survey.json", _search(site, image, name, scratch)),
    )
    return storage.load(entry / "survey.json", Survey)


def _search(site: NodeSite, image: HeldImage, name: str, scratch: Path) -> Survey:
    with folders.draft_in(scratch) as out:
        runs.errand(site, image.image, ["/bin/sh", "-c", _FIND, "find", name], out)
        copies = [
            Copy(file.with_suffix(".path").read_text(), folders.sha256(file), described)
            for file in out.glob("*.so")
            if (described := elf.read(file))
        ]
        return Survey(
            copies=tuple(sorted(copies, key=lambda copy: copy.path)),
            stand_ins=_words(out / "stand-ins"),
            plugin_variables=_words(out / "plugin-variables"),
        )


def _words(file: Path) -> tuple[str, ...]:
    return tuple(sorted(set(file.read_text().split())))


def dependencies(
    site: NodeSite, image: str, paths: Sequence[str], mounts: Sequence[Mount], scratch: Path
) -> list[Dependencies]:
    """What the image's own loader finds for each of `paths`."""
    with folders.draft_in(scratch) as out:
        output = runs.errand(site, image, ["/bin/sh", "-c", _TRACE, "trace", *paths], out, mounts)
    return [_traced(trace) for trace in output.split("\0")[:-1]]


def _traced(trace: str) -> Dependencies:
    text, _, status = trace.rpartition("\n")
    missing = re.findall(r"(\S+) => not found", text)
    missing += re.findall(r": version `(\S+)' not found", text)
    if status != "0" and not missing:
        missing = [f"a file that the loader accepts ({text.strip() or f'status {status}'})"]
    return Dependencies(tuple(re.findall(r"(\S+) => /", text)), tuple(sorted(set(missing))))
