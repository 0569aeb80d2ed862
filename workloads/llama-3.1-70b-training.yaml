name: llama-3.1-70b-training
description: Llama 3.1 70B pre-training with Primus and Megatron, sharded with FSDP2
tags: [training, megatron]
family: megatron
required_nodes: 2
allowed_nodes: [4, 16, 32, 44]
time_limit: "04:00:00"

image: rocm/primus:v26.4
source:
  git: https://github.com/ROCm/MAD.git
  commit: 36339bd825f9c3772e35a54adfeba9635d6765da
  folder: scripts/primus_megatron-lm
# Not run.sh, which trains both precisions in one launch.
command: [bash, primus_megatron-lm_benchmark_report.sh, -m, Llama-3.1-70B, -t, pretrain]
log_format: megatron
secrets: [HF_TOKEN]   # the tokenizer is gated
env:
  NCCL_NET_PLUGIN: none         # the image's own plugin hangs with another RCCL
  PET_RDZV_CONF: timeout=3600   # torchrun's 600 s is less than a first compilation

steps: 12
cold_start: 40m
startup_time: 5m

model: {layers: 80, hidden: 8192, ffn: 28672, heads: 64, kv_heads: 8, head_size: 128,
        vocabulary: 128256, sequence: 8192}
defaults:   # as Primus's own configuration has them
  use_torch_fsdp2: true
  use_distributed_optimizer: false
  gradient_accumulation_fusion: false
  overlap_grad_reduce: true
  max_position_embeddings: 8192
variants:
  BF16:
    args: [-p, BF16]
    step_time: 44s
    defaults: {micro_batch_size: 1, global_batch_size: 128, recompute_num_layers: 30}
  FP8:
    args: [-p, FP8]
    step_time: 20s
    defaults: {micro_batch_size: 4, global_batch_size: 32, recompute_num_layers: 80, fp8: hybrid}
architectures:
  gfx942:
    skip: {FP8: MAD's script refuses 70B in FP8 on this architecture}

local:
  allowed_nodes: [4]
  steps: 20
  tolerance: 0.2
  noise: 0.08
  max_pairs: 5
  cold_start: 10s
  startup_time: 6s
  model: {layers: 4, hidden: 32, ffn: 64, heads: 4, kv_heads: 2, head_size: 8,
          vocabulary: 128, sequence: 16}
  variants:
    BF16:
      step_time: 0.1s
      defaults: {micro_batch_size: 1, global_batch_size: 4}
