"""Finds out, on a node, whether its command has started a launcher that needs all the nodes."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress

from gate.core.processes import find_descendants, list_processes

_LAUNCHER = re.compile(r"(.*/)?torchrun|torch\.distributed\.(run|launch)|sglang\.launch_server")


def awaits_all_nodes(env: Mapping[str, str]) -> bool:
    """Tell whether this launch runs a launcher, such as torchrun, whose `--nnodes` is all nodes.

    `env` has the launch's variables. A container may belong to a daemon and not to the agent, so
    a process that names the launch's port counts as the launch's too.
    """
    processes = list_processes()
    own = set(find_descendants([os.getpid()], processes))
    port = f"={env['MASTER_PORT']}", f":{env['MASTER_PORT']}"
    for process in processes:
        with suppress(OSError):  # it has just ended
            words = (process.folder / "cmdline").read_text(errors="replace").split("\0")
            options = {*words, *map("=".join, zip(words, words[1:]))}
            has_port = any(option.endswith(port) for option in options)
            is_launcher = any(map(_LAUNCHER.fullmatch, words))
            if (
                is_launcher
                and f"--nnodes={env['NNODES']}" in options
                and (process.pid in own or has_port)
            ):
                return True
    return False
