"""Each rule of the table is broken by a layout here, and near misses are let through."""

from contextlib import suppress

import pytest

from gate.frameworks.megatron_args import effective_layout
from gate.frameworks.megatron_rules import RULES
from gate.frameworks.megatron_rules.settings import Settings, UnstatedError

DENSE = {
    "num_layers": 24,
    "num_attention_heads": 16,
    "ffn_hidden_size": 4096,
    "seq_length": 2048,
    "max_position_embeddings": 4096,
    "global_batch_size": 64,
}
SHORT = {
    "tp": "tensor_model_parallel_size",
    "pp": "pipeline_model_parallel_size",
    "cp": "context_parallel_size",
    "ep": "expert_model_parallel_size",
    "etp": "expert_tensor_parallel_size",
    "vp": "num_virtual_stages_per_pipeline_rank",
    "per_stage": "num_layers_per_virtual_pipeline_stage",
    "first": "decoder_first_pipeline_num_layers",
    "last": "decoder_last_pipeline_num_layers",
    "layout": "pipeline_model_parallel_layout",
    "manual": "decoder_pipeline_manual_split_list",
    "embedding": "account_for_embedding_in_pipeline_split",
    "loss": "account_for_loss_in_pipeline_split",
    "dispatcher": "moe_token_dispatcher_type",
    "ep_overlap": "overlap_moe_expert_parallel_comm",
}
FULL = "recompute_granularity=full recompute_method=block recompute_num_layers=2"
SELECTIVE = "recompute_granularity=selective"
MOE = "num_experts=8 ep=2 dispatcher=alltoall"
SHARED = "moe_shared_expert_intermediate_size=64 moe_shared_expert_overlap"
GRAPHS = "cuda_graph_impl=transformer_engine"
NO_ZERO = "use_distributed_optimizer=false"
FSDP2 = f"use_torch_fsdp2 {NO_ZERO} gradient_accumulation_fusion=false"
HYBRID = "hybrid_layer_pattern=M*M-|M*M-"


def check(words, defaults=DENSE, **variables):
    """Check `key=value` words on 16 GPUs. A bare key is true, and `SHORT` spells keys out."""
    pairs = (word.partition("=") for word in words.split())
    extra = " ".join(f"{SHORT.get(key, key)}={value or 'true'}" for key, _, value in pairs)
    return effective_layout(defaults, {"PRIMUS_EXTRA_ARGS": extra, **variables}, 16)


