"""A site whose pipeline delivers a library each day, for the in-process gate."""

import shlex

import pytest

from tests.support import inprocess
from tests.support.images import make_library
from tests.support.staging import pretend_to_stage

COMPARE = "https://git.example.com/rccl/compare/{good}...{bad}"
# The scripted trainer loads no library, so it is told which one the launch has.
_BEHAVE = '[[ $LIBRARY ]] && source "$STATE/$LIBRARY"'


class Pipeline:
    def __init__(self, space):
        self.space = space
        space.write("workloads/stock.sif", "stock")
        self.workload()
        self.site()

    def workload(self, **keys):
        settings = {"image": "stock.sif", "required_nodes": 1, "env": {"AT_START": _BEHAVE}}
        self.space.workload(**settings | keys)

    def site(self, candidate="lib:builds/YYYYMMDD/", legs=({"workload": "scripted"},), **keys):
        builds = {"candidate": candidate, "commits_url": COMPARE}
        schedules = {"mine": {"legs": list(legs)}}
        self.space.site({"runtime": "apptainer"}, builds=builds, schedules=schedules, **keys)

    def deliver(self, day, script="true", folder=None):
        """Add the build of this day of December, whose launches run `script` first."""
        file = self.space.root / "builds" / (folder or f"202612{day:02}") / "librccl.so"
        make_library(file, version=f"2.30.{day}", commit=f"HEAD:c0ffe{day:02}")
        (self.space.state / f"2.30.{day}").write_text(script)

    def night(self, day=None, script="true", folder=None):
        """Deliver a build, if any, run the schedule, and return the first leg's result."""
        if day:
            self.deliver(day, script, folder)
        return self.space.gate("schedule", "run", "mine", "--json").json["legs"][0]

    def paste(self, command):
        return self.space.gate(*shlex.split(command)[1:], "--json")


@pytest.fixture
def pipeline(space, monkeypatch):
    pretend_to_stage(monkeypatch)
    launch = inprocess.InProcessLauncher.launch

    def launch_with_library(launcher, folder, started, *arguments):
        library = launcher.plan.builds[started.build].library
        launcher.env["LIBRARY"] = library.version if library else ""
        return launch(launcher, folder, started, *arguments)

    monkeypatch.setattr(inprocess.InProcessLauncher, "launch", launch_with_library)
    return Pipeline(space)
