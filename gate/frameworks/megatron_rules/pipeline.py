"""The rules for dividing the layers among pipeline stages and virtual stages."""

import re

from gate.frameworks.megatron_rules.rule import Feature, Place, Rule, needs
from gate.frameworks.megatron_rules.settings import Settings

_LAYOUT = "pipeline_model_parallel_layout"
_MANUAL = "decoder_pipeline_manual_split_list"
_NO_ENDS = dict.fromkeys(("decoder_first_pipeline_num_layers", "decoder_last_pipeline_num_layers"))
_NO_EXTRA_PLACES = dict.fromkeys(
    ("account_for_embedding_in_pipeline_split", "account_for_loss_in_pipeline_split"), False
)
_UNEVEN_ENDS = Feature(
    "an uneven first or last stage",
    lambda s: s.ends,
    "--decoder_first_pipeline_num_layers None --decoder_last_pipeline_num_layers None",
)
_HYBRID_STAGES = Feature(
    "a hybrid pattern that marks its stages", lambda s: s.segments, "take out the bars"
)
# Primus's own schedules, each with the virtual stages that it runs.
_FIXED_VP = {
    **dict.fromkeys(("1f1b", "zero-bubble", "zero-bubble-heuristic"), 1),
    **dict.fromkeys(("zbv-formatted", "v-half", "v-min"), 2),
}


def _layers_are_left_over(s: Settings) -> bool:
    layers, stages = s.layers_to_split, s.middle_stages
    if (layers, stages) == (0, 0):  # the first and the last stage hold them all
        return False
    parts = stages * (s.num_layers_per_virtual_pipeline_stage or s.vp)
    return layers < 1 or parts < 1 or layers % parts != 0


def _mtp_is_misplaced(s: Settings) -> bool:
    holders = [index for index, stage in enumerate(s.stages) if "m" in stage]
    if not holders:
        return False
    is_early = holders[0] < len(s.stages) - s.pp or "t" in "".join(s.stages).partition("m")[2]
    return len(holders) > 1 or is_early


def _groups_are_short(s: Settings) -> bool:
    if s.vp == 1 or not s.micro_batches or s.patch_primus_pipeline or s.patch_zero_bubble:
        return False
    return not s.pp <= s.group <= s.micro_batches or 0 < s.micro_batches % s.group < s.pp


