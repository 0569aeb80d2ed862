"""One rank's training step: under FSDP2, or as a pipeline stage with data-parallel replicas."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from gate.cpu.recipe import ADAM_BETAS, ADAM_EPSILON, LEARNING_RATE
from gate.cpu.settings import Megatron
from gate.cpu.torch_llama import llama_stage, token_loss

# Takes a replica's rows of tokens and leaves their gradients; returns this rank's loss, if any.
Backward = Callable[[Tensor], float]
# Applies the gradients; returns this rank's part of their squared norm.
Update = Callable[[], float]


def build_step(settings: Megatron, mesh: DeviceMesh) -> tuple[Backward, Update]:
    stages = mesh["pipeline"]
    model = llama_stage(
        settings.shape, stages.get_local_rank(), stages.size(), settings.recomputed_layers
    )
    if settings.use_torch_fsdp2:
        update = _fully_sharded(model, mesh["data"])
    else:
        update = _replicated(model.bfloat16(), mesh["data"], settings.use_distributed_optimizer)
    if stages.size() == 1:
        return partial(_accumulate, model, settings.micro_batch_size), update
    micro_batches = settings.global_batch_size // settings.micro_batch_size // mesh["data"].size()
    return _pipelined(model, stages, micro_batches), update


def _accumulate(model: nn.Module, micro_batch_size: int, rows: Tensor) -> float:
    micro_batches = rows.chunk(len(rows) // micro_batch_size)
    total = 0.0
    for tokens in micro_batches:
        loss = token_loss(model(tokens[:, :-1]), tokens[:, 1:]) / len(micro_batches)
        torch.autograd.backward(loss)
        total += loss.item()
    return total


def _pipelined(model: nn.Module, stages: DeviceMesh, micro_batches: int) -> Backward:
    stage = PipelineStage(
        model, stages.get_local_rank(), stages.size(), torch.device("cpu"), group=stages.get_group()
    )
    # PyTorch's 1F1B refuses a pipeline that never fills.
    kind = Schedule1F1B if micro_batches >= stages.size() else ScheduleGPipe
    schedule = kind(stage, micro_batches, loss_fn=token_loss)

    def backward(rows: Tensor) -> float:
        inputs = [rows[:, :-1]] if stage.is_first else []
        losses: list[Tensor] = []
        schedule.step(*inputs, target=rows[:, 1:], losses=losses, return_outputs=False)
        return sum(loss.item() for loss in losses) / micro_batches

    return backward


def _fully_sharded(model: nn.Sequential, replicas: DeviceMesh) -> Update:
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


def _replicated(model: nn.Module, replicas: DeviceMesh, distributed_optimizer: bool) -> Update:
    """BF16 weights with an FP32 copy, which a distributed optimizer splits among the replicas."""
    weights: list[Any] = list(model.parameters())
    count, group = replicas.size(), replicas.get_group()
    whole = _flat(weights, count).detach()
    master = (
        whole.chunk(count)[replicas.get_local_rank()].clone() if distributed_optimizer else whole
    )
    optimizer = _adam([master])

    def update() -> float:
        gradient = _flat([weight.grad for weight in weights], count) / count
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


def _flat(tensors: Iterable[Tensor], multiple: int) -> Tensor:
    flat = parameters_to_vector(tensors).float()
    return nn.functional.pad(flat, (0, -len(flat) % multiple))


def _adam(weights: list[Tensor]) -> torch.optim.Adam:
    return torch.optim.Adam(weights, LEARNING_RATE, ADAM_BETAS, ADAM_EPSILON, fused=True)
