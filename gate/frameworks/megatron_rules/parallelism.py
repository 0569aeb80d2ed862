"""The rules for splitting the GPUs, the batch, the layers' width and the sequence."""

from math import prod

from gate.frameworks.megatron_rules.rule import Feature, Place, Rule, needs
from gate.frameworks.megatron_rules.settings import Settings, list_names

_FSDP2 = Feature(
    "FSDP2 (use_torch_fsdp2)",
    lambda s: s.use_torch_fsdp2,
    "--use_torch_fsdp2 false --use_distributed_optimizer true",
)
_HSDP = Feature(
    "HSDP (data_parallel_replicate_degree)",
    lambda s: s.data_parallel_replicate_degree > 1,
    "--data_parallel_replicate_degree 1",
)
_OTHER_SIZES = "change these sizes or the number of nodes"


def _choice(key: str, value: str, other: str) -> Feature:
    return Feature(f"{key} {value}", lambda s: getattr(s, key) == value, f"--{key} {other}")


def _needs_one_connection(s: Settings) -> bool:
    exempt = s.use_torch_fsdp2 or s.use_megatron_fsdp or s.overlap_moe_expert_parallel_comm
    return s.tp * s.cp > 1 and not exempt


_MUON = Feature("optimizer {optimizer}", lambda s: "muon" in str(s.optimizer), "--optimizer adam")

