"""MaxText through Primus, started by MAD's run.sh. Overrides are trailing key=value words."""

from gate.core.plan import DEFAULT_STEPS
from gate.frameworks.base import Framework, LaunchConfig, LaunchContext

_SHAPE_KEYS = {
    "layers": "base_num_decoder_layers",
    "hidden": "base_emb_dim",
    "ffn": "base_mlp_dim",
    "heads": "base_num_query_heads",
    "kv_heads": "base_num_kv_heads",
    "head_size": "head_dim",
    "vocabulary": "vocab_size",
    "sequence": "max_target_length",
}


def _configure(context: LaunchContext) -> LaunchConfig:
    workload, shape = context.workload, context.workload.shape
    steps = workload.steps or DEFAULT_STEPS
    start = workload.command
    if workload.scaled_down:
        sizes = (f"{_SHAPE_KEYS[k]}={v}" for k, v in workload.model.items() if k in _SHAPE_KEYS)
        start = ("bash", "maxtext.sh", *sizes)
    given = (f"{key}={value}" for key, value in context.defaults.items())
    command = (*start, *context.variant.args, *given, f"steps={steps}")
    overrides = dict(word.split("=", 1) for word in command if "=" in word)
    # With no coordinator each node trains alone, and with no quantization in BF16: both silently.
    arguments = {
        "Num_devices": str(context.gpus),
        "quantization": "*fp8*" if context.precision == "FP8" else "",  # nanoo_fp8 on gfx942
    }
    if "per_device_batch_size" in overrides:
        arguments["per_device_batch_size"] = overrides["per_device_batch_size"]
    return LaunchConfig(
        command,
        steps,
        layout=f"FSDP{context.gpus}",
        arguments=arguments,
        sequence=shape.sequence if shape else None,
        flops_per_token=shape.flops_per_token(1) if shape else None,
    )


FRAMEWORK = Framework(
    _configure, proofs=("library", "transport", "layout", "work"), cpu_trainer="jax"
)
