from dataclasses import replace

import pytest

from gate.core.shape import Shape

LLAMA_70B = Shape(80, 8192, 28672, 64, 8, 128, 128256, 8192)


def test_llama_70b():
    assert LLAMA_70B.flops_per_token() == 449_222_541_312


def test_llama_405b():
    shape = Shape(126, 16384, 53248, 128, 8, 128, 128256, 8192)
    assert shape.flops_per_token() / 1e9 == pytest.approx(2523.956, abs=0.001)


def test_only_the_active_experts_count():
    sparse = replace(LLAMA_70B, ffn=2880, experts=128, experts_per_token=4, shared_ffn=1000)
    dense = replace(LLAMA_70B, ffn=4 * 2880 + 1000)
    assert sparse.flops_per_token() == dense.flops_per_token()


def test_the_vocabulary_is_padded_upwards():
    padded = replace(LLAMA_70B, vocabulary=129024)
    assert LLAMA_70B.flops_per_token(vocabulary_multiple=1024) == padded.flops_per_token()
