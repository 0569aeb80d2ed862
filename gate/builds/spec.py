"""Build specs: `stock`, `env:NAME=VALUE`, `lib:PATH`, `lib:URL`, `lib:sha256:HASH`, `image:REF`.

Only this module takes their text apart or puts it together.
"""

import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from gate.builds.urls import hide_signature, is_url, server_of
from gate.config.site import is_secret
from gate.core.errors import Finding, InputError, input_error
from gate.core.secrets import carries_secret

STOCK = "stock"
SET_BY_GATE = frozenset(
    {"NNODES", "NODE_RANK", "MASTER_ADDR", "MASTER_PORT", "GPUS_PER_NODE"}
    | {"GATE_STEPS", "GATE_OUTPUT", "NCCL_DEBUG_FILE"}
)
_ENV, _LIB, _IMAGE, _HASH = "env:", "lib:", "image:", "sha256:"
_FORMS = "write stock, env:NAME=VALUE, lib:PATH, lib:URL or image:REF"


@dataclass(frozen=True)
class BuildSpec:
    """What one spec says, or all the specs of a build."""

    variables: dict[str, str] = field(default_factory=dict)
    library: str | None = None  # a path, a pattern, a URL, or what `by_hash` returns
    image: str | None = None  # a name, a pattern or a file, perhaps with a digest
    stock: bool = False  # whether `stock` was said

    @property
    def library_hash(self) -> str | None:
        """The hash by which the spec names a library in GATE_HOME, if it does."""
        if self.library and self.library.startswith(_HASH):
            return self.library.removeprefix(_HASH)
        return None

    @property
    def public(self) -> "BuildSpec":
        """The spec as it may be shown and recorded: without a URL's signature."""
        if self.library and is_url(self.library):
            return replace(self, library=hide_signature(self.library))
        return self

    def texts(self) -> tuple[str, ...]:
        """Return the specs as they are typed and stored."""
        texts = [STOCK] if self.stock else []
        if self.image:
            texts.append(_IMAGE + self.image)
        if self.library:
            texts.append(_LIB + self.library)
        texts += [f"{_ENV}{name}={value}" for name, value in self.variables.items()]
        return tuple(texts) or (STOCK,)

    def __str__(self) -> str:
        return " ".join(self.texts())


class MissingBuild(InputError):
    """The spec is well formed, but what it names does not exist."""


def parse_spec(text: str) -> BuildSpec:
    """Take one spec apart, without checking it. Text that is no spec gives an empty record."""
    kind, colon, rest = text.lstrip().partition(":")
    if kind + colon == _ENV:
        name, _, value = rest.lstrip().partition("=")
        return BuildSpec(variables={name: value})
    if kind + colon == _LIB:
        return BuildSpec(library=rest.strip())
    if kind + colon == _IMAGE:
        return BuildSpec(image=rest.strip())
    return BuildSpec(stock=text.strip() == STOCK)


def combine_specs(texts: Iterable[str], secrets: tuple[str, ...] = ()) -> BuildSpec:
    """Join a build's specs into one record. Raise InputError if one is wrong, or two conflict."""
    specs = [_check_spec(text, secrets) for text in texts]
    variables: dict[str, str] = {}
    for spec in specs:
        for name, value in spec.variables.items():
            if variables.setdefault(name, value) != value:
                raise spec_error(f"one side gives {name} two values", "keep one of them")
    _at_most_one(_LIB, {shown for spec in specs if (shown := spec.public.library)})
    image = _at_most_one(_IMAGE, {spec.image for spec in specs if spec.image})
    library = next((spec.library for spec in specs if spec.library), None)
    return BuildSpec(variables, library, image, any(spec.stock for spec in specs))


