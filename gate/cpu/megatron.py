"""One node of the scaled-down Megatron run. Arguments are Primus overrides."""

import gc
import os
import socket
import sys
from functools import partial

from gate.core.errors import InputError
from gate.core.overrides import parse_overrides, stray_words
from gate.cpu.node import run_ranks, share_cores, this_node
from gate.cpu.settings import ignored_keys, megatron_settings


def main(words: list[str]) -> int:
    """Start this node's ranks, and return the exit status."""
    node, overrides = this_node(), parse_overrides(words)
    try:
        settings = megatron_settings(overrides, node.world_size)
    except InputError as error:
        print(error, file=sys.stderr)
        return 2
    if ignored := ignored_keys(overrides) + stray_words(words):
        print(f"[WARN] These have no effect on the CPU trainer: {' '.join(ignored)}", flush=True)
    # Left to itself, the store would listen on every address, and only once torch has loaded.
    address = (node.master_address, node.master_port)
    listener = socket.create_server(address) if node.index == 0 else None
    share_cores()

    # The ranks share one import of torch, whose many objects the collector need never visit.
    gc.disable()
    from gate.cpu.torch_training import train

    gc.freeze()
    gc.enable()
    return run_ranks(node.ranks, partial(train, settings, node, listener))


if __name__ == "__main__":
    os._exit(main(sys.argv[1:]))  # Unloading torch would only add to the launch's time.
