"""The rules for overlapping communication with computation."""

from gate.frameworks.megatron_rules.rule import Place, Rule, needs

_EP_OVERLAP = "overlap_moe_expert_parallel_comm"
_NO_EP_OVERLAP = f"or add --{_EP_OVERLAP} false"
_ADD_VIRTUAL_STAGES = "add --num_virtual_stages_per_pipeline_rank 2"

RULES = (
    # Data parallelism
    Rule(
        Place.ARGS,
        lambda s: (
            s.overlap_param_gather
            and not (
                s.use_distributed_optimizer or s.use_megatron_fsdp or s.optimizer == "dist_muon"
            )
        ),
        "overlap_param_gather needs the distributed optimizer",
        "add --use_distributed_optimizer true, or --overlap_param_gather false",
    ),
    *needs(Place.ARGS, "overlap_param_gather", overlap_grad_reduce=True),
    *needs(
        Place.ARGS,
        "overlap_param_gather_with_optimizer_step",
        use_distributed_optimizer=True,
        overlap_param_gather=True,
        ckpt_format="torch",
    ),
    Rule(
        Place.ARGS,
        lambda s: s.overlap_param_gather_with_optimizer_step and s.vp == 1,
        "overlap_param_gather_with_optimizer_step needs virtual stages",
        f"{_ADD_VIRTUAL_STAGES}, or turn it off",
    ),
    # Tensor parallelism
    Rule(
        Place.ARGS,
        lambda s: s.tp_comm_overlap and not s.sequence_parallel,
        "tp_comm_overlap needs sequence_parallel, which is off here with TP{tp}",
        "use TP2 or more with --sequence_parallel true, or add --tp_comm_overlap false",
    ),
    # The pipeline. Without virtual stages, Megatron turns overlap_p2p_comm off.
    Rule(
        Place.PARALLEL_CONFIG,
        lambda s: s.overlap_p2p_comm_warmup_flush and not (s.overlap_p2p_comm and s.vp > 1),
        "overlap_p2p_comm_warmup_flush needs overlap_p2p_comm and virtual stages",
        f"{_ADD_VIRTUAL_STAGES} --overlap_p2p_comm true, or turn it off",
    ),
    Rule(
        Place.PARALLEL_CONFIG,
        lambda s: s.defer_embedding_wgrad_compute and s.pp == 1,
        "defer_embedding_wgrad_compute needs PP2 or more",
        "raise pipeline_model_parallel_size, or turn it off",
    ),
    *needs(
        Place.PARALLEL_CONFIG, "defer_embedding_wgrad_compute", gradient_accumulation_fusion=True
    ),
    # Experts
    Rule(
        Place.CONFIG,
        lambda s: s.overlap_moe_expert_parallel_comm and s.ep == 1,
        f"{_EP_OVERLAP} needs EP2 or more",
        f"raise expert_model_parallel_size, {_NO_EP_OVERLAP}",
    ),
    Rule(
        Place.CONFIG,
        lambda s: s.overlap_moe_expert_parallel_comm and s.pp > 1 and s.vp == 1,
        f"{_EP_OVERLAP} with PP{{pp}} needs virtual stages",
        f"{_ADD_VIRTUAL_STAGES}, {_NO_EP_OVERLAP}",
    ),
    Rule(
        Place.CONFIG,
        lambda s: s.overlap_moe_expert_parallel_comm and s.checked_granularity == "full",
        f"{_EP_OVERLAP} does not work with full recomputation",
        f"add --recompute_granularity None, {_NO_EP_OVERLAP}",
    ),
    *needs(
        Place.CONFIG,
        _EP_OVERLAP,
        moe_token_dispatcher_type=("alltoall", "flex"),
        recompute_method=None,
        recompute_num_layers=None,
        moe_shared_expert_overlap=False,
        mtp_num_layers=(None, 1),
    ),
    Rule(
        Place.CONFIG,
        lambda s: s.overlap_moe_expert_parallel_comm and s.mtp_num_layers == 1 and s.pp == 1,
        f"{_EP_OVERLAP} with multi-token prediction needs PP2 or more",
        f"raise pipeline_model_parallel_size, {_NO_EP_OVERLAP}",
    ),
    Rule(
        Place.CONFIG,
        lambda s: s.overlap_moe_expert_parallel_comm and not (s.bf16 or s.fp16),
        f"{_EP_OVERLAP} needs BF16 or FP16",
        f"add --bf16 true, {_NO_EP_OVERLAP}",
    ),
    Rule(
        Place.CONFIG,
        lambda s: (
            s.overlap_moe_expert_parallel_comm
            and s.cuda_graph_impl != "none"
            and (s.cuda_graph_impl == "local" or s.graph_scopes & {"moe", "mlp"})
        ),
        f"{_EP_OVERLAP} does not work with local CUDA graphs, or those of moe or mlp",
        f"add --cuda_graph_impl none, {_NO_EP_OVERLAP}",
    ),
    *needs(Place.CONFIG, "delay_wgrad_compute", overlap_moe_expert_parallel_comm=True),
    *needs(Place.ARGS, "delay_wgrad_compute", transformer_impl="transformer_engine"),
    *needs(
        Place.CONFIG, "ep_overlap_early_attn_memory_release", overlap_moe_expert_parallel_comm=True
    ),
)
