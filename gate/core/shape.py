"""A transformer's dimensions, and the arithmetic that training on one token costs."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    """A decoder with gated feed-forward layers. With `experts`, `ffn` is one expert's width."""

    layers: int
    hidden: int
    ffn: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    sequence: int
    experts: int = 0
    experts_per_token: int = 1
    shared_ffn: int = 0

    def padded_vocabulary(self, multiple: int = 128) -> int:
        """Return the size as Megatron pads it: to a multiple of 128 x the tensor-parallel size."""
        return -(-self.vocabulary // multiple) * multiple

    def flops_per_token(self, vocabulary_multiple: int = 128) -> int:
        """Count forward and backward as Megatron and MaxText do: causal, with no recomputation."""
        active_ffn = self.experts_per_token * self.ffn + self.shared_ffn
        projections = 2 * self.hidden * self.head_size * (self.heads + self.kv_heads)
        attention = self.sequence * self.heads * self.head_size
        layer = projections + attention + 3 * self.hidden * active_ffn
        output = self.hidden * self.padded_vocabulary(vocabulary_multiple)
        return 6 * (self.layers * layer + output)
