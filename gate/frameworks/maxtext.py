"""MaxText through Primus, started by MAD's run.sh. Overrides are trailing key=value words."""

from dataclasses import replace

from gate.config.workload import Workload
from gate.core.plan import DEFAULT_STEPS, LaunchSettings
from gate.core.profiling import Profiling
from gate.cpu.settings import MAXTEXT_SIZES
from gate.frameworks.base import TRACED_ON_CPU, LaunchConfig, LaunchContext

PROOFS = ("library", "transport", "layout", "work")
# MaxText replaces JAX_COMPILATION_CACHE_DIR with its key `jax_cache_dir`. JAX writes the cache from
# its first process only, so one on each node's own disk would leave the other nodes compiling.
_CACHE = "/gate-jax-cache"


def configure(context: LaunchContext) -> LaunchConfig:
    workload, model, shape = context.workload, context.workload.model, context.workload.shape
    steps = workload.steps or DEFAULT_STEPS
    start = workload.command
    if workload.scaled_down:
        sizes = (f"{MAXTEXT_SIZES[k]}={v}" for k, v in model.items() if k in MAXTEXT_SIZES)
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
    cached = workload.image and "jax_cache_dir" not in overrides
    return LaunchConfig(
        command,
        steps,
        layout=f"FSDP{context.gpus}",
        arguments=arguments,
        sequence=shape.sequence if shape else None,
        flops_per_token=shape.flops_per_token(1) if shape else None,
        aid_args=(f"jax_cache_dir={_CACHE}",) if cached else (),
    )


def profile(workload: Workload, gpus: int) -> Profiling | None:
    """Trace the CPU trainer. What JAX's traces hold on AMD's GPUs is not known well enough."""
    start, end = TRACED_ON_CPU
    arguments = (
        *("profiler=xplane", f"skip_first_n_steps_for_profiler={start}"),
        *(f"profiler_steps={end - start}", f"steps={end + 1}"),
    )
    return Profiling(end + 1, arguments=arguments) if workload.scaled_down else None


def adapt_launcher(launcher: LaunchSettings) -> LaunchSettings:
    return replace(launcher, shared_cache=_CACHE)
