"""The devices, mounts and limits of a workload's containers on a cluster."""

from dataclasses import replace

from gate.config.cluster import Cluster
from gate.config.workload import Workload
from gate.model.nodes import Container, Mount

MODELS = "/models"
_DEVICE_FACTS = ("/sys:ro", "/run/udev:ro")  # a site that names its devices names these too


def container_for(workload: Workload, cluster: Cluster) -> Container:
    mounts = [*map(_mount, (*cluster.mounts, *workload.mounts))]
    mounts += [replace(_mount(text), read_only=True) for text in cluster.fabric_mounts]
    if workload.weights:
        mounts.append(Mount(cluster.models or "<models>", MODELS, read_only=True))
    amd = cluster.gpu_vendor == "amd"
    devices = ["/dev/kfd", "/dev/dri"] * amd + ["/dev/infiniband"] * cluster.has_fabric
    container = Container(mounts=tuple(mounts))
    if cluster.gpu_vendor:
        container = replace(
            container,
            capabilities=("SYS_PTRACE", "IPC_LOCK"),
            limits={"memlock": "-1", "nofile": "1048576"},
            shm_size="64G",
            unconfined=True,
        )
    if amd and workload.family:
        # What MAD's own launcher gives its multi-node scripts.
        devices.append("/dev/fuse")
        device_facts = _DEVICE_FACTS if cluster.devices is None else ()
        container = replace(
            container,
            mounts=(*container.mounts, *map(_mount, device_facts)),
            groups=("video", "render"),
            capabilities=(*container.capabilities, "SYS_ADMIN"),
            privileged=True,
        )
    return replace(
        container, devices=tuple(devices) if cluster.devices is None else cluster.devices
    )


def _mount(text: str) -> Mount:
    source, *rest = text.split(":")
    target = next((part for part in rest if part.startswith("/")), source)
    return Mount(source, target, read_only="ro" in rest)
