name: torch-distributed-tests
description: Collectives of torch.distributed under pytest, checked for their results
tags: [functional]
required_nodes: 1
gpus_per_node: 2
time_limit: "00:45:00"
image: rocm/primus:v26.4
files: torch-distributed
command: [bash, run.sh]
log_format: junit
expectations: torch-distributed/expectations.yaml
env: {NCCL_NET_PLUGIN: none}
cold_start: 20m
launch_time: 2m
launch_timeout: 10m   # two hung launches must fit into the time limit

local:
  cold_start: 30s
