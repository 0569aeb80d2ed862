"""Facts about GPUs and NICs."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Gpu:
    architecture: str
    peak_tflops: dict[str, float]  # dense, by precision: the vendors' figures


GPUS = {
    "MI355X": Gpu("gfx950", {"BF16": 2516.6, "FP8": 5033.2}),
    "MI350X": Gpu("gfx950", {}),
    "MI325X": Gpu("gfx942", {"BF16": 1307.4, "FP8": 2614.9}),
    "MI300X": Gpu("gfx942", {"BF16": 1307.4, "FP8": 2614.9}),
    "H100": Gpu("sm90", {"BF16": 989.4, "FP8": 1978.9}),
}


@dataclass(frozen=True)
class FabricPreset:
    device_prefixes: tuple[str, ...]  # of the names under /sys/class/infiniband
    driver: str
    gid_index: int
    env: dict[str, str] = field(default_factory=dict)
    # The verbs provider must match the host's kernel driver.
    host_mounts: tuple[str, ...] = ()


FABRICS = {
    "mellanox": FabricPreset(("mlx5_",), "mlx5", 3),
    "amd": FabricPreset(
        ("ionic_", "rdma"),
        "ionic",
        1,
        {"RCCL_AINIC_ROCE": "1"},
        (
            "/etc/libibverbs.d",
            "/usr/lib/x86_64-linux-gnu/libibverbs",
            "/usr/lib/x86_64-linux-gnu/libionic.so.1",
        ),
    ),
    "broadcom": FabricPreset(
        ("bnxt_re",),
        "bnxt_re",
        3,
        {
            "NCCL_GDR_FLUSH_DISABLE": "1",
            "NCCL_IB_ROCE_VERSION_NUM": "2",
            "NCCL_IB_QPS_PER_CONNECTION": "1",
            "NCCL_DMABUF_ENABLE": "0",
            "NCCL_IB_USE_INLINE": "0",
            "NCCL_IB_MERGE_NICS": "0",
            "NCCL_IB_SPLIT_DATA_ON_QPS": "0",
            "NCCL_IB_ADAPTIVE_ROUTING": "0",
        },
        ("/etc/libibverbs.d",),
    ),
}
