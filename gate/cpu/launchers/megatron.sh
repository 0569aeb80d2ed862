#!/usr/bin/env bash
# The scaled-down Primus/Megatron launch of one node. Its knobs are those of MAD's script.
set -euo pipefail
set -o noglob

knobs=()
if [[ -n "${PRIMUS_TRAIN_ITERS:-}" ]]; then
    knobs+=(--train_iters "$PRIMUS_TRAIN_ITERS")
fi
if [[ "${PRIMUS_DISABLE_PROFILE:-}" == 1 ]]; then
    knobs+=(--profile false --use_pytorch_profiler false)
fi
# shellcheck disable=SC2206  # Split on whitespace, and placed last so that it wins.
knobs+=(${PRIMUS_EXTRA_ARGS:-})

echo "[INFO] Scaled-down run: a tiny Llama on the CPU. Its figures say nothing about a GPU."
if ((${#knobs[@]})); then
    echo "[INFO] Primus CLI knobs from environment: ${knobs[*]}"
fi
exec "$GATE_PYTHON" -m gate.cpu.megatron ${GATE_STEPS:+"train_iters=$GATE_STEPS"} "$@" "${knobs[@]}"
