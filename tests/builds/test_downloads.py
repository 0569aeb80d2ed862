"""`lib:URL`, and the archives that pipelines deliver."""

import gzip
import hashlib
import io
import zipfile

import pytest
import zstandard

from gate.builds.resolve import resolve_build
from gate.builds.urls import download_address, find_token_name, hide_signature
from gate.config.site import load_site
from gate.containers import registry
from gate.core.errors import InputError
from gate.core.plan import NodeSite
from gate.core.rundir import encode
from gate.plan.select_builds import pin_candidate
from tests.support import images
from tests.support.artifacts import Answer, artifact_server, tarred, zipped

TOKEN, SIGNATURE = "t0ken-of-the-pipeline", "c2lnbmVkIGZvciBhIG1pbnV0ZQ"
LIB = "lib/librccl.so.1.0"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return images.make_library(tmp_path_factory.mktemp("build") / "librccl.so").read_bytes()


@pytest.fixture
def server(space, monkeypatch):
    monkeypatch.setattr(registry, "PAUSES", (0, 0))
    with artifact_server() as server:
        space.site({"runtime": "apptainer"}, builds={"tokens": {server.url: "CI_ACCESS"}})
        # An image's file needs no registry.
        space.workload(image=str(space.write("train.sif", b"image")))
        space.env["CI_ACCESS"] = f"{TOKEN}\n"
        yield server


def plan(space, url, *options, **env):
    return space.gate("-v", "plan", "scripted", "--candidate", f"lib:{url}", *options, **env)


def resolve_file(folder, content):
    (folder / "artifact").write_bytes(content)
    places = {"home": folder / "home", "base": folder, "site": NodeSite(runtime="docker")}
    image = {"default_image": "localhost/train:1", "recipe": None, "offline": True}
    return resolve_build(["lib:artifact"], **places, **image)[0]


PACKINGS = {
    "bare": lambda lib: lib,
    "links as copies": lambda lib: zipped({LIB: lib, "lib/librccl.so": lib}),
    "links as text": lambda lib: zipped({LIB: lib, "lib/librccl.so": "librccl.so.1.0"}),
    "tar": lambda lib: tarred({LIB: lib}),
    "xz": lambda lib: tarred({LIB: lib}, "xz"),
    "zipped gz": lambda lib: zipped({"out/rccl.tgz": tarred({LIB: lib}, "gz")}),
    "zipped zst": lambda lib: zipped({"rccl": zstandard.compress(tarred({LIB: lib}))}),
    "zipped zip": lambda lib: zipped({"rccl.zip": zipped({LIB: lib})}),
    "among others": lambda lib: zipped(
        {"log.gz": gzip.compress(b"built"), "librccl.so.tar": tarred({LIB: lib}), "SUMS": "0"}
    ),
    "beside its copy": lambda lib: zipped(
        {LIB: lib, f"./{LIB}": lib, "all.txz": tarred({LIB: lib}, "xz"), "x.gz": gzip.compress(b"")}
    ),
}


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_build_is_known_by_its_content(tmp_path, library, packing):
    build = resolve_file(tmp_path, PACKINGS[packing](library))
    assert build.library.sha256 == hashlib.sha256(library).hexdigest()


def with_bad_bzip2(library):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_BZIP2) as bundle:
        bundle.writestr(LIB, library)
    return packed.getvalue()[:100] + bytes(100) + packed.getvalue()[200:]


@pytest.mark.parametrize(
    ("pack", "said"),
    [
        (lambda lib: zipped({LIB: lib})[:-30], "cannot unpack"),
        (lambda lib: zipped({"a.tgz": tarred({LIB: lib}, "gz")[:900]}), "cannot unpack"),
        (lambda lib: zipped({f"../{LIB}": lib}), "leads out of the archive"),
        (lambda lib: zipped({"notes.txt": "none"}), "holds no librccl.so"),
        (lambda lib: zipped({"a": tarred({LIB: lib}), "b": tarred({LIB: lib + b"0"})}), "differ"),
        (lambda lib: zipped({f"deps/{LIB}": lib, "pr": tarred({LIB: lib + b"0"}, "gz")}), "differ"),
        (lambda lib: zipped({LIB: lib, f"./{LIB}": lib + b"0"}), "differ"),
        (lambda lib: zipped({LIB: lib, "pr": tarred({LIB: lib}, "bz2")[:200]}), "cannot unpack"),
        (lambda lib: zipped({LIB: lib})[:-6] + b"\xff\xff\xff\x0f\0\0", "cannot unpack"),
        (lambda lib: zipped({LIB: lib, f"{LIB}/{LIB}": lib}), "cannot unpack"),
        (with_bad_bzip2, "cannot unpack"),
        (gzip.compress, "no tarball"),
        (lambda lib: zipped({LIB: lib, f"{LIB}.zst": zstandard.compress(lib)}), "no tarball"),
    ],
)
def test_a_wrong_archive_is_refused(tmp_path, library, pack, said):
    with pytest.raises(InputError, match=said):
        resolve_file(tmp_path, pack(library))


