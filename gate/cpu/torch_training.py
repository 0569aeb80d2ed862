"""The training loop of one PyTorch rank."""

import os
import socket
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import TCPStore
from torch.distributed.device_mesh import init_device_mesh

from gate.cpu import log
from gate.cpu.node import Node
from gate.cpu.recipe import LEARNING_RATE, mock_batch
from gate.cpu.settings import Megatron
from gate.cpu.torch_layouts import build_step

_TIMEOUT = timedelta(minutes=5)


def train(settings: Megatron, node: Node, listener: socket.socket | None, rank: int) -> None:
    logger = log.primus_logger(rank, node.world_size)
    if rank == 0:
        for line in log.megatron_arguments(settings, node.world_size):
            logger.debug(line)
    _connect(node, listener, rank)
    iterations = _iterations(settings)
    if rank == 0 and settings.profile and settings.use_pytorch_profiler:
        iterations = _profiled(iterations, settings)
    done = []
    for iteration in iterations:
        done.append(iteration)
        if rank == node.world_size - 1:
            logger.debug(log.megatron_iteration(settings, node.world_size, done))
    dist.barrier()
    dist.destroy_process_group()


def _connect(node: Node, listener: socket.socket | None, rank: int) -> None:
    store = TCPStore(
        node.master_address,
        node.master_port,
        is_master=rank == 0,
        timeout=_TIMEOUT,
        master_listen_fd=listener.detach() if listener and rank == 0 else None,
    )
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group(
        "gloo", store=store, rank=rank, world_size=node.world_size, timeout=_TIMEOUT
    )


def _iterations(settings: Megatron) -> Iterator[log.Iteration]:
    stages = settings.pipeline_model_parallel_size
    replicas = dist.get_world_size() // stages
    # Naming a backend gives the pipeline a group of its own. In the default one, its sends
    # would put the ranks' counts of collectives out of step, which torch's debug checks refuse.
    mesh = init_device_mesh(
        "cpu",
        (stages, replicas),
        mesh_dim_names=("pipeline", "data"),
        backend_override={"pipeline": "gloo"},
    )
    backward, update = build_step(settings, mesh)
    for step in range(settings.train_iters):
        start = time.perf_counter()
        batch = torch.from_numpy(mock_batch(settings.shape, step, settings.global_batch_size))
        loss = backward(batch.chunk(replicas)[mesh.get_local_rank("data")])
        totals = torch.tensor([loss / replicas, update()])
        dist.all_reduce(totals)
        loss, squared_norm = totals.tolist()
        yield log.Iteration(time.perf_counter() - start, loss, squared_norm**0.5, LEARNING_RATE)


def _profiled(iterations: Iterator[log.Iteration], settings: Megatron) -> Iterator[log.Iteration]:
    start, end = settings.profile_step_start, settings.profile_step_end
    trace = Path(os.environ["GATE_OUTPUT"], "trace.json")
    with torch.profiler.profile(
        schedule=torch.profiler.schedule(wait=0, warmup=start, active=end - start, repeat=1),
        on_trace_ready=lambda profiler: profiler.export_chrome_trace(str(trace)),
    ) as profiler:
        for iteration in iterations:
            yield iteration
            profiler.step()
