"""Trains a tiny Llama in PyTorch, as one rank of a Megatron layout."""

import os
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch._C._distributed_c10d import TCPStore
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from torch.nn import functional
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.utils.checkpoint import checkpoint

from gate.core.shape import Shape
from gate.cpu import log, recipe
from gate.cpu.flight_recorder import serve_dumps
from gate.cpu.node import Node
from gate.cpu.settings import Megatron

_TIMEOUT = timedelta(minutes=5)

# Takes a replica's rows of tokens and leaves their gradients; returns this rank's loss, if any.
Backward = Callable[[Tensor], float]
# Applies the gradients; returns this rank's part of their squared norm.
Update = Callable[[], float]


def train(settings: Megatron, node: Node, listener: socket.socket | None, rank: int) -> None:
    """Join the other ranks and train. The last rank prints Megatron's iteration lines."""
    logger = log.primus_logger(rank, node.world_size)
    if rank == 0:
        for line in log.megatron_arguments(settings, node.world_size):
            logger.debug(line)
    serve_dumps(rank)
    _connect(node, listener, rank)
    iterations = _run_iterations(settings)
    is_profiled = rank in settings.profile_ranks or not settings.profile_ranks
    if is_profiled and settings.profile and settings.use_pytorch_profiler:
        iterations = _profile(iterations, settings, f"trace-{rank}.json" if rank else "trace.json")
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


def _run_iterations(settings: Megatron) -> Iterator[log.Iteration]:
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
    backward, update = _build_step(settings, mesh)
    for step in range(settings.train_iters):
        start = time.perf_counter()
        batch = recipe.mock_batch(settings.shape, step, settings.global_batch_size)
        loss = backward(torch.from_numpy(batch).chunk(replicas)[mesh.get_local_rank("data")])
        totals = torch.tensor([loss / replicas, update()])
        dist.all_reduce(totals)
        loss, squared_norm = totals.tolist()
        seconds = time.perf_counter() - start
        yield log.Iteration(seconds, loss, squared_norm**0.5, recipe.LEARNING_RATE)


def _profile(
    iterations: Iterator[log.Iteration], settings: Megatron, name: str
) -> Iterator[log.Iteration]:
    """Pass the iterations through PyTorch's profiler, which writes a trace into GATE_OUTPUT."""
    start, end = settings.profile_step_start, settings.profile_step_end
    trace = Path(os.environ["GATE_OUTPUT"], name)
    with torch.profiler.profile(
        schedule=torch.profiler.schedule(wait=0, warmup=start, active=end - start, repeat=1),
        on_trace_ready=lambda profiler: profiler.export_chrome_trace(str(trace)),
        record_shapes=True,  # gloo's collectives have no size without it
    ) as profiler:
        for iteration in iterations:
            yield iteration
            profiler.step()


# One rank's step: under FSDP2, or as a pipeline stage with data-parallel replicas.


def _build_step(settings: Megatron, mesh: DeviceMesh) -> tuple[Backward, Update]:
    """Build this rank's part of the model, and return the two halves of its training step."""
    stages = mesh["pipeline"]
    model = _build_stage(settings, stages.get_local_rank(), stages.size())
    if settings.use_torch_fsdp2:
        update = _shard(model, mesh["data"])
    else:
        update = _replicate(model.bfloat16(), mesh["data"], settings.use_distributed_optimizer)
    if stages.size() == 1:
        return partial(_accumulate, model, settings.micro_batch_size), update
    micro_batches = settings.global_batch_size // settings.micro_batch_size // mesh["data"].size()
    return _build_pipeline(model, stages, micro_batches), update


