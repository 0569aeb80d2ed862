"""The wordings in which a launch states that it failed, and what each of them shows.

`logs/causes.py` picks the cause among the lines that are found here. A line's role is cached
without its digits, so a wording that depends on a number's value belongs in `NUMBERED_CUE` too.
"""

from __future__ import annotations

import re
from enum import IntEnum
from typing import NamedTuple

from gate.core.enums import CauseKind

TRACEBACK = "Traceback (most recent call last)"
IGNORED = "Exception ignored "  # Python's heading for a traceback that ends nothing
# XLA ends each of NCCL's errors with "Last NCCL warning(error) log entry".
WARNING = re.compile(r"WARN|Warning|warning(?!\(error\))|W\d{3,4} \d\d:")


class Weight(IntEnum):
    """How much a line says of the cause."""

    DETAIL = 0  # states no failure, but is worth quoting beside one
    ECHO = 1  # follows from a failure elsewhere: a launcher's report, a lost peer
    EXCEPTION = 2  # it may have been caught
    LIBRARY = 3  # an error of NCCL or RCCL, which a dying peer can cause too
    UNCAUGHT = 4  # an exception that ended its process
    FAULT = 5  # names what went wrong


class Sign(NamedTuple):
    """What one line says of a failure."""

    kind: CauseKind
    weight: Weight
    start: int  # where in the line it says so
    died: bool  # a process has ended


def any_of(*patterns: str) -> re.Pattern[str]:
    """Compile alternatives. The search is several times faster if each starts with a literal."""
    return re.compile("|".join(patterns))


# The cluster's doing

SLURM_NODE_FAILURE = any_of(r"DUE TO NODE FAILURE", r"error: Node failure on")
# What no program can cause. A GPU's hang, page fault or "hardware exception" is a crash, and so is
# CUDA's "invalid access of peer GPU memory over nvlink or a hardware error".
_HARDWARE = any_of(
    r"ncorrectable (?:ECC|NVLink) error (?:encountered|detected)",
    r"CUDA_ERROR_(?:ECC|NVLINK)_UNCORRECTABLE",
    r"cudaError(?:ECC|Nvlink)Uncorrectable",
    r"hipErrorECCNotCorrectable",
    r"HW Exception by GPU .{0,100}reason ?: ?ECC",
    r"Memory access fault by GPU .{0,200}Reason: .{0,100}ECC",
    r"UNCORRECTABLE MEMORY ERROR AT",  # Slurm, of the host's memory
)
# What `dmesg` and `nvidia-smi` report. It may be older than the launch, or of another job's GPU.
HEALTH_REPORT = any_of(
    r"GPU is lost|Unable to determine the device handle for GPU",
    r"fallen off the bus",
    # Double-bit ECC, failed row remapping, NVLink, off the bus, and the other ECC errors.
    r"NVRM: Xid \(.{1,30}\): (?:48|64|74|79|94|95|140),",
    r"amdgpu.{0,100} [1-9]\d* (?:new )?uncorrectable hardware errors (?:in total|detected)",
    r"uncorrectable hardware error ?\(ERREVENT_ATHUB_INTERRUPT\)",
    r"amdgpu.{0,100}device lost from bus",
)
_PREEMPTED = any_of(r"DUE TO (?:PREEMPTION|JOB REQUEUE)")
# Where a preemption has a grace time, it starts so, and Slurm gives the reason only at its end.
TOLD_TO_END = any_of(r"\*\*\* STEP \S+ ON \S+ CANCELLED AT", r"SignalException: .{0,40}signal: ")

# Memory

