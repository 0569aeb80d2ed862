name: llama-3.1-405b-maxtext
description: Llama 3.1 405B pre-training with JAX and MaxText, sharded over all GPUs
tags: [training, maxtext]
family: maxtext
required_nodes: 4
time_limit: "05:00:00"

image: rocm/jax-training:maxtext-v26.6
prepare:
  dockerfile: images/maxtext-primus.Dockerfile
  checkout: {git: https://github.com/AMD-AGI/Primus, commit: v26.7.0}
source:
  git: https://github.com/ROCm/MAD.git
  commit: 36339bd825f9c3772e35a54adfeba9635d6765da
  folder: scripts/jax-maxtext
command: [bash, run.sh]
log_format: maxtext
env:
  # Primus reads it, not the script. Higher levels compile for over an hour at 32 GPUs.
  XLA_GPU_AUTOTUNE_LEVEL: 0
  MAXTEXT_PATH: /workspace/maxtext
  NCCL_NET_PLUGIN: none

steps: 15   # the step time still drifts up to step 10
cold_start: 60m
startup_time: 10m

model: {layers: 126, hidden: 16384, ffn: 53248, heads: 128, kv_heads: 8, head_size: 128,
        vocabulary: 128256, sequence: 8192}
defaults:
  per_device_batch_size: 1   # the configuration's 5 needs eight nodes
variants:
  FP8:
    args:
      - --config_path
      - examples/maxtext/configs/MI355X/llama3.1_405B-fp8-pretrain.yaml
      - jax_distributed_initialization_timeout=1800
    step_time: 17.4s

local:
  steps: 20
  tolerance: 0.25
  noise: 0.08
  max_pairs: 5
  cold_start: 10s
  startup_time: 10s
  model: {layers: 4, hidden: 32, ffn: 64, heads: 4, kv_heads: 2, head_size: 8,
          vocabulary: 128, sequence: 16}
  variants:
    BF16: {step_time: 0.1s}
