# Published by others; not measured with this gate.
source: >-
  17.4 s a step in ROCm/MAD pull request 228, as ROCm/rocm-systems quotes it in
  projects/rccl/ci/scripts/test_madengine.py. The rates follow from one sequence of 8192 tokens
  a GPU and the model's shape.
figures:
  - {gpu: MI355X, nodes: 4, variant: FP8, tokens_per_s_per_gpu: 470.8, tflops_per_gpu: 1188.3}
