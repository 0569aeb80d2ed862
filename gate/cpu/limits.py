"""What the CPU trainer cannot do. Free of torch, so that validation can ask before a launch."""

from collections.abc import Mapping

# A Megatron argument, the feature that it turns on, and the values that leave it off.
_FEATURES: dict[str, tuple[str, tuple[object, ...]]] = {
    "tensor_model_parallel_size": ("tensor parallelism", (None, 1)),
    "context_parallel_size": ("context parallelism", (None, 1)),
    "expert_model_parallel_size": ("expert parallelism", (None, 1)),
    "virtual_pipeline_model_parallel_size": ("virtual pipeline stages", (None, 1)),
    "num_virtual_stages_per_pipeline_rank": ("virtual pipeline stages", (None, 1)),
    "num_layers_per_virtual_pipeline_stage": ("virtual pipeline stages", (None,)),
    "pipeline_model_parallel_layout": ("uneven pipeline stages", (None,)),
    "decoder_first_pipeline_num_layers": ("uneven pipeline stages", (None,)),
    "decoder_last_pipeline_num_layers": ("uneven pipeline stages", (None,)),
    "num_experts": ("experts", (None, 0)),
    "fp8": ("FP8", (None, False)),
    "fp16": ("FP16", (None, False)),
    "bf16": ("a precision other than BF16", (True,)),
    "recompute_granularity": ("selective recomputation", (None, "full")),
}


def find_unsupported(arguments: Mapping[str, object]) -> list[str]:
    """One sentence for each Megatron argument that asks for something the CPU trainer lacks."""
    return [
        f"{key} is {arguments[key]}, but the scaled-down CPU trainer does not support {feature}"
        for key, (feature, off) in _FEATURES.items()
        if key in arguments and arguments[key] not in off
    ]


def is_limited(key: str) -> bool:
    return key in _FEATURES
