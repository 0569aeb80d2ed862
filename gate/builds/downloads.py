"""Downloads the file that `lib:URL` names. A token goes only to the server that it is for."""

import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http.client import HTTPException, HTTPResponse, IncompleteRead
from pathlib import Path
from string import punctuation
from urllib.error import HTTPError
from urllib.parse import quote, urljoin, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from gate.builds.archives import MOST_BYTES
from gate.builds.patterns import is_pattern
from gate.builds.spec import missing_build, spec_error
from gate.builds.urls import download_address, find_token_name, hide_signature, is_url, server_of
from gate.containers.registry import send_patiently
from gate.core.enums import CauseKind
from gate.core.errors import GateError, InputError, storage_errors
from gate.core.secrets import carries_secret
from gate.core.tracing import declare_secrets, hide_secrets, log_call

_SILENT_SECONDS = 60
_REDIRECTS, _MOST_REDIRECTS = (301, 302, 303, 307, 308), 10
_REFUSED, _ABSENT, _EXPIRED = (401, 403), 404, 410
_WEB_PAGE = re.compile(rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:!doctype html|!--|html|head|body)")


def download(url: str, tokens: Mapping[str, str], file: Path) -> None:
    """Write the URL's content to a file, dated as the server says. `tokens` is `builds.tokens`.

    It raises MissingBuild where the server will not give the file, and GateError where it fails.
    """
    declare_secrets(tokens.values())
    shown, address = hide_signature(url), download_address(url)
    if carries_secret(shown, tuple(tokens.values())):
        raise spec_error("a library's URL has a token in it", "`builds.tokens` sends it instead")
    name = find_token_name(address, tokens) or find_token_name(url, tokens)
    try:
        send_patiently(lambda: _save(_open(address, name, tokens), shown, file))
    except HTTPError as error:
        raise _explain_status(error, shown, _advise_on_token(address, name)) from None
    except (OSError, HTTPException, ValueError) as error:
        is_cut = isinstance(error, (IncompleteRead, ConnectionResetError))
        reason = "the download was cut off" if is_cut else _describe(error)
        raise GateError(CauseKind.SOURCE, f"cannot download {shown}: {reason}") from None
    with file.open("rb") as content:
        if _WEB_PAGE.match(content.read(1024)):
            cause = f"{shown} gives a web page, such as one to log in on, and no build"
            raise missing_build(cause, f"name the file itself; {_advise_on_token(address, name)}")


class _NoRedirects(HTTPRedirectHandler):
    """Leaves redirects to `_open`, since urllib would take the token along to any host."""

    def redirect_request(self, *arguments: object) -> None:
        return None


def _open(url: str, name: str | None, tokens: Mapping[str, str]) -> HTTPResponse:
    """Ask for a URL with the token of this name, and follow its redirects."""
    for _ in range(_MOST_REDIRECTS):
        try:
            return _ask(url, name)
        except HTTPError as error:
            if error.code not in _REDIRECTS or "Location" not in error.headers:
                raise
            target = urljoin(url, error.headers["Location"])
        if not is_url(target):
            raise ValueError("it redirects to something other than HTTP")
        if server_of(target) != server_of(url):
            name = find_token_name(target, tokens)
        url = target
    raise ValueError(f"it redirects more than {_MOST_REDIRECTS} times")


def _ask(url: str, name: str | None) -> HTTPResponse:
    """Send one request and log it, without its headers or its query."""
    request = Request(quote(url, safe=punctuation), headers={"User-Agent": "gate"})
    if token := _read_token(name):
        request.add_header("Authorization", f"Bearer {token}")
    began, outcome = time.monotonic(), "failed"
    try:
        response: HTTPResponse = build_opener(_NoRedirects).open(request, timeout=_SILENT_SECONDS)
        outcome = f"HTTP {response.status}"
    except HTTPError as error:
        outcome = f"HTTP {error.code}"
        error.close()
        raise
    finally:
        log_call(f"GET {url.partition('?')[0]}", outcome, began)
    return response


def _read_token(name: str | None) -> str:
    token = os.environ.get(name or "", "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise spec_error(f"{name} has spaces or odd characters in it", "set it to the token alone")
    return token


def _save(response: HTTPResponse, shown: str, file: Path) -> None:
    with response:
        with file.open("wb") as stream:
            while block := response.read(1 << 20):
                if stream.tell() + (response.length or 0) > MOST_BYTES:
                    cause = f"{shown} is larger than {MOST_BYTES >> 30} GiB"
                    raise spec_error(cause, "pack only the library and its kernels")
                with storage_errors():  # which are not the server's fault
                    stream.write(block)
        if response.length:  # `read` of a given size takes an early end for the end
            raise IncompleteRead(b"", response.length)
    with suppress(ValueError, OverflowError):
        made = parsedate_to_datetime(response.headers.get("Last-Modified", "")).timestamp()
        os.utime(file, (made, made))


def _describe(error: Exception) -> str:
    """Say why a request failed, without the query of a URL that the error quotes."""
    return hide_secrets(re.sub(r"\?\S+", "", str(getattr(error, "reason", error))))


def _explain_status(error: HTTPError, shown: str, advice: str) -> InputError | GateError:
    status = f"HTTP {error.code}"
    if error.code == _EXPIRED:
        return missing_build(f"{shown} has expired ({status})", "build it again")
    if error.code == _ABSENT:
        pattern = ", which cannot be a pattern" if is_pattern(urlsplit(shown).path) else ""
        fix = f"check the address{pattern}; if it is private, {advice}"
        return missing_build(f"{shown} does not exist ({status})", fix)
    # GitHub answers 403 where its rate limit is reached.
    if error.code in _REFUSED and error.headers.get("X-RateLimit-Remaining") != "0":
        expiry = "a signed address may have expired; otherwise " if "?hidden-" in shown else ""
        return missing_build(f"access to {shown} is refused ({status})", expiry + advice)
    return GateError(CauseKind.SOURCE, f"cannot download {shown}: the server answers {status}")


def _advise_on_token(address: str, name: str | None) -> str:
    if name is None:
        parts = urlsplit(address)
        server = f"{parts.scheme}://{parts.netloc}"
        return f'name a token\'s variable in gate.yaml: builds: {{tokens: {{"{server}": NAME}}}}'
    if not _read_token(name):
        return f"export {name}, which is not set"
    return f"check that the token in {name} is valid and may read it"
