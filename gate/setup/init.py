"""`gate init`: writes a commented gate.yaml from what Slurm reports and this host shows."""

import math
import os
import re
import shutil
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import yaml

from gate.config.fabric import FABRICS
from gate.config.site import GPUS
from gate.containers.launch import RUNTIMES
from gate.core.enums import CauseKind
from gate.core.errors import GateError, input_error
from gate.core.files import write_bytes
from gate.core.plan import SlurmAccess
from gate.job.preflight import port_states
from gate.slurm.client import connect
from gate.slurm.commands import Hidden
from gate.slurm.types import Account, Node, Partition
from gate.store.home import Home


@dataclass(frozen=True)
class Setting:
    """One key of the cluster, with the reason that is written above it."""

    key: str
    value: object  # None: the key is only suggested, in a comment
    reason: str
    guess: bool = False


T = TypeVar("T")

_SHIPPED, _LOCAL = "mi355x", "local"
_USUAL_GPU = "MI355X"
_USUAL_PLACES = ("/etc/slurm", "/etc/slurm-llnl", "/run/slurm/conf", "/usr/local/etc")
_SUGGESTED = (
    Setting("scratch", None, "On each node's own disk, and seen by the runtime. Unset: /var/tmp."),
    Setting("models", None, "The shared folder of model weights, which serving workloads need."),
    Setting("python", None, "Python 3.9 or newer on the compute nodes. Unset: python3."),
    Setting("sbatch_options", None, "What else the site wants, such as [--mem=1500G]."),
    Setting("pass_env", None, "This shell's variables that launches need: [https_proxy]."),
    Setting("refused_options", None, "What the site's runtime refuses, such as [--privileged]."),
)
_HEAD = "# Written by `gate init`. Look at each GUESS, and then try it all with `gate doctor`."
_FOOT = """
# Where a bare `gate run WORKLOAD` and the schedules find their candidate:
# builds:
#   candidate: lib:/shared/rccl/YYYYMMDD/rccl_lib_gfx950.tar.zst
#   require_new: true   # a schedule that finds no new build ends in an error
#   commits_url: https://github.com/ROCm/rccl/compare/{good}...{bad}   # linked from a red night
"""


@dataclass(frozen=True)
class InitResult:
    file: str
    cluster: str
    settings: dict[str, object]
    guesses: dict[str, str]  # by key, each with its reason


def initialise(file: Path, home: Home, name: str | None, force: bool) -> InitResult:
    """Survey the cluster, and write its settings to `file`."""
    name = _SHIPPED if name is None else name
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", name):
        fix = "use letters, digits, dots, hyphens and underscores"
        raise input_error("cluster", f"`{name}` cannot be a cluster's name", fix)
    if os.path.lexists(file) and not force:
        raise input_error("init", f"{file} exists", "add --force to replace it")
    if file.is_dir() or not file.parent.is_dir():
        raise input_error("init", f"{file} is not a file in an existing folder", "correct --config")
    embedded = Setting("embedded", True, "A private Slurm on this machine, for scaled-down runs.")
    settings = [embedded] if name == _LOCAL else _survey(name, home)
    write_bytes(file.resolve(), site_text(name, settings).encode())
    values = {setting.key: setting.value for setting in settings if setting.value is not None}
    return InitResult(str(file), name, values, {s.key: s.reason for s in settings if s.guess})


def _survey(name: str, home: Home) -> list[Setting]:
    try:
        with connect(locate_slurm(SlurmAccess()), home.path) as slurm:
            nodes, partitions = _unless_hidden(slurm.nodes), _unless_hidden(slurm.partitions)
            reported = slurm_settings(nodes, partitions, slurm.accounts())
    except GateError as error:
        advice = "Run it on a Slurm login node, or use `gate init --cluster local`"
        raise GateError(error.kind, f"{error}. Nothing was written. {advice}") from error
    settings = []
    if name != _SHIPPED:
        settings.append(Setting("extends", _SHIPPED, "The defaults for a cluster with GPUs."))
    if conf := os.environ.get("SLURM_CONF"):
        reason = "From SLURM_CONF, which a scheduled run may lack."
        settings.append(Setting("slurm_conf", str(Path(conf).absolute()), reason))
    return [*settings, *reported, runtime_setting(), fabric_setting(port_states()), *_SUGGESTED]


def _unless_hidden(ask: Callable[[], list[T]]) -> list[T]:
    with suppress(Hidden):
        return ask()
    return []


