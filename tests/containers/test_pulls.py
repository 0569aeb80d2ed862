"""A registry that refuses, the pipes to the shared cache, and what that cache keeps."""

import os
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from gate.containers import cache, pipes, retries
from gate.containers.launch import prepare_container, runtime_of
from gate.containers.runtime import ContainerRun
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.plan import Image, NodeSite
from gate.run.prune import prune_runs
from gate.store.home import Home

DAY = 86400


class LimitedRegistry(BaseHTTPRequestHandler):
    def do_GET(self):
        body = b'{"errors": [{"code": "TOOMANYREQUESTS", "message": "come back later"}]}'
        self.send_response(200 if self.path == "/v2/" else 429)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After", "0")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.mark.slow
def test_a_rate_limit_is_the_registrys_fault(site, tmp_path, monkeypatch, long_calls):
    monkeypatch.setattr(retries, "BUSY_PAUSES", (0,))
    with ThreadingHTTPServer(("127.0.0.1", 0), LimitedRegistry) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        image = Image(f"127.0.0.1:{server.server_port}/train:1", f"sha256:{'a' * 64}")
        with pytest.raises(GateError, match="2 tries") as caught:
            runtime_of(replace(site, shared_cache=str(tmp_path))).hold(image, leader=True)
        server.shutdown()
    assert caught.value.kind == CauseKind.REGISTRY
    assert len(long_calls()) == 2


@pytest.mark.parametrize(
    ("said", "kind", "tries"),
    [
        ("toomanyrequests: You have reached your pull rate limit", CauseKind.REGISTRY, 5),
        ("received unexpected HTTP status: 503 Service Unavailable", CauseKind.REGISTRY, 5),
        ("URL https://example.org/v2/a returned error code: 429", CauseKind.REGISTRY, 5),
        ("dial tcp: lookup example.org: no such host", CauseKind.REGISTRY, 3),
        ("write /var/lib/docker/tmp/blob: no space left on device", CauseKind.DISK_FULL, 1),
        ("example.org:503/a:429: manifest unknown", CauseKind.IMAGE, 1),
        ("pull access denied", CauseKind.IMAGE, 1),
    ],
)
def test_a_failed_pull_is_tried_again_only_for_the_registrys_sake(monkeypatch, said, kind, tries):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)

    def pull():
        raise GateError(CauseKind.IMAGE, said)

    with pytest.raises(GateError) as caught:
        retries.pull_patiently(pull)
    assert (caught.value.kind, len(pauses) + 1) == (kind, tries)
    assert pauses == sorted(pauses)


def test_the_runtime_sees_only_a_pipe(tmp_path):
    file = tmp_path / "archive"
    save = ["sh", "-c", "test -p /dev/stdout && head -c 9000000 /dev/zero; echo note >&2"]
    assert pipes.pipe_to_file(save, file, 60, os.environ).stdout == "note\n"
    load = ["sh", "-c", "test -p /dev/stdin && wc -c"]
    assert pipes.pipe_from_file(load, file, 60, os.environ).stdout == "9000000\n"
    done = pipes.pipe_from_file(["sh", "-c", "echo refused; exit 3"], file, 60, os.environ)
    assert (done.returncode, done.stdout) == (3, "refused\n")
    assert pipes.pipe_from_file(["sleep", "600"], file, 0.05, os.environ).returncode < 0


def test_a_full_disk_ends_the_save():
    with pytest.raises(OSError, match="No space left"):
        pipes.pipe_to_file(["cat", "/dev/zero"], Path("/dev/full"), 60, os.environ)


def test_an_image_file_stays_in_the_cache_while_it_is_started(tmp_path):
    # In enroot's place: `import --output FILE ADDRESS` writes the address into the file.
    enroot = ("sh", "-c", 'printf %s "$4" >"$3"', "enroot")
    site = NodeSite(runtime="pyxis", runtime_command=enroot, shared_cache=str(tmp_path))

    def hold(digit):
        image = Image("rocm/primus:1", f"sha256:{digit * 64}")
        return Path(runtime_of(site).hold(image, leader=True).image)

    started, unused = hold("a"), hold("b")
    assert started.read_text() == f"docker://registry-1.docker.io#rocm/primus:sha256:{'a' * 64}"
    for file in (started, unused):
        os.utime(file.parent, (time.time() - 11 * DAY,) * 2)
    prepare_container(site, ContainerRun("a", "job", str(started), (), "/", str(tmp_path / "run")))
    hold("c")
    assert (started.exists(), unused.exists()) == (True, False)


def test_prune_removes_only_images_that_no_job_can_be_using(tmp_path):
    home = Home(tmp_path / "home")
    folder = home.cache / cache.FOLDER
    days = {"pulled-old": 3, "pulled-new": 0.5, "prepared-a": 3, "sha256-b-sif": 9, "survey-c": 9}
    for name, age in days.items():
        (folder / name).mkdir(parents=True)
        (folder / name / "file").write_text("12345")
        os.utime(folder / name, (time.time() - age * DAY,) * 2)
    pruned = prune_runs(home, tmp_path, 7 * DAY, dry_run=True)
    assert (pruned.images, pruned.bytes) == (["pulled-old", "sha256-b-sif"], 10)
    assert len(list(folder.iterdir())) == len(days)
    prune_runs(home, tmp_path, 0)
    assert sorted(entry.name for entry in folder.iterdir()) == ["pulled-new", "survey-c"]
