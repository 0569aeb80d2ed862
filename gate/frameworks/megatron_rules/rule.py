"""A row of the table, the places that rows come from, and a short way to write the common rows."""

from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import NamedTuple

from gate.frameworks.megatron_rules.settings import Settings
from gate.frameworks.megatron_values import DEFAULTS, SWITCHES


class Place(StrEnum):
    """Where a rule is asserted: a file of Megatron-LM or Primus, and the function in it."""

    ARGS = "megatron/training/arguments.py: validate_args"
    CONFIG = "megatron/core/transformer/transformer_config.py: __post_init__"
    PARALLEL_CONFIG = "megatron/core/model_parallel_config.py: __post_init__"
    OPTIMIZER = "megatron/core/optimizer/optimizer_config.py: __post_init__"
    LAYOUT = "megatron/core/transformer/pipeline_parallel_layer_layout.py: validate_layer_layout"
    LAYOUT_TEXT = "megatron/core/transformer/pipeline_parallel_layer_layout.py: parse_str_to_list"
    GROUPS = "megatron/core/parallel_state.py: initialize_model_parallel"
    BATCHES = "megatron/core/num_microbatches_calculator.py: ConstantNumMicroBatchesCalculator"
    SCHEDULE = "megatron/core/pipeline_parallel/schedules.py: the schedule with_interleaving"
    STAGE = "megatron/core/transformer/transformer_block.py: get_num_layers_to_build"
    CHECKPOINTING = "megatron/core/transformer/transformer_block.py: _checkpointed_forward"
    SCATTER = "megatron/core/tensor_parallel/mappings.py: _reduce_scatter_along_first_dim"
    LINEAR = "megatron/core/extensions/transformer_engine.py: TERowParallelLinear"
    MOE_LAYER = "megatron/core/transformer/moe/moe_layer.py: MoELayer"
    DISPATCHER = "megatron/core/transformer/moe/token_dispatcher.py: MoEFlexTokenDispatcher"
    LAYER_SPECS = "megatron/core/models/gpt/gpt_layer_specs.py: get_gpt_decoder_layer_specs"
    ROCM = "primus/backends/megatron/patches/args/rocm_arg_validation.py: validate_args_on_rocm"
    HSDP = "primus/backends/megatron/patches/args/hsdp_args_patches.py: patch_hsdp_args"
    LAYER_IDS = "primus/backends/megatron/patches/recompute_layer_patches.py: validate_specified_*"
    MANUAL_SPLIT = "primus/modules/trainer/megatron/utils.py: validate_manual_split (v26.4.0)"
    ALGORITHMS = "primus/backends/megatron/core/pipeline_parallel/primuspipe/pipeline_launcher.py"


class Problem(NamedTuple):
    cause: str
    fix: str


class Rule(NamedTuple):
    """One assertion. `cause` and `fix` may name any value of `Settings` in braces."""

    place: Place
    is_broken: Callable[[Settings], object]
    cause: str
    fix: str

    def explain(self, settings: Settings) -> Problem:
        return Problem(self.cause.format_map(settings), self.fix.format_map(settings))


class Feature(NamedTuple):
    """Something that a layout may use, and the overrides that do without it."""

    name: str
    is_on: Callable[[Settings], object]
    turn_off: str


def needs(place: Place, feature: Feature | str, **wanted: object) -> Iterator[Rule]:
    """Yield a rule for each key that must have a value, or one of a tuple, while `feature` is on.

    A feature given as a key is on where that key is true or has a value.
    """
    used = feature if isinstance(feature, Feature) else _feature_of(feature)
    for key, values in wanted.items():
        yield _need(place, used, key, values if isinstance(values, tuple) else (values,))


def _feature_of(key: str) -> Feature:
    off = False if key in SWITCHES else DEFAULTS[key]
    return Feature(key, lambda s: getattr(s, key), f"--{key} {_spell(off)}")


def _need(place: Place, feature: Feature, key: str, allowed: tuple[object, ...]) -> Rule:
    return Rule(
        place,
        lambda s: feature.is_on(s) and getattr(s, key) not in allowed,
        f"{feature.name} does not work with {key} {{{key}}}",
        f"add --{key} {' or '.join(map(_spell, allowed))}, or do without it: {feature.turn_off}",
    )


def _spell(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
