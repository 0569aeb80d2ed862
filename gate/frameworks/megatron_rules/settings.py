"""Megatron's arguments as its checks see them: silently corrected, and with the derived sizes."""

import ast
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from gate.frameworks.megatron_values import MODEL_SIZES, SWITCHES, Arguments

_MAX_LAYOUT_LENGTH = 100_000


class UnstatedError(Exception):
    """A rule has read a value that neither the workload nor an override states."""


class Settings:
    """Gives each argument, and each size that follows from them, as an attribute."""

    def __init__(self, arguments: Arguments, variables: Mapping[str, str], gpus: int) -> None:
        self._values = _correct(arguments)
        self.variables, self.gpus = variables, gpus
        self.tp: int = arguments["tensor_model_parallel_size"]
        self.pp: int = arguments["pipeline_model_parallel_size"]
        self.cp: int = arguments["context_parallel_size"]
        self.ep: int = arguments["expert_model_parallel_size"]
        self.etp: int = arguments["expert_tensor_parallel_size"] or self.tp
        self.model_gpus = self.tp * self.pp * self.cp
        self.expert_gpus = self.etp * self.ep * self.pp
        # `dp` and `micro_batches` are 0 where the division fails.
        self.dp = _quotient(gpus, self.model_gpus)
        self.round_batch: int = self.micro_batch_size * self.dp
        self.micro_batches = _quotient(self.global_batch_size or self.round_batch, self.round_batch)
        self.group: int = self.microbatch_group_size_per_vp_stage or self.pp
        self.group_batch = self.group * self.round_batch
        ends = (self.decoder_first_pipeline_num_layers, self.decoder_last_pipeline_num_layers)
        self.ends: list[int] = [count for count in ends if count]
        self.middle_stages = self.pp - len(self.ends)

    def __getattr__(self, key: str) -> Any:
        if key not in self._values:
            raise UnstatedError(key)
        return self._values[key]

    def __getitem__(self, key: str) -> str:
        """Return a value as a message shows it."""
        value = getattr(self, key)
        return str(value).lower() if isinstance(value, bool) else str(value)

    @cached_property
    def vp(self) -> int:
        """The virtual stages of each pipeline rank."""
        if listed := self.stages or self.segments:
            return _quotient(len(listed), self.pp) or 1
        per_stage = self.num_layers_per_virtual_pipeline_stage
        if per_stage and "num_layers" in self._values:
            return _quotient(self.layers_to_split, self.pp * per_stage) or 1
        return self.num_virtual_stages_per_pipeline_rank or 1

    @cached_property
    def stages(self) -> list[str]:
        """The stages of a layout such as `Et*3|(tt|)*29,m|L`; none if it cannot be read."""
        text = (self.pipeline_model_parallel_layout or "").replace(",", "")
        for repeat in (r"\(([^)]+)\)\*(\d{1,6})", r"(.)\*(\d{1,6})"):
            added = sum(len(part) * int(times) for part, times in re.findall(repeat, text))
            if added > _MAX_LAYOUT_LENGTH:
                return []
            text = re.sub(repeat, lambda found: found[1] * int(found[2]), text)
        return text.split("|") if re.fullmatch(r"[ELtm|]+", text) else []

    @property
    def listed_layers(self) -> int:
        return "".join(self.stages).count("t")

    @property
    def segments(self) -> list[str]:
        """The stages of a hybrid model's pattern, if it marks any."""
        main = (self.hybrid_layer_pattern or "").partition("/")[0]
        return main.split("|") if "|" in main else []

    @property
    def listed_stages(self) -> int:
        return len(self.stages or self.segments)

    @property
    def splits_by_count(self) -> bool:
        """Whether Megatron divides the layers itself, since no list gives each stage's."""
        lists = (self.pipeline_model_parallel_layout, self.decoder_pipeline_manual_split_list)
        return not any(lists) and not self.segments

    @property
    def layers_to_split(self) -> int:
        """The layers that the stages without a count of their own share."""
        extra = self.account_for_embedding_in_pipeline_split
        extra += self.account_for_loss_in_pipeline_split
        return int(self.num_layers + (-sum(self.ends) if self.ends else extra))

    @property
    def split_over(self) -> str:
        over = f"the other {self.middle_stages} stages" if self.ends else f"PP{self.pp}"
        if per_stage := self.num_layers_per_virtual_pipeline_stage:
            return f"{over} x {per_stage} layers a virtual stage"
        return f"{over} x VP{self.vp}" if self.vp > 1 else over

    @property
    def stage_layers(self) -> list[int]:
        """The distinct numbers of layers that the stages, or virtual stages, have."""
        if not self.splits_by_count:
            return sorted({stage.count("t") for stage in self.stages} - {0})
        middle = _quotient(self.layers_to_split, self.middle_stages * self.vp)
        counts = {middle, *(_quotient(end, self.vp) for end in self.ends)}
        if self.layers_to_split > self.num_layers:  # the embedding or the loss takes a place
            counts.add(middle - 1)
        return sorted(count for count in counts if count > 0)

    @property
    def checked_granularity(self) -> str | None:
        """The recomputation that `TransformerConfig` sees: Primus hides it for listed layers."""
        return self.recompute_granularity if self.recompute_layer_ids is None else None

    @property
    def layer_ids(self) -> list[int]:
        """The numbers in `recompute_layer_ids`; none if Primus could not read them."""
        given = self.recompute_layer_ids
        items = given.split(",") if isinstance(given, str) else given
        try:
            return [int(item) for item in items if str(item).strip()]
        except (TypeError, ValueError, OverflowError):
            return []

    @property
    def recomputed(self) -> set[str]:
        """The modules that selective recomputation covers."""
        if self.checked_granularity != "selective":
            return set()
        modules = self.recompute_modules
        return {"core_attn"} if modules is None else list_names(modules)

    @property
    def graph_scopes(self) -> set[str]:
        scope = self.cuda_graph_scope or []
        return list_names(scope.split(",") if isinstance(scope, str) else scope) - {"full"}

    @property
    def moe_pattern_length(self) -> int | None:
        """The length of `moe_layer_freq`, where it is a list such as `[0]*3+[1]*58`."""
        try:
            return _measure_list(ast.parse(str(self.moe_layer_freq), mode="eval").body)
        except (SyntaxError, ValueError, RecursionError):
            return None


