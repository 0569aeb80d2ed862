name: gpt-oss-120b-training
description: GPT-OSS 120B pre-training with expert parallelism, which exercises all-to-all
extends: llama-3.1-70b-training
required_nodes: 2   # on more nodes MAD's script takes other batch sizes
time_limit: "06:30:00"
command: [bash, primus_megatron-lm_benchmark_report.sh, -m, GPT-OSS-120B, -t, pretrain]
secrets: []
knobs:
  PRIMUS_DISABLE_PROFILE: 1   # the profiler triples two steps, and later ones stay slow

steps: 15
# Primus's version of the model. The vocabulary is that of its tokenizer, DeepSeek-V2-Lite's.
model: {layers: 36, hidden: 2880, ffn: 2880, heads: 64, kv_heads: 8, head_size: 64,
        vocabulary: 100096, sequence: 4096, experts: 128, experts_per_token: 4, shared_ffn: 2880}
defaults:
  seq_length: ${PRIMUS_SEQ_LENGTH:4096}
  tensor_model_parallel_size: ${PRIMUS_TP:1}
  pipeline_model_parallel_size: ${PRIMUS_PP:2}
  expert_model_parallel_size: ${PRIMUS_EP:8}
  use_torch_fsdp2: false
  use_distributed_optimizer: true
  overlap_param_gather: true
  ckpt_format: torch
  max_position_embeddings: ${PRIMUS_MAX_POSITION_EMBEDDINGS:4096}
  enable_primus_turbo: true
  use_turbo_grouped_gemm: false
  moe_token_dispatcher_type: alltoall
  moe_ffn_hidden_size: 2880
  moe_shared_expert_intermediate_size: 2880
  moe_shared_expert_overlap: true
  moe_enable_deepep: false
  moe_router_topk: 4
  moe_router_dtype: None
  moe_router_num_groups: None
  moe_router_score_function: softmax
  multi_latent_attention: false
variants:
  BF16:
    step_time: 65s
    defaults: {micro_batch_size: 2, global_batch_size: 2048, recompute_num_layers: 9}
  FP8:
    step_time: 116s
    defaults: {micro_batch_size: 1, global_batch_size: 2048, recompute_num_layers: 9}
