"""Tiny real images, libraries named librccl.so, private runtimes, and a registry on loopback.

The image has BusyBox, the C library, two copies of the library, and `train`, which loads
$TRAIN_LIBRARY, prints RCCL's banner, and prints a Megatron line for each of $GATE_STEPS steps.
A step's time is the one that the library states, so no test depends on the machine's load.
"""

import hashlib
import io
import json
import os
import platform
import re
import shutil
import socket
import subprocess
import tarfile
import tempfile
import time
import urllib.request
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from gate.core.plan import NodeSite
from gate.core.processes import wait_until

ROCM_COPY = "/opt/rocm/lib/librccl.so.1.0"
SDK_COPY = "/opt/venv/_rocm_sdk_libraries/lib/librccl.so.1"
STOCK_VERSION, STOCK_COMMIT = "2.27.7", "HEAD:0d2c4fd"

# For a slow test of what happens inside a container, where Docker and Podman do not differ.
without_docker = pytest.mark.parametrize("site", ["podman", "apptainer"], indirect=True)

LIBRARY = r"""
#include <unistd.h>
const char *rccl_version(void) { return VERSION; }
const char *rccl_commit(void) { return COMMIT; }
const char *rccl_variables[] = {
    "NCCL_DEBUG", "NCCL_DEBUG_FILE", "NCCL_DEBUG_SUBSYS", "NCCL_IB_HCA", "NCCL_NET_PLUGIN",
    "NCCL_SOCKET_IFNAME", "NCCL_MIN_NCHANNELS", "RCCL_MSCCL_ENABLE", "NCCL_NET",
    "NCCL_IB_DISABLE"};
double rccl_step(void) { return usleep(STEP_MS * 1000), STEP_MS; }
#ifdef NCCL
const char *nccl_banner = "NCCL version " VERSION "+cuda12.8";
#endif
#ifdef KPACK
__attribute__((section(".rocm_kpack_ref"), used)) const char kpack[] = "../.kpack/rccl.kpack";
#endif
"""

TRAIN = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char *setting(const char *name, const char *otherwise) {
    return getenv(name) ? getenv(name) : otherwise;
}

static FILE *debug_file(const char *host) {
    char path[4096], *end = path;
    for (const char *at = setting("NCCL_DEBUG_FILE", ""); *at; at++) {
        if (at[0] == '%' && at[1] == 'h') end += sprintf(end, "%s", host), at++;
        else if (at[0] == '%' && at[1] == 'p') end += sprintf(end, "%d", getpid()), at++;
        else *end++ = *at;
    }
    *end = 0;
    FILE *file = fopen(path, "w");
    return file ? file : stdout;
}

int main(void) {
    void *library = dlopen(setting("TRAIN_LIBRARY", DEFAULT_LIBRARY), RTLD_NOW);
    if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
    const char *(*version)(void) = dlsym(library, "rccl_version");
    const char *(*commit)(void) = dlsym(library, "rccl_commit");
    double (*step)(void) = dlsym(library, "rccl_step");
    Dl_info loaded;
    dladdr(step, &loaded);
    char host[256];
    gethostname(host, sizeof host);
    FILE *debug = debug_file(host);
    fprintf(debug, "RCCL version : %s-%s\nHostname     : %s\nLibrccl path : %s\n",
            version(), commit(), host, loaded.dli_fname);
    fprintf(debug, "%s:%d:%d [0] NCCL INFO Using network %s\n",
            host, getpid(), getpid(), setting("TRAIN_NETWORK", "IB"));
    fflush(debug);
    int steps = atoi(setting("GATE_STEPS", "3"));
    for (int done = 1; done <= steps; done++) {
        printf(" [2026-01-01 00:00:00] iteration %8d/%8d | consumed samples: %12d |"
               " elapsed time per iteration (ms): %.1f | global batch size:     8 |"
               " lm loss: %.6E | grad norm: 1.000 | number of skipped iterations:   0 |"
               " number of nan iterations:   0 |\n",
               done, steps, 8 * done, step() * atof(setting("TRAIN_SCALE", "1")), 2 + 10.0 / done);
        fflush(stdout);
    }
}
"""


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not on PATH")


def _require_unless_root(granted, what):
    if os.geteuid() != 0 and not granted:
        pytest.skip(f"a user who is not root needs {what} for this")


def _compile(source, target, *options):
    require("cc")
    target.parent.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-o", target, "-x", "c", "-", "-x", "none", *options]
    subprocess.run(command, input=source, text=True, check=True)
    return target


def make_dependency(file):
    """An empty library whose soname is the file's name."""
    return _compile("int unused;", file, "-shared", "-fPIC", f"-Wl,-soname,{file.name}")


