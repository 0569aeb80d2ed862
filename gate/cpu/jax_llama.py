"""Llama in JAX. Each part's weights are one flat vector, of which a device holds a slice."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from gate.core.shape import Shape
from gate.cpu.recipe import NORM_EPSILON, WEIGHT_DEVIATION, rotary_angles

AXIS = "fsdp"
Sizes = list[tuple[int, ...]]


def initial_weights(shape: Shape, devices: int) -> list[NDArray[np.float32]]:
    """The weights at the model's two ends, then the layers'. A row divides among the devices."""
    random = np.random.default_rng(0)

    def row(sizes: Sizes) -> NDArray[np.float32]:
        parts = [random.normal(0, WEIGHT_DEVIATION, s) if len(s) > 1 else np.ones(s) for s in sizes]
        flat = np.concatenate(parts, axis=None, dtype=np.float32)
        return np.pad(flat, (0, -len(flat) % devices))

    layers = [row(_layer_sizes(shape)) for _ in range(shape.layers)]
    return [np.stack([row(_end_sizes(shape))]), np.stack(layers)]


def token_loss(shape: Shape, weights: list[Array], rows: Array) -> Array:
    """The mean loss over one device's rows of tokens, from its slices of the weights."""
    ends, layers = weights
    embedding, norm, output = _gathered(ends[0], _end_sizes(shape))
    x, _ = jax.lax.scan(partial(_layer, shape), embedding[rows[:, :-1]], layers)
    likelihoods = jax.nn.log_softmax((_normed(x, norm) @ output).astype(jnp.float32))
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


def _gathered(shard: Array, sizes: Sizes) -> list[Array]:
    flat = jax.lax.all_gather(shard.astype(jnp.bfloat16), AXIS, tiled=True)
    *parts, _padding = jnp.split(flat, np.cumsum([math.prod(size) for size in sizes]))
    return [part.reshape(size) for part, size in zip(parts, sizes, strict=True)]


def _layer(shape: Shape, x: Array, shard: Array) -> tuple[Array, None]:
    attention_norm, qkv, out, ffn_norm, gate_and_up, down = _gathered(shard, _layer_sizes(shape))
    heads = (_normed(x, attention_norm) @ qkv).reshape(*x.shape[:2], -1, shape.head_size)
    query, key, value = jnp.split(heads, [shape.heads, shape.heads + shape.kv_heads], axis=2)
    attended = jax.nn.dot_product_attention(
        _rotated(shape, query), _rotated(shape, key), value, is_causal=True
    )
    x += attended.reshape(*x.shape[:2], -1) @ out
    gate, up = jnp.split(_normed(x, ffn_norm) @ gate_and_up, 2, axis=-1)
    return x + (jax.nn.silu(gate) * up) @ down, None


def _rotated(shape: Shape, x: Array) -> Array:
    angles = rotary_angles(shape)[:, None]
    cos, sin = np.cos(angles), np.sin(angles)
    a, b = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], axis=-1).astype(x.dtype)


def _normed(x: Array, scale: Array) -> Array:
    mean_square = jnp.square(x.astype(jnp.float32)).mean(axis=-1, keepdims=True)
    return (x * jax.lax.rsqrt(mean_square + NORM_EPSILON)).astype(x.dtype) * scale
