import base64
import json
import os
import socket
import threading
import time
from datetime import UTC, datetime
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from gate.builds.resolve import resolve_build
from gate.builds.series import list_series
from gate.builds.spec import MissingBuild
from gate.containers import references
from gate.containers.logins import find_logins
from gate.core.errors import GateError
from gate.core.plan import NodeSite
from tests.support import images
from tests.support.calls import capture_calls

DIGEST = f"sha256:{'a' * 64}"
TOKEN = "granted-0123"
LOGIN = base64.b64encode(b"user:password").decode()


@pytest.fixture
def pauses(monkeypatch):
    """The seconds for which the registry's client would have slept."""
    slept = []
    clock = SimpleNamespace(sleep=slept.append, time=time.time, monotonic=time.monotonic)
    monkeypatch.setattr("gate.containers.registry.time", clock)
    return slept


@pytest.fixture(autouse=True)
def no_logins(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("APPTAINER_", "ENROOT_", "XDG_", "REGISTRY_")):
            monkeypatch.delenv(name)
    for name in ("HOME", "DOCKER_CONFIG", "XDG_RUNTIME_DIR", "ENROOT_SYSCONF_PATH"):
        monkeypatch.setenv(name, str(tmp_path))


@pytest.fixture
def resolve(tmp_path, pauses):
    def resolve(*specs, runtime="docker", **options):
        given = {"recipe": None, "site": NodeSite(runtime=runtime), "default_image": None}
        return resolve_build(specs, home=tmp_path, base=tmp_path, **given | options)

    return resolve


@pytest.mark.parametrize(
    ("text", "full"),
    [
        ("ubuntu", "docker.io/library/ubuntu:latest"),
        ("rocm/primus:v26.4", "docker.io/rocm/primus:v26.4"),
        ("a.b:5000", "docker.io/library/a.b:5000"),
        ("host:5000/a/b", "host:5000/a/b:latest"),
        (f"example.org/a_b/c--d:1@{DIGEST}", f"example.org/a_b/c--d@{DIGEST}"),
    ],
)
def test_names_follow_dockers_rules(text, full):
    reference = references.parse(text)
    assert reference.full(reference.digest) == full


@pytest.mark.slow
def test_tags_and_dated_patterns_in_a_real_registry(resolve, tmp_path):
    old = images.make_tree(tmp_path / "old", libraries=False)
    new = images.make_tree(tmp_path / "new")
    with images.registry(tmp_path) as host:
        name = f"{host}/rocm/dev"
        for tag in ("v9-mi35x-20260301", "v1-mi30x-20260309", "v1-mi35x-20269999"):
            old_digest = images.push(old, f"{name}:{tag}")
        digest = images.push(new, f"{name}:v1-mi35x-20260302")
        build, unresolved = resolve(f"image:{name}:*-mi35x-YYYYMMDD")
        assert (build.image.reference, unresolved) == (f"{name}:v1-mi35x-20260302", [])
        assert build.pinned == (f"image:{name}@{digest}",)
        assert build.label == build.origin.source == f"image:{name}:v1-mi35x-20260302"
        series = list_series(build.origin.pattern, NodeSite(runtime="docker"), tmp_path)
        assert list(series) == ["v9-mi35x-20260301", build.origin.name]
        assert build.made == datetime(2026, 3, 2, tzinfo=UTC).timestamp()
        assert resolve(*build.pinned)[0].identity == build.identity
        stock, _ = resolve("stock", default_image=f"{name}:v9-mi35x-20260301")
        assert stock.image.digest == old_digest != digest
        absent, unresolved = resolve(f"image:{name}:absent")
        assert absent.image.digest is None
        assert "does not have it, so the first node pins it" in unresolved[0]
        for pattern in (f"{name}:other-YYYYMMDD", f"{host}/other:YYYYMMDD"):
            with pytest.raises(MissingBuild, match="has no tag like"):
                resolve(f"image:{pattern}")


