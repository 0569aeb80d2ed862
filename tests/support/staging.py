"""Builds with images for the in-process gate: the nodes pin an image, and start no container."""

import hashlib
from pathlib import Path

from gate.containers.library_swap import StagedBuild
from tests.support.inprocess import InProcessLauncher


def pretend_to_stage(monkeypatch):
    """An image's digest becomes the hash of its file, or else of its name."""

    def stage(launcher, build, tools):
        file = Path(build.image.reference)
        content = file.read_bytes() if file.is_file() else build.image.reference.encode()
        digest = build.image.digest or f"sha256:{hashlib.sha256(content).hexdigest()}"
        hashes = (build.library.sha256 if build.library else digest,)
        return dict.fromkeys(launcher.nodes, StagedBuild(digest, digest, digest, hashes=hashes))

    monkeypatch.setattr(InProcessLauncher, "stage", stage)
