"""The names of images, by Docker's rules."""

from __future__ import annotations

import re
from dataclasses import dataclass

from gate.core.plan import NodeSite

DOCKER_HUB = "docker.io"
IMAGE_FILES = (".sif", ".sqsh")

_REFERENCE = (
    r"(?P<name>(?:(?P<host>localhost|[\w-]+(?:\.[\w-]+)+|[\w.-]+:\d+)/)?"
    r"(?P<path>[a-z0-9]+(?:(?:[._/]|__|-+)[a-z0-9]+)*))"
    r"(?::(?P<tag>[\w*][\w.*-]{0,127}))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?"
)


@dataclass(frozen=True)
class Reference:
    name: str  # as written, without tag and digest
    host: str
    path: str
    tag: str
    digest: str | None

    @property
    def local(self) -> bool:
        """Podman's way to name an image that no registry has."""
        return self.host == "localhost"

    def full(self, digest: str | None) -> str:
        return f"{self.host}/{self.path}" + (f"@{digest}" if digest else f":{self.tag}")

    def plain_http(self, site: NodeSite) -> bool:
        loopback = re.fullmatch(r"(localhost|127(\.\d+){3})(:\d+)?", self.host)
        return bool(loopback) or self.host in site.insecure_registries


def is_file(reference: str) -> bool:
    return reference.endswith(IMAGE_FILES)


def parse(text: str) -> Reference:
    found = re.fullmatch(_REFERENCE, text, re.ASCII)
    if not found:
        raise ValueError(f"{text!r} is not the name of an image")
    host, path = found["host"] or DOCKER_HUB, found["path"]
    if host == DOCKER_HUB and "/" not in path:
        path = f"library/{path}"
    return Reference(found["name"], host, path, found["tag"] or "latest", found["digest"])