def test_a_zip_keeps_its_kernels_or_is_told_how_to(tmp_path):
    library = images.make_library(tmp_path / "b/lib/librccl.so", kpack="one").read_bytes()
    with pytest.raises(InputError, match="include-hidden-files"):
        resolve_file(tmp_path, zipped({LIB: library}))
    resolve_file(tmp_path, zipped({LIB: library, ".kpack/rccl.kpack": "kernels"}))
    assert [f.read_text() for f in tmp_path.glob("home/libraries/*/.kpack/*")] == ["kernels"]


def test_the_token_stays_with_its_server_and_out_of_all_output(space, server, library):
    with artifact_server() as storage:
        signed = f"{storage.url}/blob?sig={SIGNATURE}"
        server.answers["/old"] = Answer(status=301, headers={"Location": "/artifacts/1/zip"})
        server.answers["/artifacts/1/zip"] = Answer(status=302, headers={"Location": signed})
        storage.answers["/blob"] = Answer(zipped({LIB: library}))
        done = plan(space, f"{server.url}/old?t={SIGNATURE}", "--json")
    assert [sent for _, sent in server.asked] == [f"Bearer {TOKEN}"] * 2
    assert storage.asked == [(f"/blob?sig={SIGNATURE}", None)]
    assert f"lib:sha256:{hashlib.sha256(library).hexdigest()}" in done.stdout
    assert f"GET {storage.url}/blob -> HTTP 200" in done.stderr
    assert TOKEN not in done.text
    assert SIGNATURE not in done.text


@pytest.mark.parametrize(
    ("answer", "status", "said"),
    [
        (Answer(status=401), 2, "check that the token in CI_ACCESS is valid"),
        (Answer(status=403), 2, "is refused (HTTP 403)"),
        (Answer(status=404), 2, "does not exist (HTTP 404)"),
        (Answer(status=410), 2, "has expired"),
        (Answer(b"\n<!DOCTYPE html><title>Sign in</title>"), 2, "gives a web page"),
        (Answer(b""), 2, "is not a whole 64-bit ELF"),
        (Answer(status=403, headers={"X-RateLimit-Remaining": 0}), 3, "answers HTTP 403"),
        (Answer(status=503), 3, "answers HTTP 503"),
        (Answer(b"PK", headers={"Content-Length": 999}), 3, "was cut off"),
        (Answer(status=302, headers={"Location": "/build"}), 3, "redirects more than"),
    ],
)
def test_a_failed_download_says_why(space, server, answer, status, said):
    server.answers["/build"] = answer
    done = space.gate("run", "scripted", "--candidate", f"lib:{server.url}/build?sig={SIGNATURE}")
    assert (done.status, said in " ".join(done.text.split())) == (status, True), done.text
    assert SIGNATURE not in done.text


def test_a_busy_server_is_asked_again_and_each_url_only_once(space, server, library):
    server.answers["/a*"] = [Answer(status=502), Answer(library)]
    url = f"{server.url}/a*?ref=main..pr"
    done = plan(space, url, "--baseline", f"lib:{url}")
    assert (done.status, len(server.asked)) == (0, 2)
    assert f"candidate   lib:{url}" in done.stdout


def test_a_missing_token_is_named(space, server):
    server.answers["/build"] = Answer(status=401)
    assert "export CI_ACCESS" in plan(space, f"{server.url}/build", CI_ACCESS="").stderr
    space.site({"runtime": "apptainer"})
    assert f'tokens: {{"{server.url}": NAME}}' in plan(space, f"{server.url}/build").stderr