def _check_spec(text: str, secrets: tuple[str, ...]) -> BuildSpec:
    if text.strip().removesuffix(":") + ":" in (_ENV, _LIB, _IMAGE):
        raise spec_error(f"{text!r} names nothing", _FORMS)
    spec = parse_spec(text)
    if spec == BuildSpec():
        # What follows a `=` or a `?` may be a secret.
        raise spec_error(f"{re.split('[=?]', text)[0]!r} is not a kind of build", _FORMS)
    if spec.library and is_url(spec.library):
        _check_url(spec.library, secrets)
    else:
        _check_name(spec.library or spec.image or "", secrets)
    for name, value in spec.variables.items():
        if is_secret(name, secrets, value):
            cause = (
                f"{name} is a secret, or has one in it, and a build is written into every record"
            )
            raise spec_error(cause, "export it, and list it under `secrets`")
        if "=" not in text or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise spec_error(f"env:{name} does not set a variable", "write env:NAME=VALUE")
        if name in SET_BY_GATE:
            raise spec_error(f"the gate sets {name} itself", f"leave env:{name} out")
    return spec


def _check_name(name: str, secrets: tuple[str, ...]) -> None:
    if carries_secret(name, secrets):
        cause = "a library's or an image's name has a secret in it, and goes into every record"
        raise spec_error(cause, "leave it out, and log in to the registry instead")
    # wget names a file after its URL, with the query.
    if re.search(r"\?[^/]+=", name) and not os.path.exists(name):  # noqa: PTH110  # never raises
        cause = "a library's or an image's name has a URL's query, which may be a secret"
        raise spec_error(cause, "start a library's URL with lib:https:// or lib:http://")


def _check_url(given: str, secrets: tuple[str, ...]) -> None:
    if re.search(r"\s", given):
        fix = "give each spec an option of its own, and write a space in a URL as %20"
        raise spec_error("a library's URL has a space in it", fix)
    url = hide_signature(given)
    if re.match(r"[^/]*//[^/?]*@", url) or carries_secret(url, secrets):
        cause = "a library's URL has a login or a secret in it, and goes into every record"
        raise spec_error(cause, "leave it out, and name the token's variable in `builds.tokens`")
    try:
        _, host, _ = server_of(url)
    except ValueError:
        host = None
    if not host:
        raise spec_error(f"{url} is not a URL", "write it like https://host/builds/rccl.zip")


def public_specs(texts: Iterable[str]) -> tuple[str, ...]:
    """Return specs as they may be shown and recorded."""
    parsed = ((text, parse_spec(text)) for text in texts)
    return tuple(str(spec.public) if is_url(spec.library) else text for text, spec in parsed)


def _at_most_one(kind: str, values: set[str]) -> str | None:
    if len(values) > 1:
        named = " and ".join(kind + value for value in sorted(values))
        raise spec_error(f"one side has {named}", f"give each side one {kind} at most")
    return next(iter(values), None)


def split_specs(argument: str) -> tuple[str, ...]:
    """Split an argument that holds several specs, as "lib:monday env:A=1" does."""
    try:
        words = tuple(shlex.split(argument))
    except ValueError:
        return (argument,)
    # A range of bare names may stand first: "20261210..20261218 env:A=1".
    specs = words[1:] if words and re.fullmatch(r"[^:]+\.\.[^:]+", words[0]) else words
    all_specs = all(word.startswith((STOCK, _ENV, _LIB, _IMAGE)) for word in specs)
    return words if words and all_specs else (argument,)


def split_label(label: str) -> list[str]:
    """Return the specs that a build's label is made of."""
    return re.split(rf" (?={STOCK}\b|{_ENV}|{_LIB}|{_IMAGE})", label)


def parse_label(label: str) -> BuildSpec:
    """Return the library and the image that a build's label names, as they were typed."""
    specs = [parse_spec(text) for text in split_label(label)]
    return BuildSpec(
        library=next((spec.library for spec in specs if spec.library), None),
        image=next((spec.image for spec in specs if spec.image), None),
    )


def by_hash(digits: str) -> str:
    """Return the `library` that names the one kept under this hash."""
    return _HASH + digits


def split_digest(image: str) -> tuple[str, str | None]:
    """Split `NAME@sha256:...` into the name and the digest, which is None if there is none."""
    name, mark, digits = image.rpartition(f"@{_HASH}")
    return (name, _HASH + digits) if mark else (image, None)


def join_digest(name: str, digest: str | None) -> str:
    return f"{name}@{digest}" if digest else name


def spec_error(cause: str, fix: str) -> InputError:
    return input_error("build", cause, fix)


def missing_build(cause: str, fix: str) -> MissingBuild:
    return MissingBuild(Finding("build", cause, fix))
