"""The lines that Primus, Megatron and MaxText print, filled with what was measured here."""

import logging
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from statistics import fmean

from gate.cpu.settings import MaxText, Megatron

_UNAVERAGED_ITERATIONS = 2
_AVERAGE_RESTARTS_AFTER = 50


@dataclass(frozen=True)
class Iteration:
    seconds: float
    loss: float
    gradient_norm: float
    learning_rate: float


def primus_logger(rank: int, world_size: int) -> logging.Logger:
    """Return a logger that wraps each line as Primus does, with colour even in a file."""
    blue, plain = "\x1b[34m\x1b[1m", "\x1b[0m"
    wrapper = (
        f"[\x1b[32m{{asctime}}{plain}][\x1b[36mrank-{rank}/{world_size}{plain}]"
        f"{blue}[{{levelname}}]    {plain}{blue}[{{filename:->19}}:{{lineno}}] : {{message}}{plain}"
    )
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter(wrapper, "%Y%m%d %H:%M:%S", style="{"))
    logger = logging.Logger("primus", logging.DEBUG)
    logger.addHandler(handler)
    return logger


def megatron_arguments(settings: Megatron, world_size: int) -> Iterator[str]:
    """Yield the lines of Megatron's argument dump."""
    stages = settings.pipeline_model_parallel_size
    arguments = asdict(settings) | {
        "world_size": world_size,
        "data_parallel_size": world_size // stages,
        "tensor_model_parallel_size": 1,
        "context_parallel_size": 1,
        "expert_model_parallel_size": 1,
        "virtual_pipeline_model_parallel_size": None,
        "padded_vocab_size": settings.shape.padded_vocabulary(),
        "bf16": True,
        "fp16": False,
        "fp8": None,
    }
    yield (
        f"using world size: {world_size}, data-parallel size: {world_size // stages}, "
        "context-parallel size: 1, hierarchical context-parallel sizes: None, "
        f"tensor-model-parallel size: 1, pipeline-model-parallel size: {stages}"
    )
    yield "------------------------ arguments ------------------------"
    for key, value in sorted(arguments.items()):
        yield f"  {key} {'.' * (48 - len(key))} {value}"
    yield "-------------------- end of arguments ---------------------"


def megatron_iteration(settings: Megatron, world_size: int, done: Sequence[Iteration]) -> str:
    """Return the line of the last iteration of `done`, as Primus v26.4 prints it."""
    number, last = len(done), done[-1]
    parts = [
        f" [{datetime.now():%Y-%m-%d %H:%M:%S.%f}] iteration {number:8d}/{settings.train_iters:8d}",
        f"consumed samples: {number * settings.global_batch_size:12d}",
        *_speeds(settings, world_size, [iteration.seconds for iteration in done]),
        f"learning rate: {last.learning_rate:.6E}",
        f"global batch size: {settings.global_batch_size:5d}",
        *([f"lm loss: {last.loss:.6E}"] if last.loss > 0 else []),
        "loss scale: 1.0",
        f"grad norm: {last.gradient_norm:.3f}",
        "number of skipped iterations:   0",
        f"number of nan iterations: {int(math.isnan(last.loss)):3d}",
    ]
    return " | ".join(parts) + (" |" if number <= _UNAVERAGED_ITERATIONS else "")


def _speeds(settings: Megatron, world_size: int, seconds: Sequence[float]) -> list[str]:
    tokens = settings.seq_length * settings.global_batch_size / world_size
    teraflop = settings.shape.flops_per_token() / 1e12
    rate = tokens / seconds[-1]
    elapsed = f"elapsed time per iteration (ms): {seconds[-1] * 1000:.1f}"
    throughput = f"throughput per GPU (TFLOP/s/GPU): {rate * teraflop:.7f}"
    averaged = seconds[_UNAVERAGED_ITERATIONS:]
    if not averaged:
        return [elapsed, throughput]
    averaged = averaged[(len(averaged) - 1) // _AVERAGE_RESTARTS_AFTER * _AVERAGE_RESTARTS_AFTER :]
    mean_rate = fmean(tokens / each for each in averaged)
    return [
        f"{elapsed}/{fmean(averaged) * 1000:.1f}",
        f"{throughput}/{mean_rate * teraflop:.7f} ",
        f"tokens per GPU (tokens/s/GPU): {rate:.1f}/{mean_rate:.1f}",
    ]


def maxtext_config(settings: MaxText, devices: int) -> Iterator[str]:
    """Yield the lines of MaxText's configuration dump."""
    config = asdict(settings) | {
        "dtype": "bfloat16",
        "per_device_batch_size": float(settings.per_device_batch_size),
    }
    for key, value in sorted(config.items()):
        yield f"Config param {key}: {value}"
    yield f"Num_devices: {devices}, shape ({devices},)"


def maxtext_step(settings: MaxText, devices: int, step: int, seconds: float, loss: float) -> str:
    tokens = int(settings.per_device_batch_size) * settings.max_target_length
    teraflop = tokens * settings.shape.flops_per_token(vocabulary_multiple=1) / 1e12
    return (
        f"completed step: {step}, seconds: {seconds:.5f}, "
        f"TFLOP/s/device: {teraflop / seconds:.7f}, Tokens/s/device: {tokens / seconds:.3f}, "
        f"total_weights: {tokens * devices}, loss: {loss:.3f}, lm_loss: {loss:.3f}, "
        f"perplexity: {math.exp(loss):.3f}"
    )
