name: training
required_nodes: 2
time_limit: "00:10:00"
files: training
command: [bash, trainer.sh]
log_format: megatron
steps: 8
env:
  AT_START: ms=$((ms + RANDOM % 12))   # launches differ a little, so there is noise to learn
model: {layers: 80, hidden: 8192, ffn: 28672, heads: 64, kv_heads: 8, head_size: 128,
        vocabulary: 128256, sequence: 8192}
variants:
  BF16: {}
  FP8: {env: {MY_LAYOUT: fp8}}
