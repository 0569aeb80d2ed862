"""The rules for mixtures of experts: their split, their router, and the dispatch of tokens."""

from gate.frameworks.megatron_rules.rule import Feature, Place, Rule, needs
from gate.frameworks.megatron_rules.settings import Settings, list_names

_DROPPING_BALANCERS = {"aux_loss", "seq_aux_loss", "global_aux_loss", "none"}
# From stage 2 on, Primus turns DeepEP on by itself.
_TURBO_DEEPEP = Feature(
    "Primus-Turbo's DeepEP",
    lambda s: s.use_turbo_deepep or s.turbo_sync_free_moe_stage > 1,
    "--use_turbo_deepep false --turbo_sync_free_moe_stage 0",
)
_SYNC_FREE_GEMM = Feature(
    "turbo_sync_free_moe_stage {turbo_sync_free_moe_stage}",
    lambda s: s.turbo_sync_free_moe_stage > 1,
    "--turbo_sync_free_moe_stage 1",
)
_SHARED_OVERLAP = Feature(
    "moe_shared_expert_overlap",
    lambda s: s.moe_shared_expert_overlap and s.moe_shared_expert_intermediate_size,
    "--moe_shared_expert_overlap false",
)
_LOCAL_GRAPHS = Feature(
    "cuda_graph_impl local with EP{ep}",
    lambda s: s.cuda_graph_impl == "local" and s.ep > 1,
    "--cuda_graph_impl none",
)


def _list_balancers(s: Settings) -> set[str]:
    given = s.moe_router_load_balancing_type
    return list_names(given if isinstance(given, list) else [given])


def _coefficients_are_unpaired(s: Settings) -> bool:
    balancers = s.moe_router_load_balancing_type
    if not isinstance(balancers, list):
        return False
    return not isinstance(s.moe_aux_loss_coeff, list) or len(s.moe_aux_loss_coeff) != len(balancers)


def _drops_tokens(s: Settings) -> bool:
    """Tell whether the experts have a capacity. Megatron takes a negative one for none."""
    factor = s.moe_expert_capacity_factor
    return factor is not None and not str(factor).startswith("-")


def _uses_turbo_kernels(s: Settings) -> bool:
    return s.variables.get("PRIMUS_TURBO_MOE_DISPATCH_COMBINE_BACKEND", "TURBO") == "TURBO"


