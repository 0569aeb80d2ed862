"""Works out, for `gate plan`, the mounts with which a node will swap a build's library in.

The node finds the image's copies itself. Here they are known only if an earlier run has surveyed
that image; otherwise the targets are placeholders, which are no full paths and so do not run.
They have no spaces, which enroot would refuse already here.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from gate.builds.patterns import find_newest
from gate.builds.spec import parse_label
from gate.containers.cache import image_cache
from gate.containers.library_swap import KPACK, Survey, survey_file
from gate.core.errors import GateError, InputError
from gate.core.files import hash_file
from gate.core.plan import Build, Image, Library, Mount, NodeSite
from gate.core.rundir import load
from gate.store.home import Home

_RUNS_SEARCHED = 100


def preview_library_mounts(
    build: Build, site: NodeSite, home: Home, bases: Sequence[Path]
) -> tuple[list[Mount], list[str]]:
    """Return the mounts and the lines that explain them. A relative `lib:` starts at a base."""
    library = build.library
    if not library or not build.image:
        return [], []
    file, kernels = _find_sources(build, library, bases)
    if site.runtime == "pyxis" and re.search(r"[\s:\\]", "".join((file, *kernels.values()))):
        # Enroot cannot mount such a path. A run can use it, since it mounts a copy.
        file = f"<copy-of-the-build>/lib/{library.name}"
        kernels = {name: f"<copy-of-the-build>/{KPACK}/{name}" for name in kernels}
    run, survey = next(find_surveys(build.image, library.name, site, home), ("", None))
    if copies := [copy.path for copy in (survey.copies if survey else ())]:
        targets = {copy: posixpath.normpath(f"{copy}/../../{KPACK}") for copy in copies}
        where = f"The mounts of {library.name} cover the copies that {run} found in this image."
    else:
        targets = {f"<each-copy-of-{library.name}>": f"<its-folder>/../{KPACK}"}
        where = (
            f"Repeat the mounts of {library.name} for each path that `find / -xdev -type f -name "
            f"'{library.name}*'` prints in the image. Without them the stock library runs."
        )
    sources = dict.fromkeys(targets, file)
    sources |= {f"{at}/{name}": path for at in targets.values() for name, path in kernels.items()}
    patched = "A node first gives the file the search path of each copy that it replaces."
    return [Mount(path, at, read_only=True) for at, path in sources.items()], [where, patched]


def _find_sources(
    build: Build, library: Library, bases: Sequence[Path]
) -> tuple[str, dict[str, str]]:
    """Return the library's path, and its kernel files' by name. A preview has kept no copy."""
    kept, named = Path(library.folder, library.file), parse_label(build.label).library or ""
    # A library is kept under its own hash, unless kernel files go with it.
    has_kernels = Path(library.folder).name != library.sha256
    for file in [kept] if kept.is_file() else _files_at(named, library.name, bases):
        kernels = sorted(filter(Path.is_file, (file.parent.parent / KPACK).glob("*")))
        kernels = [path for path in kernels if "rccl" in path.name] or kernels
        if (kernels or not has_kernels) and hash_file(file) == library.sha256:
            return str(file), {path.name: str(path) for path in kernels if has_kernels}
    packed = {"<each-file>": f"<unpacked-build>/{KPACK}/<each-file>"} if has_kernels else {}
    return f"<unpacked-build>/lib/{library.name}", packed


def _files_at(named: str, name: str, bases: Sequence[Path]) -> Iterator[Path]:
    for base in bases:
        with suppress(InputError):
            path = find_newest(named, base)
            found = sorted(path.rglob(f"{name}*")) if path.is_dir() else [path]
            yield from (file.resolve() for file in found if file.is_file())


def find_surveys(
    image: Image, name: str, site: NodeSite, home: Home
) -> Iterator[tuple[str, Survey]]:
    """Yield the runs whose survey of this image is still cached, each with that survey."""
    for run in islice(reversed(home.run_ids()), _RUNS_SEARCHED):
        with suppress(OSError, GateError):
            folder = home.folder(run)
            builds = folder.plan().builds
            loaded = {k: v for each in folder.allocations() for k, v in each.loaded.items()}
            for index, prepared in loaded.items():
                if _is_same_image(image, builds[int(index)].with_digest(prepared.digest).image):
                    survey = load(
                        survey_file(image_cache(site), prepared.image_id or "", name), Survey
                    )
                    yield run, survey


def _is_same_image(image: Image, earlier: Image | None) -> bool:
    """Compare by digest. A tag with none yet stands for the image that it last meant."""
    if earlier is None:
        return False
    keys = {each.recipe.key if each.recipe else None for each in (image, earlier)}
    if image.digest:
        return len(keys) == 1 and image.digest == earlier.digest
    return len(keys) == 1 and image.reference == earlier.reference