def site_text(name: str, settings: Sequence[Setting]) -> str:
    """Return the text of a gate.yaml with one cluster."""
    key = _inline_yaml(name)
    lines = [_HEAD, f"default_cluster: {key}", "clusters:", f"  {key}:"]
    for setting in settings:
        reason = f"GUESS: {setting.reason}" if setting.guess else setting.reason
        lines += [f"    # {line}" for line in textwrap.wrap(reason, 92)]
        if setting.value is None:
            lines.append(f"    # {setting.key}:")
        else:
            lines.append(f"    {setting.key}: {_inline_yaml(setting.value)}")
    return "\n".join([*lines, _FOOT])


def _inline_yaml(value: object) -> str:
    """Return a value as one line. Dumped in a list, it gets no end-of-document mark."""
    return yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=math.inf)[1:-2]


def slurm_settings(
    nodes: Sequence[Node], partitions: Sequence[Partition], accounts: Sequence[Account]
) -> Iterator[Setting]:
    """Yield the settings that follow from Slurm's nodes, partitions and accounts."""
    if not nodes:
        yield from _guess_hidden_nodes(partitions)
        yield from _account_settings(accounts)
        return
    gpu, chosen = _choose_gpu(nodes)
    yield gpu
    yield from _gres_settings(chosen)
    holding = [p for p in partitions if any(p.name in node.partitions for node in chosen)]
    serving = [p for p in holding if p.up] or holding
    if chosen:
        yield Setting("partitions", [p.name for p in serving], "Those that hold these GPU nodes.")
        names = {partition.name for partition in serving}
        yield from _exclude_others(chosen, [n for n in nodes if names & set(n.partitions)])
    else:
        every = ", ".join(partition.name for partition in partitions) or "none"
        default = [partition.name for partition in partitions if partition.default]
        reason = f"No node shows a GPU, so this is Slurm's default. It has: {every}."
        yield Setting("partitions", default or None, reason, guess=True)
    yield from _account_settings(accounts)


def _guess_hidden_nodes(partitions: Sequence[Partition]) -> Iterator[Setting]:
    hidden = "The site hides its nodes (PrivateData)"
    yield Setting("gpu", _USUAL_GPU, f"{hidden}. Known GPUs: {', '.join(GPUS)}.", guess=True)
    yield Setting("gres", True, f"{hidden}. Set false if Slurm refuses --gres=gpu.", guess=True)
    yield Setting("gpus_per_node", 8, f"{hidden}.", guess=True)
    known = ", ".join(partition.name for partition in partitions)
    where = f"Slurm has: {known}" if known else "The site's own guide names them"
    reason = f"{hidden}, so name those with the GPUs. {where}. Unset: Slurm's default."
    yield Setting("partitions", None, reason, guess=True)


def _gpu_model(node: Node) -> str | None:
    words = " ".join((node.gpu_type or "", *node.features)).upper()
    # Sites write both mi355x and mi355.
    known = (gpu for gpu in GPUS if re.search(rf"(?<![A-Z]){gpu.rstrip('X')}X?(?![0-9A])", words))
    return next(known, node.gpu_type)


def _choose_gpu(nodes: Sequence[Node]) -> tuple[Setting, list[Node]]:
    """Choose the GPU model to run on, and return its setting and its nodes."""
    with_gpus = [node for node in nodes if node.gpus] or list(filter(_gpu_model, nodes))
    models = Counter(map(_gpu_model, with_gpus))
    model = max(models, key=lambda m: (m == _USUAL_GPU, m in GPUS, models[m]), default=None)
    chosen = [node for node in with_gpus if _gpu_model(node) == model]
    if model is None:
        reason = f"Slurm names no GPU model. Known ones: {', '.join(GPUS)}."
        return Setting("gpu", _USUAL_GPU, reason, guess=True), chosen
    reason = f"Slurm reports it on {len(chosen)} nodes."
    if others := [other or "unnamed" for other in models if other != model]:
        reason += f" Other nodes have: {', '.join(others)}."
    if model not in GPUS:
        reason += " The gate does not know it: add `architecture`, such as gfx950."
    return Setting("gpu", model, reason, guess=bool(others) or model not in GPUS), chosen


