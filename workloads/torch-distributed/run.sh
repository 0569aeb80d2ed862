#!/usr/bin/env bash
# One pytest for each GPU. Each is a rank, and each writes its own results.
python=${GATE_PYTHON:-python3}
export WORLD_SIZE=$((NNODES * GPUS_PER_NODE))
for ((gpu = 0; gpu < GPUS_PER_NODE; gpu++)); do
    rank=$((NODE_RANK * GPUS_PER_NODE + gpu))
    LOCAL_RANK=$gpu RANK=$rank "$python" -m pytest -q -c /dev/null --rootdir . -p no:cacheprovider \
        --junitxml "$GATE_OUTPUT/rank-$rank.xml" test_collectives.py &
done
wait
