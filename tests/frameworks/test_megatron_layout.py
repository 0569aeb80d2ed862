import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.frameworks.megatron_args import effective_layout

LLAMA = {
    "num_layers": 80,
    "num_attention_heads": 64,
    "num_query_groups": 8,
    "micro_batch_size": 1,
    "global_batch_size": 128,
    "use_torch_fsdp2": True,
    "use_distributed_optimizer": False,
    "gradient_accumulation_fusion": False,
    "overlap_grad_reduce": True,
}
GPT_OSS = {
    "num_layers": 36,
    "num_attention_heads": 64,
    "num_experts": 128,
    "micro_batch_size": 2,
    "global_batch_size": 2048,
    "pipeline_model_parallel_size": "${PRIMUS_PP:2}",
    "virtual_pipeline_model_parallel_size": "${PRIMUS_VP:2}",
    "expert_model_parallel_size": "${PRIMUS_EP:8}",
    "train_data_path": "${TOKENIZED_DATA_PATH:null}",
}
PLAIN = "--use_torch_fsdp2 false --use_distributed_optimizer true"
PP, TP = "--pipeline_model_parallel_size", "--tensor_model_parallel_size"
VP = "--num_virtual_stages_per_pipeline_rank"


def layout(extra, defaults=LLAMA, gpus=16):
    return effective_layout(defaults, {"PRIMUS_EXTRA_ARGS": extra}, gpus)


@pytest.mark.parametrize(
    ("extra", "description", "micro_batches"),
    [
        ("", "TP1 x PP1 x DP16 (FSDP2)", 8),
        (f"{PP} 4 {PLAIN}", "TP1 x PP4 x DP4", 32),
        (f"{PP} 2\n{PP}=4\t{PLAIN} {VP} 5", "TP1 x PP4 x VP5 x DP4", 32),
        (f"{TP} 2 context_parallel_size=2 --fp8 None", "TP2 x PP1 x CP2 x DP4 (FSDP2)", 32),
        (f"{PP} 4 {PLAIN} --decoder_last_pipeline_num_layers 17", "TP1 x PP4 x DP4", 32),
        (
            f"{PP} 4 {PLAIN} --pipeline_model_parallel_layout Et*10|(t*10|)*6t*10,L",
            "TP1 x PP4 x VP2 x DP4",
            32,
        ),
        ("--enable_primus_turbo --stderr_sink_level DEBUG", "TP1 x PP1 x DP16 (FSDP2)", 8),
    ],
)
def test_layouts_that_start(extra, description, micro_batches):
    found = layout(extra)
    assert found.problems == ()
    assert (found.describe(), found.micro_batches) == (description, micro_batches)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (f"{PP} 4", "does not work with pipeline_model_parallel_size 4"),
        ("--use_distributed_optimizer", "does not work with use_distributed_optimizer true"),
        ("--ckpt_format torch", "does not work with ckpt_format torch"),
        (f"{PP} 5 {PLAIN}", "16 GPUs do not divide by TP1 x PP5 x CP1 = 5"),
        ("--micro_batch_size 3", "128 does not divide by micro batch size 3 x DP16 = 48"),
        (f"{PP} 4 {PLAIN} --num_layers 6", "6 layers do not divide by PP4"),
        (f"{PP} 4 {PLAIN} {VP} 3", "80 layers do not divide by PP4 x VP3"),
        (f"{PP} 4 {PLAIN} --decoder_last_pipeline_num_layers 18", "62 layers do not divide"),
        (f"{TP} 8 --num_attention_heads 12", "12 attention heads do not divide by TP8"),
        (f"{TP} 4 --num_query_groups 6", "6 KV heads"),
        (f"{VP} 2", "need PP2 or more"),
        (f"{PP} 2 {PLAIN} {VP} 2 --overlap_p2p_comm false", "need PP3 or more"),
        (f"{PP} 4 {PLAIN} {VP} 2 --global_batch_size 24", "a step has 6"),
        (f"{PLAIN} --expert_model_parallel_size 2", "no experts"),
        (f"{PLAIN} --expert_model_parallel_size 4 --num_experts 6", "6 experts do not divide"),
        (f"{PLAIN} --expert_model_parallel_size 3 --num_experts 6", "EP3 x PP1 = 3"),
        ("--overlap_param_gather true", "needs the distributed optimizer"),
        (f"{PP} four", "cannot be 'four'"),
        (f"{PP} 0", "cannot be 0"),
        (PP, "cannot be True"),
        ("--fp8 null", "reads null as text"),
        ("--use_torch_fsdp2 no", "true or false"),
        ("--train_iters 5 6", "skip '6'"),
        ("--fp8 'hybrid'", "quotes"),
        ("--pipeline-model-parallel-size 4", f"did you mean {PP}?"),
        ("--pipline_model_parallel_size 4", f"did you mean {PP}?"),
        ("--virtual_pipeline_model_parallel_size 2", VP[2:]),
    ],
)
def test_one_mistake_is_one_problem(extra, message):
    (problem,) = layout(extra).problems
    assert message in f"{problem.cause}: {problem.fix}"


def test_all_problems_come_at_once():
    assert len(layout(f"{PP} 3 --typo 1 --seq_length long").problems) == 5


@pytest.mark.parametrize(("gpus", "batch"), [(8, 128), (16, 128), (24, 144), (352, 352)])
def test_the_global_batch_is_rounded_up_above_one_node(gpus, batch):
    assert layout("", gpus=gpus).arguments["global_batch_size"] == batch


def test_extra_arguments_beat_the_other_knobs():
    knobs = {"PRIMUS_TRAIN_ITERS": "15", "PRIMUS_DISABLE_PROFILE": "1"}
    found = effective_layout({**LLAMA, "profile": True}, knobs, 16).arguments
    assert (found["train_iters"], found["profile"]) == (15, False)
    found = effective_layout(LLAMA, knobs | {"PRIMUS_EXTRA_ARGS": "--train_iters 9"}, 16).arguments
    assert found["train_iters"] == 9


def test_defaults_may_come_from_the_environment():
    assert layout("", GPT_OSS).describe() == "TP1 x PP2 x EP8 x DP8"
    found = effective_layout(GPT_OSS, {"PRIMUS_PP": "4", "PRIMUS_EP": "4"}, 16)
    assert (found.describe(), found.problems) == ("TP1 x PP4 x EP4 x DP4", ())


KEYS = [f"--{key}" for key in layout("").arguments]
VALUES = ["0", "1", "3", "-1", "1.5", "1.0", "None", "true", "[1]", "{", "=", "--", "(|)*9"]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.tuples(st.sampled_from(KEYS), st.sampled_from(VALUES))), st.integers(0, 64))
def test_any_input_gets_an_answer(pairs, gpus):
    found = layout(" ".join(map(" ".join, pairs)), gpus=gpus)
    assert found.problems or found.tp * found.pp * found.cp * found.dp == gpus
