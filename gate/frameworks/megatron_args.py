"""Works out the layout that Primus will train with, and why Megatron would refuse to start."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from typing import Any

from gate.core.overrides import parse_overrides, stray_words
from gate.frameworks.megatron_rules import find_problems
from gate.frameworks.megatron_rules.rule import Problem
from gate.frameworks.megatron_rules.settings import Settings
from gate.frameworks.megatron_values import Arguments, assume_unstated, describe_wanted_value

# Megatron works these out itself and discards a given value: each with the key that decides it.
_DERIVED = {
    "virtual_pipeline_model_parallel_size": "num_virtual_stages_per_pipeline_rank",
    "data_parallel_size": "pipeline_model_parallel_size or tensor_model_parallel_size",
}


@dataclass(frozen=True)
class Layout:
    """How the GPUs are split. `dp` and `micro_batches` are 0 where the division fails."""

    gpus: int
    tp: int
    pp: int
    cp: int
    ep: int
    vp: int
    dp: int
    micro_batches: int
    arguments: Arguments  # all of Megatron's
    problems: tuple[Problem, ...] = ()

    def describe(self) -> str:
        optional = {"VP": self.vp, "CP": self.cp, "EP": self.ep}
        parts = [f"{name}{size}" for name, size in optional.items() if size > 1]
        text = " x ".join([f"TP{self.tp}", f"PP{self.pp}", *parts, f"DP{self.dp or '?'}"])
        return f"{text} (FSDP2)" if self.arguments["use_torch_fsdp2"] else text


def effective_layout(
    defaults: Mapping[str, object], variables: Mapping[str, str], gpus: int
) -> Layout:
    """Apply MAD's batch rounding and the three knobs to `defaults`, then Megatron's rules.

    A default may be written `${NAME:value}`, as in Primus's YAML. A value of the wrong type is
    reported and left out, so that the other rules can still be checked.
    """
    stated = {key: _substitute(value, variables) for key, value in defaults.items()}
    args = assume_unstated(stated)
    problems = _merge(args, stated)
    if gpus > 8 and args["global_batch_size"]:
        args["global_batch_size"] += -args["global_batch_size"] % (args["micro_batch_size"] * gpus)

    words = _override_words(variables)
    overrides = parse_overrides(words)
    known = {key: value for key, value in overrides.items() if key.split(".")[0] in _known_keys()}
    problems += _check_words(words)
    problems += [_explain_unknown_key(key) for key in overrides if key not in known]
    problems += _merge(args, known)

    s = Settings(args, variables, gpus)
    problems += find_problems(s)
    args["world_size"], args["data_parallel_size"] = gpus, s.dp
    args["virtual_pipeline_model_parallel_size"] = s.vp if s.vp > 1 else None
    return Layout(gpus, s.tp, s.pp, s.cp, s.ep, s.vp, s.dp, s.micro_batches, args, tuple(problems))


def _substitute(value: object, variables: Mapping[str, str]) -> object:
    if isinstance(value, str) and (found := re.fullmatch(r"\$\{(\w+):(.*)\}", value)):
        text = variables.get(found[1], found[2])
        return None if text == "null" else parse_overrides([f"value={text}"])["value"]
    return value


def _override_words(variables: Mapping[str, str]) -> list[str]:
    words = []
    if iterations := variables.get("PRIMUS_TRAIN_ITERS"):
        words += ["--train_iters", iterations]
    if variables.get("PRIMUS_DISABLE_PROFILE") == "1":
        words += ["--profile", "false", "--use_pytorch_profiler", "false"]
    return words + variables.get("PRIMUS_EXTRA_ARGS", "").split()


def _merge(args: dict[str, Any], values: Mapping[str, object]) -> list[Problem]:
    """Copy the valid values into `args`, and return a problem for each of the others."""
    problems = []
    for key, value in values.items():
        if wanted := describe_wanted_value(key, value):
            problems.append(Problem(f"{key} cannot be {value!r}", f"give it {wanted}"))
        else:
            args[key] = value
    return problems


def _check_words(words: list[str]) -> Iterator[Problem]:
    for word in stray_words(words):
        cause = f"Primus would skip {word!r}: it belongs to no key"
        yield Problem(cause, "write each override as --key value, with no space in the value")
    for word in words:
        if re.search(r"""^(?:[\w.-]+=)?["']|["']$""", word):
            yield Problem(
                f"the quotes in {word} would reach Primus: the launch script does not remove them",
                "leave the quotes out",
            )


def _explain_unknown_key(key: str) -> Problem:
    spelled = key.replace("-", "_").lower()
    if spelled in _DERIVED:
        cause = f"Megatron would silently replace {key} with a value that it works out itself"
        return Problem(cause, f"set {_DERIVED[spelled]}")
    nearest = get_close_matches(spelled, _known_keys(), n=1)
    fix = f"did you mean --{nearest[0]}?" if nearest else "remove it"
    return Problem(f"Primus would silently drop --{key}: neither it nor Megatron has that key", fix)


@cache
def _known_keys() -> frozenset[str]:
    lines = files("gate.frameworks").joinpath("megatron_keys.txt").read_text().splitlines()
    return frozenset(line for line in lines if line and not line.startswith("#"))
