"""The names of the pages, and how times and images are written on them."""

import time
from zlib import crc32

from gate.core.naming import describe_build
from gate.core.records import BuildSummary
from gate.core.rundir import file_name
from gate.store.past_runs import PastRun

INDEX, COVERAGE = "index.html", "coverage.html"


def run_file(run: str) -> str:
    return _file("run", run)


def workload_file(workload: str, cluster: str) -> str:
    return _file("workload", f"{workload} {cluster}")


def _file(kind: str, name: str) -> str:
    """Name a page. The checksum keeps apart names that differ only in what a file's name drops."""
    plain = file_name(name)
    suffix = "" if plain == name else f"-{crc32(ascii(name).encode()):08x}"
    return f"{kind}-{plain}{suffix}.html"


def is_web_address(text: object) -> bool:
    """Tell whether a text may be a link: any other scheme could run a script."""
    return str(text).lower().startswith(("https://", "http://"))


def night(created: float) -> str:
    """Return the day in UTC on which a run started."""
    return time.strftime("%Y-%m-%d", time.gmtime(created)) if created else "undated"


def short_date(created: float) -> str:
    return time.strftime("%b %d", time.gmtime(created))


def moment(created: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(created)) if created else "undated"


def image_of(build: BuildSummary | None) -> str:
    """Name a build's image, with the start of its digest."""
    if not build or not build.image:
        return "no image"
    reference = build.image.partition("@")[0]
    return f"{reference} @{build.digest.rpartition(':')[2][:12]}" if build.digest else reference


def build_of(run: PastRun) -> str:
    if run.candidates:
        return f"best: {run.candidates[0].build}"
    return describe_build(run.candidate) if run.candidate else "unresolved"


def trail(run: PastRun) -> str:
    """Trace a run from its build through its image, for a tooltip."""
    remarks = "; ".join(filter(None, (run.label, *run.marks)))
    start = f"{remarks}\n" if remarks else ""
    return f"{start}build {build_of(run)}\n→ {image_of(run.candidate)}\n→ run {run.run}"
