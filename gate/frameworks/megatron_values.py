"""The Megatron arguments that the layout rules read: Primus's default and the type of each."""

from collections.abc import Mapping
from typing import Any

Arguments = Mapping[str, Any]

_ON = """
    bf16 gradient_accumulation_fusion group_query_attention overlap_p2p_comm sequence_parallel
    untie_embeddings_and_output_weights use_distributed_optimizer enable_gloo_process_groups
"""
_OFF = """
    account_for_embedding_in_pipeline_split account_for_loss_in_pipeline_split add_bias_linear
    calculate_per_token_loss defer_embedding_wgrad_compute delay_wgrad_compute
    distribute_saved_activations enable_cuda_graph enable_primus_turbo
    ep_overlap_early_attn_memory_release external_cuda_graph fine_grained_activation_offloading
    first_last_layers_bf16 fp16 fp8_param_gather fsdp_manual_registration hybrid_context_parallel
    moe_enable_deepep moe_grouped_gemm moe_layer_recompute moe_pad_expert_input_to_capacity
    moe_pad_experts_for_cuda_graph_inference moe_router_enable_expert_bias
    moe_router_padding_for_fp8 moe_router_padding_for_quantization moe_router_pre_softmax
    moe_shared_expert_overlap moe_use_legacy_grouped_gemm multi_latent_attention nccl_ub
    optimizer_cpu_offload overlap_grad_reduce overlap_moe_expert_parallel_comm
    overlap_p2p_comm_warmup_flush overlap_param_gather overlap_param_gather_with_optimizer_step
    patch_primus_pipeline patch_zero_bubble profile recompute_activations tp_comm_overlap
    use_legacy_models use_megatron_fsdp use_precision_aware_optimizer use_pytorch_profiler
    use_torch_fsdp2 use_turbo_deepep use_turbo_grouped_gemm use_turbo_grouped_mlp
"""
SWITCHES = dict.fromkeys(_ON.split(), True) | dict.fromkeys(_OFF.split(), False)

# A model's sizes have no default here: a rule about one that is not stated is left out.
MODEL_SIZES = """
    num_layers num_attention_heads num_query_groups ffn_hidden_size max_position_embeddings
    linear_num_key_heads linear_num_value_heads
"""
_OPTIONAL_COUNTS = """
    expert_tensor_parallel_size global_batch_size encoder_seq_length decoder_seq_length
    num_virtual_stages_per_pipeline_rank num_layers_per_virtual_pipeline_stage
    microbatch_group_size_per_vp_stage decoder_first_pipeline_num_layers
    decoder_last_pipeline_num_layers moe_ffn_hidden_size moe_shared_expert_intermediate_size
    moe_latent_size
"""
_COUNTS_FROM_1 = {
    "tensor_model_parallel_size": 1,
    "pipeline_model_parallel_size": 1,
    "context_parallel_size": 1,
    "expert_model_parallel_size": 1,
    "num_distributed_optimizer_instances": 1,
    "data_parallel_replicate_degree": 1,
    "micro_batch_size": 1,
    "train_iters": 1000,
    "seq_length": 1024,
    "moe_router_topk": 2,
    "turbo_deepep_num_cu": 32,
    **dict.fromkeys((MODEL_SIZES + _OPTIONAL_COUNTS).split()),
}
_COUNTS_FROM_0 = {
    "num_experts": None,
    "recompute_num_layers": None,
    "mtp_num_layers": None,
    "moe_router_num_groups": None,
    "moe_router_group_topk": None,
    "cpu_offloading_num_layers": 0,
    "wgrad_deferral_limit": 0,
    "turbo_sync_free_moe_stage": 0,
    "num_layers_at_start_in_bf16": 1,
    "num_layers_at_end_in_bf16": 1,
}
# The first of each is the default.
_CHOICES: Mapping[str, tuple[str | None, ...]] = {
    "recompute_granularity": (None, "full", "selective"),
    "moe_token_dispatcher_type": ("allgather", "alltoall", "flex", "alltoall_seq"),
    "cuda_graph_impl": ("none", "local", "transformer_engine"),
}
_TEXTS = {
    "ckpt_format": "torch_dist",
    "optimizer": "adam",
    "fp8_recipe": "delayed",
    "dataloader_type": "cyclic",
    "transformer_impl": "transformer_engine",
    "pp_algorithm": "1f1b-interleaved",
    "moe_router_score_function": "softmax",
    "moe_flex_dispatcher_backend": "deepep",
    "recompute_method": None,
    "experimental_attention_variant": None,
    "pipeline_model_parallel_layout": None,
    "hybrid_layer_pattern": None,
    "hybrid_override_pattern": None,
}
_LISTS_OF_COUNTS = ("hierarchical_context_parallel_sizes", "decoder_pipeline_manual_split_list")
# These take several forms, which their rules tell apart.
_OTHERS = {
    "cp_comm_type": "p2p",
    "cuda_graph_scope": "full",
    "moe_layer_freq": 1,
    "moe_router_load_balancing_type": "aux_loss",
    "moe_aux_loss_coeff": 0.0,
    **dict.fromkeys(("fp8", "fp4", "rampup_batch_size", "moe_expert_capacity_factor")),
    **dict.fromkeys(("recompute_modules", "recompute_layer_ids", "offload_modules")),
}
DEFAULTS: Arguments = {
    **SWITCHES,
    **_COUNTS_FROM_1,
    **_COUNTS_FROM_0,
    **{key: choices[0] for key, choices in _CHOICES.items()},
    **_TEXTS,
    **dict.fromkeys(_LISTS_OF_COUNTS),
    **_OTHERS,
}

