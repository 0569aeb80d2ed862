"""The options that `run`, `bisect`, `sweep` and `plan` share, and the request that they make."""

from __future__ import annotations

import functools
import inspect
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gate.cli.options import (
    ClusterOption,
    JobidOption,
    LabelOption,
    MaxPairsOption,
    NodelistOption,
    NodesOption,
    ReservationOption,
    SbatchOption,
    StepsOption,
    TimeOption,
    ToleranceOption,
    UrlOption,
    VariantOption,
    parse_option,
)
from gate.core.errors import input_error

if TYPE_CHECKING:
    from gate.plan.quick import Quick
    from gate.plan.request import Request


@dataclass(frozen=True)
class RunOptions:
    """The options as they were typed."""

    cluster: ClusterOption = None
    variant: VariantOption = None
    nodes: NodesOption = None
    nodelist: NodelistOption = None
    reservation: ReservationOption = None
    sbatch_option: SbatchOption = None
    jobid: JobidOption = None
    label: LabelOption = None
    url: UrlOption = None
    tolerance: ToleranceOption = None
    steps: StepsOption = None
    max_pairs: MaxPairsOption = None
    time: TimeOption = None

    def to_request(
        self,
        workload: str,
        baseline: Sequence[str] | None = None,
        candidate: Sequence[str] | None = None,
    ) -> Request:
        """Return the request for a workload. A wrong option raises InputError."""
        from gate.plan.request import Request, SlurmChoices

        sbatch_options = tuple(self.sbatch_option or ())
        return Request(
            workload,
            self.cluster,
            tuple(baseline or ()),
            tuple(candidate or ()),
            tuple(self.variant or ()),
            self.nodes,
            slurm=SlurmChoices(self.nodelist, self.reservation, sbatch_options, self.jobid),
            quick=self._parse_quick(),
            # A pipeline passes an empty one where there is no pull request.
            label=" ".join((self.label or "").split()) or None,
            url=_check_url(self.url.strip()) if self.url else None,
        )

    def _parse_quick(self) -> Quick:
        from gate.plan.quick import Quick

        tolerance = limit = None
        if self.tolerance is not None:
            tolerance = parse_option("--tolerance", "fraction", self.tolerance)
        if self.time is not None:
            limit = parse_option("--time", "slurm-time", self.time) or math.inf  # as in Slurm
        return Quick(tolerance, self.steps, self.max_pairs, limit)


def _check_url(url: str) -> str:
    from gate.core.tracing import hide_secrets

    if hide_secrets(url) != url or re.search(r"(?i)[?&][\w-]*sig(?:nature)?=", url):
        cause = "--url holds a password or a token, and goes into every message"
        raise input_error("option", cause, "give the address without it")
    if not (url.isprintable() and re.fullmatch(r"(?i)https?://[\w\[][^\s<>\"\\]*", url)):
        fix = "write it like https://github.com/ROCm/rccl/pull/1234"
        raise input_error("option", f"--url {url!r} is no http or https address", fix)
    return url


def with_run_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command these options in place of its parameter `chosen`. Typer has no groups."""
    shared = inspect.signature(RunOptions, eval_str=True).parameters
    parameters = [
        each.replace(kind=each.KEYWORD_ONLY)
        for own in inspect.signature(command, eval_str=True).parameters.values()
        for each in (shared.values() if own.name == "chosen" else [own])
    ]

    @functools.wraps(command)
    def call(**given: Any) -> None:
        chosen = RunOptions(**{name: given.pop(name) for name in shared})
        command(chosen=chosen, **given)

    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call
