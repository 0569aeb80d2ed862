import pytest

from gate.logs.reader import merge_readings
from tests.logs.samples import (
    EXIT_1,
    OOM,
    TIME_LIMIT,
    TRACEBACK,
    WATCHDOG,
    kind,
    maxtext,
    megatron,
    read,
    row,
    table,
    training,
)

ENDINGS = [
    (OOM, "out_of_memory"),
    ("RuntimeError: CUDA error: out of memory\n", "out_of_memory"),
    ("XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying\n", "out_of_memory"),
    ("slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.\n", "out_of_memory"),
    ("n1: Test HIP failure common.cu:9 'out of memory'\n", "out_of_memory"),
    (WATCHDOG, "collective_timeout"),
    ("RuntimeError: Timed out waiting 5000ms for recv operation\n", "collective_timeout"),
    (TIME_LIMIT, "time_limit"),
    ("srun: error: Node failure on n2\n", "node_failure"),
    (TIME_LIMIT.replace("TIME LIMIT", "NODE FAILURE, SEE SLURMCTLD LOG"), "node_failure"),
    ("[direct] torchrun crashed due to signal 9\n", "crash"),
    ("srun: error: n1: task 0: Segmentation fault (core dumped)\n", "crash"),
    ("Memory access fault by GPU node-2 on address 0x7f00\n", "crash"),
    (EXIT_1, "crash"),
]


@pytest.mark.parametrize(("line", "expected"), ENDINGS)
def test_what_ended_the_run_is_quoted(line, expected):
    failure = read(training(1, 2) + line).failure
    assert (failure.kind, failure.lines) == (expected, (line.strip(),))


@pytest.mark.parametrize("line", [line for line, _ in ENDINGS])
def test_teardown_is_no_failure(line):
    assert read(training(4, 5) + line).failure is None


@pytest.mark.parametrize(
    "line",
    [
        "  check_for_nan_in_loss_and_grad .................. True",
        "  error_injection_type : transient_error (str)",
        "[direct] torchrun exited with code 0",
        "5: PMIX ERROR: ERROR in file lock.c at line 168",
        "UserWarning: apex is missing: ModuleNotFoundError: No module named 'apex'",
        "W0822 10:00:00.1 7 alloc.cc:3] CUDA out of memory, trying a smaller workspace",
        "throughput per GPU: nan",
        "NCCL INFO comm 0x1 rank 1 - Abort COMPLETE, timeout 600",
    ],
)
def test_alarming_words_in_a_healthy_log(line):
    assert read(training(1, 2) + line + "\n").failure is None


def test_exit_codes_of_one_shape_are_each_read():
    assert kind(read(EXIT_1.replace("code 1", "code 0") + EXIT_1)) == "crash"


def test_only_a_new_step_shows_that_a_failure_was_survived():
    assert kind(read(training(1) + OOM + training(2))) is None
    assert kind(read(training(1) + OOM + training(1))) == "out_of_memory"
    assert kind(read(training(1) + OOM + training(2) + OOM)) == "out_of_memory"
    assert kind(read(training(1) + TIME_LIMIT + training(2))) == "time_limit"


def test_cause_outranks_its_effects():
    assert kind(read(OOM + WATCHDOG + TRACEBACK + EXIT_1)) == "out_of_memory"
    assert kind(read(WATCHDOG + OOM + TRACEBACK + EXIT_1)) == "collective_timeout"
    assert kind(read(TIME_LIMIT + WATCHDOG + TRACEBACK)) == "time_limit"
    assert read(TRACEBACK + EXIT_1).failure.lines[0] == "ValueError: bad shape"


def test_quoted_lines_are_few_and_short():
    lines = read("".join(f"KeyError: {'x' * n}\n" for n in range(900, 950))).failure.lines
    assert len(lines) == 5
    assert max(map(len, lines)) <= 300


def test_a_mention_names_only_a_failed_log():
    mention = '  File "/app/maxtext/train.py", line 9\n'
    assert read(mention + OOM).log_format == "maxtext"
    assert read(mention).log_format is None


def test_second_run_in_one_log_can_fail():
    assert kind(read(training(4, 5) + training(1) + OOM)) == "out_of_memory"


def test_silent_node_fails_only_a_launch_that_stopped_short():
    silent = read(TRACEBACK + OOM)
    assert kind(merge_readings([silent, read(training(4, 5))])) is None
    assert kind(merge_readings([silent, read(training(3) + WATCHDOG)])) == "out_of_memory"
    assert kind(merge_readings([silent, read(table(row(8)))])) is None


def test_node_that_printed_steps_and_stopped_short_counts():
    assert kind(merge_readings([read(training(4, 5)), read(training(1) + OOM)])) == "out_of_memory"


def test_wrong_results_survive_a_merge():
    assert kind(merge_readings([read(training(5)), read(megatron(5, nan=1))])) == "nan_loss"
    assert kind(merge_readings([read(""), read(table(row(8, wrong=1)))])) == "crash"


def test_one_part_can_say_where_another_ends():
    assert (
        kind(merge_readings([read("Config param steps: 2\n"), read(maxtext(1) + TRACEBACK)]))
        is None
    )