OOM_KILL = any_of(
    r"Detected \d+ oom[-_]kill event",
    r"Out Of Memory$",
    r"Out of memory: Kill",
    r"cgroup out of memory: Kill",
    r"exceeded (?:virtual )?memory limit \(\d+ > \d+\)",
    r"Exceeded (?:job|step) memory limit(?! at some point)",
)
_OUT_OF_MEMORY = any_of(
    r"OutOfMemoryError(?::|$)",
    r"RESOURCE_EXHAUSTED: .{0,200}(?:[Mm]emory|allocat)",
    r"HSA_STATUS_ERROR_OUT_OF_RESOURCES",
    # NCCL's and RCCL's own allocations
    r"Failed to (?:CUDA|HIP) (?:host alloc|[cm]alloc(?: async)?) \d+ bytes",
    r"Failed to [cm]alloc \d+ bytes",
    r"CCL WARN (?:Cuda|CUDA|HIP|Hip) failure:? (?:\d+ )?'?out of memory",
)
_OUT_OF_MEMORY_UNLESS_WARNING = any_of(
    *(
        rf"{runtime}(?: driver)?(?: error:| failure:?)?(?: \S+)? '?out of memory"
        for runtime in ("CUDA", "Cuda", "HIP")
    ),
    r"hipErrorOutOfMemory|hipErrorMemoryAllocation|cudaErrorMemoryAllocation",
    r"CUDA_ERROR_OUT_OF_MEMORY|HIP_ERROR_OutOfMemory|std::bad_alloc",
    r"BLAS_STATUS_ALLOC_FAILED",
    r"MemoryError(?::|$)",
    r"OSError: \[Errno \d+\] Cannot allocate memory",
    r"DefaultCPUAllocator: (?:can't allocate|not enough) memory",
)

# Time-outs and crashes