def make_library(
    file,
    *,
    step_ms=20,
    version="2.30.4",
    commit="HEAD:e711c9e",
    rpath=None,
    runpath=None,
    needs=(),
    kpack=None,
    soname="librccl.so.1",
):
    """`needs` are files from `make_dependency`; `kpack` is the text of its kernels' file."""
    options = ["-shared", "-fPIC", f"-Wl,-soname,{soname}", f"-DSTEP_MS={step_ms}"]
    options += [f'-DVERSION="{version}"', f'-DCOMMIT="{commit}"', "-Wl,--no-as-needed", *needs]
    for tags, path in (("disable", rpath), ("enable", runpath)):
        if path is not None:
            options += [f"-Wl,--{tags}-new-dtags", f"-Wl,-rpath={path}"]
    if soname.startswith("libnccl"):
        options.append("-DNCCL")
    if kpack is not None:
        options.append("-DKPACK")
        _write(file.parent.parent / ".kpack/rccl.kpack", kpack)
    return _compile(LIBRARY, file, *options)


def _write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def _install(program, root, target):
    """Copies a program into the tree, with the shared libraries that it needs."""
    linked = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
    files = {path: path for path in re.findall(r"(/\S+) \(0x", linked)} | {target: program}
    for name, source in files.items():
        (root / name[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / name[1:])


def make_tree(root, *, step_ms=20, libraries=True, shell=None, programs=()):
    """An image's files. One copy of the library has a RUNPATH, and the other an RPATH."""
    require("busybox")
    _install(shutil.which("busybox"), root, "/bin/busybox")
    for applet in subprocess.check_output(["busybox", "--list"], text=True).split():
        if applet != "busybox":
            (root / "bin" / applet).symlink_to("busybox")
    if shell:
        require(shell)
        (root / "bin/sh").unlink()
        _install(shutil.which(shell), root, "/bin/sh")
    require(*programs)
    for program in programs:
        _install(shutil.which(program), root, f"/bin/{program}")
    train = _compile(TRAIN, root / "tmp/train", f'-DDEFAULT_LIBRARY="{SDK_COPY}"', "-ldl")
    _install(train, root, "/bin/train")
    train.unlink()
    (root / "root").mkdir()
    _write(root / "etc/passwd", "root:x:0:0::/root:/bin/sh\n")
    _write(root / "etc/group", "root:x:0:\nvideo:x:44:\n")
    if libraries:
        stock = {"step_ms": step_ms, "version": STOCK_VERSION, "commit": STOCK_COMMIT}
        for path, kind in ((ROCM_COPY, "runpath"), (SDK_COPY, "rpath")):
            file = root / path[1:]
            smi = make_dependency(file.with_name("libamd_smi.so.26"))
            make_library(file, needs=[smi], kpack="stock", **stock, **{kind: "$ORIGIN"})
            _write(file.parent.parent / ".kpack/blas.kpack", "blas")
        (root / "opt/rocm/lib/librccl.so.1").symlink_to("librccl.so.1.0")
    return root


def _owned_by_root(member):
    member.uid = member.gid = 0
    return member


def make_archive(tree, archive, name="localhost/gate-test:1"):
    """The tree as `docker save` would write it, with an ENTRYPOINT that fails if it is run."""
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as tar:
        tar.add(tree, ".", filter=_owned_by_root)
    layers = [f"sha256:{hashlib.sha256(layer.getvalue()).hexdigest()}"]
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"Env": ["PATH=/bin", "FROM_IMAGE=yes"], "Entrypoint": ["/bin/false"]},
        "history": [{"created": "2026-01-01T00:00:00Z"}],
        "rootfs": {"type": "layers", "diff_ids": layers},
    }
    manifest = [{"Config": "config.json", "RepoTags": name and [name], "Layers": ["layer.tar"]}]
    files = {"layer.tar": layer.getvalue(), "config.json": json.dumps(config).encode()}
    with tarfile.open(archive, "w") as tar:
        for file, content in (files | {"manifest.json": json.dumps(manifest).encode()}).items():
            member = tarfile.TarInfo(file)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return archive


def podman_command(folder):
    """Podman with a store of its own, set up to work inside another container too."""
    require("podman", "runc")
    _require_unless_root(shutil.which("newuidmap"), "newuidmap")
    conf = folder / "containers.conf"
    _write(
        conf,
        '[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]\n'
        '[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "none"\n',
    )
    # Podman refuses a run folder whose name is longer than 50 characters.
    state = Path(tempfile.gettempdir(), f"gate-{hashlib.sha256(bytes(folder)).hexdigest()[:12]}")
    return (
        *("env", f"CONTAINERS_CONF={conf}", shutil.which("podman"), "--storage-driver", "vfs"),
        *("--root", str(folder / "store"), "--runroot", str(state), "--tmpdir", f"{state}/tmp"),
    )


