"""Finds the logins that container runtimes have stored for a registry."""

from __future__ import annotations

import base64
import json
import netrc
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gate.containers.references import DOCKER_HUB, Reference
from gate.core.tracing import log

_HUB_NAMES = (DOCKER_HUB, "index.docker.io", "registry-1.docker.io", "auth.docker.io")


def find_logins(runtime: str | None, image: Reference) -> dict[str, str]:
    """Return each `user:password` in base64, with where it is from. The runtime's own are first."""
    logins: dict[str, str] = {}
    if runtime == "apptainer" and (login := _read_apptainer_variables()):
        logins[login] = "APPTAINER_DOCKER_PASSWORD"
    for owner, file in sorted(_list_files(), key=lambda each: each[0] != runtime):
        try:
            login = _read_netrc(file, image) if owner == "pyxis" else _read_json(file, image)
        except FileNotFoundError:
            continue
        except (OSError, ValueError, AttributeError, netrc.NetrcParseError) as error:
            # The error's own text may quote a password.
            log.info("the logins in %s cannot be read (%s)", file, type(error).__name__)
            continue
        if login:
            logins.setdefault(login, str(file))
    return logins


def _list_files() -> Iterator[tuple[str, Path]]:
    """Yield each runtime with its files, in the order in which it reads them."""
    home = Path.home()
    config = _path_in("XDG_CONFIG_HOME", home / ".config")
    yield "docker", _path_in("DOCKER_CONFIG", home / ".docker") / "config.json"
    session = Path(f"/run/containers/{os.getuid()}/auth.json")
    if folder := os.environ.get("XDG_RUNTIME_DIR"):
        session = Path(folder, "containers/auth.json")
    yield "podman", _path_in("REGISTRY_AUTH_FILE", session)
    yield "podman", config / "containers/auth.json"
    own = _path_in("APPTAINER_CONFIGDIR", home / ".apptainer") / "docker-config.json"
    yield "apptainer", _path_in("APPTAINER_AUTH_FILE", own)
    yield "pyxis", _path_in("ENROOT_CONFIG_PATH", _enroot_folder(config)) / ".credentials"


def _path_in(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default)


def _enroot_folder(config: Path) -> Path:
    """Return the user's folder of enroot's settings, which the site may have moved."""
    with suppress(OSError, ValueError):
        settings = (
            _path_in("ENROOT_SYSCONF_PATH", Path("/etc/enroot")) / "enroot.conf"
        ).read_text()
        found = re.search(r"^ENROOT_CONFIG_PATH[ \t=]+(\S+)", settings, re.MULTILINE)
        if found and "$" not in (folder := os.path.expandvars(found[1])):
            return Path(folder)
    return config / "enroot"


def _read_json(file: Path, image: Reference) -> str | None:
    """Read Docker's format. A login may be for a part of a registry: the narrowest wins."""
    logins = {}
    for name, stored in json.loads(file.read_bytes()).get("auths", {}).items():
        host, _, path = name.rpartition("://")[2].partition("/")
        path = "" if "://" in name else path.strip("/")  # a URL's path is the API's version
        covers = not path or f"{image.path}/".startswith(f"{path}/")
        if host in _host_names(image) and covers and stored.get("auth"):
            logins[path] = str(stored["auth"])
    return logins[max(logins, key=len)] if logins else None


def _read_netrc(file: Path, image: Reference) -> str | None:
    """Read enroot's format, which names a machine without its port."""
    machines = netrc.netrc(str(file)).hosts
    for name in _host_names(image):
        if entry := machines.get(name.partition(":")[0]):
            user, _, password = entry
            # Enroot has a shell expand this. The gate expands variables, and runs nothing.
            if password and password.startswith("$"):
                password = os.path.expandvars(password)
            if password and not password.startswith("$"):
                return _encode(user, password)
    return None


def _read_apptainer_variables() -> str | None:
    user, password = (os.environ.get(f"APPTAINER_DOCKER_{x}") for x in ("USERNAME", "PASSWORD"))
    return _encode(user, password) if user and password else None


def _host_names(image: Reference) -> tuple[str, ...]:
    return _HUB_NAMES if image.host == DOCKER_HUB else (image.host,)


def _encode(user: str, password: str) -> str:
    return base64.b64encode(f"{user}:{password}".encode()).decode()
