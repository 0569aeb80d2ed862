#!/usr/bin/env bash
# One MPI rank of an rccl-tests program, on one GPU: 1 MiB, 32 MiB and 1 GiB, with checked values.
exec "$1" -b 1M -e 1G -f 32 -g 1 -w 20 -n 100 -c 1 "${@:2}"