@contextmanager
def docker_engine(folder):
    """Yields the command for a Docker engine of its own, which leaves the host's network alone."""
    require("dockerd", "containerd", "docker", "runc")
    if os.geteuid() != 0:
        pytest.skip("only root can start a Docker engine")
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="gate-") as state, ExitStack() as daemons:
        _write(
            folder / "containerd.toml",
            f'version = 2\nroot = "{folder}/containerd"\nstate = "{state}/containerd"\n'
            'disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n'
            f'[grpc]\naddress = "{state}/c"\n',
        )
        settings = {
            "hosts": [f"unix://{state}/d"],
            "containerd": f"{state}/c",
            "data-root": str(folder / "store"),
            "exec-root": f"{state}/exec",
            "pidfile": f"{state}/pid",
            "bridge": "none",
            **dict.fromkeys(("iptables", "ip6tables", "ip-forward", "ip-masq"), False),
        }
        if "version 20." in subprocess.check_output(["dockerd", "--version"], text=True):
            settings["deprecated-key-path"] = f"{state}/key.json"  # or it is written in /etc
        _write(folder / "daemon.json", json.dumps(settings))
        log = daemons.enter_context((folder / "engine.log").open("w"))
        # The engine leaves this mounted.
        daemons.callback(subprocess.run, ["umount", f"{state}/exec/netns/default"], stderr=log)
        for command, address in (
            (["containerd", "--config", folder / "containerd.toml"], Path(state, "c")),
            (["dockerd", "--config-file", folder / "daemon.json"], Path(state, "d")),
        ):
            daemon = daemons.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            daemons.callback(daemon.terminate)
            wait_until(lambda it=daemon, file=address: file.exists() or it.poll() is not None, 60)
        docker = (shutil.which("docker"), "--host", f"unix://{state}/d")
        if subprocess.run([*docker, "ps"], capture_output=True, timeout=120).returncode:
            said = (folder / "engine.log").read_text().strip().rpartition("\n")[2]
            pytest.skip(f"no Docker engine starts here: {said}")
        yield docker


@contextmanager
def runtime_site(runtime, folder):
    """A site with private folders and a real runtime. Skips where that is absent."""
    (folder / "scratch").mkdir(parents=True)
    paths = {"scratch": str(folder / "scratch"), "shared_cache": str(folder / "cache")}
    if runtime == "apptainer":
        require("apptainer")
        _require_unless_root(os.access("/dev/fuse", os.W_OK), "access to /dev/fuse")
        command = (shutil.which("apptainer"),)
        yield NodeSite(
            runtime=runtime, runtime_command=command, runtime_options=("--no-privs",), **paths
        )
        return
    if runtime == "docker":
        with docker_engine(folder) as command:
            yield NodeSite(runtime=runtime, runtime_command=command, **paths)
        return
    command = podman_command(folder)
    try:
        # One --ulimit of a launch drops all of containers.conf's.
        options = ("--ulimit", "nproc=4096:4096", "--ulimit", "nofile=1024:1024")
        site = NodeSite(runtime=runtime, runtime_command=command, runtime_options=options, **paths)
        # Without root, the host's IPC takes a /dev/mqueue, which a container may lack.
        lacks_ipc = os.geteuid() != 0 and not Path("/dev/mqueue").is_dir()
        yield replace(site, refused_options=("--ipc",) if lacks_ipc else ())
    finally:
        subprocess.run([*command, "rm", "--all", "--force", "--time", "0"], capture_output=True)
        # Rootless Podman keeps a process that holds its user namespace; this ends it.
        subprocess.run([*command, "system", "migrate"], capture_output=True)
        shutil.rmtree(command[command.index("--runroot") + 1], ignore_errors=True)


def install_image(site, tree, name="gate-test"):
    """Gives the tree to the site's runtime. Returns what follows `image:`."""
    reference = f"localhost/{name}:1"
    archive = make_archive(tree, Path(site.scratch).with_name(f"{name}.tar"), reference)
    arguments = ["load", "--input", archive]
    if site.runtime == "apptainer":
        reference = str(archive.with_suffix(".sif"))
        arguments = ["build", "--disable-cache", reference, f"docker-archive:{archive}"]
    subprocess.run([*site.runtime_command, *arguments], check=True, capture_output=True)
    return reference


@contextmanager
def registry(folder):
    """Yields the `host:port` of a real registry."""
    require("docker-registry", "skopeo")
    with socket.create_server(("127.0.0.1", 0)) as free:
        host = f"127.0.0.1:{free.getsockname()[1]}"
    storage = {"filesystem": {"rootdirectory": str(folder / "blobs")}}
    conf = folder / "registry.yml"
    _write(conf, json.dumps({"version": "0.1", "storage": storage, "http": {"addr": host}}))
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["docker-registry", "serve", conf], **quiet) as server:
        try:
            _await(host, server)
            yield host
        finally:
            server.kill()


def _await(host, server):
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        try:
            return urllib.request.urlopen(f"http://{host}/v2/", timeout=5).close()
        except OSError:
            time.sleep(0.05)
    raise RuntimeError("the registry did not start")


def push(tree, reference, *options):
    """Pushes the tree as `host:port/name:tag`, and returns its digest."""
    archive, digest = tree.with_suffix(".tar"), tree.with_suffix(".digest")
    make_archive(tree, archive)
    command = ["skopeo", "--insecure-policy", "copy", "--quiet", "--dest-tls-verify=false"]
    names = [f"docker-archive:{archive}", f"docker://{reference}"]
    subprocess.run([*command, *options, "--digestfile", digest, *names], check=True)
    return digest.read_text()
