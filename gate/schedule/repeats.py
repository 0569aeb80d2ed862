"""Finds out whether a schedule has judged a library or an image before."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

from gate.builds.spec import combine_specs
from gate.containers import references
from gate.containers.launch import runtime_of
from gate.core.enums import Verdict
from gate.core.errors import GateError
from gate.core.plan import NodeSite
from gate.core.records import Result
from gate.plan.request import PinnedCandidate


def first_judged(pinned: tuple[str, ...], earlier: Iterable[Result]) -> dict[str, str]:
    """Return the days on which these runs first judged a candidate, as `Build.judged_on` has them.

    `earlier` is newest first. Only the library and the image that the candidate names count.
    """
    own, days = combine_specs(pinned), {}
    for result in earlier if own.library or own.image else ():
        if result.verdict == Verdict.ERROR or not result.candidate:
            continue
        digest = result.candidate.digest if own.image else ""
        same_library = own.library in (None, combine_specs(result.candidate.pinned).library)
        if same_library and digest is not None:
            days[digest] = datetime.fromtimestamp(result.created, UTC).date().isoformat()
    return days


def repeated_since(held: PinnedCandidate | None, site: NodeSite) -> str | None:
    """Return the day on which a candidate was first judged, if that is known without the nodes."""
    if held is None or not held.judged_on:
        return None
    if held.image is None:
        return held.judged_on.get("")
    digest = held.image.digest
    if not digest and references.is_file(held.image.reference):
        # This hashes the file. The nodes find the hash in the shared cache.
        with suppress(GateError, OSError):
            digest = runtime_of(site).hold(held.image, leader=True).digest
    return held.judged_on.get(digest or "")