_NOT_FINITE = any_of(
    r"found (?:NaN|Inf) in local",
    r"Unexpected result -?(?:nan|inf)\b",
    r"Aborting training due to (?:NaN|Inf)",
)
_TIMEOUT = any_of(
    r"Watchdog caught collective operation timeout",
    r"watchdog got stuck for",
    r"dump signal due to a collective timeout",
    r"Timed out waiting \d+ms for (?:send|recv) operation",
    r"failed to pass monitoredBarrier",
    r"Test timeout \(\d+s\)",
    r"Termination timeout (?:for `|of \d)",
    r"DEADLINE_EXCEEDED: Barrier timed out",
)
_FATAL = any_of(
    r"Segmentation fault",
    r"Bus error \(core|Illegal instruction \(core|Floating point exception ?\(core",
    r"Caught signal \d+ \(",
    r"Fatal Python error",
    r"Memory access fault by GPU",
    r"HW Exception by GPU",
    r"Memory critical error by agent",
    r"borting with (?:error ?: HSA_STATUS_ERROR|status: 0x)",
    r"Terminating process because the ",  # JAX
    r"F\d{4}(?:\d{4})? \d\d:\d\d:[\d.]+ +\d+ \S+:\d+\] ",  # the level FATAL of Abseil and glog
    r": F \S+:\d+\] ",  # and of older XLA
    r"srun: error: .{1,200}: (?:Bus error|Illegal instruction|Floating point exception)",
    r"line \d+: +\d+ (?:Bus error|Illegal instruction|Floating point exception)",
)
# After these a process can no longer use its GPU, at whatever level it prints them.
_GPU_FAULT = any_of(
    r"an illegal (?:memory access|instruction) was encountered",
    r"unspecified launch failure",
    r"device-side assert triggered",
    r"the launch timed out and was terminated",
    r"Invalid access of peer GPU memory",
    r"CUDA_ERROR_(?:ILLEGAL_ADDRESS|ILLEGAL_INSTRUCTION|MISALIGNED_ADDRESS|LAUNCH_FAILED)",
    r"HSA_STATUS_ERROR_(?:MEMORY_APERTURE_VIOLATION|MEMORY_FAULT|ILLEGAL_INSTRUCTION|EXCEPTION)",
)
# NCCL and RCCL print every error as a warning. These fail the call that met them.
_LIBRARY_ERROR = any_of(
    r"NET/\w+ ?: (?:\w+: )?Got (?:completion from peer|CQE with error)",
    r"CCL WARN NET/\w+ ?: Got completion with error",
    r"CCL WARN NET/OFI Request \S+ completed with error",
    r"CCL WARN .{0,100}(?:async fatal event|encountered a fatal error)",
    r"CCL WARN Call to ibv_(?:reg_mr\w*|create_[cq][qp]|modify_qp) failed",
    r"CCL WARN Error while (?:creating|attaching to) shared memory segment",
    r"CCL WARN .{0,40}(?:Duplicate GPU detected|essage truncated|no socket interface found)",
    r"NCCL operation \S.{0,300} failed: ",  # as XLA reports it
)
EXIT_CUE = any_of(
    r"torchrun exited with code ",
    r"launcher exited with code ",
    r"Exited with exit code ",
    r"exits with return code = ",
    r"EXIT_CODE=",
    r"failed \(exitcode: ",
)
NUMBERED_CUE = any_of(EXIT_CUE.pattern, r"NVRM: Xid ", r"uncorrectable hardware errors")
# By SIGILL, SIGBUS, SIGFPE or SIGSEGV, as Python and a shell give them.
_EXIT_BY_FAULT = re.compile(rf"(?:{EXIT_CUE.pattern})(?:-(?:[478]|11)|13[2569])\b")
_DEATH = any_of(
    *(rf"{cue}-?[1-9]" for cue in EXIT_CUE.pattern.split("|")),
    r"ChildFailedError:",
    r"crashed due to signal",
    r"core dumped\)",
    r"terminate called ",
    r"Test (?:NCCL|CUDA|HIP) failure",
    r"exited on signal \d",
    r"\*\*\* Process received signal \*\*\*",
    r"srun: error: .{1,200}: (?:Killed|Aborted)",
    r"line \d+: +\d+ (?:Killed|Aborted)",
    r"Killed(?<!.Killed)$|Aborted(?<!.Aborted)$",  # as dash says it
    r"\*\*\* (?:JOB|STEP) \S+ ON \S+ (?:CANCELLED AT|FAILED \()",
    r"Error: (?:Config file not found|Datatype )",
    r"Hooks execution failed|Patch execution failed",  # Primus, before it starts torchrun
    r"Training log not found - configuration not supported",
)
_EXCEPTION = any_of(
    re.escape(TRACEBACK),
    IGNORED,
    r"Error(?<=[A-Za-z]Error)(?:: |$)",
    r"Exception: ",
    r"StopIteration$|TimeoutExpired: ",
    r"Check failed: ",
)
# PyTorch's hook for an uncaught exception puts the rank before it, and C++ prints `what()`.
_UNCAUGHT = any_of(r"\[rank\d+\]: [\w.]*(?:Error|Exception)(?:: |$)", r"what\(\):  \S")
_DETAIL = any_of(
    r"CCL WARN (?:Cuda|CUDA|HIP|Hip) failure",
    r"CCL WARN .{0,100}(?:Call to \w+ failed|Got async|Unable to register memory|failed to extend)",
    r"CCL WARN .{0,100}(?:Connection (?:closed|reset|refused)|onnect to \S+ failed)",
    r"Signal \d+ \(SIG(?!TERM)\w+\) received by PID",  # in torchrun's summary
    r"Assertion `.{1,300}[`'] failed",
    r"NVRM: Xid ",
)
# What a rank prints when another has gone.
LOST_PEER = any_of(
    r"Connection (?:closed|reset) by (?:remote )?peer",
    r"remote process exit",
    r"Dist(?:Store|Network)Error",
    r"Rendezvous(?:Timeout|Connection)Error",
    r"waiting for clients",
    r"client socket has timed out",
    r"Terminating process because the ",
)
_AFTERMATH = any_of(
    LOST_PEER.pattern,
    r"Broken pipe",
    r"communicator was aborted",
    r"SignalException",
    r"killed by signal: (?:Terminated|Killed)",
    r"allocate more than 1EB",  # a size that an aborted collective left as garbage
)

