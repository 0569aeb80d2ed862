default_cluster: local
clusters:
  local: {}
schedules:
  weekly: null
  nightly: null
  evening:
    cron: 0 20 * * *
    candidate: env:STEP_MS=1002
    legs:
      - {workload: training, budget: 3h}
