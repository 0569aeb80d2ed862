"""`gate reproduce` and `gate shell`: hand a run to the people who will debug it."""

from __future__ import annotations

from typer import Typer

commands = Typer()
