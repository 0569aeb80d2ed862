name: rccl-collectives
description: Bus bandwidth of the collectives that training uses, where no compute hides a loss
tags: [collectives]
family: rccl-tests
required_nodes: 2
allowed_nodes: [4, 8, 16, 32]
time_limit: "01:30:00"

image: rocm/primus:v26.4
prepare:
  dockerfile: images/rccl-tests.Dockerfile
  checkout:   # the last commit there, before the project moved into rocm-systems
    git: https://github.com/ROCm/rccl-tests.git
    commit: 40b1b17901370a7880d4a56854b5361c89f8d324
files: rccl-collectives
command: [bash, run.sh]
log_format: collectives
env:
  NCCL_NET_PLUGIN: none
  HSA_NO_SCRATCH_RECLAIM: 1

cold_start: 40m
launch_time: 90s
launch_timeout: 10m   # two hung launches must fit into the time limit
# Small messages measure latency, which varies more between launches than bandwidth does.
variants:
  all-gather-1MiB: {args: [all_gather_perf], point: 1MiB, tolerance: 0.10}
  all-gather-32MiB: {args: [all_gather_perf], point: 32MiB, tolerance: 0.05}
  all-gather-1GiB: {args: [all_gather_perf], point: 1GiB, tolerance: 0.03}
  reduce-scatter-1MiB: {args: [reduce_scatter_perf], point: 1MiB, tolerance: 0.10}
  reduce-scatter-32MiB: {args: [reduce_scatter_perf], point: 32MiB, tolerance: 0.05}
  reduce-scatter-1GiB: {args: [reduce_scatter_perf], point: 1GiB, tolerance: 0.03}
  sendrecv-1MiB: {args: [sendrecv_perf], point: 1MiB, tolerance: 0.10}
  sendrecv-32MiB: {args: [sendrecv_perf], point: 32MiB, tolerance: 0.05}
  sendrecv-1GiB: {args: [sendrecv_perf], point: 1GiB, tolerance: 0.03}

# A file that extends this one has its own times, script or variants, made for the three above.
unless_extended:
  launch_time: 60s    # mostly start-up: the largest size is timed for seconds
  variants:
    # Later options win over the script's, so these two run at 2, 16 and 128 MiB and at 1 GiB. Near
    # 128 MiB RCCL changes its algorithm and protocol, and a mistuning there has cost 8%.
    all-reduce-2MiB: {args: &all-reduce [all_reduce_perf, -b, 2M, -f, 8], point: 2MiB, tolerance: 0.10}
    all-reduce-128MiB: {args: *all-reduce, point: 128MiB, tolerance: 0.04}
    all-reduce-1GiB: {args: *all-reduce, point: 1GiB, tolerance: 0.03}
    all-to-all-2MiB: {args: &all-to-all [alltoall_perf, -b, 2M, -f, 8], point: 2MiB, tolerance: 0.10}
    all-to-all-128MiB: {args: *all-to-all, point: 128MiB, tolerance: 0.04}
    all-to-all-1GiB: {args: *all-to-all, point: 1GiB, tolerance: 0.03}
