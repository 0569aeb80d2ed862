"""Podman, with or without root."""

from __future__ import annotations

from dataclasses import replace

from gate.allocation.containers import docker, engines, store
from gate.allocation.containers.interface import ContainerRun, HeldImage, Option, program
from gate.model.build import Image
from gate.model.nodes import NodeSite


def _command_line(site: NodeSite, run: ContainerRun) -> list[str]:
    # Podman refuses --shm-size beside the host's IPC, and the entry script reaps as --init would.
    # Left alone, it copies the host's proxy variables and allows 2,048 threads.
    options: list[Option] = [("--http-proxy=false",), ("--pids-limit=-1",)]
    # Without root, only the user's own groups open the devices; the image's mean nothing.
    options += [("--group-add", "keep-groups")] if run.container.groups else []
    options += [("--userns", "keep-id")] if run.user.uid else []
    options += [("--security-opt", "label=disable")]
    return engines.command_line(site, run, options)


def _hold(site: NodeSite, image: Image, leader: bool) -> HeldImage:
    return store.hold(store.Store(site, tuple(program(site)), is_podman=True), image, leader)


RUNTIME = replace(docker.RUNTIME, program="podman", command_line=_command_line, hold=_hold)
