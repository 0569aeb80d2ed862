"""The wordings of the GPU runtimes, the collective libraries and Slurm, and which is the cause."""

import pytest

from gate.logs.base import last_lines
from gate.logs.dedup import DedupedLog
from gate.logs.reader import merge_readings, read_logs
from tests.logs.samples import (
    COMPLETION,
    ECC,
    EXIT_1,
    OOM,
    PREEMPTION,
    TIME_LIMIT,
    TRACEBACK,
    WATCHDOG,
    kind,
    megatron,
    read,
    row,
    table,
    training,
)

WARN = "n1:71:88 [2] net.cc:40 NCCL WARN "
QUEUE = ":0:rocdevice.cpp :2900: 51 us: Callback: Queue 0x7f10 aborting with error : "
XLA = (
    "XlaRuntimeError: INTERNAL: NCCL operation ncclGroupEnd() failed: unhandled cuda error."
    " Last NCCL warning(error) log entry (may be unrelated) "
)
XID = "[81.5] NVRM: Xid (PCI:0000:1b:00): {}, pid=71, name=python\n"
PAGE_FAULT = "Memory access fault by GPU node-2 on address 0x7f00. Reason: Unknown.\n"
UNCAUGHT = "[rank2]: KeyError: 'router'\n"
LOST = "[rank0]: RuntimeError: Connection reset by peer\n"
JAX = "F0822 10:00:00.1 71 client.h:80] Terminating process because the JAX distributed service\n"
ABSURD = "torch.OutOfMemoryError: HIP out of memory. Tried to allocate more than 1EB memory.\n"
OOM_KILL = "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.\n"
REQUEUE = PREEMPTION.replace("PREEMPTION", "JOB REQUEUE")
CANCELLED = "slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2026-08-22T10:00:00 ***\n"
NO_HANDLE = "Unable to determine the device handle for GPU3: 0000:5D:00.0: Unknown Error\n"

WORDINGS = {
    "node_failure": [
        ECC,
        "RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution",
        "XlaRuntimeError: INTERNAL: failed to synchronize: CUDA_ERROR_ECC_UNCORRECTABLE",
        "RuntimeError: HIP error: hipErrorECCNotCorrectable",
        WARN + "Cuda failure 214 'uncorrectable ECC error encountered'",
        "HW Exception by GPU node-4 (Agent handle: 0x55d0) reason :ECC",
        "amdgpu 0000:c5:00.0: amdgpu: 2 uncorrectable hardware errors detected in umc block",
        XID.format(48),
        NO_HANDLE,
        "slurmstepd: error: *** JOB 7 ON n1 UNCORRECTABLE MEMORY ERROR AT 2026-08-22T10:00 ***",
    ],
    "preempted": [PREEMPTION, REQUEUE],
    "out_of_memory": [
        WARN + "Cuda failure 2 'out of memory'",
        WARN + "HIP failure 'out of memory'",
        WARN + "Failed to CUDA calloc async 608 bytes",
        WARN + "Failed to CUDA host alloc 4096 bytes",
        XLA + "'Cuda failure 'out of memory''.",
        QUEUE + "HSA_STATUS_ERROR_OUT_OF_RESOURCES: The runtime failed to allocate",
        "slurmstepd: error: StepId=7.0 exceeded memory limit (9000 > 8000), being killed",
    ],
    "collective_timeout": ["E rendezvous.cc:40] Termination timeout of 30 seconds exceeded."],
    "crash": [
        QUEUE + "HSA_STATUS_ERROR_EXCEPTION: An HSAIL operation resulted in a hardware exception.",
        QUEUE.replace("abort", "Abort") + "HSA_STATUS_ERROR_INVALID_ISA: code: 0x100f",
        ":0:rocdevice.cpp :2100: 51 us: Device::callbackQueue aborting with status: 0x1016",
        "Memory critical error by agent node-1 (Agent handle: 0x55d0) on address 0x7f00.",
        "HW Exception by GPU node-4 (Agent handle: 0x55d0) reason :GPU Hang",
        "CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error",
        WARN + "Cuda failure 700 'an illegal memory access was encountered'",
        COMPLETION,
        WARN + "NET/IB : Got completion with error 12, opcode 0, len 0, vendor err 129",
        WARN + "NET/IB: Got completion from peer n2<9> with status=IBV_WC_RETRY_EXC_ERR(12)",
        WARN + "Call to ibv_reg_mr_iova2 failed with error Bad address",
        XLA + "'no route'.",
        JAX,
        "2024-02-01 10:00:00.5: F external/xla/xla/gpu.cc:90] no kernel image",
        "ValueError: no such level: WARNING",
    ],
}


