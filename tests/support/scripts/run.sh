#!/bin/bash
# Behaves as MAD's SGLang script does: the nodes meet in /run_logs, and no result is on stdout.
# shellcheck disable=SC2154  # xP and yD are knobs
logs=/run_logs/$SLURM_JOB_ID
mkdir -p "$logs"
echo "$MODEL_NAME with $KV_TRANSFER_BACKEND, $RUN_MORI and $DP_MODE: $(cat "$MODEL_PATH/config.json")"
role=decode
((NODE_RANK >= xP)) || role=prefill
step_ms=$(GATE_STEPS=1 train | sed 's/.*(ms): \([0-9]*\).*/\1/')
{
    echo "server_args=ServerArgs(model_path='$MODEL_PATH', tp_size=$((yD * GPUS_PER_NODE)), pp_size=1)"
    echo "The server is fired up and ready to roll!"
} >"$logs/${role}_NODE$NODE_RANK.log"
((NODE_RANK == 0)) || exit 0

until grep -qs "ready to roll" "$logs/decode_NODE$xP.log"; do sleep 0.1; done
for ((pass = 1; pass <= BENCHMARK_ITR; pass++)); do
    echo "RUNNING: the benchserving script for iter: $pass"
    for lengths in $BENCHMARK_COMBINATIONS; do
        echo "RUNNING: prompts isl ${lengths%/*} osl ${lengths#*/} con $BENCHMARK_CONCURRENCY_LEVELS"
        echo "============ Serving Benchmark Result ============"
        echo "Successful requests:                     128"
        echo "Output token throughput (tok/s):         $((20000 / step_ms)).00"
    done
done >"$logs/benchmark_${SLURM_JOB_ID}_20260101_000000_xP${xP}_yD${yD}_${MODEL_NAME}_CONCURRENCY.log"
