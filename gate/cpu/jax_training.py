"""Trains a tiny Llama in JAX, with FSDP over the devices of all the nodes."""

# Much of JAX has no annotations.
# mypy: allow-untyped-calls

import math
import os
import time
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax._src import distributed, xla_bridge
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib import _jax
from numpy.typing import NDArray

from gate.core.shape import Shape
from gate.cpu import log, recipe
from gate.cpu.node import Node
from gate.cpu.settings import MaxText

_AXIS = "fsdp"
Sizes = list[tuple[int, ...]]


class Parameter(NamedTuple):
    """Weights, with Adam's running means of their gradient and of its square."""

    weights: Array
    mean: Array
    mean_square: Array


def train(settings: MaxText, node: Node, process: int) -> None:
    """Join the other nodes and train. The first process prints MaxText's log."""
    _connect(node)
    devices = jax.device_count()
    logger = log.primus_logger(process, node.count)
    logger.disabled = process != 0
    for line in log.maxtext_config(settings, devices):
        logger.info(line)
    for step, (seconds, loss) in enumerate(_run_steps(settings)):
        logger.info(log.maxtext_step(settings, devices, step, seconds, loss))
    jax.distributed.shutdown()


def _connect(node: Node) -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", node.ranks_per_node)
    # The preemption service would catch SIGTERM and go on training.
    jax.config.update("jax_enable_preemption_service", False)
    coordinator = f"{node.master_address}:{node.master_port}"
    jax.distributed.initialize(
        coordinator,
        num_processes=node.count,
        process_id=node.index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,
    )
    # No public setting keeps gloo from listening on the address of the host's name.
    collectives = _jax.make_gloo_tcp_collectives(distributed.global_state.client, "127.0.0.1")
    client = partial(xla_bridge.make_cpu_client, collectives)
    xla_bridge.register_backend_factory("cpu", client, fail_quietly=False)


def _run_steps(settings: MaxText) -> Iterator[tuple[float, float]]:
    """Train, and yield the seconds and the loss of each step."""
    shape, mesh = settings.shape, Mesh(jax.devices(), (_AXIS,))
    by_row, by_column, whole = PartitionSpec(_AXIS), PartitionSpec(None, _AXIS), PartitionSpec()

    def shard(array: NDArray[Any], spec: PartitionSpec) -> Array:
        sharding = NamedSharding(mesh, spec)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    parameters = [
        Parameter(*(shard(array, by_column) for array in (weights, 0 * weights, 0 * weights)))
        for weights in _initial_weights(shape, mesh.size)
    ]
    train_step = jax.jit(
        jax.shard_map(
            partial(_train_step, shape),
            mesh=mesh,
            in_specs=(by_column, by_row, whole),
            out_specs=(by_column, whole),
        )
    )
    for step in _count_steps(settings):
        start = time.perf_counter()
        rows = recipe.mock_batch(shape, step, int(settings.per_device_batch_size) * mesh.size)
        parameters, loss = train_step(parameters, shard(rows, by_row), step + 1)
        jax.block_until_ready(parameters)
        yield time.perf_counter() - start, float(np.asarray(loss))


def _count_steps(settings: MaxText) -> Iterator[int]:
    """Yield each step's number, some of them under JAX's profiler if the settings ask for it."""
    if not settings.profiler:
        yield from range(settings.steps)
        return
    start = min(settings.skip_first_n_steps_for_profiler, settings.steps)
    end = min(start + settings.profiler_steps, settings.steps)
    yield from range(start)
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with jax.profiler.trace(os.environ["GATE_OUTPUT"], profiler_options=options):
        for step in range(start, end):
            with jax.profiler.StepTraceAnnotation("train", step_num=step):
                yield step
    yield from range(end, settings.steps)


def _train_step(
    shape: Shape, parameters: list[Parameter], rows: Array, count: Array
) -> tuple[list[Parameter], Array]:
    loss, gradients = jax.value_and_grad(
        lambda weights: jax.lax.pmean(_token_loss(shape, weights, rows), _AXIS)
    )([parameter.weights for parameter in parameters])
    return [_apply_adam(*pair, count) for pair in zip(parameters, gradients, strict=True)], loss


