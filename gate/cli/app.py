"""The commands, and the exit status of each way in which one can end."""

import errno
import signal
import sys
import traceback
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from gate.cli.options import ConfigOption, shared
from gate.cli.output import Done, print_findings, print_json, print_warnings
from gate.cli.streams import guard_streams
from gate.core.enums import CauseKind
from gate.core.errors import Finding, GateError, InputError, as_gate_error
from gate.core.team import shared_home

_WRONG_INPUT, _NO_VERDICT, _INTERRUPTED = 2, 3, 130
# Each command's module, in the order of the help.
_MODULES = {
    **dict.fromkeys(("init", "doctor"), "setup"),
    **dict.fromkeys(("list", "validate", "knobs", "schema", "plan"), "workloads"),
    **dict.fromkeys(("run", "bisect"), "run"),
    "sweep": "sweep",
    **dict.fromkeys(("attach", "cancel"), "run"),
    "explain": "explain",
    **dict.fromkeys(("reproduce", "shell"), "handover"),
    **dict.fromkeys(("status", "logs", "prune", "rescore"), "records"),
    **dict.fromkeys(("parse", "compare"), "logs"),
    "schedule": "schedule",
    **dict.fromkeys(("history", "import"), "history"),
    "baseline": "baselines",
    **dict.fromkeys(("report", "coverage"), "history"),
}


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return sorted(self.commands, key=list(_MODULES).index)


app = typer.Typer(
    cls=_Commands,
    help="Does this build train slower than the accepted one?",
    epilog="Exit status: 0 pass, 1 regression, 2 wrong input, 3 error, 4 inconclusive.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"gate {version('slurm-gate')}")
        raise Done(0)


@app.callback()
def _before_any_command(
    config: ConfigOption = None,
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
    verbose: Annotated[
        bool, typer.Option("-v", "--verbose", help="Print each Slurm, container and registry call.")
    ] = False,
) -> None:
    shared.config = config
    if shared_home():
        from gate.store.home import gate_home

        gate_home().share_folders()
    if verbose:
        from gate.core.tracing import start_tracing

        start_tracing("submit")


def _add_commands(first_word: str) -> None:
    """Add only the named command's module, since building all takes Typer a tenth of a second."""
    wanted = [_MODULES[first_word]] if first_word in _MODULES else set(_MODULES.values())
    app.registered_groups.clear()  # `main` may be called again in one process
    for name in wanted:
        app.add_typer(import_module(f"gate.cli.{name}").commands)


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with guard_streams() as stdout:
        status = _run_command()
        stdout.flush()
        # A reader that leaves early, as `head` does, wants no message.
        if stdout.failure and stdout.failure.errno != errno.EPIPE:
            print_warnings([f"standard output is not written: {stdout.failure.strerror}"])
    if status is None:
        status = _NO_VERDICT if stdout.failure else 0
    sys.exit(status)


def _run_command() -> int | None:
    """Run the command, and print any error. Return its status, or None if its output is all."""
    try:
        _add_commands("".join(sys.argv[1:2]))
        app(prog_name="gate")
    except Done as done:
        return done.status
    except SystemExit as ending:
        if ending.code == _INTERRUPTED:
            _print_error(CauseKind.CANCELLED, "the command was interrupted")
        # Typer exits while it handles a usage error, which it has printed.
        if usage := getattr(ending.__context__, "format_message", None):
            _print_if_json({"findings": [Finding("option", usage())]})
        if ending.code:  # Typer's 1 must not pass: it only ever means a regression
            return _WRONG_INPUT if ending.code == _WRONG_INPUT else _NO_VERDICT
    except InputError as error:
        print_findings(error.findings)
        _print_if_json({"findings": error.findings})
        return _WRONG_INPUT
    except (GateError, OSError) as error:
        fault = as_gate_error(error)
        print(f"error: {fault}", file=sys.stderr)
        _print_error(fault.kind, str(fault))
        return _NO_VERDICT
    except Exception as error:  # noqa: BLE001  # Python's own status would read as a regression
        traceback.print_exc()
        print("error: this is a fault of the gate itself", file=sys.stderr)
        _print_error(CauseKind.INTERNAL, repr(error))
        return _NO_VERDICT
    return None


def _print_error(kind: str, message: str) -> None:
    _print_if_json({"verdict": "error", "cause": {"kind": kind, "message": message, "node": None}})


def _print_if_json(record: dict[str, object]) -> None:
    if "--json" in sys.argv:
        print_json(record)