# Each layout, with a part of each of its problems' causes, in the table's order.
REFUSED = {
    # Sharding
    f"use_torch_fsdp2 pp=2 {MOE} fp16 untie_embeddings_and_output_weights=false "
    "ckpt_format=torch": (
        "size 2, size 2, optimizer true, fusion true, fp16 true, weights false, torch, bf16 true"
    ),
    "use_megatron_fsdp": "ckpt_format torch_dist",
    "fsdp_manual_registration ckpt_format=fsdp_dtensor": "fsdp false, nccl_ub, fsdp false",
    "ckpt_format=torch_dcp tp=2 pp=2": "fsdp2 false, tensor_model, pipeline_model",
    "data_parallel_replicate_degree=3": "fsdp2 false, torch_dist, 3 replicas",
    "optimizer=muon overlap_grad_reduce overlap_param_gather": "optimizer true, reduce, gather",
    f"{FSDP2} optimizer=dist_muon": "fsdp2 true",
    f"{NO_ZERO} use_megatron_fsdp ckpt_format=fsdp_dtensor optimizer=dist_muon": "fsdp true",
    "fp4=e2m1 fp8=hybrid": "fp4 does not work with fp8 hybrid",
    "optimizer_cpu_offload": "use_precision_aware_optimizer false",
    f"{NO_ZERO} use_precision_aware_optimizer fp8_param_gather": "optimizer false, FSDP, FP8",
    "enable_gloo_process_groups=false ckpt_format=torch": "Gloo",
    "num_distributed_optimizer_instances=3": "3 optimizer instances",
    # GPUs, batch, width and sequence
    "pp=3": "16 GPUs do not divide by TP1 x PP3",
    f"{MOE} pp=4 ep=8": "expert TP1 x EP8 x PP4",
    "micro_batch_size=3 rampup_batch_size=[8,8,100]": "global batch size 64, rampup",
    "tp=4 num_attention_heads=6 num_query_groups=3 ffn_hidden_size=6": "6 attention, 3 KV, ffn",
    "tp=4 cp=2 experimental_attention_variant=gated_delta_net linear_num_key_heads=2": (
        "heads of gated_delta_net, CP2"
    ),
    "seq_length=8192": "above max_position_embeddings 4096",
    "decoder_seq_length=8192 encoder_seq_length=8": "decoder_seq_length 8192, exclude",
    "cp=4 seq_length=2044": "2044 does not divide by 2 x CP4",
    "tp=4 cp=2 seq_length=2044": "must divide by TP4 x CP2",
    "cp=4 hierarchical_context_parallel_sizes=[2,4]": "do not multiply to CP4",
    "cp=4 cp_comm_type=a2a+p2p": "needs hierarchical",
    'cp=2 cp_comm_type=["p2p","a2a"]': "each of the 24 layers",
    "hybrid_context_parallel pp=2 enable_cuda_graph use_megatron_fsdp ckpt_format=fsdp_dtensor": (
        "size 2, graph true, fsdp true, cyclic, token_loss"
    ),
    "use_legacy_models cp=2 overlap_param_gather": "size 2, gather true, torch_dist, reduce false",
    # The pipeline
    "pp=4 per_stage=2 vp=3 first=6 last=6": "rank 3, first_pipeline, last_pipeline",
    "pp=2 layout=Et*12|t*12L per_stage=2 first=1 last=1 embedding loss": (
        "first, last, stage 2, first, last, embedding, loss, embedding, loss"
    ),
    "pp=2 layout=Et*12|t*12L vp=2": "rank 2",
    "pp=2 manual=[10,14] per_stage=13 first=1 last=1 embedding loss": (
        "first, last, embedding, loss, stage 13, first, last, embedding, loss"
    ),
    f"pp=2 {HYBRID} per_stage=2 vp=2 embedding loss": "rank 2, stage 2, rank 2, embedding, loss",
    f"pp=2 {HYBRID} layout=Et*4|t*4L": "layout Et*4",
    f"pp=2 {HYBRID} first=4 last=4": "first, last",
    f"pp=4 {HYBRID}": "the 2 stages",
    "pp=4 embedding": "25 layers do not divide by PP4",
    "pp=2 first=10 last=10": "4 layers do not divide by the other 0 stages",
    "pp=4 first=5 last=7 vp=2": "do not each divide by VP2",
    "pp=2 layout=Et*12|x*12L": "cannot be read",
    "pp=2 layout=E((t*999999)*999999)*999999|L": "cannot be read",
    "pp=2 layout=t*12|t*12L": "start with the embedding",
    "pp=2 layout=Et*12|t*11,L": "has 23 layers",
    "pp=2 layout=Et*12|t*12L mtp_num_layers=1": "mtp_num_layers 1",
    "pp=2 layout=Et*12m|t*12L mtp_num_layers=1": "misplaced",
    "pp=2 layout=Et*24|m||L mtp_num_layers=1": "misplaced",
    "pp=2 manual=[10,10]": "does not split 24 layers",
    "vp=2": "need PP2 or more",
    "pp=2 vp=2 overlap_p2p_comm=false": "need PP3 or more",
    "pp=4 vp=2 microbatch_group_size_per_vp_stage=2": "groups of 2",
    "pp=2 patch_primus_pipeline pp_algorithm=v-half": "v-half does not work with VP1",
    "pp=4 fp8=hybrid first_last_layers_bf16 num_layers_at_end_in_bf16=7": "kept in BF16, delayed",
    # Recomputation and offloading
    "recompute_granularity=full": "recompute_method None, needs recompute_num_layers",
    f"{FULL} pp=4 recompute_method=uniform recompute_num_layers=4": "the stages' [6]",
    f"{FULL} recompute_method=uniform recompute_num_layers=0": "takes 0 layers",
    f"{FULL} {SELECTIVE}": "recompute_method block, recompute_num_layers 2",
    f"{FULL} recompute_activations": "recompute_method block, recompute_num_layers 2",
    f"{SELECTIVE} recompute_modules=mlp": "no list of modules",
    f'{SELECTIVE} recompute_modules=["moe_act","mla_up_proj"] fp8=hybrid': "gemm, latent, delayed",
    f'{MOE} {SHARED} {SELECTIVE} recompute_modules=["shared_experts"]': "shared_experts",
    f"{FULL} moe_layer_recompute {GRAPHS}": "moe_layer_recompute, full iteration",
    f'{MOE} {SELECTIVE} recompute_modules=["moe"] {GRAPHS} cuda_graph_scope=moe_router': "graph",
    "recompute_layer_ids=0,24 recompute_method=block": "granularity None, block, model's 24",
    "recompute_layer_ids=3 recompute_granularity=full": "no list of layers",
    "distribute_saved_activations": "granularity None, method None, TP2 or more",
    f"{FULL} tp=2 distribute_saved_activations": "sequence_parallel true",
    f"{FULL} pp=2 cpu_offloading_num_layers=24": "size 2, with recomputation, 24 of 24",
    f"cpu_offloading_num_layers=2 {GRAPHS} fine_grained_activation_offloading": (
        "cuda_graph_impl, fine_grained, no list of modules"
    ),
    'fine_grained_activation_offloading offload_modules=["attn_proj"] transformer_impl=local': (
        "transformer_impl local, without core_attn"
    ),
    # Experts
    "ep=2 moe_ffn_hidden_size=64": "EP2 is set, moe_ffn_hidden_size",
    "num_experts=6 ep=4": "6 experts do not divide by EP4",
    f"{MOE} tp=2 sequence_parallel=false": "need sequence_parallel",
    f"{MOE} tp=2 add_bias_linear moe_ffn_hidden_size=63": "add_bias_linear, width",
    f"{MOE} moe_layer_freq=([0]*3+[1]*58)": "lists 61 layers",
    f"{MOE} moe_router_topk=9": "9 of 8",
    f"{MOE} moe_router_topk=1 moe_router_enable_expert_bias": "pre_softmax, softmax",
    f"{MOE} moe_router_group_topk=4 moe_router_num_groups=3": "choose 4 groups, into 3 groups",
    f"{MOE} moe_router_group_topk=2": "moe_router_num_groups None",
    f'{MOE} moe_router_load_balancing_type=["aux_loss","sinkhorn"] moe_expert_capacity_factor=1': (
        "an entry for each, sinkhorn"
    ),
    f"{MOE} moe_pad_expert_input_to_capacity dispatcher=flex": "needs a capacity, DeepEP",
    "num_experts=8 moe_router_padding_for_fp8": "FP8 or FP4, allgather",
    f"num_experts=8 {SHARED} moe_latent_size=8": "allgather, moe_latent_size",
    f"{MOE} moe_enable_deepep moe_flex_dispatcher_backend=hybridep": "alltoall, hybridep",
    "num_experts=8 dispatcher=flex": "more than one GPU",
    f"{MOE} dispatcher=alltoall_seq": "no longer has",
    f"{MOE} cuda_graph_impl=local cuda_graph_scope=moe": "local with EP2, padded",
    f"{GRAPHS} cuda_graph_scope=attn,moe": "has none",
    f"{MOE} {SHARED} use_turbo_deepep": "overlap true, moe_router_dtype None",
    "num_experts=16 ep=16 turbo_sync_free_moe_stage=4 moe_router_dtype=fp32 "
    "turbo_deepep_num_cu=64": (
        "64 compute units, enable_primus_turbo, use_turbo_grouped_gemm, there is no"
    ),
    "use_turbo_grouped_gemm moe_use_legacy_grouped_gemm use_turbo_grouped_mlp": "legacy, no longer",
    # Overlap
    f"{NO_ZERO} overlap_grad_reduce overlap_param_gather": "needs the distributed optimizer",
    f"{NO_ZERO} overlap_param_gather_with_optimizer_step": (
        "optimizer false, gather false, torch_dist, virtual stages"
    ),
    "tp=2 sequence_parallel=false tp_comm_overlap": "off here with TP2",
    "sequence_parallel tp_comm_overlap": "off here with TP1",
    "pp=2 overlap_p2p_comm_warmup_flush": "virtual stages",
    "defer_embedding_wgrad_compute gradient_accumulation_fusion=false": "PP2 or more, fusion",
    f"ep_overlap pp=2 {FULL}": (
        "EP2, virtual stages, full recomputation, allgather, block, layers 2"
    ),
    f"{MOE} {SHARED} ep_overlap mtp_num_layers=2": "shared_expert_overlap, mtp_num_layers 2",
    f"{MOE} ep_overlap mtp_num_layers=1 bf16=false {GRAPHS} cuda_graph_scope=mlp": (
        "multi-token, BF16 or FP16, CUDA graphs"
    ),
    "delay_wgrad_compute transformer_impl=local": "comm false, transformer_impl local",
    "ep_overlap_early_attn_memory_release": "comm false",
}


