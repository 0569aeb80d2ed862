"""Asks a registry for tags and digests. Nodes ask too, where the submit host has no way out."""

from __future__ import annotations

import hashlib
import json
import re
import time
from collections.abc import Callable
from email.message import Message
from email.utils import mktime_tz, parsedate_tz
from http.client import HTTPException
from typing import Any, TypeVar
from urllib.error import HTTPError
from urllib.parse import urlencode, urljoin, urlsplit
from urllib.request import Request, urlopen

from gate.containers.logins import find_logins
from gate.containers.references import Reference
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.plan import NodeSite
from gate.core.tracing import hide_secrets, log_call

T = TypeVar("T")

SECONDS = 15.0
PAUSES: tuple[float, ...] = (1, 4, 15)  # between the tries, unless the registry asks for more
_LONGEST_PAUSE = 60
_BUSY = (408, 429, 500, 502, 503, 504)
_REFUSED = (401, 403)  # some token servers answer an expired login with 403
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
    answer = _ask(site, image, url, "HEAD")
    if answer and (digest := answer[0]["Docker-Content-Digest"]):
        return str(digest)
    answer = answer and _ask(site, image, url)
    return f"sha256:{hashlib.sha256(answer[1]).hexdigest()}" if answer else None


def fetch_tags(site: NodeSite, image: Reference) -> list[str]:
    """Return all the tags of the image's repository."""
    tags: list[str] = []
    url = f"{_repository_url(site, image)}/tags/list?n=1000"
    # Nothing can stand in for this answer, as a node's own pull can for a digest.
    while answer := _ask(site, image, url, insist=True):
        tags += _parse_object(answer[1], url).get("tags") or []
        next_page = re.search(r'<([^>]+)>;\s*rel="?next', answer[0].get("Link", ""))
        if not next_page:
            break
        url = urljoin(url, f"?{urlsplit(next_page[1]).query}")
    return tags


def _repository_url(site: NodeSite, image: Reference) -> str:
    return f"{'http' if image.plain_http(site) else 'https'}://{image.server}/v2/{image.path}"


def _ask(
    site: NodeSite, image: Reference, url: str, method: str = "GET", insist: bool = False
) -> tuple[Message, bytes] | None:
    """Send a request, and again while the registry is busy. Return None for a 404.

    With `insist`, also try again where the registry cannot be reached at all.
    """
    try:
        return send_patiently(lambda: _send_with_login(site, image, url, method), insist)
    except (OSError, HTTPException, ValueError) as error:
        if isinstance(error, HTTPError) and error.code == 404:
            return None
        reason = f"cannot ask {image.host} about {image.path}: {hide_secrets(str(error))}"
        raise GateError(CauseKind.REGISTRY, reason) from error


def send_patiently(send: Callable[[], T], insist: bool = False) -> T:
    """Call `send`, and again while the server is busy or breaks off. Raise the last error."""
    pauses = iter(PAUSES)
    while True:
        try:
            return send()
        except (OSError, HTTPException) as error:
            pause = next(pauses, None)
            if pause is None or not _may_pass(error, insist):
                raise
            time.sleep(max(pause, min(_read_retry_after(error), _LONGEST_PAUSE)))


def _may_pass(error: Exception, insist: bool) -> bool:
    """Tell whether another try may fare better."""
    if isinstance(error, HTTPError):
        return error.code in _BUSY
    broke_off = (ConnectionResetError, HTTPException)
    if isinstance(error, broke_off) or isinstance(getattr(error, "reason", None), broke_off):
        return True
    return insist and isinstance(error, OSError)


def _read_retry_after(error: Exception) -> float:
    """Return the seconds for which the registry asks to be left alone: a number, or a date."""
    text = error.headers.get("Retry-After", "").strip() if isinstance(error, HTTPError) else ""
    if text.isdecimal():
        return float(text)
    date = parsedate_tz(text)
    return mktime_tz(date) - time.time() if date else 0


def _send_with_login(
    site: NodeSite, image: Reference, url: str, method: str
) -> tuple[Message, bytes]:
    """Send a request, and if challenged again with each stored login, and then with none."""
    try:
        return _send(url, method, None)
    except HTTPError as error:
        if error.code != 401:
            raise
        challenge = error.headers.get("WWW-Authenticate", "")
    logins = find_logins(site.runtime, image)
    for login in logins:
        try:
            return _send(url, method, _authorize(image, challenge, login))
        except HTTPError as error:
            if error.code not in _REFUSED:
                raise
    try:
        return _send(url, method, _authorize(image, challenge, None))
    except HTTPError as error:
        # A registry may hide a private image behind a 404, which must not pass for its absence.
        if not logins or error.code not in (*_REFUSED, 404):
            raise
        tried = f"refused with no login, and with those in {', '.join(logins.values())}"
        raise HTTPError(url, 401, tried, error.headers, None) from error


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


def _authorize(image: Reference, challenge: str, stored: str | None) -> str | None:
    """Answer a challenge: return the stored login, or the bearer token that it earns."""
    login = f"Basic {stored}" if stored else None
    fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
    realm = fields.get("realm", "")
    if not challenge.lower().startswith("bearer") or not realm.startswith("http"):
        return login
    query = {"service": fields.get("service", ""), "scope": f"repository:{image.path}:pull"}
    url = f"{realm}{'&' if '?' in realm else '?'}{urlencode(query)}"
    grant = _parse_object(_send(url, "GET", login)[1], realm)
    return f"Bearer {grant.get('token') or grant.get('access_token')}"


def _parse_object(content: bytes, origin: str) -> dict[str, Any]:
    try:
        return dict(json.loads(content))
    except (ValueError, TypeError) as error:
        raise GateError(CauseKind.REGISTRY, f"{origin} is not a JSON object: {error}") from error