def _accumulate(model: nn.Module, micro_batch_size: int, rows: Tensor) -> float:
    micro_batches = rows.chunk(len(rows) // micro_batch_size)
    total = 0.0
    for tokens in micro_batches:
        loss = _token_loss(model(tokens[:, :-1]), tokens[:, 1:]) / len(micro_batches)
        torch.autograd.backward(loss)
        total += loss.item()
    return total


def _build_pipeline(model: nn.Module, stages: DeviceMesh, micro_batches: int) -> Backward:
    stage = PipelineStage(
        model, stages.get_local_rank(), stages.size(), torch.device("cpu"), group=stages.get_group()
    )
    # PyTorch's 1F1B refuses a pipeline that never fills.
    kind = Schedule1F1B if micro_batches >= stages.size() else ScheduleGPipe
    schedule = kind(stage, micro_batches, loss_fn=_token_loss)

    def backward(rows: Tensor) -> float:
        inputs = [rows[:, :-1]] if stage.is_first else []
        losses: list[Tensor] = []
        schedule.step(*inputs, target=rows[:, 1:], losses=losses, return_outputs=False)
        return sum(loss.item() for loss in losses) / micro_batches

    return backward


def _shard(model: nn.Sequential, replicas: DeviceMesh) -> Update:
    precision = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    for part in [*model, model]:
        fully_shard(part, mesh=replicas, mp_policy=precision)
    weights: list[Any] = list(model.parameters())
    # Plain views of the shards spare the optimizer DTensor's slow dispatch.
    shards = [weight.detach().to_local() for weight in weights]
    optimizer = _adam(shards)

    def update() -> float:
        with torch.no_grad():
            gradients = [weight.grad.to_local() for weight in weights]
        for shard, gradient in zip(shards, gradients, strict=True):
            shard.grad = gradient
        optimizer.step()
        model.zero_grad()
        return float(parameters_to_vector(gradients).square().sum())

    return update


def _replicate(model: nn.Module, replicas: DeviceMesh, distributed_optimizer: bool) -> Update:
    """Keep BF16 weights with an FP32 copy, which a distributed optimizer splits among replicas."""
    weights: list[Any] = list(model.parameters())
    count, group = replicas.size(), replicas.get_group()
    whole = _flatten(weights, count).detach()
    master = (
        whole.chunk(count)[replicas.get_local_rank()].clone() if distributed_optimizer else whole
    )
    optimizer = _adam([master])

    def update() -> float:
        gradient = _flatten([weight.grad for weight in weights], count) / count
        if distributed_optimizer:
            master.grad = torch.empty_like(master)
            dist.reduce_scatter_single(master.grad, gradient, group=group)
            optimizer.step()
            dist.all_gather_single(whole, master, group=group)
        else:
            dist.all_reduce(gradient, group=group)
            master.grad = gradient
            optimizer.step()
        vector_to_parameters(whole.bfloat16(), weights)
        model.zero_grad()
        return float(master.grad.square().sum()) / (1 if distributed_optimizer else count)

    return update


def _flatten(tensors: Iterable[Tensor], multiple: int) -> Tensor:
    flat = parameters_to_vector(tensors).float()
    return functional.pad(flat, (0, -len(flat) % multiple))


def _adam(weights: list[Tensor]) -> torch.optim.Adam:
    betas, epsilon = recipe.ADAM_BETAS, recipe.ADAM_EPSILON
    return torch.optim.Adam(weights, recipe.LEARNING_RATE, betas, epsilon, fused=True)


# The model, cut into pipeline stages.


class Layer(nn.Module):
    def __init__(self, shape: Shape, recompute: bool) -> None:
        super().__init__()
        self.shape = shape
        self.recompute = recompute
        self.attention_norm = nn.RMSNorm(shape.hidden, recipe.NORM_EPSILON)
        self.qkv = _linear(shape.hidden, (shape.heads + 2 * shape.kv_heads) * shape.head_size)
        self.attention_out = _linear(shape.heads * shape.head_size, shape.hidden)
        self.ffn_norm = nn.RMSNorm(shape.hidden, recipe.NORM_EPSILON)
        self.gate_and_up = _linear(shape.hidden, 2 * shape.ffn)
        self.down = _linear(shape.ffn, shape.hidden)
        angles = torch.from_numpy(recipe.rotary_angles(shape))
        self.cos, self.sin = angles.cos().bfloat16(), angles.sin().bfloat16()

    def forward(self, x: Tensor) -> Tensor:
        if self.recompute:
            return cast(Tensor, checkpoint(self._compute, x, use_reentrant=False))
        return self._compute(x)

    def _compute(self, x: Tensor) -> Tensor:
        x = x + self.attention_out(self._attend(self.attention_norm(x)))
        gate, up = self.gate_and_up(self.ffn_norm(x)).chunk(2, dim=-1)
        return cast(Tensor, x + self.down(functional.silu(gate) * up))

    def _attend(self, x: Tensor) -> Tensor:
        shape = self.shape
        heads = self.qkv(x).unflatten(-1, (-1, shape.head_size)).transpose(1, 2)
        query, key, value = heads.split([shape.heads, shape.kv_heads, shape.kv_heads], dim=1)
        attended = functional.scaled_dot_product_attention(
            self._rotate(query), self._rotate(key), value, is_causal=True, enable_gqa=True
        )
        return attended.transpose(1, 2).flatten(2)

    def _rotate(self, x: Tensor) -> Tensor:
        a, b = x.chunk(2, dim=-1)
        return torch.cat([a * self.cos - b * self.sin, a * self.sin + b * self.cos], dim=-1)


def _build_stage(settings: Megatron, stage: int, stages: int) -> nn.Sequential:
    """Build one stage. Each part has its own seed, so all layouts start from the same weights."""
    shape, model = settings.shape, nn.Sequential()
    if stage == 0:
        model.append(_initialise(nn.Embedding(shape.padded_vocabulary(), shape.hidden), 0))
    layers = shape.layers // stages
    for index in range(layers):
        layer = Layer(shape, recompute=index < settings.recomputed_layers)
        model.append(_initialise(layer, 2 + stage * layers + index))
    if stage == stages - 1:
        model.append(nn.RMSNorm(shape.hidden, recipe.NORM_EPSILON))
        model.append(_initialise(_linear(shape.hidden, shape.padded_vocabulary()), 1))
    return model


def _token_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())


def _linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias=False)


def _initialise(part: nn.Module, seed: int) -> nn.Module:
    generator = torch.Generator().manual_seed(seed)
    for weight in part.parameters():
        if weight.dim() > 1:
            nn.init.normal_(weight, std=recipe.WEIGHT_DEVIATION, generator=generator)
    return part
