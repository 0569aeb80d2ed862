#!/bin/bash
# Behaves as MAD's script does: node 0 prints the arguments, the last node the steps, and the
# status is 0 whatever happened. FAULT is what goes wrong, on the last node where it can choose.
last=$((NNODES - 1))
stages=1 fsdp=True optimizer=False
if [[ $PRIMUS_EXTRA_ARGS == *"pipeline_model_parallel_size 4"* && $FAULT != layout ]]; then
    stages=4 fsdp=False optimizer=True
fi
world=$((NNODES * GPUS_PER_NODE))
if ((NODE_RANK == 0)); then
    echo "Primus-specific parameters: (1 parameters)"
    echo "  pipeline_model_parallel_size        : 2 (int)"
    echo "------------------------ arguments ------------------------"
    printf '  %s ........ %s\n' world_size $world data_parallel_size $((world / stages)) \
        tensor_model_parallel_size 1 pipeline_model_parallel_size $stages context_parallel_size 1 \
        expert_model_parallel_size 1 use_torch_fsdp2 $fsdp use_distributed_optimizer $optimizer \
        fp8 None seq_length 8192 num_layers 80 train_iters "$PRIMUS_TRAIN_ITERS"
    echo "-------------------- end of arguments ---------------------"
fi

echo "token $HF_TOKEN, of ${#HF_TOKEN} characters" | tee ../perf.csv
echo "command lines with the token: $(cat /proc/[0-9]*/cmdline | grep -acf <(echo "${HF_TOKEN:-?!}"))"
mkdir -p "$TRITON_CACHE_DIR"
echo >>"$TRITON_CACHE_DIR/$NODE_RANK"
echo "launches in the cache: $(wc -l <"$TRITON_CACHE_DIR/$NODE_RANK")"
lock=$TORCH_EXTENSIONS_DIR/$NODE_RANK/lock
[[ ! -e $lock ]] || echo "a lock is left over"
mkdir -p "${lock%/*}" && touch "$lock"

if ((NODE_RANK == last)); then
    case $FAULT in
    library) cp -r /opt/rocm/lib /tmp/other && echo >>/tmp/other/librccl.so.1.0 &&
        export TRAIN_LIBRARY=/tmp/other/librccl.so.1 ;;
    sockets) export TRAIN_NETWORK=Socket ;;
    crash) train | head -2 && echo "[direct] torchrun exited with code 1" && exit 0 ;;
    esac
fi
[[ $FAULT != wait ]] || sleep 600
if ((NODE_RANK == last)); then train; else train >/dev/null; fi
((NODE_RANK == last)) || exit 0
case $FAULT in
banner) sed -i '/RCCL version/d' /gate/debug/*.log ;;
knobs) echo "[WARN] PRIMUS_EXTRA_ARGS are set, but they had no effect on this run." ;;
esac
exit 0