def _gres_settings(nodes: Sequence[Node]) -> Iterator[Setting]:
    counts = Counter(node.gpus for node in nodes if node.gpus)
    if not counts:
        yield Setting("gres", False, "Slurm has no GPU GRES, so jobs ask for whole nodes only.")
        yield Setting("gpus_per_node", 8, "Without GRES, Slurm does not count GPUs.", guess=True)
        return
    yield Setting("gres", True, "Slurm has the GPUs as GRES.")
    reason = f"The nodes have {' or '.join(map(str, sorted(counts)))}."
    yield Setting("gpus_per_node", counts.most_common(1)[0][0], reason, guess=len(counts) > 1)


def _exclude_others(chosen: Sequence[Node], reachable: Sequence[Node]) -> Iterator[Setting]:
    """Keep jobs off the partitions' other nodes, where asking for GPUs does not do that."""
    by_gres = any(node.gpus for node in chosen)
    others = [node for node in reachable if node not in chosen and (node.gpus or not by_gres)]
    common = set.intersection(*(set(node.features) for node in chosen))
    distinctive = sorted(common.difference(*(node.features for node in others)))
    if others and distinctive:
        reason = "It tells these nodes from the partitions' others."
        yield Setting("constraint", distinctive[0], reason)
    elif others:
        reason = "These share the partitions and have other GPUs or none; no feature tells them."
        yield Setting("exclude", [node.name for node in others], reason)
    elif features := sorted({feature for node in chosen for feature in node.features}):
        yield Setting("constraint", None, f"The nodes' features: {', '.join(features)}.")


def _account_settings(accounts: Sequence[Account]) -> Iterator[Setting]:
    if not accounts:
        yield Setting("account", None, "Slurm lists no account of yours, and so no QOS.")
        return
    names, allowed = [account.name for account in accounts], accounts[0].qos
    yield Setting("account", names[0], f"Yours: {', '.join(names)}.", guess=len(names) > 1)
    if len(allowed) == 1:
        yield Setting("qos", allowed[0], f"The only one of {names[0]}.")
    elif allowed:
        reason = f"Unset, Slurm takes its default. {names[0]} may use: {', '.join(allowed)}."
        yield Setting("qos", None, reason, guess=True)


def runtime_setting() -> Setting:
    """Choose a container runtime among those that this host has."""
    found = [name for name, runtime in RUNTIMES.items() if shutil.which(runtime.program)]
    if not found:
        reason = f"This host has none of {', '.join(RUNTIMES)}; the compute nodes may."
        return Setting("runtime", "docker", reason, guess=True)
    reason = f"This host has {', '.join(found)}."
    return Setting("runtime", found[0], reason, guess=len(found) > 1)


def fabric_setting(port_states: Mapping[str, str]) -> Setting:
    """Choose the fabric preset with the most active ports on this host."""
    active = [port for port, state in port_states.items() if state == "ACTIVE"]
    active.sort(key=_natural_order)
    by_preset = {
        name: [port for port in active if port.startswith(preset.device_prefixes)]
        for name, preset in FABRICS.items()
    }
    preset = max(by_preset, key=lambda name: len(by_preset[name]))
    later = "`gate doctor` prints the compute nodes' ports."
    if not by_preset[preset]:
        reason = f"This host has no active RDMA port of {', '.join(FABRICS)}. {later}"
        reason += " Set `preset`, `ports` and `interface`, or `preset: none` for no fabric."
        return Setting("fabric", {"preset": "auto"}, reason, guess=True)
    reason = f"This host's active ports. {later} Add `interface`, for sockets."
    return Setting("fabric", {"preset": preset, "ports": by_preset[preset]}, reason, guess=True)


def _natural_order(port: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(4), port)


def locate_slurm(access: SlurmAccess) -> SlurmAccess:
    """Return `access` with Slurm's configuration found: without one, a client would ask DNS."""
    if access.local or access.conf or any(map(os.environ.get, ("SLURM_CONF", "SLURM_CONF_SERVER"))):
        return access
    client = shutil.which("sinfo")
    if not client:
        raise GateError(CauseKind.CLUSTER, "this host has no Slurm: sinfo is not on PATH")
    places = [*map(Path, _USUAL_PLACES), Path(client).resolve().parents[1] / "etc"]
    found = [place / "slurm.conf" for place in places if (place / "slurm.conf").is_file()]
    if not found:
        where = ", ".join(map(str, dict.fromkeys(places)))
        unset = "SLURM_CONF and SLURM_CONF_SERVER are not set"
        reason = f"this host has no Slurm: {unset}, and {where} lack slurm.conf"
        raise GateError(CauseKind.CLUSTER, reason)
    return replace(access, conf=str(found[0]))
