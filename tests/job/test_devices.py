"""GPUs and RDMA ports, on a made-up sysfs tree."""

import pytest

from gate.core.errors import GateError
from gate.job.preflight import check_default_route, check_gpus, check_ports, port_states


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def gpus(root, *used):
    write(root, {f"drm/renderD{128 + n}/device/mem_info_vram_used": b for n, b in enumerate(used)})
    # A GPU's card entry, and the render nodes of its unused partitions, are no further GPUs.
    write(root, {"drm/card1/device/mem_info_vram_used": 0, "drm/renderD200/device/uevent": ""})


def test_idle_gpus_pass_and_a_missing_one_fails(tmp_path):
    gpus(tmp_path, 300 << 20, 300 << 20)
    check_gpus("amd", 2, tmp_path, timeout=0)
    with pytest.raises(GateError, match="it has 2 GPUs, not 3"):
        check_gpus("amd", 3, tmp_path, timeout=0)


def test_a_gpu_in_use_fails(tmp_path):
    gpus(tmp_path, 0, 200 << 30)
    with pytest.raises(GateError, match=r"1 GPUs are in use \(200 GiB"):
        check_gpus("amd", 2, tmp_path, timeout=0)


def test_ports_are_named_as_rccl_names_them(tmp_path):
    states = {"bnxt_re0/ports/1": "4: ACTIVE", "bnxt_re1/ports/1": "1: DOWN"}
    write(tmp_path, {f"infiniband/{port}/state": state for port, state in states.items()})
    assert port_states(tmp_path) == {"bnxt_re0:1": "ACTIVE", "bnxt_re1:1": "DOWN"}
    check_ports(["bnxt_re0:1", "bnxt_re0"], tmp_path)
    with pytest.raises(GateError, match="bnxt_re1:1 is DOWN, mlx5_0:1 is missing"):
        check_ports(["bnxt_re0:1", "bnxt_re1:1", "mlx5_0:1"], tmp_path)


@pytest.mark.parametrize(
    ("kind", "mode"), [("compute", "CPX"), ("compute", "DPX"), ("memory", "NPS2")]
)
def test_a_partitioned_gpu_fails_although_the_count_is_right(tmp_path, kind, mode):
    gpus(tmp_path, 0, 0)
    whole = {"current_compute_partition": "SPX", "current_memory_partition": "NPS1"}
    write(tmp_path / "drm/renderD128/device", whole)
    check_gpus("amd", 2, tmp_path, timeout=0)
    write(tmp_path / "drm/renderD129/device", whole | {f"current_{kind}_partition": mode})
    with pytest.raises(GateError, match=f"1 GPUs are split by the {kind} partition mode {mode}"):
        check_gpus("amd", 2, tmp_path, timeout=0)


def test_the_default_route_must_have_the_interfaces_address(tmp_path, monkeypatch):
    addresses = {"eno0": "10.0.0.1", "fenic0": "10.1.0.1"}
    monkeypatch.setattr("gate.job.preflight._interface_address", addresses.get)
    table = [
        "Iface Destination Gateway Flags RefCnt Use Metric Mask",
        "eno0 0000000A 0 1 0 0 0 00FFFFFF",
    ]
    write(tmp_path, {"route": "\n".join(table)})
    with pytest.raises(GateError, match="no default route"):
        check_default_route("fenic0", tmp_path / "route")
    table += ["eno0 00000000 0 3 0 0 100 00000000", "fenic0 00000000 0 3 0 0 20 00000000"]
    write(tmp_path, {"route": "\n".join(table)})
    check_default_route("fenic0", tmp_path / "route")
    with pytest.raises(GateError, match=r"listen on 10\.1\.0\.1 .* called at 10\.0\.0\.1 \(eno0\)"):
        check_default_route("eno0", tmp_path / "route")