@pytest.mark.parametrize(
    ("line", "expected"), [(line.strip(), kind) for kind in WORDINGS for line in WORDINGS[kind]]
)
def test_a_wording_gives_its_kind_and_is_quoted(line, expected):
    failure = read(training(1, 2) + line + "\n").failure
    assert (failure.kind, failure.lines) == (expected, (line,))


@pytest.mark.parametrize(
    "line",
    [
        WARN + 'Missing "iommu=pt" from kernel command line',
        WARN + "NET/IB : mlx5_0:1 Got async event : client reregistration",
        WARN + "socketProgress: Connection closed by remote peer n2<4100>",
        WARN + "Cuda failure 'driver shutting down'",
        "amdgpu 0000:c5:00.0: amdgpu: 0 uncorrectable hardware errors detected in umc block",
        "    ECC Errors: DRAM Uncorrectable : 0",
        XID.format(63),
        "W0822 10:00:00.1 7 bfc.cc:3] failed to allocate 8G: CUDA_ERROR_OUT_OF_MEMORY",
        "+ grep -c 'fallen off the bus' kernel.txt",
        "PreemptMode=REQUEUE Requeue=1",
        "slurmstepd: error: Exceeded step memory limit at some point.",
    ],
)
def test_harmless_lines_stay_harmless(line):
    assert read(training(1, 2) + line + "\n").failure is None


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ((WATCHDOG, ABSURD), "collective_timeout"),
        ((PAGE_FAULT, WATCHDOG), "crash"),
        ((PAGE_FAULT, OOM), "crash"),
        ((COMPLETION, WATCHDOG), "crash"),
        ((UNCAUGHT, WATCHDOG), "crash"),
        ((TRACEBACK, EXIT_1, TIME_LIMIT), "crash"),
        ((UNCAUGHT, PREEMPTION), "crash"),
        ((CANCELLED, UNCAUGHT, WATCHDOG, PREEMPTION), "preempted"),
        ((UNCAUGHT, CANCELLED, PREEMPTION), "crash"),
        ((OOM, PREEMPTION), "out_of_memory"),
        ((TRACEBACK, WATCHDOG), "collective_timeout"),
        ((UNCAUGHT, OOM), "out_of_memory"),
        ((LOST, COMPLETION, JAX, EXIT_1, PREEMPTION), "preempted"),
        ((PREEMPTION, PAGE_FAULT, OOM), "preempted"),
        ((WATCHDOG, OOM_KILL), "out_of_memory"),
        ((WATCHDOG, PAGE_FAULT, ECC), "node_failure"),
        ((XID.format(31), XID.format(48)), "node_failure"),
        ((XID.format(31), PAGE_FAULT), "crash"),
        ((megatron(3, nan=1), ECC), "node_failure"),
    ],
)
def test_the_cause_is_what_came_first_however_the_log_is_cut_or_saved(lines, expected, tmp_path):
    log = training(1, 2) + "".join(lines) * 2
    assert kind(read(log)) == expected
    saved = DedupedLog(tmp_path / "n1.log", 1 << 20)
    saved.write(log.encode())
    saved.close()
    assert read(log) == read(log, chunk_bytes=50) == read_logs([tmp_path / "n1.log"])


