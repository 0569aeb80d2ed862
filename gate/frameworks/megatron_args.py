"""Works out the layout that Primus will train with, and why Megatron would refuse to start."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from gate.core.overrides import parse_overrides, stray_words

Arguments = Mapping[str, Any]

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
_FSDP2_NEEDS: Mapping[str, tuple[object, ...]] = {
    "pipeline_model_parallel_size": (1,),
    "expert_model_parallel_size": (1,),
    "use_distributed_optimizer": (False,),
    "gradient_accumulation_fusion": (False,),
    "fp16": (False,),
    "untie_embeddings_and_output_weights": (True,),
    "ckpt_format": ("torch_dist", "torch_dcp"),
}
_WAYS_TO_INTERLEAVE = (
    "num_layers_per_virtual_pipeline_stage",
    "num_virtual_stages_per_pipeline_rank",
    "pipeline_model_parallel_layout",
)


class Problem(NamedTuple):
    cause: str
    fix: str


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
    args: dict[str, Any] = dict(_DEFAULTS)
    problems = _merge(args, {key: _substitute(value, variables) for key, value in defaults.items()})
    if gpus > 8 and args["global_batch_size"]:
        args["global_batch_size"] += -args["global_batch_size"] % (args["micro_batch_size"] * gpus)

    words = _override_words(variables)
    overrides = parse_overrides(words)
    known = {key: value for key, value in overrides.items() if key.split(".")[0] in _known_keys()}
    problems += _check_words(words)
    problems += [_explain_unknown_key(key) for key in overrides if key not in known]
    problems += _merge(args, known)

    layout = _split_gpus(args, gpus)
    problems += _check_rules(args, layout)
    args["world_size"], args["data_parallel_size"] = gpus, layout.dp
    args["virtual_pipeline_model_parallel_size"] = layout.vp if layout.vp > 1 else None
    return replace(layout, arguments=args, problems=tuple(problems))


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
        if wanted := _expected_value(key, value):
            problems.append(Problem(f"{key} cannot be {value!r}", f"give it {wanted}"))
        else:
            args[key] = value
    return problems


def _expected_value(key: str, value: object) -> str | None:
    """Say what `key` needs, or return None if `value` is valid."""
    if value == "null":
        return "a real value, or None: Primus reads null as text"
    if key in _SWITCHES and value not in (True, False):
        return "true or false"
    if key in _COUNTS:
        is_count = type(value) is int and value > 0
        if not is_count and not (value is None and _COUNTS[key] is None):
            return "a whole number, 1 or more"
    return None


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


def _split_gpus(args: Arguments, gpus: int) -> Layout:
    tp, pp = args["tensor_model_parallel_size"], args["pipeline_model_parallel_size"]
    cp, ep = args["context_parallel_size"], args["expert_model_parallel_size"]
    dp = _quotient(gpus, tp * pp * cp)
    per_round = args["micro_batch_size"] * dp
    micro_batches = _quotient(args["global_batch_size"] or per_round, per_round)
    return Layout(gpus, tp, pp, cp, ep, _virtual_stages(args, pp), dp, micro_batches, args)


def _quotient(whole: int, part: int) -> int:
    """Return `whole / part`, or 0 if that is no whole number."""
    return whole // part if part and whole % part == 0 else 0


def _virtual_stages(args: Arguments, pp: int) -> int:
    if args["pipeline_model_parallel_layout"]:
        return _quotient(_count_stages(args["pipeline_model_parallel_layout"]), pp) or 1
    if per_stage := args["num_layers_per_virtual_pipeline_stage"]:
        return _quotient(_layers_to_split(args), pp * per_stage) or 1
    return args["num_virtual_stages_per_pipeline_rank"] or 1


def _count_stages(layout: object) -> int:
    """Count the stages of a layout such as `Et*3|(tt|)*29,m|L`: one more than its bars."""
    if isinstance(layout, list):
        return len(layout)
    text = str(layout)
    repeats = re.findall(r"\(([^()]*)\)\*(\d{1,6})", text)
    return 1 + text.count("|") + sum(part.count("|") * (int(times) - 1) for part, times in repeats)


def _layers_to_split(args: Arguments) -> int:
    extra = ("account_for_embedding_in_pipeline_split", "account_for_loss_in_pipeline_split")
    return int(args["num_layers"] + sum(args[key] for key in extra)) if args["num_layers"] else 0


# The conditions under which Megatron-LM (d3528a21) refuses to start.


def _check_rules(args: Arguments, layout: Layout) -> Iterator[Problem]:
    yield from _check_fsdp2(args)
    for rule in (_check_world_size, _check_batch, _check_layers, _check_heads, _check_interleaving):
        yield from rule(args, layout)
    yield from _check_overlap(args)


def _check_fsdp2(args: Arguments) -> Iterator[Problem]:
    for key, allowed in _FSDP2_NEEDS.items():
        if args["use_torch_fsdp2"] and args[key] not in allowed:
            yield Problem(
                f"FSDP2 (use_torch_fsdp2) does not work with {key} {str(args[key]).lower()}",
                "add --use_torch_fsdp2 false --use_distributed_optimizer true, "
                f"or keep FSDP2 with --{key} {str(allowed[0]).lower()}",
            )


def _check_world_size(args: Arguments, d: Layout) -> Iterator[Problem]:
    fix = "change these sizes or the number of nodes"
    if not d.dp:
        sizes = f"TP{d.tp} x PP{d.pp} x CP{d.cp} = {d.tp * d.pp * d.cp}"
        yield Problem(f"{d.gpus} GPUs do not divide by {sizes}", fix)
    etp = args["expert_tensor_parallel_size"] or d.tp
    if (d.ep > 1 or etp != d.tp) and d.gpus % (etp * d.ep * d.pp):
        sizes = f"expert TP{etp} x EP{d.ep} x PP{d.pp} = {etp * d.ep * d.pp}"
        yield Problem(f"{d.gpus} GPUs do not divide by {sizes}", fix)
    experts = args["num_experts"]
    if d.ep > 1 and not experts:
        yield Problem(f"EP{d.ep} is set, but the model has no experts", "leave EP at 1")
    elif experts and experts % d.ep:
        cause = f"{experts} experts do not divide by EP{d.ep}"
        yield Problem(cause, f"make expert_model_parallel_size a divisor of {experts}")


def _check_batch(args: Arguments, d: Layout) -> Iterator[Problem]:
    if d.dp and not d.micro_batches:
        micro = args["micro_batch_size"]
        yield Problem(
            f"global batch size {args['global_batch_size']} does not divide by "
            f"micro batch size {micro} x DP{d.dp} = {micro * d.dp}",
            f"make global_batch_size a multiple of {micro * d.dp}",
        )


def _check_layers(args: Arguments, d: Layout) -> Iterator[Problem]:
    if layout := args["pipeline_model_parallel_layout"]:
        if (stages := _count_stages(layout)) % d.pp:
            yield Problem(
                f"the {stages} stages of pipeline_model_parallel_layout do not divide by PP{d.pp}",
                f"list a multiple of {d.pp} stages",
            )
        return
    if args["decoder_pipeline_manual_split_list"]:
        return
    ends = [args[f"decoder_{end}_pipeline_num_layers"] for end in ("first", "last")]
    given = [count for count in ends if count]
    layers, stages = _layers_to_split(args) - sum(given), d.pp - len(given)
    over, parts = (f"the other {stages} stages" if given else f"PP{d.pp}"), stages
    if per_stage := args["num_layers_per_virtual_pipeline_stage"]:
        over, parts = f"{over} x {per_stage} layers a virtual stage", parts * per_stage
    elif d.vp > 1:
        over, parts = f"{over} x VP{d.vp}", parts * d.vp
    all_in_the_ends = (layers, stages) == (0, 0)
    if args["num_layers"] and not all_in_the_ends and _quotient(layers, max(parts, 0)) < 1:
        yield Problem(
            f"{layers} layers do not divide by {over}",
            "choose sizes that divide the layers, or split them unevenly with "
            "decoder_first_pipeline_num_layers and decoder_last_pipeline_num_layers",
        )


def _check_heads(args: Arguments, d: Layout) -> Iterator[Problem]:
    heads, groups = args["num_attention_heads"], args["num_query_groups"]
    if heads and heads % d.tp:
        cause = f"{heads} attention heads do not divide by TP{d.tp}"
        yield Problem(cause, f"make tensor_model_parallel_size a divisor of {heads}")
    if groups and groups % d.tp and d.tp % groups:
        cause = f"{groups} KV heads (num_query_groups) are no multiple or divisor of TP{d.tp}"
        yield Problem(cause, f"make tensor_model_parallel_size a divisor or a multiple of {groups}")


def _check_interleaving(args: Arguments, d: Layout) -> Iterator[Problem]:
    if len(ways := [key for key in _WAYS_TO_INTERLEAVE if args[key]]) > 1:
        yield Problem(f"{' and '.join(ways)} exclude each other", "keep one of them")
    if d.vp == 1:
        return
    least, when = (2, "") if args["overlap_p2p_comm"] else (3, " without overlap_p2p_comm")
    if d.pp < least:
        cause = f"virtual stages (VP{d.vp}) need PP{least} or more{when}, not PP{d.pp}"
        yield Problem(cause, "raise pipeline_model_parallel_size, or drop the virtual stages")
    group = args["microbatch_group_size_per_vp_stage"] or d.pp
    group_fits = d.pp <= group <= d.micro_batches
    last_group_short = 0 < d.micro_batches % group < d.pp
    if d.micro_batches and (not group_fits or last_group_short):
        yield Problem(
            f"virtual stages (VP{d.vp}) run micro-batches in groups of {group}, none smaller than "
            f"PP{d.pp}, and a step has {d.micro_batches}",
            f"make global_batch_size a multiple of {group * d.dp * args['micro_batch_size']}",
        )


def _check_overlap(args: Arguments) -> Iterator[Problem]:
    if not args["overlap_param_gather"]:
        return
    sharded = args["use_distributed_optimizer"] or args["use_megatron_fsdp"]
    if not sharded and args.get("optimizer") != "dist_muon":
        fix = "add --use_distributed_optimizer true, or --overlap_param_gather false"
        yield Problem("overlap_param_gather needs the distributed optimizer", fix)
    if not args["overlap_grad_reduce"]:
        cause = "overlap_param_gather needs overlap_grad_reduce"
        yield Problem(cause, "add --overlap_grad_reduce true, or --overlap_param_gather false")
