name: llama-3.1-70b-pp4-training
description: Llama 3.1 70B pre-training in four pipeline stages, which exercises send and receive
extends: llama-3.1-70b-training
required_nodes: 2
time_limit: "04:00:00"
knobs:
  # Megatron refuses FSDP2 with a pipeline, so three keys change together.
  PRIMUS_EXTRA_ARGS: --pipeline_model_parallel_size 4 --use_torch_fsdp2 false --use_distributed_optimizer true

local:
  tolerance: 0.3   # stages that wait on each other feel a shared core the most
  noise: 0.11
  variants:
    BF16:
      defaults: {global_batch_size: 8}
