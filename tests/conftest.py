import gc
import signal

import pytest

from tests.support.lab import lab, runtime, source, tree  # noqa: F401
from tests.support.nightly import pipeline  # noqa: F401
from tests.support.site_cluster import site_cluster  # noqa: F401
from tests.support.workspace import Workspace


def pytest_configure():
    # In a shell's background job Ctrl-C is ignored, which `gate` would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all the modules and tests again


@pytest.fixture
def space(request, tmp_path):
    """A site's folder and GATE_HOME. Its local cluster is real only with the mark `slurm`."""
    workspace = Workspace(tmp_path, in_process=not request.node.get_closest_marker("slurm"))
    yield workspace
    workspace.close()
