import pytest

from tests.release.stored import RELEASES, Copy


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def copy(request, tmp_path):
    """A release's stored data, for a test that changes it."""
    return Copy(request.param, tmp_path).unpack()


@pytest.fixture(scope="session")
def shared_copies(tmp_path_factory):
    """By release, for the tests that only read."""
    return {each: Copy(each, tmp_path_factory.mktemp(each.name)).unpack() for each in RELEASES}


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def shared(request, shared_copies):
    return shared_copies[request.param]
