#!/usr/bin/env bash
# The scaled-down MaxText launch of one node. Arguments are MaxText's key=value overrides.
set -euo pipefail

# Four optimising compilers on a small machine would take longer than all the steps.
quick_compile="--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false"
export XLA_FLAGS="$quick_compile --xla_gpu_autotune_level=${XLA_GPU_AUTOTUNE_LEVEL:-4} ${XLA_FLAGS:-}"

echo "[INFO] Scaled-down run: a tiny Llama on the CPU. Its figures say nothing about a GPU."
echo "[INFO] XLA_FLAGS: $XLA_FLAGS"
exec "$GATE_PYTHON" -m gate.cpu.maxtext ${GATE_STEPS:+"steps=$GATE_STEPS"} "$@"
