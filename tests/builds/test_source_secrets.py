"""A checkout is shared with the team, so it must not keep its URL's password."""

import subprocess

from gate.builds.git import fetch_source


def test_a_submodule_keeps_no_password(tmp_path, monkeypatch):
    server = "https://ann:s3cret-word@git.invalid/"
    settings = {f"url.{tmp_path}/.insteadOf": server, "protocol.file.allow": "always"}
    settings |= {"user.name": "a", "user.email": "a@b"}
    monkeypatch.setenv("GIT_CONFIG_COUNT", str(len(settings)))
    for at, (key, value) in enumerate(settings.items()):
        monkeypatch.setenv(f"GIT_CONFIG_KEY_{at}", key)
        monkeypatch.setenv(f"GIT_CONFIG_VALUE_{at}", value)
    script = (
        "git init -q inner && touch inner/file && git -C inner add file && "
        "git -C inner commit -qm one && git init -q outer && cd outer && "
        "git submodule -q add ../inner && git commit -qm one && git tag one"
    )
    subprocess.run(["sh", "-c", script], cwd=tmp_path, check=True, capture_output=True)
    checkout = fetch_source(f"{server}outer", "one", tmp_path / "cache", submodules=True)
    assert (checkout / "inner/file").exists()
    files = (path for path in checkout.rglob("*") if path.is_file())
    assert [file for file in files if b"s3cret-word" in file.read_bytes()] == []
