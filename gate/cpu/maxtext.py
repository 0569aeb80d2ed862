"""One node of the scaled-down MaxText run. Arguments are MaxText's key=value overrides."""

import os
import sys

from gate.core.errors import InputError
from gate.core.overrides import parse_overrides, stray_words
from gate.cpu.node import run_ranks, share_cores, this_node
from gate.cpu.settings import maxtext_settings


def main(words: list[str]) -> int:
    """Start this node's JAX process, and return the exit status."""
    node = this_node()
    if stray := stray_words(words):
        print(f"error: not of the form key=value: {' '.join(stray)}", file=sys.stderr)
        return 2
    try:
        settings = maxtext_settings(parse_overrides(words))
    except InputError as error:
        print(error, file=sys.stderr)
        return 2
    share_cores()
    for proxy in ("grpc_proxy", "https_proxy", "http_proxy"):  # gRPC uses them even for loopback.
        os.environ.pop(proxy, None)

    from gate.cpu.jax_training import train

    # In a process of its own, a failure ends at once instead of at JAX's shutdown barrier.
    return run_ranks(range(node.index, node.index + 1), lambda rank: train(settings, node, rank))


if __name__ == "__main__":
    os._exit(main(sys.argv[1:]))
