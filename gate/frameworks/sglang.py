"""SGLang with prefill and decode on separate nodes, started by MAD's run.sh."""

from dataclasses import replace

from gate.core.plan import LaunchSettings
from gate.frameworks.base import LaunchConfig, LaunchContext

PROOFS = ("library", "transport", "layout", "work")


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
        env=_fabric_env(context),
        layout=f"{prefill}P+{decode}D, TP{'/'.join(map(str, sorted(sizes)))}",
        arguments={"tp_size": str(*sizes)} if len(sizes) == 1 else {},
    )


def _fabric_env(context: LaunchContext) -> dict[str, str]:
    """Return the fabric's variables, since the script's defaults are one site's Mellanox names."""
    devices = ",".join(port.partition(":")[0] for port in context.cluster.fabric.ports)
    env = {
        "IB_DEVICES": devices,
        "MORI_RDMA_DEVICES": devices,
        "MORI_IB_GID_INDEX": context.env.get("NCCL_IB_GID_INDEX"),
        "MORI_SOCKET_IFNAME": context.env.get("NCCL_SOCKET_IFNAME"),
    }
    return {name: value for name, value in env.items() if value}


def adapt_launcher(launcher: LaunchSettings) -> LaunchSettings:
    # Its image has its own rdma-core, which the host's verbs files must not hide.
    mounts = tuple(m for m in launcher.container.mounts if "libibverbs" not in m.target)
    return replace(
        launcher,
        # The script polls its servers with `kill -0`, which a zombie answers.
        container=replace(launcher.container, init=True, mounts=mounts),
        shared_folder="/run_logs",
        results="*/benchmark_*_CONCURRENCY.log",
        evidence="*/*_NODE{rank}.log",
    )