# The first row that a line matches stands. A row is: the wordings, their kind and weight, and
# whether they show that a process has died.
_ROWS = (
    (SLURM_NODE_FAILURE, CauseKind.NODE_FAILURE, Weight.FAULT, False),
    (_HARDWARE, CauseKind.NODE_FAILURE, Weight.FAULT, False),
    (HEALTH_REPORT, CauseKind.NODE_FAILURE, Weight.FAULT, False),
    (_PREEMPTED, CauseKind.PREEMPTED, Weight.FAULT, True),
    (any_of(r"DUE TO TIME LIMIT"), CauseKind.TIME_LIMIT, Weight.FAULT, False),
    (_NOT_FINITE, CauseKind.NAN_LOSS, Weight.FAULT, False),
    (OOM_KILL, CauseKind.OUT_OF_MEMORY, Weight.FAULT, False),
    (_OUT_OF_MEMORY, CauseKind.OUT_OF_MEMORY, Weight.FAULT, False),
    (_OUT_OF_MEMORY_UNLESS_WARNING, CauseKind.OUT_OF_MEMORY, Weight.FAULT, False),
    (_TIMEOUT, CauseKind.COLLECTIVE_TIMEOUT, Weight.FAULT, True),
    (_FATAL, CauseKind.CRASH, Weight.FAULT, True),
    (_EXIT_BY_FAULT, CauseKind.CRASH, Weight.FAULT, True),
    (_GPU_FAULT, CauseKind.CRASH, Weight.FAULT, False),
    (_DEATH, CauseKind.CRASH, Weight.ECHO, True),
    (_UNCAUGHT, CauseKind.CRASH, Weight.UNCAUGHT, False),
    (_LIBRARY_ERROR, CauseKind.CRASH, Weight.LIBRARY, False),
    (_EXCEPTION, CauseKind.CRASH, Weight.EXCEPTION, False),
    (_DETAIL, CauseKind.CRASH, Weight.DETAIL, False),
)
# Warnings quote these as well, about things that the program caught and survived.
_VOID_IN_A_WARNING = (_OUT_OF_MEMORY_UNLESS_WARNING, _UNCAUGHT, _EXCEPTION)


def read_sign(text: str) -> Sign | None:
    """Return what a line says of a failure, if anything."""
    for pattern, kind, weight, died in _ROWS:
        match = pattern.search(text)
        if match is None:
            continue
        # An error that goes on to mention a warning is still an error.
        if pattern in _VOID_IN_A_WARNING and WARNING.search(text, 0, match.start()):
            continue
        if kind == CauseKind.NODE_FAILURE and "grep " in text[: match.start()]:
            continue  # a shell's trace of a health check
        if weight > Weight.ECHO and _AFTERMATH.search(text):
            weight = Weight.ECHO
        died = died or bool(_FATAL.search(text) or _DEATH.search(text))
        return Sign(kind, weight, match.start(), died)
    return None


# Other words that tell how a command ended

# Only after a failure does this mean that the work died: torchrun's words, and a retry loop's.
RESTART_CUE = any_of(r"will restart worker group", r"restarting\b", r"Restarting\b")
# Too common in healthy logs to state a failure, but suspect as a command's last words.
COMPLAINT = re.compile(
    r"\b(?:ERROR(?!: pip's dependency)|FATAL|[Ee]rror:|[Ff]atal:|(?<!\b0 )[Ff]ailed\b(?![:=] ?0))"
    r"|command not found|No such file|Permission denied"
)
# A download that was given up: by pip, apt, curl, git, or Python's and Hugging Face's clients.
UNREACHABLE = any_of(
    r"Retrying \(Retry\(total=0,",
    r"satisfies the requirement .{0,200}\(from versions: none\)",
    r"HTTPSConnectionPool\(.{0,200}(?:Max retries exceeded|Read timed out)",
    r"(?:429|50[0234]) (?:Client|Server) Error: .{0,100} for url",
    r"HTTP error (?:429|50[0234]) while getting",
    r"E: Failed to fetch http",
    r"Could not resolve (?:host|proxy)",
    r"curl: \((?:7|28|35)\) (?!.*(?:localhost|127\.0\.0\.1))",
    r"couldn't connect to 'https:",
    r"<urlopen error \[Errno (?:-[23]|101)\]",
)
# No download causes these.
NATIVE_CRASH = any_of(
    r"Segmentation fault|core dumped|[Ss]ignal|by GPU|[NR]CCL|terminate called",
    r"undefined symbol|cannot open shared object|version `\S+' not found",
)
