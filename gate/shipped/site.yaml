# What every gate.yaml starts from.
clusters:
  local:
    embedded: true
    gpu: CPU
    runtime: podman
    min_free_disk: 64M
    startup_timeout: 3m
    stall_floor: 30s
    teardown_timeout: 15s
    controller_timeout: 3m
    closing_time: 10s
    queue_budget: 1h
  mi355x:
    gpu: MI355X
    gpus_per_node: 8
    runtime: docker
    fabric: {preset: auto}
    min_free_disk: 20G

schedules:
  nightly:
    cron: 0 1 * * 0-5
    legs:
      - {workload: rccl-collectives, nodes: 2, budget: 210m}
      - {workload: llama-3.1-70b-training, nodes: 2, budget: 390m}
  weekly:
    cron: 0 1 * * 6
    legs:
      - {workload: llama-3.1-70b-pp4-training, nodes: 2, budget: 390m}
      - {workload: gpt-oss-120b-training, nodes: 2, budget: 510m}
      - {workload: llama-3.1-405b-maxtext, nodes: 4, budget: 450m}
      - {workload: deepseek-r1-sglang-disagg, nodes: 4, budget: 390m}