def test_a_registry_that_does_not_answer(resolve):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        name = f"127.0.0.1:{closed.getsockname()[1]}/a"
        with capture_calls() as calls:
            build, unresolved = resolve(f"image:{name}:1")
        assert "/v2/a/manifests/1 -> failed (" in calls[0]
        assert build.image.digest is None
        assert "cannot ask" in unresolved[0]
        assert resolve(f"image:{name}@{DIGEST}")[0].image.digest == DIGEST
        with pytest.raises(GateError, match="cannot ask"):
            resolve(f"image:{name}:YYYYMMDD")
        assert resolve(f"image:{name}:YYYYMMDD", offline=True)[1] == [
            f"the newest tag of {name}:YYYYMMDD"
        ]


class TokenRegistry(BaseHTTPRequestHandler):
    """Grants `public` to anyone and `private` to a login, and lists its tags on two pages."""

    def do_GET(self):
        if self.server.refusals:
            refusal = self.server.refusals.pop(0)
            return self.answer(*refusal) if refusal else None
        authorization = self.headers["Authorization"]
        if self.path.startswith("/token"):
            if authorization == "Basic expired":
                return self.answer(401, {})
            granted = "public" in self.path or authorization == f"Basic {LOGIN}"
            return self.answer(200, {}, {"token": TOKEN if granted else "useless"})
        if authorization != f"Bearer {TOKEN}":
            challenge = f'Bearer realm="http://{self.headers["Host"]}/token",service="test"'
            return self.answer(401, {"WWW-Authenticate": challenge})
        if "/manifests/" in self.path:
            return self.answer(200, {"Docker-Content-Digest": DIGEST})
        if "last=" in self.path:
            return self.answer(200, {}, {"tags": ["d-20260102"]})
        link = f'<{self.path}&last=d-20260101>; rel="next"'
        return self.answer(200, {"Link": link}, {"tags": ["d-20260101"]})

    do_HEAD = do_GET

    def answer(self, status, headers, body=None):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        if body:
            self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def refusals():
    """The registry's first answers, as status and headers. None drops the connection."""
    return []


@pytest.fixture
def host(refusals):
    with HTTPServer(("127.0.0.1", 0), TokenRegistry) as server:
        server.refusals = refusals
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def log_in(folder, host, login=LOGIN, file="config.json"):
    (folder / file).parent.mkdir(parents=True, exist_ok=True)
    (folder / file).write_text(json.dumps({"auths": {host: {"auth": login}}}))


@pytest.mark.parametrize(
    ("refusal", "pause"),
    [
        ((503, {}), 1),
        (None, 1),
        ((429, {"Retry-After": "7"}), 7),
        ((429, {"Retry-After": "21600"}), 60),
        ((503, {"Retry-After": formatdate(time.time() + 86400, usegmt=True)}), 60),
        ((502, {"Retry-After": "soon"}), 1),
    ],
    ids=["busy", "dropped", "seconds", "hours", "date", "nonsense"],
)
def test_a_busy_registry_is_asked_again(resolve, host, refusals, pauses, refusal, pause):
    refusals.append(refusal)
    assert resolve(f"image:{host}/public:d-YYYYMMDD")[0].image.digest == DIGEST
    assert pauses == [pause]


@pytest.mark.parametrize(("status", "slept"), [(503, [1, 4, 15]), (403, [])])
def test_a_registry_that_goes_on_refusing(resolve, host, refusals, pauses, status, slept):
    refusals += [(status, {})] * 9
    with pytest.raises(GateError, match=str(status)) as caught:
        resolve(f"image:{host}/public:d-YYYYMMDD")
    assert (caught.value.kind, pauses) == ("registry", slept)


@pytest.mark.parametrize(
    ("file", "variable"),
    [
        (".apptainer/docker-config.json", None),
        (".config/containers/auth.json", None),
        ("containers/auth.json", None),
        ("elsewhere.json", "REGISTRY_AUTH_FILE"),
        ("elsewhere.json", "APPTAINER_AUTH_FILE"),
    ],
)
def test_any_runtimes_login_is_used(resolve, tmp_path, host, monkeypatch, file, variable):
    (tmp_path / "config.json").write_text("damaged")
    log_in(tmp_path, host, file=file)
    if variable:
        monkeypatch.setenv(variable, str(tmp_path / file))
    assert resolve(f"image:{host}/private:1", runtime="apptainer")[0].image.digest == DIGEST