RULES = (
    # Sharding
    *needs(
        Place.ARGS,
        _FSDP2,
        pipeline_model_parallel_size=1,
        expert_model_parallel_size=1,
        use_distributed_optimizer=False,
        gradient_accumulation_fusion=False,
        fp16=False,
        untie_embeddings_and_output_weights=True,
        ckpt_format=("torch_dist", "torch_dcp"),
    ),
    *needs(Place.ARGS, "use_megatron_fsdp", ckpt_format="fsdp_dtensor"),
    *needs(Place.ARGS, "fsdp_manual_registration", use_megatron_fsdp=True, nccl_ub=True),
    *needs(
        Place.ARGS, _choice("ckpt_format", "fsdp_dtensor", "torch_dist"), use_megatron_fsdp=True
    ),
    *needs(
        Place.ARGS,
        _choice("ckpt_format", "torch_dcp", "torch_dist"),
        use_torch_fsdp2=True,
        tensor_model_parallel_size=1,
        pipeline_model_parallel_size=1,
    ),
    *needs(Place.HSDP, _HSDP, use_torch_fsdp2=True, ckpt_format="torch_dcp"),
    *needs(
        Place.ARGS,
        _MUON,
        use_distributed_optimizer=False,
        use_torch_fsdp2=False,
        use_megatron_fsdp=False,
    ),
    *needs(
        Place.ARGS,
        _choice("optimizer", "muon", "dist_muon"),
        overlap_grad_reduce=False,
        overlap_param_gather=False,
    ),
    *needs(Place.ARGS, "optimizer_cpu_offload", use_precision_aware_optimizer=True),
    *needs(Place.OPTIMIZER, "use_precision_aware_optimizer", use_distributed_optimizer=True),
    *needs(Place.ARGS, "fp16", bf16=False),
    *needs(Place.ARGS, "fp4", fp8=None),
    Rule(
        Place.ARGS,
        lambda s: (
            s.fp8_param_gather
            and not (s.use_distributed_optimizer or s.use_torch_fsdp2 or s.use_megatron_fsdp)
        ),
        "fp8_param_gather needs the distributed optimizer or FSDP",
        "add --use_distributed_optimizer true, or --fp8_param_gather false",
    ),
    # Under FSDP2, Megatron turns it off.
    Rule(
        Place.CONFIG,
        lambda s: s.fp8_param_gather and not s.fp8 and not s.use_torch_fsdp2,
        "fp8_param_gather needs FP8",
        "set it only for a variant with fp8",
    ),
    Rule(
        Place.ARGS,
        lambda s: (
            not s.enable_gloo_process_groups
            and s.use_distributed_optimizer
            and s.ckpt_format == "torch"
        ),
        "the distributed optimizer needs Gloo's process groups for ckpt_format torch",
        "add --enable_gloo_process_groups true, or --ckpt_format torch_dist",
    ),
    # GPUs and batch
    Rule(
        Place.ARGS,
        lambda s: not s.dp,
        "{gpus} GPUs do not divide by TP{tp} x PP{pp} x CP{cp} = {model_gpus}",
        _OTHER_SIZES,
    ),
    Rule(
        Place.GROUPS,
        lambda s: (s.ep > 1 or s.etp != s.tp) and s.gpus % s.expert_gpus,
        "{gpus} GPUs do not divide by expert TP{etp} x EP{ep} x PP{pp} = {expert_gpus}",
        _OTHER_SIZES,
    ),
    Rule(
        Place.GROUPS,
        lambda s: (
            s.dp
            and any(
                ranks % s.num_distributed_optimizer_instances
                for ranks in (s.dp * s.cp, s.gpus // s.expert_gpus)
            )
        ),
        "DP{dp} x CP{cp}, or the experts' DP, does not divide by "
        "{num_distributed_optimizer_instances} optimizer instances",
        "make num_distributed_optimizer_instances a divisor of both",
    ),
    Rule(
        Place.GROUPS,
        lambda s: s.dp * s.cp % s.data_parallel_replicate_degree,
        "DP{dp} x CP{cp} does not divide by {data_parallel_replicate_degree} replicas",
        "make data_parallel_replicate_degree a divisor of it",
    ),
    Rule(
        Place.BATCHES,
        lambda s: s.dp and not s.micro_batches,
        "global batch size {global_batch_size} does not divide by "
        "micro batch size {micro_batch_size} x DP{dp} = {round_batch}",
        "make global_batch_size a multiple of {round_batch}",
    ),
    # The gate always counts in iterations.
    Rule(
        Place.ARGS,
        lambda s: s.rampup_batch_size is not None,
        "rampup_batch_size does not work with train_iters",
        "add --rampup_batch_size None",
    ),
    # Tensor parallelism
    Rule(
        Place.CONFIG,
        lambda s: s.num_attention_heads % s.tp,
        "{num_attention_heads} attention heads do not divide by TP{tp}",
        "make tensor_model_parallel_size a divisor of {num_attention_heads}",
    ),
    Rule(
        Place.CONFIG,
        lambda s: (
            s.group_query_attention and s.num_query_groups % s.tp and s.tp % s.num_query_groups
        ),
        "{num_query_groups} KV heads (num_query_groups) are no multiple or divisor of TP{tp}",
        "make tensor_model_parallel_size a divisor or a multiple of {num_query_groups}",
    ),
    Rule(
        Place.CONFIG,
        lambda s: (
            s.experimental_attention_variant == "gated_delta_net"
            and (s.linear_num_key_heads % s.tp or s.linear_num_value_heads % s.tp)
        ),
        "the key or value heads of gated_delta_net do not divide by TP{tp}",
        "make tensor_model_parallel_size a divisor of linear_num_key_heads",
    ),
    Rule(
        Place.LINEAR,
        lambda s: not s.num_experts and s.ffn_hidden_size % s.tp,
        "ffn_hidden_size {ffn_hidden_size} does not divide by TP{tp}",
        "make tensor_model_parallel_size a divisor of {ffn_hidden_size}",
    ),
    # Megatron asks this of GPUs whose major version is below 10, as gfx942's and gfx950's is.
    Rule(
        Place.ARGS,
        lambda s: (
            _needs_one_connection(s)
            and (s.variables.get("CUDA_DEVICE_MAX_CONNECTIONS") or "1") != "1"
        ),
        "TP{tp} x CP{cp} without FSDP needs CUDA_DEVICE_MAX_CONNECTIONS=1",
        "leave that variable unset: Primus then sets it",
    ),
    # Sequence length and context parallelism
    Rule(
        Place.ARGS,
        lambda s: s.seq_length > s.max_position_embeddings,
        "seq_length {seq_length} is above max_position_embeddings {max_position_embeddings}",
        "add --max_position_embeddings {seq_length}",
    ),
    Rule(
        Place.ARGS,
        lambda s: (s.decoder_seq_length or 0) > s.max_position_embeddings,
        "decoder_seq_length {decoder_seq_length} is above "
        "max_position_embeddings {max_position_embeddings}",
        "add --max_position_embeddings {decoder_seq_length}",
    ),
    Rule(
        Place.ARGS,
        lambda s: s.encoder_seq_length,
        "encoder_seq_length and seq_length exclude each other",
        "set only seq_length",
    ),
    Rule(
        Place.ARGS,
        lambda s: s.cp > 1 and s.seq_length % (2 * s.cp),
        "seq_length {seq_length} does not divide by 2 x CP{cp}",
        "make seq_length a multiple of twice context_parallel_size",
    ),
    Rule(
        Place.SCATTER,
        lambda s: s.sequence_parallel and s.seq_length % (s.tp * s.cp),
        "with sequence_parallel, seq_length {seq_length} must divide by TP{tp} x CP{cp}",
        "make seq_length a multiple of that",
    ),
    Rule(
        Place.ARGS,
        lambda s: prod(s.hierarchical_context_parallel_sizes or [s.cp]) != s.cp,
        "hierarchical_context_parallel_sizes {hierarchical_context_parallel_sizes} "
        "do not multiply to CP{cp}",
        "make context_parallel_size their product",
    ),
    Rule(
        Place.ARGS,
        lambda s: (
            (s.cp_comm_type == "a2a+p2p" or "a2a+p2p" in list_names(s.cp_comm_type))
            and s.hierarchical_context_parallel_sizes is None
        ),
        "cp_comm_type a2a+p2p needs hierarchical_context_parallel_sizes",
        "give two sizes whose product is {cp}, or add --cp_comm_type p2p",
    ),
    Rule(
        Place.CONFIG,
        lambda s: (
            s.cp > 1 and isinstance(s.cp_comm_type, list) and len(s.cp_comm_type) != s.num_layers
        ),
        "cp_comm_type does not have an entry for each of the {num_layers} layers",
        "give one type, or one for each layer",
    ),
    Rule(
        Place.CONFIG,
        lambda s: s.cp > 1 and s.experimental_attention_variant in ("gated_delta_net", "dsa"),
        "the attention variant {experimental_attention_variant} does not work with CP{cp}",
        "add --context_parallel_size 1",
    ),
    *needs(
        Place.ARGS,
        "hybrid_context_parallel",
        pipeline_model_parallel_size=1,
        enable_cuda_graph=False,
        use_megatron_fsdp=False,
        dataloader_type=("single", None),
        calculate_per_token_loss=True,
    ),
    *needs(
        Place.ARGS,
        "use_legacy_models",
        context_parallel_size=1,
        overlap_param_gather=False,
        ckpt_format="torch",
    ),
)