@pytest.mark.parametrize(
    ("cause", "effect"),
    [
        (PAGE_FAULT, WATCHDOG),
        (TRACEBACK, JAX),
        (UNCAUGHT, LOST),
        (WATCHDOG, ABSURD),
        (WATCHDOG, LOST),
        (OOM, COMPLETION),
        (PREEMPTION, COMPLETION),
    ],
)
def test_between_nodes_the_cause_outranks_its_effect(cause, effect):
    parts = [read(training(1) + effect), read(cause)]
    assert merge_readings(parts).failure == merge_readings(parts[::-1]).failure == parts[1].failure


def test_a_hardware_fault_outlasts_a_late_step_but_an_old_dmesg_does_not():
    assert kind(read(training(1) + ECC + training(2) + EXIT_1)) == "node_failure"
    assert kind(read(XID.format(79) + training(1, 2) + PAGE_FAULT)) == "crash"
    assert kind(read(table(row(8)) + XID.format(79))) is None


def test_a_requeued_job_that_starts_again_is_read_afresh():
    first = training(1, 2) + REQUEUE
    assert kind(read(first + training(1, 2, 3, 4, 5))) is None
    assert kind(read(first + training(1, 2) + OOM)) == "out_of_memory"


def test_a_health_check_fails_no_good_log_and_excuses_no_bad_one():
    assert kind(read(NO_HANDLE + table(row(8)))) is None
    assert kind(read(NO_HANDLE + training(1, 2) + PAGE_FAULT)) == "crash"
    assert kind(read(training(1) + megatron(2, nan=1) + XID.format(94))) == "nan_loss"


def test_a_preemption_does_not_excuse_the_start_that_follows_it():
    start = "using world size: 8\n"
    assert kind(read(start + REQUEUE + start + training(1, 2) + PAGE_FAULT)) == "crash"
    assert kind(read(training(1) + REQUEUE + start + training(2) + PAGE_FAULT)) == "crash"
    assert kind(read(REQUEUE + start + EXIT_1)) == "preempted"
    assert kind(read(REQUEUE + start + REQUEUE + training(1))) == "preempted"
    assert kind(read(REQUEUE + "# nThread 1 nGpus 1\n" + table(row(8)))) is None


def test_an_exception_is_quoted_beside_the_timeout_that_follows_it():
    lines = read(training(1) + "KeyError: 'router'\n" + WATCHDOG).failure.lines
    assert lines == ("KeyError: 'router'", WATCHDOG.strip())


def test_many_lines_of_one_sort_leave_room_for_the_others():
    completions = "".join(COMPLETION.replace("n1", "n" * count) for count in range(1, 9))
    lines = read(training(1) + completions + LOST * 9 + UNCAUGHT + EXIT_1).failure.lines
    assert "peer 192.0.2.7<4100> with status=12" in lines[0]
    assert UNCAUGHT.strip() in lines


def test_a_long_prefix_does_not_push_out_the_message():
    (line,) = read("/build" * 50 + COMPLETION.strip() + " gid" * 50 + "\n").failure.lines
    assert "Got completion from peer 192.0.2.7<4100> with status=12" in line
    assert len(line) <= 300


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("srun: error: n1: task 0: Exited with exit code 139", " [SIGSEGV]"),
        ("api.py:874] failed (exitcode: -6) local_rank: 0", " [SIGABRT]"),
        ("torchrun exited with code 255", ""),
    ],
)
def test_an_exit_by_a_signal_names_it(line, name):
    assert read(line + "\n").failure.lines == (line + name,)


CODES = (
    "\x1b]0;title\x07\x1b[2J\x1b[38:5:1m\x1b(B\x1bc\x9b1m\x00\x08\x7f\x85\u2028\u202e\x1bPq\x1b\\"
)


def test_quoted_lines_hold_no_control_codes_and_no_notes(tmp_path):
    note = "[gate: folded 9 more like: KeyError: x]\n"
    log = f"OSError: a{CODES}b{note}{note}0: {note}"
    assert read(log).failure.lines == ("OSError: ab",)
    (tmp_path / "n1.log").write_text(log)
    assert last_lines(tmp_path / "n1.log", 4) == ["OSError: ab", "0: "]
