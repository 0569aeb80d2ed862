"""Writes a request as the command that asks for it, for a run that has no plan to repeat."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from gate.builds.spec import parse_spec, public_specs, split_digest, split_specs
from gate.builds.urls import is_url
from gate.config.site import FILE_NAME, Site
from gate.containers.references import is_file
from gate.core.secrets import is_secret_name
from gate.core.tracing import hide_secrets
from gate.plan.request import Request


def spell_command(
    site: Site, request: Request, secrets: Sequence[str] = (), base: Path | None = None
) -> str:
    """Return the shell command for a request, with `<secret>` in place of each secret.

    Relative paths start at `base`, by default the working folder. With any, it goes there first.
    """
    base = base or Path.cwd()
    searched = request.bisect or request.sweep
    verb = "bisect" if request.bisect else "sweep" if request.sweep else "run"
    candidate = _choose_candidate(request)
    words = ["gate", verb, request.workload]
    words += [_join_specs([_blank(s, secrets) for s in public_specs(each)]) for each in searched]
    for option, value in _list_options(request, candidate):
        shown = _blank(value, secrets)
        words += [f"{option}={shown}"] if shown.startswith("-") else [option, shown]
    words += ["--trace"] if request.trace else []
    if site.file and site.file != base / FILE_NAME:
        words += ["--config", str(site.file)]
    command = shlex.join(words)
    specs = (*request.baseline, *candidate, *(spec for each in searched for spec in each))
    is_local_file = not Path(request.workload).is_absolute() and (base / request.workload).is_file()
    if is_local_file or any(map(_has_relative_path, specs)):
        return f"cd {shlex.quote(str(base))} && {command}"
    return command


def _choose_candidate(request: Request) -> tuple[str, ...]:
    """Return the specs as they were typed. A schedule's relative ones start elsewhere: pin them."""
    if not (held := request.held):
        return request.candidate
    pairs = zip(held.specs, held.pinned, strict=True)
    return tuple(pinned if _has_relative_path(typed) else typed for typed, pinned in pairs)


def _list_options(request: Request, candidate: Sequence[str]) -> Iterator[tuple[str, str]]:
    slurm = request.slurm
    options = {
        "--cluster": [request.cluster],
        "--baseline": public_specs(request.baseline),
        "--candidate": public_specs(candidate),
        "--variant": request.variants,
        "--nodes": [request.nodes],
        "--nodelist": [slurm.nodelist],
        "--reservation": [slurm.reservation],
        "--sbatch-option": slurm.sbatch_options,
        "--jobid": [slurm.jobid],
        **{option: [value] for option, value in map(str.split, request.quick.spell_out())},
        "--label": [request.label],
        "--url": [request.url],
    }
    for option, values in options.items():
        yield from ((option, str(value)) for value in values if value)


def _join_specs(specs: Sequence[str]) -> str:
    """Return the one argument that `split_specs` takes apart into these."""
    return specs[0] if split_specs(specs[0]) == tuple(specs) else shlex.join(specs)


def _has_relative_path(text: str) -> bool:
    spec = parse_spec(text)
    if spec.library and not (spec.library_hash or is_url(spec.library)):
        return not spec.library.startswith(("/", "~"))
    image = split_digest(spec.image or "")[0]
    return is_file(image) and not image.startswith(("/", "~"))


def _blank(word: str, declared: Sequence[str]) -> str:
    """Blank the secrets in a word: the run may have failed before a check could refuse them."""
    for assignment in re.finditer(r"(\w+)=", word):
        if is_secret_name(assignment[1], declared):
            return f"{hide_secrets(word[: assignment.end()])}<secret>"
    return hide_secrets(word)
