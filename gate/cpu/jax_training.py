"""The training loop of one JAX process: FSDP over the devices of all the nodes."""

# Much of JAX has no annotations.
# mypy: allow-untyped-calls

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
from gate.cpu import log
from gate.cpu.jax_llama import AXIS, initial_weights, token_loss
from gate.cpu.node import Node
from gate.cpu.recipe import ADAM_BETAS, ADAM_EPSILON, LEARNING_RATE, mock_batch
from gate.cpu.settings import MaxText


class Parameter(NamedTuple):
    """Weights, with Adam's running means of their gradient and of its square."""

    weights: Array
    mean: Array
    mean_square: Array


def train(settings: MaxText, node: Node, process: int) -> None:
    _connect(node)
    devices = jax.device_count()
    logger = log.primus_logger(process, node.count)
    logger.disabled = process != 0
    for line in log.maxtext_config(settings, devices):
        logger.info(line)
    for step, (seconds, loss) in enumerate(_steps(settings)):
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


def _steps(settings: MaxText) -> Iterator[tuple[float, float]]:
    """The seconds and the loss of each step."""
    shape, mesh = settings.shape, Mesh(jax.devices(), (AXIS,))
    by_row, by_column, whole = PartitionSpec(AXIS), PartitionSpec(None, AXIS), PartitionSpec()

    def sharded(array: NDArray[Any], spec: PartitionSpec) -> Array:
        return jax.make_array_from_callback(
            array.shape, NamedSharding(mesh, spec), array.__getitem__
        )

    parameters = [
        Parameter(*(sharded(array, by_column) for array in (weights, 0 * weights, 0 * weights)))
        for weights in initial_weights(shape, mesh.size)
    ]
    train_step = jax.jit(
        jax.shard_map(
            partial(_train_step, shape),
            mesh=mesh,
            in_specs=(by_column, by_row, whole),
            out_specs=(by_column, whole),
        )
    )
    for step in range(settings.steps):
        start = time.perf_counter()
        rows = mock_batch(shape, step, int(settings.per_device_batch_size) * mesh.size)
        parameters, loss = train_step(parameters, sharded(rows, by_row), step + 1)
        jax.block_until_ready(parameters)
        yield time.perf_counter() - start, float(np.asarray(loss))


def _train_step(
    shape: Shape, parameters: list[Parameter], rows: Array, count: Array
) -> tuple[list[Parameter], Array]:
    loss, gradients = jax.value_and_grad(
        lambda weights: jax.lax.pmean(token_loss(shape, weights, rows), AXIS)
    )([parameter.weights for parameter in parameters])
    return [_adam(*pair, count) for pair in zip(parameters, gradients, strict=True)], loss


def _adam(parameter: Parameter, gradient: Array, count: Array) -> Parameter:
    first, second = ADAM_BETAS
    mean = first * parameter.mean + (1 - first) * gradient
    mean_square = second * parameter.mean_square + (1 - second) * gradient**2
    deviation = jnp.sqrt(mean_square / (1 - second**count)) + ADAM_EPSILON
    change = LEARNING_RATE * mean / (1 - first**count) / deviation
    return Parameter(parameter.weights - change, mean, mean_square)
