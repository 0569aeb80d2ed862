"""Asks a registry for tags and digests. Nodes ask too, where the submit host has no way out."""

from __future__ import annotations

import hashlib
import json
import os
import re
import time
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
from gate.core.tracing import hide_secrets, log_call

SECONDS = 15.0
_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)


def fetch_digest(site: NodeSite, image: Reference) -> str | None:
    """Return an image's digest, or None if the registry answers that it has no such image."""
    url = f"{_repository_url(site, image)}/manifests/{image.digest or image.tag}"
    # Docker Hub counts a GET as a pull, and a HEAD as nothing.
    answer = _ask(image, url, "HEAD")
    if answer and (digest := answer[0]["Docker-Content-Digest"]):
        return str(digest)
    answer = answer and _ask(image, url)
    return f"sha256:{hashlib.sha256(answer[1]).hexdigest()}" if answer else None


def fetch_tags(site: NodeSite, image: Reference) -> list[str]:
    """Return all the tags of the image's repository."""
    tags: list[str] = []
    url = f"{_repository_url(site, image)}/tags/list?n=1000"
    while answer := _ask(image, url):
        tags += _parse_object(answer[1], url).get("tags") or []
        next_page = re.search(r'<([^>]+)>;\s*rel="?next', answer[0].get("Link", ""))
        if not next_page:
            break
        url = urljoin(url, f"?{urlsplit(next_page[1]).query}")
    return tags


def _repository_url(site: NodeSite, image: Reference) -> str:
    host = "registry-1.docker.io" if image.host == DOCKER_HUB else image.host
    return f"{'http' if image.plain_http(site) else 'https'}://{host}/v2/{image.path}"


def _ask(image: Reference, url: str, method: str = "GET") -> tuple[Message, bytes] | None:
    """Send a request, and again with credentials if challenged. Return None for a 404."""
    try:
        try:
            return _send(url, method, None)
        except HTTPError as error:
            if error.code != 401:
                raise
            challenge = error.headers.get("WWW-Authenticate", "")
        return _send(url, method, _authorize(image, challenge))
    except (OSError, HTTPException, ValueError) as error:
        if isinstance(error, HTTPError) and error.code == 404:
            return None
        reason = f"cannot ask {image.host} about {image.path}: {hide_secrets(str(error))}"
        raise GateError(CauseKind.REGISTRY, reason) from error


def _send(url: str, method: str, authorization: str | None) -> tuple[Message, bytes]:
    """Send one request and log it, without its headers."""
    request = Request(url, headers={"Accept": ", ".join((*_MANIFESTS, "*/*"))}, method=method)
    if authorization:
        request.add_unredirected_header("Authorization", authorization)
    began, outcome = time.monotonic(), "failed"
    try:
        with urlopen(request, timeout=SECONDS) as response:
            content, outcome = response.read(), f"HTTP {response.status}"
            return response.headers, content
    except (OSError, HTTPException) as error:  # not ValueError, whose text may quote a header
        outcome = f"HTTP {error.code}" if isinstance(error, HTTPError) else f"failed ({error})"
        raise
    finally:
        log_call(f"{method} {url}", outcome, began)


def _authorize(image: Reference, challenge: str) -> str | None:
    """Answer a challenge: return the stored login, or the bearer token that it earns."""
    login = _read_login(image.host)
    fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
    realm = fields.get("realm", "")
    if not challenge.lower().startswith("bearer") or not realm.startswith("http"):
        return login
    query = {"service": fields.get("service", ""), "scope": f"repository:{image.path}:pull"}
    url = f"{realm}{'&' if '?' in realm else '?'}{urlencode(query)}"
    grant = _parse_object(_send(url, "GET", login)[1], realm)
    return f"Bearer {grant.get('token') or grant.get('access_token')}"


def _read_login(host: str) -> str | None:
    """Return what `docker login` stored for this registry."""
    file = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker") / "config.json"
    if not file.is_file():
        return None
    names = (host, "index.docker.io") if host == DOCKER_HUB else (host,)
    for name, stored in _parse_object(file.read_bytes(), str(file)).get("auths", {}).items():
        if name.rpartition("://")[2].partition("/")[0] in names and stored.get("auth"):
            return f"Basic {stored['auth']}"
    return None


def _parse_object(content: bytes, origin: str) -> dict[str, Any]:
    try:
        return dict(json.loads(content))
    except (ValueError, TypeError) as error:
        raise GateError(CauseKind.REGISTRY, f"{origin} is not a JSON object: {error}") from error
