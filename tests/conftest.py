import pytest

from tests.support.lab import lab, runtime, source, tree  # noqa: F401
from tests.support.workspace import Workspace


@pytest.fixture
def space(tmp_path):
    workspace = Workspace(tmp_path)
    yield workspace
    workspace.close()
