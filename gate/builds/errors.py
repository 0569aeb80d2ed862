"""The ways in which a build's spec is refused."""

from __future__ import annotations

from gate.model.errors import Finding, InputError


class MissingBuild(InputError):
    """The spec is well formed, but what it names does not exist."""


def wrong(cause: str, fix: str) -> InputError:
    return InputError(Finding("build", cause, fix))


def missing(cause: str, fix: str) -> MissingBuild:
    return MissingBuild(Finding("build", cause, fix))
