"""The command line: it parses, calls and prints. A command imports what it needs as it runs."""

from gate.cli.app import main

__all__ = ["main"]
