"""Gets one image into every node's Docker or Podman store, with one pull or build for all.

The first node saves the image in the shared cache, and the others load it. Where that fails,
each node fetches the image for itself.
"""

from __future__ import annotations

import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gate.containers import cache, references
from gate.containers.runtime import HeldImage, image_error, prepared_key
from gate.containers.store import DockerStore, Stored
from gate.core.enums import CauseKind
from gate.core.errors import GateError, as_gate_error
from gate.core.files import cache_key, make_once
from gate.core.plan import Image
from gate.core.rundir import load, save

_ARCHIVE, _LABEL = "image.tar", "image.json"


@dataclass(frozen=True)
class Label:
    """What an archive in the shared cache holds. It lies beside it, as JSON."""

    image_id: str  # as in `HeldImage`
    store_id: str  # on the node that saved it
    layers: tuple[str, ...]
    bytes: int


class Holder:
    """Holds one image on this node. The `leader` is the first node, and fills the cache."""

    def __init__(self, store: DockerStore, image: Image, leader: bool) -> None:
        self.store, self.site, self.image, self.leader = store, store.site, image, leader
        self.reference = references.parse(image.reference)
        self.warnings: list[str] = []
        self.shared = True

    def hold(self) -> HeldImage:
        """Find, load, pull or build the image, and remove those that are no longer used."""
        if recipe := self.image.recipe:
            # With the digest known, a node that finds the prepared image never needs its base.
            digest = self.image.digest or self._hold_base()[1]
            self.image = replace(self.image, digest=digest)
            stored, image_id = self._hold_prepared(prepared_key(digest, recipe))
        else:
            stored, digest = self._hold_base()
            image_id = digest
            if not self.site.single_node:
                self._share(stored, image_id, self._entry(cache.PULLED, digest))
        self.store.mark_used(stored)
        self.store.remove_unused()
        return HeldImage(stored.id, digest, image_id, tuple(self.warnings), self.shared)

    def build(self) -> tuple[Stored, str]:
        """Build the image's recipe on its base, and return the new image with its tag."""
        recipe = self.image.recipe
        assert recipe
        base, digest = self._hold_base()
        self.store.mark_used(base)
        return self.store.build(recipe, base, prepared_key(digest, recipe))

    def find_archive(self) -> tuple[Path, Label] | None:
        """Return the shared cache's archive of a pinned image, if it has a whole one."""
        digest, recipe = self.image.digest or "", self.image.recipe
        place = ("prepared-", prepared_key(digest, recipe)) if recipe else (cache.PULLED, digest)
        entry = self._entry(*place)
        label = _read_label(entry) if entry else None
        return (entry / _ARCHIVE, label) if entry and label else None

    def _hold_base(self) -> tuple[Stored, str]:
        """Get the image into the store without its recipe, and return it with its digest."""
        store, digest = self.store, self.image.digest
        if not digest:
            return self._pin()
        # An image that no registry has is pinned by its id.
        stored = (
            store.find(digest)
            or store.inspect(self.reference.full(digest))
            or store.inspect(digest)
        )
        entry = self._entry(cache.PULLED, digest)
        if not stored and entry and (label := _read_label(entry)):
            try:
                stored = self._load(entry, label)
            except (GateError, OSError) as error:
                if as_gate_error(error).kind == CauseKind.DISK_FULL:
                    raise
                self.warnings.append(f"a node pulls {self.image.reference} itself: {error}")
        return (stored, digest) if stored else store.pull(self.reference, digest)

    def _pin(self) -> tuple[Stored, str]:
        """Pull a tag and find its digest. If that fails, pin this node's copy by its id."""
        store, reference = self.store, self.reference
        name = reference.full(None)
        try:
            return store.pull(reference, None)
        except GateError as error:
            # What the user calls by this name goes before what the gate once pulled under it.
            own = store.inspect(name) or store.inspect(f"{reference.name}:{reference.tag}")
            own = own or (None if reference.local else store.find(name))
            if not own:
                raise
            if not reference.local:
                self.warnings.append(f"{name} is the first node's own copy: {error}")
            return own, own.id

    def _hold_prepared(self, key: str) -> tuple[Stored, str]:
        """Return the image that the cache has under this key, which the leader builds if none."""
        entry = self._entry("prepared-", key)
        label = _read_label(entry) if entry else None
        if not label and self.leader:
            built = self.build()[0]
            # Two builds of one recipe may differ, and what is cached about an image must not.
            image_id = f"prepared:{cache_key(key, built.layers)}"
            self._share(built, image_id, entry)
            # If another run has built it meanwhile, all nodes get that one.
            label = _read_label(entry) if entry else None
            if not label:
                return built, image_id
        if not entry or not label:
            raise image_error(f"this node does not see the prepared image in {entry}")
        cache.mark_used(entry)
        return self.store.find(label.image_id) or self._load(entry, label), label.image_id

    def _entry(self, kind: str, key: str) -> Path | None:
        if not self.site.shared_cache:
            return None
        return cache.image_cache(self.site) / f"{kind}{cache_key(key)}"

    def _load(self, entry: Path, label: Label) -> Stored:
        """Load an entry's image, unless the store has it by another name."""
        cache.mark_used(entry)
        stored = self.store.inspect(label.store_id)
        stored = stored or self.store.load(entry / _ARCHIVE, label.image_id)
        if stored.layers != label.layers:
            self.store.release(label.image_id)
            raise image_error(f"{entry} holds another image than it says: remove it")
        return stored

    def _share(self, stored: Stored, image_id: str, entry: Path | None) -> None:
        """As the leader, save an image for the other nodes. A failure is only a warning."""
        if not self.leader or not entry:
            return

        def fill(draft: Path) -> None:
            self._require_room(draft, stored.size)
            self.store.save(stored, draft / _ARCHIVE)
            size = (draft / _ARCHIVE).stat().st_size
            save(draft / _LABEL, Label(image_id, stored.id, stored.layers, size))

        cache.mark_used(entry)
        cache.remove_unused(self.site)
        try:
            if entry.exists() and not _read_label(entry):
                cache.remove_entry(entry)
            make_once(entry, fill)
        except (GateError, OSError) as error:
            self.shared = False
            reason = f"it cannot be saved in {entry.parent}: {error}"
            self.warnings.append(f"each node fetches {self.image.reference} itself, since {reason}")

    def _require_room(self, folder: Path, size: int) -> None:
        """Refuse an archive that would leave no room for the run's own logs."""
        free, needed = shutil.disk_usage(folder).free, size + self.site.min_free_bytes
        if free < needed:
            room = f"{free >> 20} MiB free, {needed >> 20} MiB needed"
            raise GateError(CauseKind.DISK_FULL, room)


def _read_label(entry: Path) -> Label | None:
    """Return an entry's label, or None if the entry is absent or not whole."""
    with suppress(GateError, OSError):
        label = load(entry / _LABEL, Label)
        if (entry / _ARCHIVE).stat().st_size == label.bytes:
            return label
    return None