@pytest.mark.parametrize("folder", [".config/enroot", "moved"])
def test_enroots_login_goes_before_dockers(resolve, tmp_path, host, monkeypatch, folder):
    log_in(tmp_path, host, "expired")
    if folder == "moved":
        (tmp_path / "enroot.conf").write_text("ENROOT_CONFIG_PATH   ${HOME}/moved\n")
    (tmp_path / folder).mkdir(parents=True)
    (tmp_path / folder / ".credentials").write_text(
        "# Ours\nmachine 127.0.0.1 login user password $WORD\n"
        "machine auth.docker.io login user password password\n"
    )
    monkeypatch.setenv("WORD", "password")
    assert resolve(f"image:{host}/private:1", runtime="pyxis")[0].image.digest == DIGEST
    assert [*find_logins("pyxis", references.parse("rocm/primus"))] == [LOGIN]
    assert find_logins("pyxis", references.parse("example.org/a")) == {}


def test_a_refused_login_gives_way_to_the_next_and_then_to_none(resolve, tmp_path, host):
    files = ("config.json", "containers/auth.json", ".apptainer/docker-config.json")
    log_in(tmp_path, host, "expired", files[0])
    log_in(tmp_path, host, "anothers", files[1])
    (unresolved,) = resolve(f"image:{host}/private:1")[1]
    assert f"those in {tmp_path / files[0]}, {tmp_path / files[1]}" in unresolved
    (tmp_path / files[1]).unlink()
    assert resolve(f"image:{host}/public:d-YYYYMMDD")[0].image.digest == DIGEST
    log_in(tmp_path, host, file=files[2])
    assert resolve(f"image:{host}/private:1")[0].image.digest == DIGEST


def test_the_narrowest_login_wins(tmp_path, monkeypatch):
    names = ("example.org", "example.org/team", "https://index.docker.io/v1/")
    logins = {name: {"auth": name} for name in names}
    (tmp_path / "config.json").write_text(json.dumps({"auths": logins}))
    wanted = map(references.parse, ("example.org/teams/a", "example.org/team/a", "ubuntu"))
    assert [[*find_logins("podman", image)] for image in wanted] == [[name] for name in names]
    monkeypatch.setenv("APPTAINER_DOCKER_USERNAME", "user")
    monkeypatch.setenv("APPTAINER_DOCKER_PASSWORD", "password")
    assert [*find_logins("apptainer", references.parse("ubuntu"))] == [LOGIN, names[2]]


def test_tokens_pages_and_dockers_login(resolve, tmp_path, host):
    build, _ = resolve(f"image:{host}/public:d-YYYYMMDD")
    assert (build.image.reference, build.image.digest) == (f"{host}/public:d-20260102", DIGEST)
    assert "401" in resolve(f"image:{host}/private:1")[1][0]
    log_in(tmp_path, host)
    assert resolve(f"image:{host}/private:1")[0].image.digest == DIGEST


def test_each_request_is_logged_without_login_or_token(resolve, tmp_path, host, monkeypatch):
    # Not even the log's own filter is needed for that.
    monkeypatch.setattr("gate.core.tracing.hide_secrets", str)
    log_in(tmp_path, host)
    with capture_calls() as calls:
        resolve(f"image:{host}/private:1")
    assert calls == [
        f"HEAD http://{host}/v2/private/manifests/1 -> HTTP 401",
        f"GET http://{host}/token?service=test&scope=repository%3Aprivate%3Apull -> HTTP 200",
        f"HEAD http://{host}/v2/private/manifests/1 -> HTTP 200",
    ]
    assert not any(LOGIN in call or TOKEN in call for call in calls)


def test_a_login_that_is_no_valid_header_is_not_quoted(resolve, tmp_path, host):
    log_in(tmp_path, host, f"{LOGIN}\n")
    with capture_calls() as calls:
        _, unresolved = resolve(f"image:{host}/private:1")
    assert calls[-1].endswith("-> failed")
    assert "cannot ask" in unresolved[0]
    assert LOGIN not in " ".join(calls + unresolved)


def test_an_image_file(resolve, tmp_path):
    with pytest.raises(MissingBuild):
        resolve("image:a.sqsh", runtime="pyxis")
    (tmp_path / "a.sqsh").touch()
    assert resolve("image:a.sqsh", runtime="pyxis")[0].image.reference == f"{tmp_path}/a.sqsh"
    assert resolve(f"image:a.sqsh@{DIGEST}", runtime="pyxis")[0].image.digest == DIGEST
