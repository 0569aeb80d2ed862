"""The programs that nodes need for staging, which their own systems may lack."""

from __future__ import annotations

from importlib import metadata
from pathlib import Path

from gate.model.errors import GateError
from gate.model.storage import write_bytes


def install_tools(folder: Path) -> None:
    """Puts the static patchelf of the PyPI package into a folder that every node sees."""
    try:
        files = metadata.files("patchelf") or []
        content = next(file for file in files if file.name == "patchelf").read_binary()
    except (metadata.PackageNotFoundError, StopIteration, OSError) as error:
        raise GateError("library", "patchelf is missing: install the gate again") from error
    folder.mkdir(parents=True, exist_ok=True)
    target = folder / "patchelf"
    if not target.is_file() or target.read_bytes() != content:
        write_bytes(target, content)
    target.chmod(0o755)
