# Published by others; not measured with this gate.
source: ROCm/rocm-systems, pull request 13728
figures:
  - {gpu: MI355X, nodes: 2, variant: BF16, tokens_per_s_per_gpu: 1518.9, tflops_per_gpu: 682.5}
  - {gpu: MI355X, nodes: 2, variant: FP8, tokens_per_s_per_gpu: 1658.7, tflops_per_gpu: 745.4}