def test_a_token_is_refused_where_it_would_be_recorded(space, server):
    login = server.url.replace("//", f"//me:{TOKEN}@")
    refused = [plan(space, url) for url in (f"{login}/build", f"{server.url}/{TOKEN}/build")]
    space.site({"runtime": "apptainer"}, builds={"tokens": {server.url: TOKEN}})
    refused.append(plan(space, f"{server.url}/build"))
    assert [(done.status, TOKEN in done.text) for done in refused] == [(2, False)] * 3


@pytest.mark.parametrize("command", [("run", "scripted", "--candidate"), ("sweep", "scripted")])
def test_a_url_without_its_scheme_shows_no_signature(space, server, command):
    done = space.gate(*command, f"lib:{server.url.removeprefix('http://')}/s?sig={SIGNATURE}")
    assert (done.status, "https://" in done.stderr, SIGNATURE in done.text) == (2, True, False)


@pytest.mark.parametrize("end", ["", "?job=1", "#top", f"?sig={SIGNATURE}"])
def test_a_second_spec_is_no_part_of_a_url(space, server, end):
    done = plan(space, f"{server.url}/build{end} env:A=1")
    assert (done.status, "has a space" in done.stderr, server.asked) == (2, True, [])
    assert SIGNATURE not in done.text


@pytest.mark.parametrize("date", ["01 Jan 99999999999999 00:00:00 GMT", "31 Dec 9999 23:59 -2300"])
def test_an_absurd_date_stops_no_download(space, server, library, date):
    server.answers["/build"] = Answer(library, headers={"Last-Modified": date})
    assert plan(space, f"{server.url}/build").status == 0


def test_offline_asks_nobody(space, server):
    done = plan(space, f"{server.url}/build", "--offline")
    assert (done.status, server.asked) == (0, [])
    assert f"{server.url}/build is not downloaded" in done.stdout


def test_urls_make_no_range(space, server):
    done = space.gate("bisect", "scripted", f"lib:{server.url}/1..lib:{server.url}/5")
    assert (done.status, "list each build's URL" in done.stderr) == (2, True)


def test_a_schedule_pins_a_url_by_its_hash(space, server, library, monkeypatch):
    monkeypatch.setenv("CI_ACCESS", TOKEN)
    dated = {"Last-Modified": "Fri, 18 Dec 2026 00:00:00 GMT"}
    server.answers["/20261218/rccl"] = Answer(library, headers=dated)
    site, spec = load_site(space.root / "gate.yaml"), f"lib:{server.url}/20261218/rccl?sig=s1gned"
    held = pin_candidate(site, space.home, site.cluster(None), (spec,), space.root)
    assert held.pinned == (f"lib:sha256:{hashlib.sha256(library).hexdigest()}",)
    assert (held.origin.name, held.made) == ("20261218", 1797552000)
    assert "s1gned" not in str(encode([held.resolved, held.origin]))


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://CI.example:443/other", "HOST"),
        ("https://ci.example/rccl/1.zip", "PREFIX"),
        ("https://ci.example/rccl-fork/1.zip", "HOST"),
        ("https://ci.example/rccl/../other", None),
        ("http://ci.example/rccl/1.zip", None),
        ("https://ci.example:8443/", None),
        ("https://ci.example.org/", None),
    ],
)
def test_a_token_covers_its_host_or_prefix(url, name):
    tokens = {"https://ci.example/rccl/": "PREFIX", "ci.example": "HOST"}
    assert find_token_name(url, tokens) == name


def test_the_link_on_githubs_page_becomes_the_apis():
    page = "https://github.com/ROCm/rccl/actions/runs/77/artifacts/123"
    api = "https://api.github.com/repos/ROCm/rccl/actions/artifacts/123/zip"
    assert download_address(page) == download_address(api) == api


def test_signed_urls_stay_distinct_and_plain_ones_whole():
    first, second = (hide_signature(f"https://ci.example/get?id={n}&sig=abc") for n in (1, 2))
    assert first != second
    assert hide_signature(first) == first
    assert hide_signature("https://ci.example/get?job=build") == "https://ci.example/get?job=build"
