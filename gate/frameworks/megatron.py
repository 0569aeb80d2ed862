"""Megatron through Primus, started by MAD's report script."""

from collections.abc import Mapping
from typing import Any

from gate.config.workload import Workload, shipped_path
from gate.core.overrides import parse_overrides
from gate.core.plan import DEFAULT_STEPS
from gate.core.profiling import Profiling
from gate.core.shape import Shape
from gate.cpu.settings import MEGATRON_SIZES, find_unsupported
from gate.frameworks.base import TRACED_ON_CPU, TRACED_ON_GPU, LaunchConfig, LaunchContext
from gate.frameworks.megatron_args import effective_layout

PROOFS = ("library", "transport", "layout", "knobs", "work")
_WORKSPACE = "/workspace/Primus/output"  # not all its configurations obey PRIMUS_WORKSPACE
_SIZES = MEGATRON_SIZES | {"experts": "num_experts"}
_POSITIONS = "max_position_embeddings"
_PROVED = (
    *("world_size", "data_parallel_size", "use_torch_fsdp2", "use_distributed_optimizer"),
    *("tensor_model_parallel_size", "pipeline_model_parallel_size"),
    *("context_parallel_size", "expert_model_parallel_size"),
    *("fp8", "seq_length", "num_layers", "train_iters"),
)
# The batch sizes of an image's own configuration differ between releases of Primus.
_PROVED_WHERE_SET = ("micro_batch_size", "global_batch_size")


def configure(context: LaunchContext) -> LaunchConfig:
    workload = context.workload
    defaults = [f"{key}={value}" for key, value in _gather_defaults(context).items()]
    knobs = {"PRIMUS_TRAIN_ITERS": str(workload.steps or DEFAULT_STEPS)}
    layout = effective_layout(parse_overrides(defaults), knobs | context.env, context.gpus)
    arguments: Mapping[str, Any] = layout.arguments
    problems: list[tuple[str, str]] = list(layout.problems)
    command = (*workload.command, *context.variant.args)
    if workload.scaled_down:
        command = ("bash", "megatron.sh", *defaults)
        problems += [(cause, "run it on a GPU cluster") for cause in find_unsupported(arguments)]
    overridden = parse_overrides(context.env.get("PRIMUS_EXTRA_ARGS", "").split())
    proved = (*_PROVED, *(key for key in _PROVED_WHERE_SET if key in overridden))
    model = _effective_shape(workload.model, arguments)
    precision = "FP8" if arguments["fp8"] else "BF16"
    return LaunchConfig(
        command,
        steps=arguments["train_iters"],
        knobs=knobs,
        layout=layout.describe(),
        arguments={k: str(arguments[k]) for k in proved if k == "fp8" or arguments[k] is not None},
        sequence=arguments["seq_length"],
        flops_per_token=model.flops_per_token(128 * layout.tp) if model else None,
        problems=tuple(problems),
        precision=precision if "fp8" in overridden else None,
    )


def profile(workload: Workload, gpus: int) -> Profiling:
    """Trace a few warm steps on every rank: only all of a group tell a transfer from a wait."""
    start, end = TRACED_ON_CPU if workload.scaled_down else TRACED_ON_GPU
    ranks = ",".join(map(str, range(gpus)))
    # The step after them lets the profiler write its trace before the trainer shuts down.
    words = (
        f"--train_iters {end + 1} --profile true --use_pytorch_profiler true "
        f"--profile_step_start {start} --profile_step_end {end} --profile_ranks [{ranks}]"
    )
    if workload.scaled_down:
        return Profiling(end + 1, {"PRIMUS_EXTRA_ARGS": words})
    # Stacks make a step far slower, and its trace far larger.
    words += " --torch_profiler_with_stack false --torch_profiler_use_gzip true"
    return Profiling(end + 1, {"PRIMUS_EXTRA_ARGS": words}, folder=_WORKSPACE)


def _gather_defaults(context: LaunchContext) -> dict[str, str]:
    """Return the model's sizes and the workload's defaults, under Megatron's names."""
    workload = context.workload
    shape = {_SIZES[k]: str(size) for k, size in workload.model.items() if k in _SIZES}
    defaults = shape | context.defaults
    file, _ = workload.document.places.get(("defaults", _POSITIONS), (None, 0))
    is_shipped = file and file.resolve().is_relative_to(shipped_path("workloads").resolve())
    if is_shipped and _POSITIONS in defaults and _POSITIONS not in context.variant.defaults:
        # The limit is that of Primus's configuration. The CPU trainer has none, and a workload
        # that states a longer sequence must run another configuration.
        sequence, limit = defaults.get("seq_length", ""), defaults[_POSITIONS]
        is_longer = sequence.isdecimal() and limit.isdecimal() and int(sequence) > int(limit)
        if workload.scaled_down or is_longer:
            del defaults[_POSITIONS]
    return defaults


def _effective_shape(model: Mapping[str, int], arguments: Mapping[str, Any]) -> Shape | None:
    """Return the workload's model with the sizes that Megatron will really get."""
    if not model:
        return None
    sizes = {name: arguments.get(key) for name, key in _SIZES.items()}
    return Shape(**{**model, **{name: size for name, size in sizes.items() if type(size) is int}})