def _apply_adam(parameter: Parameter, gradient: Array, count: Array) -> Parameter:
    first, second = recipe.ADAM_BETAS
    mean = first * parameter.mean + (1 - first) * gradient
    mean_square = second * parameter.mean_square + (1 - second) * gradient**2
    deviation = jnp.sqrt(mean_square / (1 - second**count)) + recipe.ADAM_EPSILON
    change = recipe.LEARNING_RATE * mean / (1 - first**count) / deviation
    return Parameter(parameter.weights - change, mean, mean_square)


# The model. Each part's weights are one flat vector, of which a device holds a slice.


def _initial_weights(shape: Shape, devices: int) -> list[NDArray[np.float32]]:
    """Return the weights at the model's two ends, then the layers'. Devices divide each row."""
    normal = partial(np.random.default_rng(0).normal, 0, recipe.WEIGHT_DEVIATION)

    def row(sizes: Sizes) -> NDArray[np.float32]:
        parts = [normal(size) if len(size) > 1 else np.ones(size) for size in sizes]
        flat = np.concatenate(parts, axis=None, dtype=np.float32)
        return np.pad(flat, (0, -len(flat) % devices))

    layers = [row(_layer_sizes(shape)) for _ in range(shape.layers)]
    return [np.stack([row(_end_sizes(shape))]), np.stack(layers)]


def _token_loss(shape: Shape, weights: list[Array], rows: Array) -> Array:
    """Return the mean loss over one device's rows of tokens, from its slices of the weights."""
    ends, layers = weights
    embedding, norm, output = _gather(ends[0], _end_sizes(shape))
    x, _ = jax.lax.scan(partial(_apply_layer, shape), embedding[rows[:, :-1]], layers)
    likelihoods = jax.nn.log_softmax((_normalise(x, norm) @ output).astype(jnp.float32))
    return -jnp.take_along_axis(likelihoods, rows[:, 1:, None], axis=-1).mean()


def _end_sizes(shape: Shape) -> Sizes:
    return [(shape.vocabulary, shape.hidden), (shape.hidden,), (shape.hidden, shape.vocabulary)]


def _layer_sizes(shape: Shape) -> Sizes:
    return [
        (shape.hidden,),
        (shape.hidden, (shape.heads + 2 * shape.kv_heads) * shape.head_size),
        (shape.heads * shape.head_size, shape.hidden),
        (shape.hidden,),
        (shape.hidden, 2 * shape.ffn),
        (shape.ffn, shape.hidden),
    ]


def _gather(shard: Array, sizes: Sizes) -> list[Array]:
    flat = jax.lax.all_gather(shard.astype(jnp.bfloat16), _AXIS, tiled=True)
    *parts, _padding = jnp.split(flat, np.cumsum([math.prod(size) for size in sizes]))
    return [part.reshape(size) for part, size in zip(parts, sizes, strict=True)]


def _apply_layer(shape: Shape, x: Array, shard: Array) -> tuple[Array, None]:
    attention_norm, qkv, out, ffn_norm, gate_and_up, down = _gather(shard, _layer_sizes(shape))
    heads = (_normalise(x, attention_norm) @ qkv).reshape(*x.shape[:2], -1, shape.head_size)
    query, key, value = jnp.split(heads, [shape.heads, shape.heads + shape.kv_heads], axis=2)
    attended = jax.nn.dot_product_attention(
        _rotate(shape, query), _rotate(shape, key), value, is_causal=True
    )
    x += attended.reshape(*x.shape[:2], -1) @ out
    gate, up = jnp.split(_normalise(x, ffn_norm) @ gate_and_up, 2, axis=-1)
    return x + (jax.nn.silu(gate) * up) @ down, None


def _rotate(shape: Shape, x: Array) -> Array:
    angles = recipe.rotary_angles(shape)[:, None]
    cos, sin = np.cos(angles), np.sin(angles)
    a, b = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], axis=-1).astype(x.dtype)


def _normalise(x: Array, scale: Array) -> Array:
    mean_square = jnp.square(x.astype(jnp.float32)).mean(axis=-1, keepdims=True)
    return (x * jax.lax.rsqrt(mean_square + recipe.NORM_EPSILON)).astype(x.dtype) * scale