# Primus's files for models with experts each set these in their own way.
_SET_BY_EXPERT_MODELS = """
    enable_primus_turbo moe_aux_loss_coeff moe_enable_deepep moe_grouped_gemm moe_router_dtype
    moe_router_load_balancing_type moe_router_num_groups moe_router_pre_softmax
    moe_router_score_function moe_router_topk moe_token_dispatcher_type multi_latent_attention
    use_turbo_grouped_gemm
"""


def assume_unstated(stated: Arguments) -> dict[str, Any]:
    """Return what Primus's configuration has for the keys that a workload's defaults leave out.

    A key that cannot be told is absent, so that no rule refuses a layout on a guess.
    """
    assumed = {**DEFAULTS, "moe_router_dtype": None}
    if stated.get("num_experts"):
        for key in _SET_BY_EXPERT_MODELS.split():
            del assumed[key]
    if stated.get("recompute_num_layers") and "recompute_granularity" not in stated:
        # A count of layers has a meaning only in full recomputation.
        assumed |= {"recompute_granularity": "full", "recompute_method": "block"}
    return assumed


def describe_wanted_value(key: str, value: object) -> str | None:
    """Say what `key` needs, or return None if `value` is valid."""
    if value == "null":
        return "a real value, or None: Primus reads null as text"
    if value is None and (key in SWITCHES or DEFAULTS.get(key) is None):
        return None
    if key in SWITCHES and value not in (True, False):
        return "true or false"
    if key in _COUNTS_FROM_1 and not _is_count(value, 1):
        return "a whole number, 1 or more"
    if key in _COUNTS_FROM_0 and not _is_count(value, 0):
        return "a whole number, 0 or more"
    if key in _CHOICES and value not in _CHOICES[key]:
        return f"one of {', '.join(map(str, _CHOICES[key]))}"
    if key in _TEXTS and not isinstance(value, str | None):
        return "a text"
    if key in _LISTS_OF_COUNTS and not _is_list_of_counts(value):
        return "a list of whole numbers from 1, with no spaces, such as [2,4]"
    return None


def _is_count(value: object, least: int) -> bool:
    return type(value) is int and value >= least


def _is_list_of_counts(value: object) -> bool:
    return isinstance(value, list | tuple) and all(_is_count(item, 1) for item in value)
