import pytest

from gate.core.errors import InputError
from gate.core.overrides import parse_overrides
from gate.cpu.settings import find_unsupported, maxtext_settings, megatron_settings


def parse(line):
    return parse_overrides(line.split())


@pytest.mark.parametrize(
    ("line", "feature"),
    [
        ("--tensor_model_parallel_size 2", "tensor parallelism"),
        ("--context_parallel_size 2", "context parallelism"),
        ("--expert_model_parallel_size 4", "expert parallelism"),
        ("--num_virtual_stages_per_pipeline_rank 2", "virtual pipeline stages"),
        ("--fp8 hybrid", "FP8"),
        ("--bf16 false", "other than BF16"),
    ],
)
def test_a_missing_feature_is_named(line, feature):
    [message] = find_unsupported(parse(line))
    assert feature in message
    with pytest.raises(InputError, match=feature):
        megatron_settings(parse(line), world_size=4)


def test_features_that_are_off_are_supported():
    line = "--pipeline_model_parallel_size 4 --tensor_model_parallel_size 1 --fp8 None --bf16"
    assert find_unsupported(parse(line)) == []


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--use_torch_fsdp2 --pipeline_model_parallel_size 4", "with pipeline parallelism"),
        ("--use_torch_fsdp2 --use_distributed_optimizer", "distributed optimizer"),
        ("--pipeline_model_parallel_size 3 --num_layers 6", r"world size \(4\)"),
        ("--pipeline_model_parallel_size 4 --num_layers 6", "6 layers"),
        ("--global_batch_size 6", r"global batch size \(6\)"),
        ("--num_query_groups 3", "3 key-value heads"),
        ("--micro_batch_size 0", "above 0"),
        ("--train_iters ten", "train_iters must be of type int"),
        ("--train_iters", "train_iters must be of type int"),
        ("--use_torch_fsdp2 no", "use_torch_fsdp2 must be of type bool"),
    ],
)
def test_megatron_refuses(line, cause):
    with pytest.raises(InputError, match=cause):
        megatron_settings(parse(line), world_size=4)


@pytest.mark.parametrize(
    ("line", "layers"),
    [
        ("--recompute_method block --recompute_num_layers 3", 0),
        ("--recompute_granularity full --recompute_method block --recompute_num_layers 3", 3),
        ("--recompute_granularity full --recompute_method uniform --num_layers 8", 8),
    ],
)
def test_recomputed_layers(line, layers):
    assert megatron_settings(parse(line), world_size=4).recomputed_layers == layers


def test_the_last_maxtext_value_wins():
    settings = maxtext_settings(parse("steps=5 quantization=fp8 steps=7 quantization="))
    assert (settings.steps, settings.quantization) == (7, "")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("stepz=5", "unknown key stepz"),
        ("quantization=fp8", "only BF16"),
        ("per_device_batch_size=0.5", "whole number"),
    ],
)
def test_maxtext_refuses(line, cause):
    with pytest.raises(InputError, match=cause):
        maxtext_settings(parse(line))
