"""A registry's tags and digests. Nodes ask too, where the submit host has no way out."""

from __future__ import annotations

import hashlib
import json
import os
import re
from email.message import Message
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode, urljoin, urlsplit
from urllib.request import Request, urlopen

from gate.containers.references import DOCKER_HUB, Reference
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.plan import NodeSite

SECONDS = 15.0
_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)


def digest_of(site: NodeSite, image: Reference) -> str | None:
    """None where the registry answers that it has no such image."""
    url = f"{_repository(site, image)}/manifests/{image.digest or image.tag}"
    # Docker Hub counts a GET as a pull, and a HEAD as nothing.
    answer = _ask(image, url, "HEAD")
    if answer and (digest := answer[0]["Docker-Content-Digest"]):
        return str(digest)
    answer = answer and _ask(image, url)
    return f"sha256:{hashlib.sha256(answer[1]).hexdigest()}" if answer else None


def tags_of(site: NodeSite, image: Reference) -> list[str]:
    tags: list[str] = []
    url = f"{_repository(site, image)}/tags/list?n=1000"
    while answer := _ask(image, url):
        tags += _document(answer[1], url).get("tags") or []
        following = re.search(r'<([^>]+)>;\s*rel="?next', answer[0].get("Link", ""))
        if not following:
            break
        url = urljoin(url, f"?{urlsplit(following[1]).query}")
    return tags


def _repository(site: NodeSite, image: Reference) -> str:
    host = "registry-1.docker.io" if image.host == DOCKER_HUB else image.host
    return f"{'http' if image.plain_http(site) else 'https'}://{host}/v2/{image.path}"


def _ask(image: Reference, url: str, method: str = "GET") -> tuple[Message, bytes] | None:
    try:
        try:
            return _request(url, method, None)
        except HTTPError as error:
            if error.code != 401:
                raise
            challenge = error.headers.get("WWW-Authenticate", "")
        return _request(url, method, _authorization(image, challenge))
    except (OSError, HTTPException, ValueError) as error:
        if isinstance(error, HTTPError) and error.code == 404:
            return None
        reason = f"cannot ask {image.host} about {image.path}: {error}"
        raise GateError(CauseKind.REGISTRY, reason) from error


def _request(url: str, method: str, authorization: str | None) -> tuple[Message, bytes]:
    request = Request(url, headers={"Accept": ", ".join((*_MANIFESTS, "*/*"))}, method=method)
    if authorization:
        request.add_unredirected_header("Authorization", authorization)
    with urlopen(request, timeout=SECONDS) as response:
        return response.headers, response.read()


def _authorization(image: Reference, challenge: str) -> str | None:
    login = _login(image.host)
    fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
    realm = fields.get("realm", "")
    if not challenge.lower().startswith("bearer") or not realm.startswith("http"):
        return login
    query = {"service": fields.get("service", ""), "scope": f"repository:{image.path}:pull"}
    url = f"{realm}{'&' if '?' in realm else '?'}{urlencode(query)}"
    grant = _document(_request(url, "GET", login)[1], realm)
    return f"Bearer {grant.get('token') or grant.get('access_token')}"


def _login(host: str) -> str | None:
    """What `docker login` stored for this registry."""
    file = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker") / "config.json"
    if not file.is_file():
        return None
    names = (host, "index.docker.io") if host == DOCKER_HUB else (host,)
    for name, stored in _document(file.read_bytes(), str(file)).get("auths", {}).items():
        if name.rpartition("://")[2].partition("/")[0] in names and stored.get("auth"):
            return f"Basic {stored['auth']}"
    return None


def _document(content: bytes, origin: str) -> dict[str, Any]:
    try:
        return dict(json.loads(content))
    except (ValueError, TypeError) as error:
        raise GateError(CauseKind.REGISTRY, f"{origin} is not a JSON object: {error}") from error
