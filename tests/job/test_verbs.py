"""The host's RDMA libraries, on made-up nodes, and the doctor's trial of them."""

import subprocess
from functools import partial
from importlib.resources import files

import pytest

from gate.config.fabric import Fabric
from gate.core.errors import GateError
from gate.core.plan import Container, Mount, NodeSite
from gate.job import trials, verbs
from gate.job.protocol import Examination
from gate.job.verbs import add_host_verbs, find_verbs_mounts

DEBIAN, RED_HAT = "/usr/lib/x86_64-linux-gnu", "/usr/lib64"
BROADCOM, AMD = Fabric("broadcom").host_verbs, Fabric("amd").host_verbs
PROVIDER = "libbnxt_re-rdmav34.so"


def install(root, folder, *names):
    for name in names:
        (root / folder[1:] / name).parent.mkdir(parents=True, exist_ok=True)
        (root / folder[1:] / name).touch()


def listed_in_bash(wanted, root):
    """What the folder of `gate reproduce` finds, which has no gate to ask."""
    function = (files("gate.run.reproduce") / "task.sh").read_text().partition("list_verbs()")[2]
    script = f'VERBS_DRIVER=$1 VERBS_LIBRARIES=("${{@:2}}"); find() {function}\nfind "$0"'
    command = ["bash", "-c", script, root, wanted.driver, *wanted.libraries]
    lines = subprocess.check_output(command, text=True).splitlines()
    return {tuple(line.split()) for line in lines}


def sources_by_target(wanted, root):
    mounts = find_verbs_mounts(wanted, root)
    assert all(mount.read_only for mount in mounts)
    assert listed_in_bash(wanted, root) == {(mount.source, mount.target) for mount in mounts}
    return {mount.target: mount.source.removeprefix(str(root)) for mount in mounts}


@pytest.mark.parametrize("host", [DEBIAN, RED_HAT])
def test_the_libraries_replace_the_images_and_the_providers_keep_their_path(tmp_path, host):
    install(tmp_path, host, "libibverbs.so.1", "libibumad.so.3", f"libibverbs/{PROVIDER}")
    install(tmp_path, "/etc", "libibverbs.d/bnxt_re.driver")
    assert sources_by_target(BROADCOM, tmp_path) == {
        f"{DEBIAN}/libibverbs.so.1": f"{host}/libibverbs.so.1",
        f"{DEBIAN}/libibumad.so.3": f"{host}/libibumad.so.3",
        f"{host}/libibverbs": f"{host}/libibverbs",
        "/etc/libibverbs.d": "/etc/libibverbs.d",
    }


def test_a_provider_that_is_a_link_brings_its_file(tmp_path):
    install(
        tmp_path, RED_HAT, "libibverbs.so.1", "libionic.so.1", "libionic.so.1.5", "libibverbs/x"
    )
    (tmp_path / "usr/lib64/libibverbs/libionic-rdmav34.so").symlink_to("../libionic.so.1.5")
    found = sources_by_target(AMD, tmp_path)
    assert found[f"{RED_HAT}/libionic.so.1.5"] == f"{RED_HAT}/libionic.so.1.5"
    assert found[f"{DEBIAN}/libionic.so.1"] == f"{RED_HAT}/libionic.so.1"


def test_a_vendors_own_provider_goes_where_the_images_loader_looks(tmp_path):
    install(tmp_path, DEBIAN, "libibverbs.so.1", f"libibverbs/{PROVIDER}.inbox")
    install(tmp_path, "/usr/local/lib", PROVIDER)
    found = sources_by_target(BROADCOM, tmp_path)
    assert found[f"{DEBIAN}/{PROVIDER}"] == f"/usr/local/lib/{PROVIDER}"


def test_a_node_without_the_library_or_its_provider_is_unfit(tmp_path):
    with pytest.raises(GateError, match=r"libibverbs\.so\.1 is in neither .*`host_mounts`"):
        find_verbs_mounts(BROADCOM, tmp_path)
    install(tmp_path, RED_HAT, "libibverbs.so.1", "libibverbs/libmlx5-rdmav34.so")
    with pytest.raises(GateError, match="no provider for bnxt_re"):
        find_verbs_mounts(BROADCOM, tmp_path)


@pytest.fixture
def red_hat_node(tmp_path, monkeypatch):
    install(tmp_path, RED_HAT, "libibverbs.so.1", f"libibverbs/{PROVIDER}")
    monkeypatch.setattr(verbs, "find_verbs_mounts", partial(find_verbs_mounts, root=tmp_path))


@pytest.mark.usefixtures("red_hat_node")
def test_a_sites_own_mount_of_a_path_wins():
    own = Mount("/opt/verbs/libibverbs.so.1", f"{DEBIAN}/libibverbs.so.1")
    first, second = add_host_verbs([own], BROADCOM)
    assert (first, second.target) == (own, f"{RED_HAT}/libibverbs")
    assert Fabric("broadcom", host_mounts=("/opt/verbs",)).host_verbs is None


def device(name, state="PORT_ACTIVE (4)"):
    return f"hca_id:\t{name}\n\tphys_port_cnt:\t1\n\t\tport:\t1\n\t\t\tstate:\t\t\t{state}\n"


@pytest.mark.usefixtures("red_hat_node")
@pytest.mark.parametrize(
    ("printed", "status", "words"),
    [
        (device("bnxt_re0") + device("bnxt_re1"), "ok", "finds bnxt_re0:1, bnxt_re1:1"),
        (device("bnxt_re0") + device("bnxt_re1", "PORT_DOWN (1)"), "failed", "find bnxt_re1 "),
        ("Driver bnxt_re does not support the kernel ABI\n", "failed", "the kernel ABI"),
        (None, "skipped", "no ibv_devinfo"),
    ],
)
def test_the_doctor_runs_ibv_devinfo_with_a_launchs_files(
    tmp_path, monkeypatch, printed, status, words
):
    def run_here(_, script, container):
        assert f"{RED_HAT}/libibverbs" in [mount.target for mount in container.mounts]
        subprocess.run(["/bin/sh", "-c", script], cwd=tmp_path, env={"PATH": tmp_path}, check=True)
        return tmp_path

    if printed:
        program = f'#!/bin/sh\n[ "$RDMAV_DRIVERS" = bnxt_re ] && printf "{printed}"\nexit 255\n'
        (tmp_path / "ibv_devinfo").write_text(program)
        (tmp_path / "ibv_devinfo").chmod(0o755)
    monkeypatch.setattr(trials._Trials, "_run_script", run_here)
    monkeypatch.setattr(trials, "port_states", lambda: {"bnxt_re0:1": "ACTIVE"})
    site = NodeSite(fabric_ports=("bnxt_re0:1", "bnxt_re1"), verbs=BROADCOM)
    exam = Examination("", 8, Container(), "", has_fabric=True, runtime=True)
    check = trials._Trials("job", site, exam, "image", tmp_path, "n1")._check_verbs()
    assert (check.name, check.status) == ("verbs", status)
    assert words in check.message
