import pytest

from tests.support import images


@pytest.fixture(scope="session")
def tree(tmp_path_factory):
    return images.make_tree(tmp_path_factory.mktemp("image") / "tree")


@pytest.fixture(scope="session", params=["docker", "podman", "apptainer"])
def site(request, tmp_path_factory):
    with images.runtime_site(request.param, tmp_path_factory.mktemp(request.param)) as site:
        yield site


@pytest.fixture(scope="session")
def image(site, tree):
    return images.install_image(site, tree)
