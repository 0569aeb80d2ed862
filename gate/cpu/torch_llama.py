"""Llama in PyTorch, cut into pipeline stages."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from gate.core.shape import Shape
from gate.cpu.recipe import NORM_EPSILON, WEIGHT_DEVIATION, rotary_angles


class Layer(nn.Module):
    def __init__(self, shape: Shape, recompute: bool) -> None:
        super().__init__()
        self.shape = shape
        self.recompute = recompute
        self.attention_norm = nn.RMSNorm(shape.hidden, NORM_EPSILON)
        self.qkv = _linear(shape.hidden, (shape.heads + 2 * shape.kv_heads) * shape.head_size)
        self.attention_out = _linear(shape.heads * shape.head_size, shape.hidden)
        self.ffn_norm = nn.RMSNorm(shape.hidden, NORM_EPSILON)
        self.gate_and_up = _linear(shape.hidden, 2 * shape.ffn)
        self.down = _linear(shape.ffn, shape.hidden)
        angles = torch.from_numpy(rotary_angles(shape))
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


def llama_stage(shape: Shape, stage: int, stages: int, recomputed_layers: int) -> nn.Sequential:
    """One stage. Each part has a seed of its own, so every layout starts from the same weights."""
    model = nn.Sequential()
    if stage == 0:
        model.append(_seeded(nn.Embedding(shape.padded_vocabulary(), shape.hidden), 0))
    layers = shape.layers // stages
    for index in range(layers):
        model.append(_seeded(Layer(shape, index < recomputed_layers), 2 + stage * layers + index))
    if stage == stages - 1:
        model.append(nn.RMSNorm(shape.hidden, NORM_EPSILON))
        model.append(_seeded(_linear(shape.hidden, shape.padded_vocabulary()), 1))
    return model


def token_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())


def _linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias=False)


def _seeded(part: nn.Module, seed: int) -> nn.Module:
    generator = torch.Generator().manual_seed(seed)
    for weight in part.parameters():
        if weight.dim() > 1:
            nn.init.normal_(weight, std=WEIGHT_DEVIATION, generator=generator)
    return part
