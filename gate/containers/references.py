"""Parses the names of images, by Docker's rules."""

from __future__ import annotations

import re
from dataclasses import dataclass

from gate.core.plan import NodeSite

DOCKER_HUB = "docker.io"
IMAGE_FILES = (".sif", ".sqsh")
DIGEST = r"sha256:[0-9a-f]{64}"

_REFERENCE = (
    r"(?P<name>(?:(?P<host>localhost|[\w-]+(?:\.[\w-]+)+|[\w.-]+:\d+)/)?"
    r"(?P<path>[a-z0-9]+(?:(?:[._/]|__|-+)[a-z0-9]+)*))"
    r"(?::(?P<tag>[\w*][\w.*-]{0,127}))?"
    rf"(?:@(?P<digest>{DIGEST}))?"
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
        """Whether no registry has the image, which Podman says with the host `localhost`."""
        return self.host == "localhost"

    @property
    def server(self) -> str:
        """The host that answers for the registry."""
        return "registry-1.docker.io" if self.host == DOCKER_HUB else self.host

    def full(self, digest: str | None) -> str:
        """Return the name with its host, and with this digest or else its tag."""
        return f"{self.host}/{self.path}" + (f"@{digest}" if digest else f":{self.tag}")

    def plain_http(self, site: NodeSite) -> bool:
        loopback = re.fullmatch(r"(localhost|127(\.\d+){3})(:\d+)?", self.host)
        return bool(loopback) or self.host in site.insecure_registries


def is_file(reference: str) -> bool:
    return reference.endswith(IMAGE_FILES)


def parse(text: str) -> Reference:
    """Take an image's name apart, or raise ValueError."""
    found = re.fullmatch(_REFERENCE, text, re.ASCII)
    if not found:
        raise ValueError(f"{text!r} is not the name of an image")
    host, path = found["host"] or DOCKER_HUB, found["path"]
    if host == DOCKER_HUB and "/" not in path:
        path = f"library/{path}"
    return Reference(found["name"], host, path, found["tag"] or "latest", found["digest"])
