"""What is judged."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Optional


@dataclass(frozen=True)
class ImageRecipe:
    """What an image needs beyond its base. Made once for each base, and cached."""

    context: str  # a folder that every node can read
    dockerfile: str  # its path; it takes the base in the build argument `base_argument`
    base_argument: str
    key: str  # changes whenever the context or the Dockerfile does
    arguments: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Image:
    reference: str  # a tag, with any dated pattern resolved, or the path of an image file
    digest: Optional[str] = None  # None where no registry was asked
    recipe: Optional[ImageRecipe] = None


@dataclass(frozen=True)
class Library:
    name: str  # "librccl.so": every file of the image that starts so is replaced
    folder: str  # kept by hash under GATE_HOME, with its kpack files
    file: str  # the library, relative to `folder`
    sha256: str
    version: Optional[str] = None  # "2.30.4"
    commit: Optional[str] = None  # "HEAD:e711c9e"


@dataclass(frozen=True)
class Build:
    specs: tuple[str, ...]  # as given: ("stock",), ("lib:builds/monday", "env:K=V")
    pinned: tuple[str, ...]  # the specs that give exactly this build again
    env: dict[str, str] = field(default_factory=dict)
    image: Optional[Image] = None
    library: Optional[Library] = None
    made: Optional[float] = None  # when the file or the dated tag was made, in epoch seconds

    @property
    def label(self) -> str:
        return " ".join(self.specs)

    @property
    def identity(self) -> str:
        """Equal for builds with the same library, image and variables."""
        parts = [f"env:{name}={value}" for name, value in sorted(self.env.items())]
        if self.image:
            parts.append(f"image:{self.image.digest or self.image.reference}")
        if self.library:
            parts.append(f"lib:{self.library.folder.rsplit('/', 1)[-1]}")
        return " ".join(parts) or "stock"
