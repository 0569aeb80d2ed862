"""`gate doctor` on the real local Slurm."""

import shlex
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.local_cluster import running_conf

pytestmark = pytest.mark.slurm


def by_name(done, status):
    return {check["name"]: check for check in done.json["checks"] if check["status"] == status}


def assert_nothing_is_left(space):
    assert space.home.run_ids() == []
    assert not list(space.home.path.glob("doctor-*"))
    assert not list(space.home.path.glob("scratch/*/*"))
    assert running_conf(space.home.path) is None


def test_the_local_cluster_is_fit_without_a_runtime_and_says_what_was_skipped(space):
    done = space.gate("doctor", "--cluster", "local")
    assert done.status == 0, done.text
    lines = {" ".join(line.split()[:2]) for line in done.stdout.splitlines()}
    assert lines >= {"ok slurm", "ok job", "ok python", "ok home", "ok disk", "ok name"}
    assert lines >= {"skipped gpus", "skipped fabric", "skipped runtime"}
    assert "n1, n2: " in done.stdout
    assert_nothing_is_left(space)


@pytest.mark.parametrize("runtime", ["podman", "apptainer"], indirect=True)
def test_a_real_runtime_passes_every_trial(lab):
    lab.configure(waivers={"fabric": "nor RDMA", "mpi": "nor, perhaps, PMIx"})
    done = lab.space.gate("doctor", "--image", lab.image, "--json")
    assert (done.status, done.json["ok"]) == (0, True), done.text
    for node in ("n1", "n2"):
        passed = {
            c["name"] for c in done.json["checks"] if (c["node"], c["status"]) == (node, "ok")
        }
        assert passed >= {"runtime", "image", "container", "options", "shared", "copy", "kill"}
        assert passed >= {"memory", "store", "sharing"}
    assert "this machine has none" in by_name(done, "waived")["gpus"]["message"]
    assert_nothing_is_left(lab.space)


@pytest.mark.parametrize(("option", "check"), [("--privileged", "options"), ("--ipc", "container")])
def test_the_option_that_the_runtime_refuses_is_named(lab, option, check):
    podman = shlex.join(lab.runtime.runtime_command)
    wrapper = lab.space.write(
        "podman.sh",
        f'case " $* " in *" {option} "*) echo "denied by policy" >&2; exit 125 ;; esac\n'
        f'exec {podman} "$@"\n',
    )
    lab.configure(
        runtime_command=["sh", str(wrapper)],
        refused_options=[each for each in lab.refused if each != option],
        fabric={"preset": "none"},
    )
    done = lab.space.gate("doctor", "--image", lab.image, "--nodes", 1, "--json")
    options = by_name(done, "failed")[check]
    assert (done.status, options["node"]) == (3, "n1")
    assert "denied by policy" in options["message"]
    assert f'"{option}"' in options["fix"]
    assert options["fix"].count('"') == 2


def test_all_that_the_nodes_lack_is_reported_at_once(space):
    space.site(
        {
            "gpu": "MI355X",
            "fabric": {"preset": "broadcom", "ports": ["bnxt_re0:1"]},
            "mounts": ["/no/data:/data"],
            "models": "/no/models",
            "min_free_disk": "900T",
            "runtime_command": ["false"],
            "mpi": "absent",
            "checks": {"sound": ["true"], "unsound": ["false"]},
        }
    )
    done = space.gate("doctor", "--json")
    failed = by_name(done, "failed")
    assert done.status == 3
    assert set(failed) == {
        "gpus",
        "fabric",
        "mounts",
        "models",
        "disk",
        "runtime",
        "mpi",
        "unsound",
    }
    assert all(check["fix"] for check in failed.values())
    assert "bnxt_re0:1 is missing; RDMA ports here" in failed["fabric"]["message"]
    assert "sound" in by_name(done, "ok")


@pytest.mark.parametrize(
    ("settings", "name", "words"),
    [
        ({"partitions": ["big"]}, "partitions", "Slurm has gpu"),
        ({"constraint": "mi400"}, "job", "feature"),
        ({"python": "/no/python3"}, "python", "/no/python3"),
    ],
)
def test_what_keeps_the_job_from_running_is_named(space, settings, name, words):
    space.site(settings)
    done = space.gate("doctor", "--json")
    assert done.status == 3
    assert words in by_name(done, "failed")[name]["message"]
    assert_nothing_is_left(space)


def test_a_slurm_that_cannot_be_reached_is_a_failure(space):
    done = space.gate("doctor", "--cluster", "mi355x", "--json")
    assert (done.status, list(by_name(done, "failed"))) == (3, ["slurm"])
    assert "nodes" in by_name(done, "skipped")


def test_a_wrong_file_is_wrong_input(space):
    space.site({"partition": "gpu"})
    done = space.gate("doctor")
    assert (done.status, "partitions" in done.stderr) == (2, True)


def test_a_server_that_only_the_jobs_proxy_reaches_is_named_with_the_fix(space):
    class Proxy(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        near, far = (f"http://127.0.0.1:{s.getsockname()[1]}" for s in (proxy.socket, closed))
        space.site({"env": {"PIP_INDEX_URL": far, "HF_ENDPOINT": near}})
        done = space.gate("doctor", "--json", "--nodes=1", http_proxy=near, no_proxy="")
        proxy.shutdown()
    assert by_name(done, "ok")["huggingface"]["message"] == f"{near} answers"
    assert "http_proxy" in by_name(done, "failed")["pypi"]["fix"].partition("pass_env")[2]