def list_names(value: object) -> set[str]:
    """Return the names in a list. Megatron takes a bare text for a list of its letters."""
    return set(map(str, value if isinstance(value, list | tuple | set | str) else [value]))


def _correct(arguments: Arguments) -> dict[str, Any]:
    """Return the stated arguments, with the changes that Megatron and Primus make unasked."""
    values: dict[str, Any] = {**arguments}
    values |= {key: bool(values[key]) for key in SWITCHES if key in values}
    values["num_experts"] = values["num_experts"] or None
    if values["tensor_model_parallel_size"] == 1:
        values["sequence_parallel"] = False
        if values["use_turbo_deepep"] and values.get("enable_primus_turbo", True):
            values |= {"moe_enable_deepep": True, "moe_token_dispatcher_type": "flex"}
    if values["recompute_activations"]:
        values["recompute_granularity"] = "selective"
    values["cpu_offloading"] = values["cpu_offloading_num_layers"] > 0
    values["moe_router_padding_for_quantization"] |= values["moe_router_padding_for_fp8"]
    if values["enable_cuda_graph"] or values["external_cuda_graph"]:
        values["cuda_graph_impl"] = "local" if values["enable_cuda_graph"] else "transformer_engine"
    if pattern := values["hybrid_layer_pattern"] or values["hybrid_override_pattern"]:
        values["hybrid_layer_pattern"] = pattern
        values["num_layers"] = len(pattern.partition("/")[0].replace("|", ""))
    for key in ("moe_router_load_balancing_type", "moe_aux_loss_coeff", "cp_comm_type"):
        if isinstance(values.get(key), list) and len(values[key]) == 1:
            values[key] = values[key][0]
    for key in MODEL_SIZES.split():
        if values[key] is None:
            del values[key]
    return values


def _measure_list(node: ast.expr) -> int:
    """Return the length of lists that are added and repeated, without building them."""
    match node:
        case ast.List(items):
            return len(items)
        case ast.BinOp(left, ast.Add(), right):
            return _measure_list(left) + _measure_list(right)
        case ast.BinOp(part, ast.Mult(), ast.Constant(int(times))):
            return _measure_list(part) * times
    raise ValueError("not a list")


def _quotient(whole: int, part: int) -> int:
    """Return `whole / part`, or 0 if that is no whole number."""
    return whole // part if part > 0 and whole % part == 0 else 0