@pytest.mark.parametrize("words", REFUSED)
def test_layouts_that_do_not_start(words):
    causes, parts = [problem.cause for problem in check(words).problems], REFUSED[words].split(", ")
    assert len(causes) == len(parts), causes
    assert all(part in cause for part, cause in zip(parts, causes, strict=True)), causes


def test_every_rule_has_a_layout_that_breaks_it():
    variables = {"CUDA_DEVICE_MAX_CONNECTIONS": "8"}
    unbroken = set(RULES)
    for words in REFUSED:
        settings = Settings(check(words).arguments, variables, 16)
        for rule in list(unbroken):
            with suppress(UnstatedError):
                if rule.is_broken(settings):
                    unbroken.remove(rule)
    assert [rule.cause for rule in unbroken] == []


@pytest.mark.parametrize(
    "words",
    [
        "sequence_parallel",  # switched off without TP
        "num_experts=0 mtp_num_layers=0",
        "tp=2 sequence_parallel=false seq_length=2047",
        "tp=4 group_query_attention=false num_query_groups=3",
        "tp=2 tp_comm_overlap cp=4 cp_comm_type=a2a+p2p hierarchical_context_parallel_sizes=[2,2]",
        "seq_length=8192 max_position_embeddings=8192",
        "pp=2 vp=1 overlap_p2p_comm=false",
        "pp=4 first=4 last=8 vp=2",
        "pp=2 first=10 last=14",
        "pp=4 num_layers=22 embedding loss vp=3",
        "pp=2 layout=Et*6|(t*9|)*2m,L mtp_num_layers=1",
        "pp=2 manual=[10,14]",
        f"pp=2 {HYBRID}M",
        f"{FULL} recompute_num_layers=0",
        f"{FULL} pp=4 recompute_num_layers=80",  # more than a stage has
        f"{FULL} pp=4 recompute_method=uniform recompute_num_layers=3",
        f"{FULL} recompute_granularity=None",
        f'{SELECTIVE} recompute_modules=["mlp","layernorm"]',
        "recompute_granularity=full recompute_layer_ids=0,23",
        f"{MOE} ep_overlap recompute_granularity=full recompute_layer_ids=[1]",
        f"{MOE} ep_overlap delay_wgrad_compute pp=2 vp=2 {SELECTIVE}",
        f"{MOE} {SHARED} tp=2 etp=1 add_bias_linear moe_layer_freq=[0]*4+[1]*20",
        "num_experts=8 moe_shared_expert_overlap",  # there is no shared expert
        f"{MOE} enable_primus_turbo use_turbo_deepep moe_router_dtype=fp32 moe_enable_deepep",
        f"{FSDP2} fp8=hybrid fp8_param_gather tp=2",
    ],
)
def test_layouts_that_start(words):
    assert check(words).problems == ()


def test_tensor_parallelism_needs_one_connection_unless_sharded():
    (problem,) = check("tp=2", CUDA_DEVICE_MAX_CONNECTIONS="8").problems
    assert "CUDA_DEVICE_MAX_CONNECTIONS=1" in problem.cause
    assert check(f"tp=2 {FSDP2}", CUDA_DEVICE_MAX_CONNECTIONS="8").problems == ()


def test_a_count_of_recomputed_layers_stands_for_full_recomputation():
    defaults = DENSE | {"recompute_num_layers": 4}
    assert len(check(SELECTIVE, defaults).problems) == 2
    cleared = f"{SELECTIVE} recompute_method=None recompute_num_layers=None"
    assert check(cleared, defaults).problems == ()


def test_nothing_is_refused_on_a_value_that_the_workload_does_not_state():
    assert check("seq_length=65536 pp=2 tp=8", {}).problems == ()
    assert check("ep=2 ep_overlap", {"num_experts": 8}).problems == ()  # its dispatcher is unknown
    (problem,) = check("ep=2 ep_overlap dispatcher=allgather", {"num_experts": 8}).problems
    assert "allgather" in problem.cause