RULES = (
    # The ways to divide the layers exclude each other.
    *needs(
        Place.ARGS,
        "num_layers_per_virtual_pipeline_stage",
        num_virtual_stages_per_pipeline_rank=None,
        **_NO_ENDS,
    ),
    *needs(
        Place.ARGS,
        _LAYOUT,
        num_layers_per_virtual_pipeline_stage=None,
        num_virtual_stages_per_pipeline_rank=None,
    ),
    *needs(Place.CONFIG, _LAYOUT, **_NO_ENDS, **_NO_EXTRA_PLACES),
    *needs(Place.CONFIG, _UNEVEN_ENDS, **_NO_EXTRA_PLACES),
    *needs(
        Place.MANUAL_SPLIT,
        _MANUAL,
        num_layers_per_virtual_pipeline_stage=None,
        **_NO_ENDS,
        **_NO_EXTRA_PLACES,
    ),
    *needs(
        Place.ARGS,
        "hybrid_layer_pattern",
        num_layers_per_virtual_pipeline_stage=None,
        num_virtual_stages_per_pipeline_rank=None,
        pipeline_model_parallel_layout=None,
        **_NO_EXTRA_PLACES,
    ),
    *needs(Place.ARGS, _HYBRID_STAGES, **_NO_ENDS),
    # By count. validate_args and TransformerConfig assert parts of the first rule too.
    Rule(
        Place.STAGE,
        lambda s: s.splits_by_count and _layers_are_left_over(s),
        "{layers_to_split} layers do not divide by {split_over}",
        "choose sizes that divide the layers, or split them unevenly with "
        "decoder_first_pipeline_num_layers and decoder_last_pipeline_num_layers",
    ),
    Rule(
        Place.CONFIG,
        lambda s: any(layers % s.vp for layers in s.ends),
        "the layers of the first and last stage, {ends}, do not each divide by VP{vp}",
        "make decoder_first_pipeline_num_layers and decoder_last_pipeline_num_layers "
        "multiples of {vp}",
    ),
    # By list
    Rule(
        Place.LAYOUT_TEXT,
        lambda s: s.pipeline_model_parallel_layout is not None and not s.stages,
        "pipeline_model_parallel_layout {pipeline_model_parallel_layout} cannot be read",
        "use E, t, m and L, with | between stages and *N to repeat, as in Et*3|(tt|)*2tL",
    ),
    Rule(
        Place.ARGS,
        lambda s: s.listed_stages % s.pp,
        "the {listed_stages} stages of the layout do not divide by PP{pp}",
        "list a multiple of {pp} stages",
    ),
    Rule(
        Place.LAYOUT,
        lambda s: s.stages and not re.fullmatch("E[tm]*L", "".join(s.stages)),
        "pipeline_model_parallel_layout must start with the embedding and end with the loss",
        "write one E, first, and one L, last",
    ),
    Rule(
        Place.LAYOUT,
        lambda s: s.stages and s.listed_layers != s.num_layers,
        "pipeline_model_parallel_layout has {listed_layers} layers, and the model {num_layers}",
        "list {num_layers} of t",
    ),
    Rule(
        Place.LAYOUT,
        lambda s: s.stages and "".join(s.stages).count("m") != (s.mtp_num_layers or 0),
        "the m in pipeline_model_parallel_layout do not match mtp_num_layers {mtp_num_layers}",
        "list one m for each layer of multi-token prediction",
    ),
    Rule(
        Place.LAYOUT,
        _mtp_is_misplaced,
        "the m in pipeline_model_parallel_layout are misplaced",
        "put them all in one of the last {pp} stages, after every t",
    ),
    Rule(
        Place.MANUAL_SPLIT,
        lambda s: (
            (split := s.decoder_pipeline_manual_split_list)
            and (s.pp == 1 or len(split) != s.pp * s.vp or sum(split) != s.num_layers)
        ),
        "decoder_pipeline_manual_split_list does not split {num_layers} layers "
        "over PP{pp} x VP{vp}",
        "use PP2 or more, and list the layers of each stage",
    ),
    # Virtual stages
    Rule(
        Place.ARGS,
        lambda s: s.vp > 1 and s.overlap_p2p_comm and s.pp < 2,
        "virtual stages (VP{vp}) need PP2 or more, not PP{pp}",
        "raise pipeline_model_parallel_size, or drop the virtual stages",
    ),
    Rule(
        Place.ARGS,
        lambda s: s.vp > 1 and not s.overlap_p2p_comm and s.pp < 3,
        "virtual stages (VP{vp}) need PP3 or more without overlap_p2p_comm, not PP{pp}",
        "raise pipeline_model_parallel_size, or drop the virtual stages",
    ),
    Rule(
        Place.SCHEDULE,
        _groups_are_short,
        "virtual stages (VP{vp}) run micro-batches in groups of {group}, none smaller than "
        "PP{pp}, and a step has {micro_batches}",
        "make global_batch_size a multiple of {group_batch}, with groups of {pp} or more",
    ),
    Rule(
        Place.ALGORITHMS,
        lambda s: (
            s.patch_primus_pipeline
            and not s.patch_zero_bubble
            and s.pp > 1
            and (
                s.vp == 1
                if s.pp_algorithm == "1f1b-interleaved"
                else s.vp != _FIXED_VP.get(s.pp_algorithm, s.vp)
            )
        ),
        "pp_algorithm {pp_algorithm} does not work with VP{vp}",
        "change num_virtual_stages_per_pipeline_rank: the V schedules take 2, "
        "1f1b-interleaved 2 or more, and the others 1",
    ),
    # What a stage holds
    Rule(
        Place.CONFIG,
        lambda s: (
            s.fp8
            and s.first_last_layers_bf16
            and max(s.num_layers_at_start_in_bf16, s.num_layers_at_end_in_bf16)
            > s.num_layers // s.pp
        ),
        "more layers are kept in BF16 than a stage has, with {num_layers} layers over PP{pp}",
        "lower num_layers_at_start_in_bf16 and num_layers_at_end_in_bf16",
    ),
    Rule(
        Place.CONFIG,
        lambda s: s.fp8 and s.first_last_layers_bf16 and s.fp8_recipe == "delayed",
        "first_last_layers_bf16 does not work with fp8_recipe delayed",
        "add --fp8_recipe tensorwise, or --first_last_layers_bf16 false",
    ),
)
