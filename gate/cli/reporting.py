"""The commands that take `--summary` and `--junit`."""

from pathlib import Path
from typing import Any

from typer.core import TyperCommand

from gate.cli.output import print_warnings
from gate.report.notify import clear_file


class ReportingCommand(TyperCommand):
    """Clears both files before anything can fail, so that no pipeline posts an earlier verdict."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        lenient = type(ctx)(self, ctx.parent, resilient_parsing=True, ignore_unknown_options=True)
        given, _, _ = self.make_parser(lenient).parse_args(list(args))
        names = () if "help" in given else (given.get("summary"), given.get("junit"))
        for name in filter(None, names):
            if not name.endswith((".yaml", ".yml")):  # as in `--summary $UNSET train.yaml`
                print_warnings(list(clear_file(Path(name))))
        return super().parse_args(ctx, args)
