import logging

import pytest

from gate.core.tracing import log
from tests.support import images


@pytest.fixture(scope="session")
def tree(tmp_path_factory):
    return images.make_tree(tmp_path_factory.mktemp("image") / "tree")


@pytest.fixture(scope="session", params=["podman", "apptainer", "docker"])
def site(request, tmp_path_factory):
    with images.runtime_site(request.param, tmp_path_factory.mktemp(request.param)) as site:
        yield site


@pytest.fixture(scope="session")
def image(site, tree):
    return images.install_image(site, tree)


@pytest.fixture
def long_calls(caplog, monkeypatch):
    """Returns the pulls, builds, saves and loads so far, as the log shows them."""
    monkeypatch.setattr(log, "handlers", [caplog.handler])
    monkeypatch.setattr(log, "propagate", False)
    caplog.set_level(logging.INFO, log.name)
    return lambda: [
        text
        for text in caplog.messages
        if text.endswith("-> starting") and {"pull", "build", "save", "load"} & set(text.split())
    ]
