# Published by others; not measured with this gate.
source: >-
  ROCm/rocm-systems. Two nodes: a pull request on its RCCL performance gate. More nodes: the
  reference values in projects/rccl/ci/scripts/test_madengine.py at 009e1cba, which name no
  precision and give 1685 for two nodes.
figures:
  - {gpu: MI355X, nodes: 2, variant: BF16, tokens_per_s_per_gpu: 1719, tflops_per_gpu: 773}
  - {gpu: MI355X, nodes: 2, variant: FP8, tokens_per_s_per_gpu: 2848, tflops_per_gpu: 1280}
  - {gpu: MI355X, nodes: 4, variant: BF16, tokens_per_s_per_gpu: 1600}
  - {gpu: MI355X, nodes: 16, variant: BF16, tokens_per_s_per_gpu: 1685}
  - {gpu: MI355X, nodes: 32, variant: BF16, tokens_per_s_per_gpu: 1485}
  - {gpu: MI355X, nodes: 44, variant: BF16, tokens_per_s_per_gpu: 1432}
