"""Listing the machine's processes while they come and go."""

import io
import os

from gate.core.processes import list_processes


def test_a_process_that_ends_during_the_listing_is_left_out(monkeypatch):
    ending = os.getppid()

    def failing(call):
        def fail(path, *arguments, **keys):
            if str(path).startswith(f"/proc/{ending}/"):
                raise ProcessLookupError  # as Linux answers for a process that is being reaped
            return call(path, *arguments, **keys)

        return fail

    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", failing(os.stat))
        patch.setattr(io, "open", failing(io.open))
        parents = dict(list_processes())
    assert parents[os.getpid()] == ending
    assert ending not in parents
