import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from gate.builds.git import fetch_source
from gate.core.errors import GateError


def git(folder, *arguments):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.invalid", *arguments]
    return subprocess.check_output(command, cwd=folder, text=True).strip()


def commit(folder, text):
    if not folder.exists():
        folder.mkdir()
        git(folder, "init", "-q")
    (folder / "run.sh").write_text(text)
    git(folder, "add", ".")
    git(folder, "commit", "-qm", text)
    return git(folder, "rev-parse", "HEAD")


def test_a_commit_and_a_tag_are_fetched_once(tmp_path):
    origin, cache = tmp_path / "origin", tmp_path / "cache"
    first = commit(origin, "first")
    commit(origin, "second")
    git(origin, "tag", "v2")
    commit(origin, "third")
    assert fetch_source(str(origin), first, cache, offline=True) is None
    assert not cache.exists()
    checkout = fetch_source(str(origin), first, cache)
    assert (checkout / "run.sh").read_text() == "first"
    assert (fetch_source(str(origin), "v2", cache) / "run.sh").read_text() == "second"
    shutil.rmtree(origin)
    assert fetch_source(str(origin), first, cache) == checkout
    assert fetch_source(str(origin), first, cache, offline=True) == checkout


def test_concurrent_runs_get_one_checkout(tmp_path):
    origin, cache = tmp_path / "origin", tmp_path / "cache"
    pin = commit(origin, "only")
    with ThreadPoolExecutor(4) as pool:
        found = set(pool.map(lambda _: fetch_source(str(origin), pin, cache), range(4)))
    assert found == set(cache.iterdir())
    assert len(found) == 1


def test_submodules_come_when_asked_for(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    commit(tmp_path / "inner", "inner")
    commit(tmp_path / "outer", "outer")
    git(tmp_path / "outer", "submodule", "add", "-q", "../inner")
    url, pin = str(tmp_path / "outer"), commit(tmp_path / "outer", "with inner")
    assert not (fetch_source(url, pin, tmp_path / "cache") / "inner/run.sh").exists()
    assert (fetch_source(url, pin, tmp_path / "cache", submodules=True) / "inner/run.sh").exists()


def test_an_unknown_commit_is_named_and_leaves_nothing(tmp_path):
    commit(tmp_path / "origin", "only")
    with pytest.raises(GateError, match="cannot fetch v9 of") as caught:
        fetch_source(str(tmp_path / "origin"), "v9", tmp_path / "cache")
    assert caught.value.kind == "source"
    assert list((tmp_path / "cache").iterdir()) == []


def test_a_silent_server_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr("gate.builds.git.GIT_SECONDS", 1.0)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"git://127.0.0.1:{server.getsockname()[1]}/silent"
        with pytest.raises(GateError, match=r"cannot fetch v1 of .* no answer in 1 s"):
            fetch_source(url, "v1", tmp_path)
