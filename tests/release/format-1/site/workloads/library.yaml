name: library
required_nodes: 1
time_limit: "00:10:00"
image: localhost/gate-test:1
files: suite   # it needs no files, and this folder is small
command: [train]
log_format: megatron
steps: 8
noise: 0.005
