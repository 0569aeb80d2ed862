"""Arguments and options that several commands take."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gate.cli.output import print_warnings
from gate.core.errors import input_error

if TYPE_CHECKING:
    from gate.config.site import Site
    from gate.core.rundir import RunFolder
    from gate.report.summary import Summary

_BUILD = "stock, env:NAME=VALUE, lib:PATH, lib:URL or image:REF; repeat it to combine them."

WorkloadArgument = Annotated[str, Argument(metavar="WORKLOAD", help="A name or a file's path.")]
RunArgument = Annotated[
    str, Argument(metavar="RUN", help="An id, a part of one, a folder, or `last`.")
]
ConfigOption = Annotated[
    Path | None,
    Option("--config", metavar="FILE", help="Use this file, not $GATE_CONFIG or ./gate.yaml."),
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON document.")]
ClusterOption = Annotated[
    str | None, Option("--cluster", metavar="NAME", help="A cluster of gate.yaml, or `local`.")
]
BaselineOption = Annotated[
    list[str] | None,
    Option("--baseline", metavar="BUILD", help=f"{_BUILD} By default the accepted build."),
]
CandidateOption = Annotated[
    list[str] | None,
    Option("--candidate", metavar="BUILD", help=f"{_BUILD} By default gate.yaml's."),
]
VariantOption = Annotated[
    list[str] | None, Option("--variant", metavar="NAME", help="Run only this variant; repeatable.")
]
NodesOption = Annotated[
    int | None, Option("--nodes", metavar="N", help="A node count that the workload allows.")
]
NodelistOption = Annotated[
    str | None,
    Option("--nodelist", metavar="NODES", help="Run on these nodes, or on enough of them."),
]
ReservationOption = Annotated[
    str | None, Option("--reservation", metavar="NAME", help="Run in this Slurm reservation.")
]
SbatchOption = Annotated[
    list[str] | None,
    Option("--sbatch-option", metavar="OPTION", help="For sbatch, such as --qos=high; repeatable."),
]
JobidOption = Annotated[
    str | None,
    Option("--jobid", metavar="ID", help="Run in this allocation of yours, and keep it."),
]
LabelOption = Annotated[
    str | None, Option("--label", metavar="TEXT", help="What is judged, such as 'PR 1234'.")
]
UrlOption = Annotated[str | None, Option("--url", metavar="URL", help="A link to what is judged.")]
ToleranceOption = Annotated[
    str | None,
    Option(
        "--tolerance",
        metavar="FRACTION",
        help="A quick run, which accepts this slowdown: 0.05 or 5%.",
    ),
]
StepsOption = Annotated[
    int | None, Option("--steps", metavar="N", min=2, help="A quick run, of N steps a launch.")
]
MaxPairsOption = Annotated[
    int | None,
    Option("--max-pairs", metavar="N", min=1, help="A quick run, of at most N pairs a variant."),
]
TimeOption = Annotated[
    str | None, Option("--time", metavar="LIMIT", help="A quick run, with this time limit.")
]
OfflineOption = Annotated[bool, Option("--offline", help="Fetch nothing from the network.")]
DetachOption = Annotated[
    bool, Option("--detach", help="Submit, print the run's id, and follow it in the background.")
]
ReportOnlyOption = Annotated[bool, Option("--report-only", help="Report a regression, and exit 0.")]
# These two are only written, and an earlier file may be a teammate's.
SummaryOption = Annotated[
    Path | None,
    Option("--summary", metavar="FILE", readable=False, help="Write a Markdown summary."),
]
JunitOption = Annotated[
    Path | None, Option("--junit", metavar="FILE", readable=False, help="Write JUnit XML.")
]
NoNotifyOption = Annotated[bool, Option("--no-notify", help="Send no notification.")]

shared = SimpleNamespace(config=None)  # --config, where it came before the command


def load_site_option(config: Path | None, *, valid: bool = True) -> Site:
    """Load the site's file. Unless `valid`, its findings are left for the caller to report."""
    from gate.config.site import load_site, load_valid_site

    return (load_valid_site if valid else load_site)(config or shared.config)


def parse_option(option: str, kind: str, text: str) -> float:
    """Parse an option's value, in the forms that the same kind has in a file."""
    from gate.config.loader import CONVERTERS

    converter, meaning, example = CONVERTERS[kind]
    try:
        return float(str(converter(text)))
    except ValueError as error:
        cause = f"{option} must be {meaning}, not {text!r}"
        raise input_error("option", cause, f"write it like {example}") from error


def send_notifications(
    message: Summary,
    folders: Sequence[RunFolder],
    summary: Path | None,
    junit: Path | None,
    site: Site | None,
    mute: bool,
) -> tuple[str, ...]:
    """Write and send the summary. Return what it says of how its workloads stand."""
    from gate.report.notify import publish
    from gate.report.standing import add_standing
    from gate.store.home import gate_home

    message = add_standing(message, gate_home(), site)
    notifications = site.notifications if site and not mute else ()
    # Warnings are printed last, as the log's disk may be full.
    print_warnings(list(publish(message, folders, summary, junit, notifications)))
    return message.standing
