"""Finds this node's RDMA libraries for its containers, and reads what a container makes of them.

An image's own provider often does not match the host's kernel driver. RCCL then finds no port.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.plan import HostVerbs, Mount

IMAGE_LIBRARIES = "/usr/lib/x86_64-linux-gnu"  # ROCm's images are Ubuntu's
_HOST_FOLDERS = ("usr/lib/x86_64-linux-gnu", "usr/lib64")  # Debian's, and Red Hat's
# A vendor's installer puts its provider here, and sets the distribution's aside.
_VENDOR_FOLDERS = ("usr/local/lib", "usr/local/lib64", "usr/local/lib/x86_64-linux-gnu")
_VERBS, _PROVIDERS, _DRIVER_LIST = "libibverbs.so.1", "libibverbs", "etc/libibverbs.d"


def add_host_verbs(mounts: Sequence[Mount], verbs: HostVerbs | None) -> tuple[Mount, ...]:
    """Add this node's verbs files to a container's mounts. The site's own mount of a path wins."""
    taken = {mount.target for mount in mounts}
    return (*mounts, *(mount for mount in find_verbs_mounts(verbs) if mount.target not in taken))


def find_verbs_mounts(verbs: HostVerbs | None, root: Path = Path("/")) -> list[Mount]:
    """Return the mounts that give a container this node's verbs library and its provider."""
    if verbs is None:
        return []
    folder = next((root / name for name in _HOST_FOLDERS if (root / name / _VERBS).exists()), None)
    if folder is None:
        raise _missing(f"{_VERBS} is in neither /{' nor /'.join(_HOST_FOLDERS)}")
    pattern = f"lib{verbs.driver}-rdmav*.so"
    places = (folder / _PROVIDERS, folder, *(root / name for name in _VENDOR_FOLDERS))
    providers = (file for place in places for file in sorted(place.glob(pattern)))
    provider = next((file for file in providers if file.exists()), None)
    if provider is None:
        raise _missing(f"{folder / _PROVIDERS} has no provider for {verbs.driver}")
    libraries = [folder / name for name in (_VERBS, "libibumad.so.3", *verbs.libraries)]
    # These keep their paths, which are compiled into the host's library.
    unmoved = [folder / _PROVIDERS, root / _DRIVER_LIST]
    if provider.parent != folder / _PROVIDERS:
        libraries.append(provider)
    elif provider.is_symlink():
        target = Path(os.path.normpath(provider.parent / provider.readlink()))
        unmoved += [target] if target.parent != provider.parent else []
    sources = {f"{IMAGE_LIBRARIES}/{file.name}": file for file in libraries}
    sources |= {f"/{path.relative_to(root)}": path for path in unmoved}
    return [Mount(str(path), at, read_only=True) for at, path in sources.items() if path.exists()]


def _missing(what: str) -> GateError:
    message = f"{what}: install it, or name the files under the fabric's `host_mounts`"
    return GateError(CauseKind.NODE_FAILURE, message)


def require_active_ports(devinfo: str, wanted: Sequence[str]) -> list[str]:
    """Return the active ports in `ibv_devinfo`'s output. Raise if none is, or not all `wanted`."""
    active = [
        f"{device.split()[0]}:{port}"
        for device in re.split(r"hca_id:\s*(?=\S)", devinfo)[1:]
        for port in re.findall(r"port:\s*(\d+)\s+state:\s*PORT_ACTIVE\b", device)
    ]
    unseen = [port for port in wanted if (port if ":" in port else f"{port}:1") not in active]
    if active and not unseen:
        return active
    # The library explains a provider that does not fit before it lists any device.
    said = "; ".join(dict.fromkeys(devinfo.partition("hca_id:")[0].strip().splitlines()[:3]))
    what = f"does not find {', '.join(unseen)} active" if unseen else "finds no active port"
    message = f"in the image, ibv_devinfo {what}" + (f": {said}" if said else "")
    raise GateError(CauseKind.NODE_FAILURE, message)
