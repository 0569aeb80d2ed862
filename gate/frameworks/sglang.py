"""SGLang with prefill and decode on separate nodes, started by MAD's run.sh."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from gate.core.plan import LaunchSettings, NodeSite
from gate.frameworks.base import LaunchConfig, LaunchContext

PROOFS = ("library", "transport", "layout", "work")
AIDS = {
    # Otherwise SGLang refuses nodes whose GPUs differ a little in memory. Both sides share them.
    "SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK": "0",
    # A lost peer ends the launch, instead of holding the nodes.
    "BARRIER_TIMEOUT_SECONDS": "1800",
    "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1",
}


def configure(context: LaunchContext) -> LaunchConfig:
    prefill, decode = (context.env.get(name, "1") for name in ("xP", "yD"))
    command = (*context.workload.command, *context.variant.args)
    are_counts = prefill.isdecimal() and decode.isdecimal()
    if not are_counts or int(prefill) + int(decode) != context.nodes:
        cause = f"xP={prefill} prefill and yD={decode} decode nodes do not make {context.nodes}"
        return LaunchConfig(command, problems=((cause, "change xP, yD or `required_nodes`"),))
    # DP_MODE=1 gives each role one server over all its nodes; otherwise each node has its own.
    one_server = context.env.get("DP_MODE") == "1"
    sizes = {int(n if one_server else 1) * context.gpus_per_node for n in (prefill, decode)}
    return LaunchConfig(
        command,
        env=_fabric_env(context.env),
        layout=f"{prefill}P+{decode}D, TP{'/'.join(map(str, sorted(sizes)))}",
        arguments={"tp_size": str(*sizes)} if len(sizes) == 1 else {},
        lacking=tuple(_find_lacking(context)),
        aid_env=AIDS,
    )


def _fabric_env(env: Mapping[str, str]) -> dict[str, str]:
    """Point the KV transfer at RCCL's ports. The script's default ones are another site's."""
    ports = env.get("NCCL_IB_HCA", "").removeprefix("=")
    excludes = ports.startswith("^")
    devices = "" if excludes else ",".join(port.partition(":")[0] for port in ports.split(","))
    derived = {
        "IB_DEVICES": devices,
        "MORI_RDMA_DEVICES": devices or env.get("IB_DEVICES"),
        "MORI_IB_GID_INDEX": env.get("NCCL_IB_GID_INDEX"),
        "MORI_SOCKET_IFNAME": env.get("NCCL_SOCKET_IFNAME"),
    }
    return {name: value for name, value in derived.items() if value}


def _find_lacking(context: LaunchContext) -> Iterator[tuple[str, str]]:
    """Yield each fact of the fabric for which the script would fall back on its own default."""
    env = _fabric_env(context.env) | context.env
    facts = {
        "ports": env.get("NCCL_IB_HCA") and env.get("IB_DEVICES"),
        "interface": env.get("NCCL_SOCKET_IFNAME"),
        # The script's default is right for the other vendors.
        "gid_index": env.get("NCCL_IB_GID_INDEX") or not context.cluster.fabric.has_amd_nics,
    }
    for key in (key for key, stated in facts.items() if not stated):
        yield (
            f"{context.cluster.name} does not name its fabric's `{key}`, "
            "so SGLang's script would use another site's",
            f"set `{key}` under the cluster's `fabric`; `gate doctor` prints the ports",
        )


def adapt_site(site: NodeSite, env: Mapping[str, str]) -> NodeSite:
    """Keep the image's own rdma-core, and have each node check where its servers would listen."""
    # Only the fabric's `interface` is surely a name. The variable may hold prefixes or exclusions.
    is_used = env.get("NCCL_SOCKET_IFNAME", "").removeprefix("=") == site.interface
    return replace(site, verbs=None, default_route_via=site.interface if is_used else None)


def adapt_launcher(launcher: LaunchSettings) -> LaunchSettings:
    # Nor may the site's `host_mounts` hide the image's rdma-core.
    mounts = tuple(m for m in launcher.container.mounts if "libibverbs" not in m.target)
    return replace(
        launcher,
        # The script polls its servers with `kill -0`, which a zombie answers.
        container=replace(launcher.container, init=True, mounts=mounts),
        shared_folder="/run_logs",
        results="*/benchmark_*_CONCURRENCY.log",
        evidence="*/*_NODE{rank}.log",
    )
