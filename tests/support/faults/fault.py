"""A fault, and what must hold after any of them."""

import json
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from tests.support.faults.scene import Scene

STATUSES = {"pass": 0, "regression": 1, "error": 3, "inconclusive": 4}
_SETTLE_SECONDS = 90  # a step whose end the controller missed reports it again after a minute


@dataclass(frozen=True)
class Fault:
    inject: Callable  # breaks a scene, and returns the outcome of the last command
    verdict: str
    kind: str | None
    shows: str  # words that the result's cause or warnings must have
    quick: bool

    @property
    def name(self):
        return self.inject.__name__

    @property
    def row(self):
        kind = f"`{self.kind}`" if self.kind else "-"
        shows = f'"{self.shows}"' if self.shows else "-"
        cells = (self.inject.__doc__, f"`{self.verdict}`", STATUSES[self.verdict], kind, shows)
        return "| " + " | ".join(map(str, cells)) + " |"


def fault(verdict, kind=None, shows="", quick=False):
    return lambda inject: Fault(inject, verdict, kind, shows, quick)


def rehearse(fault, folder):
    with closing(Scene(folder)) as scene:
        done = fault.inject(scene)
        assert done.stdout, f"no result was printed: {done.stderr}"
        result = done.json
        cause = result["cause"] or {}
        said = "\n".join([cause.get("message", ""), *cause.get("lines", ())])
        said = "\n".join([said, *result.get("warnings", ())])
        found = (result["verdict"], done.status, cause.get("kind"))
        assert found == (fault.verdict, STATUSES[fault.verdict], fault.kind), f"{found}: {said}"
        assert fault.shows in said, f"the result says only: {said}"
        scene.repairs.close()
        left = _left_running(scene)
        assert not left, f"left running: {left}"
        # By now nothing can overwrite the record any more.
        if scene.has_room:
            record = json.loads(scene.home.folder(result["run"]).result_file.read_text())
            assert (record["verdict"], record["cause"]) == (fault.verdict, result["cause"]), record


def _left_running(scene):
    """The cluster's keeper stays for as long as any job does, so this covers jobs too."""
    deadline = time.monotonic() + _SETTLE_SECONDS
    while (left := scene.processes()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return [" ".join(line) for line in left.values()]
