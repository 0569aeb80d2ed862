"""The detached process that owns a local cluster, for as long as a client or a job is left."""

import json
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

from gate.core.errors import GateError
from gate.slurm.local.daemons import Daemons, address_notices, bind_address
from gate.slurm.local.places import SOCKET, Anchor
from gate.slurm.types import CouldNotAsk

_TICK_SECONDS = 0.5
# With no client and no job seen running: a silent controller, or a queue that does not move.
_ABANDON_SECONDS = 600.0
_COMPLETING_SECONDS = 5.0


def main(anchor_path: str, mode: str) -> None:
    """Detach, and keep a cluster for the client on standard input. Mode `adopt` starts none."""
    if os.fork():
        os._exit(0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    keep(Anchor(Path(anchor_path)), socket.socket(fileno=0), mode == "start")


def keep(anchor: Anchor, first: socket.socket, start: bool) -> None:
    """Adopt or start a cluster, serve it while it is needed, and stop it."""
    daemons = _adopt_cluster(anchor)
    try:
        address = bind_address()
        if daemons is None and start:
            daemons = Daemons(anchor.new_folder())
            daemons.start(address, anchor.last_job_id() + 1)
        if daemons:
            Keeper(anchor, daemons).serve(first, address_notices(address))
        failure = None
    except (GateError, OSError) as error:
        failure = f"the local cluster did not start: {error}"
    finally:
        if daemons:
            daemons.stop()
    if failure:
        print(failure, flush=True)
        _say(first, {"error": failure})


class Keeper:
    """Counts a running cluster's clients and jobs."""

    def __init__(self, anchor: Anchor, daemons: Daemons) -> None:
        self._anchor = anchor
        self._daemons = daemons
        self._clients: list[socket.socket] = []
        self._last_used = time.monotonic()

    def serve(self, first: socket.socket, notices: list[str]) -> None:
        """Admit clients and watch the controller until the cluster is no longer needed."""
        folder = self._daemons.folder
        greeting = {"conf": str(self._daemons.conf), "notices": notices}
        (folder / "keeper.pid").write_text(f"{os.getpid()}\n")
        (folder / SOCKET).unlink(missing_ok=True)
        listener = socket.create_server(str(folder / SOCKET), family=socket.AF_UNIX)
        self._admit(first, greeting)
        while self._daemons.is_alive("munged") and self._daemons.conf.exists():
            self._daemons.revive_controller()
            ready = select.select([listener, *self._clients], [], [], _TICK_SECONDS)[0]
            if listener in ready:
                self._admit(listener.accept()[0], greeting)
            needed = self._dismiss_clients([client for client in self._clients if client in ready])
            if not needed:
                return

    def _admit(self, client: socket.socket, greeting: object) -> None:
        _say(client, greeting)
        self._clients.append(client)

    def _dismiss_clients(self, leaving: list[socket.socket]) -> bool:
        """Say goodbye to the clients that leave, and return whether a client or a job is left."""
        if self._clients:
            self._last_used = time.monotonic()
        for client in leaving:
            self._clients.remove(client)
            _say(client, "goodbye")
        needed = bool(self._clients) or self._has_work()
        for client in leaving:
            # A detached connection ends with this process, so the client outwaits the clean-up.
            (client.close if needed else client.detach)()
        return needed

    def _has_work(self) -> bool:
        with suppress(CouldNotAsk):
            states = self._poll_live_states()
            if not states:
                return False
            if "RUNNING" in states:
                self._last_used = time.monotonic()
        return time.monotonic() - self._last_used < _ABANDON_SECONDS

    def _poll_live_states(self) -> set[str]:
        """Return the live jobs' states, after a short wait for jobs that are only completing."""
        deadline = time.monotonic() + _COMPLETING_SECONDS
        while True:
            jobs = self._daemons.backend.queue()
            with suppress(OSError):  # A full or deleted home must not end the cluster.
                numbers = (int(job.id) for job in jobs if job.id.isdecimal())
                self._anchor.note_job_id(max(numbers, default=0))
            states = {job.state for job in jobs if job.phase != "ended"}
            if states != {"COMPLETING"} or time.monotonic() > deadline:
                return states
            time.sleep(0.05)


def _adopt_cluster(anchor: Anchor) -> Daemons | None:
    """Return a dead keeper's cluster if it still works, as a job may run there; else clear it."""
    folder = anchor.folder()
    if folder is None:
        return None
    daemons = Daemons(folder)
    if (folder / SOCKET).exists() and daemons.is_alive("munged"):
        return daemons
    daemons.stop()
    return None


def _say(client: socket.socket, message: object) -> None:
    with suppress(OSError):  # It may have been killed.
        client.sendall(json.dumps(message).encode() + b"\n")
