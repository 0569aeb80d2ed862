"""The parallel layout that Primus will really train with, and what is wrong with it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from typing import Any

from gate.families.megatron_rules import Degrees, Problem, broken_rules, degrees_of
from gate.model.overrides import parse_overrides, stray_words

# Primus's own defaults for the keys that the rules use. A default also gives its key's type.
_SWITCHES = {
    "use_torch_fsdp2": False,
    "use_megatron_fsdp": False,
    "use_distributed_optimizer": True,
    "gradient_accumulation_fusion": True,
    "fp16": False,
    "untie_embeddings_and_output_weights": True,
    "overlap_p2p_comm": True,
    "overlap_grad_reduce": False,
    "overlap_param_gather": False,
    "account_for_embedding_in_pipeline_split": False,
    "account_for_loss_in_pipeline_split": False,
    "profile": False,
    "use_pytorch_profiler": False,
}
_COUNTS = {
    "tensor_model_parallel_size": 1,
    "pipeline_model_parallel_size": 1,
    "context_parallel_size": 1,
    "expert_model_parallel_size": 1,
    "expert_tensor_parallel_size": None,
    "micro_batch_size": 1,
    "global_batch_size": None,
    "train_iters": 1000,
    "seq_length": 1024,
    "num_layers": None,
    "num_attention_heads": None,
    "num_query_groups": None,
    "num_experts": None,
    "recompute_num_layers": None,
    "num_virtual_stages_per_pipeline_rank": None,
    "num_layers_per_virtual_pipeline_stage": None,
    "microbatch_group_size_per_vp_stage": None,
    "decoder_first_pipeline_num_layers": None,
    "decoder_last_pipeline_num_layers": None,
}
_DEFAULTS: Mapping[str, object] = {
    **_SWITCHES,
    **_COUNTS,
    "ckpt_format": "torch_dist",
    "fp8": None,
    "pipeline_model_parallel_layout": None,
    "decoder_pipeline_manual_split_list": None,
}
# Megatron works these out itself and discards a given value: each with the key that decides it.
_DERIVED = {
    "virtual_pipeline_model_parallel_size": "num_virtual_stages_per_pipeline_rank",
    "data_parallel_size": "pipeline_model_parallel_size or tensor_model_parallel_size",
}


@dataclass(frozen=True)
class Layout(Degrees):
    arguments: Mapping[str, object]
    problems: tuple[Problem, ...]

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
    args: dict[str, Any] = dict(_DEFAULTS)
    problems = _merge(args, {key: _filled(value, variables) for key, value in defaults.items()})
    if gpus > 8 and args["global_batch_size"]:
        args["global_batch_size"] += -args["global_batch_size"] % (args["micro_batch_size"] * gpus)

    words = _override_words(variables)
    overrides = parse_overrides(words)
    known = {key: value for key, value in overrides.items() if key.split(".")[0] in _known_keys()}
    problems += _word_problems(words)
    problems += [_dropped(key) for key in overrides if key not in known]
    problems += _merge(args, known)

    degrees = degrees_of(args, gpus)
    problems += broken_rules(args, degrees)
    args["world_size"], args["data_parallel_size"] = gpus, degrees.dp
    args["virtual_pipeline_model_parallel_size"] = degrees.vp if degrees.vp > 1 else None
    return Layout(**asdict(degrees), arguments=args, problems=tuple(problems))


def _filled(value: object, variables: Mapping[str, str]) -> object:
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
    problems = []
    for key, value in values.items():
        if wanted := _wanted_instead(key, value):
            problems.append(Problem(f"{key} cannot be {value!r}", f"give it {wanted}"))
        else:
            args[key] = value
    return problems


def _wanted_instead(key: str, value: object) -> str | None:
    if value == "null":
        return "a real value, or None: Primus reads null as text"
    if key in _SWITCHES and value not in (True, False):
        return "true or false"
    if key in _COUNTS:
        is_count = type(value) is int and value > 0
        if not is_count and not (value is None and _COUNTS[key] is None):
            return "a whole number, 1 or more"
    return None


def _word_problems(words: list[str]) -> Iterator[Problem]:
    for word in stray_words(words):
        yield Problem(
            f"Primus would skip {word!r}: it belongs to no key",
            "write each override as --key value, with no space in the value",
        )
    for word in words:
        if re.search(r"""^(?:[\w.-]+=)?["']|["']$""", word):
            yield Problem(
                f"the quotes in {word} would reach Primus: the launch script does not remove them",
                "leave the quotes out",
            )


def _dropped(key: str) -> Problem:
    spelled = key.replace("-", "_").lower()
    if spelled in _DERIVED:
        return Problem(
            f"Megatron would silently replace {key} with a value that it works out itself",
            f"set {_DERIVED[spelled]}",
        )
    nearest = get_close_matches(spelled, _known_keys(), n=1)
    fix = f"did you mean --{nearest[0]}?" if nearest else "remove it"
    return Problem(f"Primus would silently drop --{key}: neither it nor Megatron has that key", fix)


@cache
def _known_keys() -> frozenset[str]:
    lines = files("gate.families").joinpath("megatron_keys.txt").read_text().splitlines()
    return frozenset(line for line in lines if line and not line.startswith("#"))
