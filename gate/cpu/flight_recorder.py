"""Gives gloo the pipe through which PyTorch's flight recorder is asked for a dump."""


def serve_dumps(rank: int) -> None:
    """Start a thread that writes this rank's dump whenever a byte comes through its pipe."""
