"""A library's URL: what may be recorded of it, where it is fetched, and which token goes there."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from gate.core.plan import Library

_GITHUB_PAGE = re.compile(
    r"https://(?:www\.)?github\.com/([^/]+/[^/]+)/(?:actions/runs|suites)/\d+"
    r"(?:/attempts/\d+)?/artifacts/(\d+)/?(?:[?#].*)?"
)
_SIGNING_WORD = re.compile(r"(?i)sig|token|key|secret|pass|auth|cred|jwt|code")
_LONGEST_PLAIN_VALUE = 15
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Downloads:
    """What one run's downloads share. Each URL is fetched once, since its content may change."""

    tokens: Mapping[str, str] = field(default_factory=dict)  # as in `builds.tokens`
    found: dict[str, tuple[Library, float]] = field(default_factory=dict)  # with when it was built


def is_url(text: str | None) -> bool:
    return bool(text and text.lower().startswith(("http://", "https://")))


def hide_signature(url: str) -> str:
    """Return the URL with a short hash in place of a query that could grant access."""
    address, _, query = url.partition("#")[0].partition("?")
    is_signed = any(
        (value and _SIGNING_WORD.search(name)) or len(value or name) > _LONGEST_PLAIN_VALUE
        for name, value in parse_qsl(query, keep_blank_values=True)
    )
    if is_signed:
        query = f"hidden-{hashlib.sha256(query.encode(errors='replace')).hexdigest()[:6]}"
    return f"{address}?{query}" if query else address


def download_address(url: str) -> str:
    """Return where to ask for a URL. The link on a GitHub run's page works only in a browser."""
    if page := _GITHUB_PAGE.fullmatch(url):
        return f"https://api.github.com/repos/{page[1]}/actions/artifacts/{page[2]}/zip"
    return url


def server_of(url: str) -> tuple[str, str | None, int | None]:
    """Return the scheme, the host and the port. A malformed URL raises ValueError."""
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or _PORTS.get(parts.scheme)


def find_token_name(url: str, tokens: Mapping[str, str]) -> str | None:
    """Return the variable that `builds.tokens` names for a URL. The longest match counts."""
    matches = [place for place in tokens if _covers(place, url)]
    return tokens[max(matches, key=lambda p: len(p.rpartition("//")[2]))] if matches else None


def _covers(place: str, url: str) -> bool:
    """Tell whether a URL lies under a host or a prefix. Plain HTTP must be spelt out."""
    scheme, host, _ = server_of(url)
    if not is_url(place):
        place = f"{scheme if host in _LOOPBACK else 'https'}://{place}"
    prefix, path = (unquote(urlsplit(each).path).rstrip("/").split("/") for each in (place, url))
    is_below = path[: len(prefix)] == prefix and ".." not in path
    return is_below and server_of(place) == server_of(url)
