#!/usr/bin/env bash
# A scripted trainer: it prints Megatron's lines with the times that it is told, without waiting.
#   STEP_MS      the time that each step reports; a list gives each launch of a build its own
#   PAUSE        seconds that each step really takes
#   LOSS_SHIFT   added to the loss
#   FAULT        crash, oom, nan, early, hang, chatty-hang, startup-hang, teardown-hang or exit-1
#   FAULT_TIMES  in how many of the build's launches, from the first; by default in all
#   FAULT_NODE   the rank of the node that crashes; by default the last
#   AT_START     a command that every node runs first
#   MIDWAY       a command that every node runs before step 5
#   STATE        a folder in which the launches of each build are counted
last=$((NNODES - 1))
launch=1
if [[ -n ${STATE:-} ]]; then
    counter=$STATE/$NODE_RANK-$(cksum <<<"${STEP_MS:-} ${FAULT:-} ${MY_LAYOUT:-}" | cut -d' ' -f1)
    echo >>"$counter"
    launch=$(wc -l <"$counter")
fi
read -ra times <<<"${STEP_MS:-1000}"
ms=${times[launch - 1]:-${times[-1]}}
fault=${FAULT:-}
((launch <= ${FAULT_TIMES:-launch})) || fault=
eval "${AT_START:-}"
echo "node $NODE_RANK of $NNODES, layout ${MY_LAYOUT:-none}"

[[ $fault == startup-hang ]] && sleep 600
for ((step = 1; step <= GATE_STEPS; step++)); do
    loss=$((12 + ${LOSS_SHIFT:-0})).$((99 - step))
    if ((step == 5)); then
        eval "${MIDWAY:-}"
        case $fault in
        crash | oom)
            ((NODE_RANK == ${FAULT_NODE:-last})) || sleep 600
            [[ $fault == oom ]] && echo "torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB"
            [[ $fault == crash ]] && echo "Segmentation fault (core dumped)"
            exit 1
            ;;
        nan) loss=nan ;;
        early) exit 0 ;;
        hang) sleep 600 ;;
        chatty-hang) while sleep 0.05; do echo "still waiting for rank $RANDOM"; done ;;
        esac
    fi
    [[ -z ${PAUSE:-} ]] || sleep "$PAUSE"
    took=$((step == 1 ? 5 * ms : ms))
    ((NODE_RANK != last)) || echo " iteration $step/ $GATE_STEPS | consumed samples: $((step * 128))" \
        "| elapsed time per iteration (ms): $took.0 | global batch size: 128 | lm loss: $loss" \
        "| grad norm: 5.123 | number of skipped iterations: 0 | number of nan iterations: 0 |"
done
[[ $fault == teardown-hang ]] && sleep 600
[[ $fault != exit-1 ]]
