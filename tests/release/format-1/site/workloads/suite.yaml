name: suite
tags: [functional]
required_nodes: 1
time_limit: "00:10:00"
files: suite
command: [bash, run.sh]
log_format: junit
