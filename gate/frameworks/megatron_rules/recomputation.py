"""The rules for saving memory: recomputing activations, and offloading them."""

from gate.frameworks.megatron_rules.rule import Feature, Place, Rule, needs
from gate.frameworks.megatron_rules.settings import list_names

_RECOMPUTABLE = ("core_attn", "layernorm", "mla_up_proj", "mlp", "moe", "moe_act", "shared_experts")
_OFFLOADABLE = (
    "attn_norm",
    "attn_proj",
    "core_attn",
    "expert_fc1",
    "mlp_norm",
    "moe_act",
    "qkv_linear",
)
_FULL = Feature(
    "full recomputation", lambda s: s.checked_granularity == "full", "--recompute_granularity None"
)
_SELECTIVE = Feature(
    "selective recomputation",
    lambda s: s.recompute_granularity == "selective",
    "--recompute_granularity full",
)
_LISTED = Feature(
    "recompute_layer_ids", lambda s: s.recompute_layer_ids is not None, "--recompute_layer_ids None"
)
_CPU_OFFLOADING = Feature(
    "CPU offloading", lambda s: s.cpu_offloading, "--cpu_offloading_num_layers 0"
)


def _recomputing(module: str) -> Feature:
    return Feature(
        f"recomputing {module}",
        lambda s: module in s.recomputed,
        "take it out of recompute_modules",
    )


RULES = (
    *needs(Place.CONFIG, _FULL, recompute_method=("block", "uniform")),
    Rule(
        Place.CONFIG,
        lambda s: _FULL.is_on(s) and s.recompute_num_layers is None,
        "full recomputation needs recompute_num_layers",
        "give the layers of each stage to recompute, or add --recompute_granularity None",
    ),
    # The last chunk would reach past the stage's layers.
    Rule(
        Place.CHECKPOINTING,
        lambda s: (
            _FULL.is_on(s)
            and s.recompute_method == "uniform"
            and (chunk := s.recompute_num_layers) is not None
            and (chunk == 0 or any(layers % chunk for layers in s.stage_layers))
        ),
        "uniform recomputation takes {recompute_num_layers} layers at a time, "
        "which does not divide the stages' {stage_layers}",
        "make recompute_num_layers a divisor, such as 1, or add --recompute_method block",
    ),
    *needs(Place.ARGS, _SELECTIVE, recompute_method=None),
    *needs(Place.CONFIG, _SELECTIVE, recompute_num_layers=None),
    Rule(
        Place.CONFIG,
        lambda s: s.recomputed.difference(_RECOMPUTABLE),
        "recompute_modules {recompute_modules} is no list of modules that can be recomputed",
        f'write it as ["mlp","moe"], with any of {", ".join(_RECOMPUTABLE)}',
    ),
    *needs(Place.CONFIG, _recomputing("moe_act"), moe_grouped_gemm=True),
    *needs(Place.CONFIG, _recomputing("mla_up_proj"), multi_latent_attention=True),
    Rule(
        Place.CONFIG,
        lambda s: (
            "shared_experts" in s.recomputed
            and s.moe_shared_expert_intermediate_size
            and s.moe_shared_expert_overlap
        ),
        "recomputing shared_experts does not work with moe_shared_expert_overlap true",
        "add --moe_shared_expert_overlap false, or take it out of recompute_modules",
    ),
    Rule(
        Place.CONFIG,
        lambda s: s.recomputed & {"moe_act", "layernorm"} and s.fp8 and s.fp8_recipe == "delayed",
        "recomputing moe_act or layernorm does not work with fp8_recipe delayed",
        "add --fp8_recipe tensorwise, or take them out of recompute_modules",
    ),
    Rule(
        Place.CONFIG,
        lambda s: s.moe_layer_recompute and _FULL.is_on(s),
        "moe_layer_recompute does not work with full recomputation",
        "add --moe_layer_recompute false, or --recompute_granularity None",
    ),
    Rule(
        Place.CONFIG,
        lambda s: (
            _FULL.is_on(s) and s.cuda_graph_impl != "none" and s.graph_scopes != {"full_iteration"}
        ),
        "full recomputation works with CUDA graphs only where they hold the full iteration",
        "add --cuda_graph_impl none, or --recompute_granularity None",
    ),
    Rule(
        Place.CONFIG,
        lambda s: (
            "moe" in s.recomputed
            and s.cuda_graph_impl == "transformer_engine"
            and "moe_router" in s.graph_scopes
        ),
        "recomputing moe does not work with a CUDA graph of moe_router",
        "take one out of recompute_modules or cuda_graph_scope",
    ),
    # Primus's list of layers
    *needs(Place.LAYER_IDS, _LISTED, recompute_granularity="full", recompute_method=None),
    Rule(
        Place.LAYER_IDS,
        lambda s: _LISTED.is_on(s) and not s.layer_ids,
        "recompute_layer_ids {recompute_layer_ids} is no list of layers",
        "write it as [0] or 0,1,2",
    ),
    Rule(
        Place.LAYER_IDS,
        lambda s: any(not 0 <= layer < s.num_layers for layer in s.layer_ids),
        "recompute_layer_ids names a layer that is not among the model's {num_layers}",
        "count the layers from 0",
    ),
    # Saved activations
    *needs(
        Place.ARGS,
        "distribute_saved_activations",
        recompute_granularity="full",
        recompute_method=("block", "uniform"),
    ),
    Rule(
        Place.ARGS,
        lambda s: s.distribute_saved_activations and s.tp == 1,
        "distribute_saved_activations needs TP2 or more",
        "raise tensor_model_parallel_size, or add --distribute_saved_activations false",
    ),
    *needs(Place.CONFIG, "distribute_saved_activations", sequence_parallel=False),
    # Offloading
    *needs(
        Place.CONFIG,
        _CPU_OFFLOADING,
        pipeline_model_parallel_size=1,
        cuda_graph_impl="none",
        fine_grained_activation_offloading=False,
    ),
    Rule(
        Place.CONFIG,
        lambda s: s.cpu_offloading and s.checked_granularity,
        "CPU offloading does not work with recomputation",
        "add --recompute_granularity None, or --cpu_offloading_num_layers 0",
    ),
    Rule(
        Place.CONFIG,
        lambda s: s.cpu_offloading_num_layers >= s.num_layers,
        "CPU offloading cannot take {cpu_offloading_num_layers} of {num_layers} layers",
        "keep cpu_offloading_num_layers below {num_layers}",
    ),
    *needs(Place.ARGS, "fine_grained_activation_offloading", transformer_impl="transformer_engine"),
    Rule(
        Place.CONFIG,
        lambda s: (
            s.fine_grained_activation_offloading
            and (not s.offload_modules or list_names(s.offload_modules).difference(_OFFLOADABLE))
        ),
        "offload_modules {offload_modules} is no list of modules that can be offloaded",
        f'write it as ["core_attn"], with any of {", ".join(_OFFLOADABLE)}',
    ),
    Rule(
        Place.CONFIG,
        lambda s: (
            s.fine_grained_activation_offloading
            and list_names(s.offload_modules) & {"attn_proj", "core_attn"} == {"attn_proj"}
        ),
        "attn_proj cannot be offloaded without core_attn",
        "add core_attn to offload_modules",
    ),
)