RULES = (
    # The split
    Rule(
        Place.ARGS,
        lambda s: s.ep > 1 and not s.num_experts,
        "EP{ep} is set, but the model has no experts",
        "leave EP at 1",
    ),
    Rule(
        Place.ARGS,
        lambda s: s.num_experts and s.num_experts % s.ep,
        "{num_experts} experts do not divide by EP{ep}",
        "make expert_model_parallel_size a divisor of {num_experts}",
    ),
    Rule(
        Place.CONFIG,
        lambda s: not s.num_experts and (s.moe_ffn_hidden_size or s.moe_latent_size),
        "moe_ffn_hidden_size or moe_latent_size is set, but the model has no experts",
        "set num_experts, or give these None",
    ),
    Rule(
        Place.MOE_LAYER,
        lambda s: s.num_experts and s.tp > 1 and not s.sequence_parallel,
        "experts with TP{tp} need sequence_parallel",
        "add --sequence_parallel true, or --tensor_model_parallel_size 1",
    ),
    Rule(
        Place.CONFIG,
        lambda s: s.num_experts and s.add_bias_linear and s.etp > 1,
        "experts with add_bias_linear do not work with expert TP{etp}",
        "add --expert_tensor_parallel_size 1, or --add_bias_linear false",
    ),
    Rule(
        Place.LINEAR,
        lambda s: s.num_experts and (s.moe_ffn_hidden_size or s.ffn_hidden_size) % s.etp,
        "the experts' width (moe_ffn_hidden_size) does not divide by expert TP{etp}",
        "make expert_tensor_parallel_size a divisor of it",
    ),
    Rule(
        Place.LAYER_SPECS,
        lambda s: (
            s.num_experts
            and not s.hybrid_layer_pattern
            and s.moe_pattern_length not in (None, s.num_layers)
        ),
        "moe_layer_freq lists {moe_pattern_length} layers, and the model has {num_layers}",
        "list each layer, or add --moe_layer_freq 1",
    ),
    # The router
    Rule(
        Place.MOE_LAYER,
        lambda s: s.num_experts and s.moe_router_topk > s.num_experts,
        "the router cannot choose {moe_router_topk} of {num_experts} experts",
        "lower moe_router_topk",
    ),
    Rule(
        Place.CONFIG,
        lambda s: (
            s.moe_router_topk == 1
            and s.moe_router_score_function == "softmax"
            and not s.moe_router_pre_softmax
            and s.moe_router_load_balancing_type != "sinkhorn"
        ),
        "moe_router_topk 1 with softmax needs moe_router_pre_softmax",
        "add --moe_router_pre_softmax true",
    ),
    *needs(Place.CONFIG, "moe_router_enable_expert_bias", moe_router_score_function="sigmoid"),
    Rule(
        Place.CONFIG,
        lambda s: (
            (s.moe_router_group_topk or 0) > 0
            and s.moe_router_group_topk > (s.moe_router_num_groups or 0)
        ),
        "the router cannot choose {moe_router_group_topk} groups "
        "with moe_router_num_groups {moe_router_num_groups}",
        "make moe_router_num_groups at least moe_router_group_topk",
    ),
    Rule(
        Place.CONFIG,
        lambda s: (
            s.moe_router_group_topk
            and s.moe_router_num_groups
            and (not s.num_experts or s.num_experts % s.moe_router_num_groups)
        ),
        "{num_experts} experts do not divide into {moe_router_num_groups} groups",
        "make moe_router_num_groups a divisor of num_experts",
    ),
    Rule(
        Place.CONFIG,
        _coefficients_are_unpaired,
        "moe_aux_loss_coeff does not have an entry for each moe_router_load_balancing_type",
        "give two lists of one length",
    ),
    Rule(
        Place.CONFIG,
        lambda s: (
            s.moe_expert_capacity_factor is not None and _list_balancers(s) - _DROPPING_BALANCERS
        ),
        "moe_expert_capacity_factor does not work with {moe_router_load_balancing_type}",
        "add --moe_router_load_balancing_type aux_loss, or --moe_expert_capacity_factor None",
    ),
    Rule(
        Place.CONFIG,
        lambda s: s.moe_pad_expert_input_to_capacity and not _drops_tokens(s),
        "moe_pad_expert_input_to_capacity needs a capacity",
        "set moe_expert_capacity_factor, or add --moe_pad_expert_input_to_capacity false",
    ),
    Rule(
        Place.CONFIG,
        lambda s: s.moe_router_padding_for_quantization and s.fp8 is None and s.fp4 is None,
        "moe_router_padding_for_quantization needs FP8 or FP4",
        "set it only for a variant with fp8 or fp4",
    ),
    # The dispatch
    *needs(
        Place.CONFIG,
        "moe_router_padding_for_quantization",
        moe_token_dispatcher_type=("alltoall", "flex"),
    ),
    *needs(Place.CONFIG, _SHARED_OVERLAP, moe_token_dispatcher_type="alltoall"),
    *needs(Place.MOE_LAYER, _SHARED_OVERLAP, moe_latent_size=None),
    *needs(
        Place.CONFIG,
        "moe_enable_deepep",
        moe_token_dispatcher_type="flex",
        moe_flex_dispatcher_backend="deepep",
    ),
    Rule(
        Place.CONFIG,
        lambda s: (
            s.moe_pad_expert_input_to_capacity
            and s.moe_token_dispatcher_type == "flex"
            and s.moe_flex_dispatcher_backend == "deepep"
        ),
        "DeepEP does not work with moe_pad_expert_input_to_capacity",
        "add --moe_pad_expert_input_to_capacity false, or --moe_token_dispatcher_type alltoall",
    ),
    Rule(
        Place.DISPATCHER,
        lambda s: s.num_experts and s.moe_token_dispatcher_type == "flex" and s.etp * s.ep == 1,
        "the flex dispatcher, which DeepEP uses, needs the experts on more than one GPU",
        "raise expert_model_parallel_size, or use --moe_token_dispatcher_type alltoall",
    ),
    Rule(
        Place.MOE_LAYER,
        lambda s: s.num_experts and s.moe_token_dispatcher_type == "alltoall_seq",
        "Megatron no longer has the dispatcher alltoall_seq",
        "add --moe_token_dispatcher_type alltoall",
    ),
    # CUDA graphs
    *needs(Place.ARGS, _LOCAL_GRAPHS, moe_pad_experts_for_cuda_graph_inference=True),
    Rule(
        Place.CONFIG,
        lambda s: (
            s.cuda_graph_impl != "none"
            and s.graph_scopes & {"moe", "moe_router"}
            and (s.num_experts or 0) < 2
        ),
        "cuda_graph_scope names the experts, but the model has none",
        "take moe and moe_router out of it",
    ),
    Rule(
        Place.CONFIG,
        lambda s: (
            s.cuda_graph_impl != "none"
            and "moe" in s.graph_scopes
            and s.num_experts
            and not s.moe_pad_expert_input_to_capacity
        ),
        "a CUDA graph of moe needs experts that are padded to a capacity",
        "add --moe_pad_expert_input_to_capacity true, or take moe out of cuda_graph_scope",
    ),
    # Primus-Turbo
    *needs(Place.ROCM, _TURBO_DEEPEP, moe_shared_expert_overlap=False, moe_router_dtype="fp32"),
    Rule(
        Place.ROCM,
        lambda s: (
            _TURBO_DEEPEP.is_on(s)
            and s.ep >= 16
            and s.turbo_deepep_num_cu > 32
            and _uses_turbo_kernels(s)
        ),
        "Primus-Turbo's DeepEP cannot use {turbo_deepep_num_cu} compute units with EP{ep}",
        "add --turbo_deepep_num_cu 32",
    ),
    *needs(Place.ROCM, "turbo_sync_free_moe_stage", enable_primus_turbo=True),
    *needs(Place.ROCM, _SYNC_FREE_GEMM, use_turbo_grouped_gemm=True),
    Rule(
        Place.ROCM,
        lambda s: s.turbo_sync_free_moe_stage > 3,
        "there is no turbo_sync_free_moe_stage {turbo_sync_free_moe_stage}",
        "choose one from 0 to 3",
    ),
    *needs(Place.ROCM, "use_turbo_grouped_gemm", moe_use_legacy_grouped_gemm=False),
    Rule(
        Place.ROCM,
        lambda s: s.use_turbo_grouped_mlp,
        "Primus no longer has use_turbo_grouped_mlp",
        "write --use_turbo_grouped_gemm instead",
    ),
)
