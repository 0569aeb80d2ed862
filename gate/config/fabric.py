"""A cluster's RDMA network: each vendor's preset, and the variables and files that follow."""

from dataclasses import dataclass, field

from gate.core.plan import HostVerbs


@dataclass(frozen=True)
class FabricPreset:
    """What RCCL and a container need for one vendor's NICs."""

    device_prefixes: tuple[str, ...]  # of the names under /sys/class/infiniband
    driver: str
    gid_index: int
    env: dict[str, str] = field(default_factory=dict)
    family_env: dict[str, dict[str, str]] = field(default_factory=dict)  # over `env`, by framework
    # Whether containers get the host's verbs files, since a provider must match the kernel driver.
    needs_host_verbs: bool = False
    own_libraries: tuple[str, ...] = ()  # the vendor's, which RCCL opens by name


FABRICS = {
    "mellanox": FabricPreset(("mlx5_",), "mlx5", 3, {"NCCL_NET": "IB"}),
    # No NCCL_NET: RCCL takes its own transport for these NICs only where that is unset.
    "amd": FabricPreset(
        ("ionic_", "rdma"),
        "ionic",
        1,
        {"RCCL_AINIC_ROCE": "1"},
        needs_host_verbs=True,
        own_libraries=("libionic.so.1",),
    ),
    "broadcom": FabricPreset(
        ("bnxt_re",),
        "bnxt_re",
        3,
        {"NCCL_NET": "IB", "NCCL_IB_QPS_PER_CONNECTION": "4"},
        family_env={
            "sglang": {
                "NCCL_GDR_FLUSH_DISABLE": "1",
                "NCCL_IB_ROCE_VERSION_NUM": "2",
                "NCCL_IB_QPS_PER_CONNECTION": "1",
                "NCCL_DMABUF_ENABLE": "0",
                "NCCL_IB_USE_INLINE": "0",
                "NCCL_IB_MERGE_NICS": "0",
                "NCCL_IB_SPLIT_DATA_ON_QPS": "0",
                "NCCL_IB_ADAPTIVE_ROUTING": "0",
            }
        },
        needs_host_verbs=True,
    ),
}


@dataclass(frozen=True)
class Fabric:
    """A cluster's RDMA network: a vendor's preset, and what the site changes in it."""

    preset: str = "auto"  # there is one, and RCCL finds its ports
    ports: tuple[str, ...] = ()
    interface: str | None = None
    gid_index: int | None = None
    host_mounts: tuple[str, ...] | None = None

    @property
    def has_amd_nics(self) -> bool:
        """Whether the preset says so or, under `auto`, the ports' names do."""
        named = any(port.startswith(FABRICS["amd"].device_prefixes) for port in self.ports)
        return self.preset == "amd" or (self.preset == "auto" and named)

    @property
    def host_verbs(self) -> HostVerbs | None:
        """The verbs files that each node looks for, unless the site names its own."""
        preset = FABRICS.get(self.preset)
        if not preset or not preset.needs_host_verbs or self.host_mounts is not None:
            return None
        return HostVerbs(preset.driver, preset.own_libraries)

    def env_for(self, family: str | None) -> dict[str, str]:
        """Return the variables that point a framework's RCCL and Gloo at this network."""
        env: dict[str, str] = {}
        if self.interface:
            env |= {"NCCL_SOCKET_IFNAME": self.interface, "GLOO_SOCKET_IFNAME": self.interface}
        if self.preset != "none":
            env["NCCL_IB_DISABLE"] = "0"
        if preset := FABRICS.get(self.preset):
            env |= {"RDMAV_DRIVERS": preset.driver, "IBV_DRIVERS": preset.driver}
            env |= preset.env | preset.family_env.get(family or "", {})
            env["NCCL_IB_GID_INDEX"] = str(preset.gid_index)
        if self.gid_index is not None:
            env["NCCL_IB_GID_INDEX"] = str(self.gid_index)
        if self.ports:
            env["NCCL_IB_HCA"] = ",".join(self.ports)
        return env
