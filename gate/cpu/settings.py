"""The trainers' settings, under Megatron's and MaxText's names, and what they cannot do.

It imports neither torch nor JAX, so that validation can ask before a launch.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from gate.core.errors import Finding, InputError
from gate.core.shape import Shape

# Each framework's names for a model's sizes.
MEGATRON_SIZES = {
    "layers": "num_layers",
    "hidden": "hidden_size",
    "ffn": "ffn_hidden_size",
    "heads": "num_attention_heads",
    "kv_heads": "num_query_groups",
    "head_size": "kv_channels",
    "vocabulary": "vocab_size",
    "sequence": "seq_length",
}
MAXTEXT_SIZES = {
    "layers": "base_num_decoder_layers",
    "hidden": "base_emb_dim",
    "ffn": "base_mlp_dim",
    "heads": "base_num_query_heads",
    "kv_heads": "base_num_kv_heads",
    "head_size": "head_dim",
    "vocabulary": "vocab_size",
    "sequence": "max_target_length",
}
_MAY_BE_ZERO = ("recompute_num_layers", "profile_step_start", "skip_first_n_steps_for_profiler")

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


@dataclass(frozen=True)
class Megatron:
    """The Megatron arguments that the PyTorch trainer obeys."""

    num_layers: int = 4
    hidden_size: int = 32
    ffn_hidden_size: int = 64
    num_attention_heads: int = 4
    num_query_groups: int = 2
    kv_channels: int = 8
    vocab_size: int = 128
    seq_length: int = 16
    micro_batch_size: int = 1
    global_batch_size: int = 8
    train_iters: int = 12
    pipeline_model_parallel_size: int = 1
    use_torch_fsdp2: bool = False
    use_distributed_optimizer: bool = False
    recompute_granularity: str | None = None
    recompute_method: str | None = None
    recompute_num_layers: int | None = None
    profile: bool = False
    use_pytorch_profiler: bool = False
    profile_step_start: int = 10
    profile_step_end: int = 12
    profile_ranks: list | tuple = (0,)  # type: ignore[type-arg]  # it is given to isinstance

    @property
    def shape(self) -> Shape:
        return Shape(**{size: getattr(self, key) for size, key in MEGATRON_SIZES.items()})

    @property
    def recomputed_layers(self) -> int:
        """How many layers of each stage run their forward pass again."""
        if self.recompute_granularity != "full":
            return 0
        if self.recompute_method == "block":
            return self.recompute_num_layers or 0
        return self.num_layers


@dataclass(frozen=True)
class MaxText:
    """The MaxText keys that the JAX trainer obeys."""

    base_num_decoder_layers: int = 4
    base_emb_dim: int = 32
    base_mlp_dim: int = 64
    base_num_query_heads: int = 4
    base_num_kv_heads: int = 2
    head_dim: int = 8
    vocab_size: int = 128
    max_target_length: int = 16
    per_device_batch_size: int | float = 1
    quantization: str = ""
    steps: int = 12
    profiler: str = ""
    skip_first_n_steps_for_profiler: int = 1
    profiler_steps: int = 5

    @property
    def shape(self) -> Shape:
        return Shape(**{size: getattr(self, key) for size, key in MAXTEXT_SIZES.items()})


Settings = TypeVar("Settings", Megatron, MaxText)


def megatron_settings(overrides: Mapping[str, object], world_size: int) -> Megatron:
    """Check the overrides and apply them. Like Primus, pass over unknown keys."""
    _refuse(*find_unsupported(overrides))
    settings = _apply_overrides(Megatron, overrides)
    _refuse(*_conflicts(settings, world_size))
    return settings


def maxtext_settings(overrides: Mapping[str, object]) -> MaxText:
    """Check the overrides and apply them. Like MaxText, refuse unknown keys."""
    known = ", ".join(field.name for field in fields(MaxText))
    _refuse(*(f"unknown key {key}; known: {known}" for key in _unknown_keys(MaxText, overrides)))
    settings = _apply_overrides(MaxText, overrides)
    if settings.quantization:
        _refuse(f"quantization is {settings.quantization}, but the CPU trainer has only BF16")
    if settings.per_device_batch_size % 1:
        _refuse("the CPU trainer needs a whole number for per_device_batch_size")
    return settings


def find_unsupported(arguments: Mapping[str, object]) -> list[str]:
    """Return a sentence for each Megatron argument that asks for what the CPU trainer lacks."""
    return [
        f"{key} is {arguments[key]}, but the scaled-down CPU trainer does not support {feature}"
        for key, (feature, off) in _FEATURES.items()
        if key in arguments and arguments[key] not in off
    ]


def ignored_keys(overrides: Mapping[str, object]) -> list[str]:
    """Return the Megatron overrides that the trainer neither obeys nor refuses."""
    return [key for key in _unknown_keys(Megatron, overrides) if key not in _FEATURES]


def _unknown_keys(kind: type[Settings], overrides: Mapping[str, object]) -> list[str]:
    return sorted(overrides.keys() - {field.name for field in fields(kind)})


def _apply_overrides(kind: type[Settings], overrides: Mapping[str, Any]) -> Settings:
    types: dict[str, Any] = {field.name: field.type for field in fields(kind)}
    given = {key: value for key, value in overrides.items() if key in types}
    for key, value in given.items():
        if not isinstance(value, types[key]) or (type(value) is bool and types[key] is not bool):
            expected = getattr(types[key], "__name__", types[key])
            _refuse(f"{key} must be of type {expected}, not {value!r}")
        if type(value) in (int, float) and value <= 0 and key not in _MAY_BE_ZERO:
            _refuse(f"{key} must be above 0, not {value}")
    settings = kind(**given)
    shape = settings.shape
    if shape.heads % shape.kv_heads:
        _refuse(f"{shape.heads} attention heads cannot share {shape.kv_heads} key-value heads")
    if shape.head_size % 2:
        _refuse(f"rotary embeddings need an even head size, not {shape.head_size}")
    return settings


def _conflicts(settings: Megatron, world_size: int) -> Iterator[str]:
    stages = settings.pipeline_model_parallel_size
    if settings.use_torch_fsdp2 and stages > 1:
        yield "--use-torch-fsdp2 is not supported with pipeline parallelism"
    if settings.use_torch_fsdp2 and settings.use_distributed_optimizer:
        yield "--use-torch-fsdp2 is not supported with MCore's distributed optimizer"
    if settings.profile and settings.profile_step_end <= settings.profile_step_start:
        yield "profile_step_end must be above profile_step_start"
    if settings.num_layers % stages:
        yield f"{settings.num_layers} layers are not divisible into {stages} pipeline stages"
    if world_size % stages:
        yield f"world size ({world_size}) is not divisible by {stages} pipeline stages"
    elif settings.global_batch_size % (settings.micro_batch_size * (world_size // stages)):
        yield (
            f"global batch size ({settings.global_batch_size}) is not divisible by micro batch "
            f"size ({settings.micro_batch_size}) times data parallel size ({world_size // stages})"
        )


def _refuse(*causes: str) -> None:
    if causes:
        raise InputError(*(Finding("cpu-trainer", cause) for cause in causes))
