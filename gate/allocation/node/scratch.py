"""The gate's folders on a node's own disk."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gate.allocation.containers.folders import discard, key
from gate.allocation.wire import LaunchOrder, Order
from gate.model.errors import GateError
from gate.model.nodes import NodeSite

_DAY = 86400
_CACHE_DAYS = 14


def root(site: NodeSite) -> Path:
    return Path(site.scratch) / f"gate-{os.getuid()}"


def job_folder(order: Order) -> Path:
    return root(order.site) / "jobs" / order.job


def task_folder(order: Order, launch: LaunchOrder, rank: int) -> Path:
    return job_folder(order) / f"{launch.name}-{rank}"


def cache_folder(site: NodeSite, image_id: str) -> Path:
    """Compiled kernels and tokenizers. One for each image, whose compilers made them."""
    return root(site) / "caches" / key(image_id)[:16]


def claim(site: NodeSite) -> None:
    root(site).mkdir(mode=0o700, parents=True, exist_ok=True)
    if root(site).lstat().st_uid != os.getuid():
        raise GateError("disk", f"{root(site)} belongs to another user")


def remove_job(order: Order) -> None:
    discard(job_folder(order))


def remove_stale(site: NodeSite, live_jobs: Sequence[str]) -> None:
    """What killed jobs left behind, and the caches of images that are no longer run."""
    for kind, days in (("jobs", 1), ("caches", _CACHE_DAYS)):
        for folder in (root(site) / kind).glob("*"):
            with suppress(FileNotFoundError):
                unused = time.time() - folder.stat().st_mtime > days * _DAY
                if unused and folder.name not in live_jobs:
                    discard(folder)
