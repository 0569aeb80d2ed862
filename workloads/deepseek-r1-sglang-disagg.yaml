name: deepseek-r1-sglang-disagg
description: DeepSeek-R1 served by SGLang on two prefill and two decode nodes
tags: [serving, sglang]
family: sglang
required_nodes: 4
time_limit: "04:00:00"

image: rocm/sgl-dev:v0.5.18-rocm10-mi35x-20260904
prepare:
  dockerfile: docker/sglang_disagg_inference_full_overlay.ubuntu.amd.Dockerfile
  base_argument: BASE_DOCKER
source:
  git: https://github.com/ROCm/MAD.git
  commit: 36339bd825f9c3772e35a54adfeba9635d6765da
  folder: scripts/sglang_disagg
command: [bash, run.sh]
log_format: serving
weights: DeepSeek-R1-0528
knobs:
  MODEL_NAME: DeepSeek-R1
  MODEL_PATH: /models/DeepSeek-R1-0528
  RUN_MORI: 1
  DP_MODE: 1
  xP: 2
  yD: 2
  KV_TRANSFER_BACKEND: nixl
env:
  # Scripts that run.sh reaches through computed paths read these. The points and the proofs
  # show whether they took effect.
  BENCHMARK_COMBINATIONS: 1024/1024 8192/1024
  BENCHMARK_CONCURRENCY_LEVELS: 64
  BENCHMARK_ITR: 3         # single passes have differed by 7%
  MOE_A2A_BACKEND: none    # expert traffic goes through RCCL
  OMP_NUM_THREADS: 8
  GPU_MAX_HW_QUEUES: 2
  HSA_ENABLE_SDMA: 0
  HSA_FORCE_FINE_GRAIN_PCIE: 1
  TORCH_NCCL_HIGH_PRIORITY: 1
  MORI_JIT_CACHE_DIR: /gate-cache/mori
  MORI_SHMEM_HEAP_SIZE: 17179869184

tolerance: 0.05
cold_start: 45m
launch_time: 31m
launch_timeout: 80m   # two hung launches must fit into the time limit
variants:
  isl1024_osl1024_con64: {point: isl1024_osl1024_con64}
  isl8192_osl1024_con64: {point: isl8192_osl1024_con64}
