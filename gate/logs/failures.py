"""The lines in which a launch states that it failed."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Optional

from gate.core.enums import CauseKind
from gate.core.records import Failure

# Causes before their effects: a rank that runs out of memory makes its peers time out, then crash.
KINDS = (
    CauseKind.NAN_LOSS,
    CauseKind.NODE_FAILURE,
    CauseKind.OUT_OF_MEMORY,
    CauseKind.COLLECTIVE_TIMEOUT,
    CauseKind.TIME_LIMIT,
    CauseKind.CRASH,
)
SLURM_KINDS = (CauseKind.NODE_FAILURE, CauseKind.TIME_LIMIT)
TRACEBACK = "Traceback (most recent call last)"
IGNORED = "Exception ignored "  # Python's heading for a traceback that ends nothing
_LINE_CHARS = 300


def any_of(*patterns: str) -> re.Pattern[str]:
    """Compile alternatives. The search is several times faster if each starts with a literal."""
    return re.compile("|".join(patterns))


_STATEMENTS = {
    CauseKind.NAN_LOSS: any_of(
        r"found (?:NaN|Inf) in local",
        r"Unexpected result -?(?:nan|inf)\b",
        r"Aborting training due to (?:NaN|Inf)",
    ),
    CauseKind.NODE_FAILURE: any_of(
        r"DUE TO NODE FAILURE",
        r"error: Node failure on",
        r"uncorrectable (?:ECC|NVLink) error encountered",
        r"GPU has fallen off the bus",
    ),
    CauseKind.OUT_OF_MEMORY: any_of(
        r"OutOfMemoryError(?::|$)",
        r"RESOURCE_EXHAUSTED: .{0,200}(?:[Mm]emory|allocat)",
        r"Detected \d+ oom[-_]kill event",
        r"Out Of Memory$",
        r"Out of memory: Kill",
        r"HSA_STATUS_ERROR_OUT_OF_RESOURCES",
    ),
    CauseKind.COLLECTIVE_TIMEOUT: any_of(
        r"Watchdog caught collective operation timeout",
        r"watchdog got stuck for",
        r"Timed out waiting \d+ms for (?:send|recv) operation",
        r"Test timeout \(\d+s\)",
        r"Termination timeout for `",
        r"DEADLINE_EXCEEDED: Barrier timed out",
    ),
    CauseKind.TIME_LIMIT: any_of(r"DUE TO TIME LIMIT"),
    CauseKind.CRASH: any_of(
        r"ChildFailedError:",
        r"failed \(exitcode: ",
        r"crashed due to signal",
        r"Segmentation fault",
        r"Caught signal \d+ \(",
        r"core dumped\)",
        r"Fatal Python error",
        r"terminate called ",
        r"Memory access fault by GPU",
        r"HW Exception by GPU",
        r"Test (?:NCCL|CUDA|HIP) failure",
        r"exited on signal \d",
        r"srun: error: .{1,200}: (?:Killed|Aborted|Bus error|Illegal instruction)",
        r"line \d+: +\d+ (?:Killed|Aborted|Bus error)",
        r"Killed(?<!.Killed)$|Aborted(?<!.Aborted)$",  # as dash says it
        r"\*\*\* (?:JOB|STEP) \S+ ON \S+ CANCELLED AT",
        r"Error: (?:Config file not found|Datatype )",
        r"Hooks execution failed|Patch execution failed",  # Primus, before it starts torchrun
        r"Training log not found - configuration not supported",
    ),
}
# Warnings quote these as well, about things that the program caught and survived.
_STATEMENTS_UNLESS_WARNING = {
    CauseKind.OUT_OF_MEMORY: any_of(
        *(
            rf"{runtime}(?: error:| failure)?(?: \S+)? '?out of memory"
            for runtime in ("CUDA", "Cuda", "HIP")
        ),
        r"hipErrorOutOfMemory|CUDA_ERROR_OUT_OF_MEMORY|std::bad_alloc",
        r"MemoryError(?::|$)",
        r"DefaultCPUAllocator: (?:can't allocate|not enough) memory",
    ),
    CauseKind.CRASH: any_of(
        re.escape(TRACEBACK),
        IGNORED,
        r"Error(?<=[A-Za-z]Error)(?:: |$)",
        r"Exception: ",
        r"Check failed: ",
    ),
}
WARNING = re.compile(r"WARN|Warning|warning|W\d{3,4} \d\d:")
EXIT_CUE = any_of(
    r"torchrun exited with code ",
    r"launcher exited with code ",
    r"Exited with exit code ",
    r"exits with return code = ",
    r"EXIT_CODE=",
)
# Only after a failure does this mean that the work died: torchrun's words, and a retry loop's.
RESTART_CUE = any_of(r"will restart worker group", r"restarting\b", r"Restarting\b")
_BAD_EXIT = re.compile(f"(?:{EXIT_CUE.pattern})-?[1-9]")
# Too common in healthy logs to state a failure, but suspect as a command's last words.
COMPLAINT = re.compile(
    r"\b(?:ERROR|FATAL|[Ee]rror:|[Ff]atal:|(?<!\b0 )[Ff]ailed\b(?![:=] ?0))"
    r"|command not found|No such file|Permission denied"
)
# What a rank prints when another has gone.
LOST_PEER = any_of(
    r"Connection (?:closed|reset) by (?:remote )?peer",
    r"remote process exit",
    r"Dist(?:Store|Network)Error",
    r"Rendezvous(?:Timeout|Connection)Error",
    r"waiting for clients",
    r"client socket has timed out",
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
NATIVE_CRASH = any_of(r"Segmentation fault|core dumped|[Ss]ignal|by GPU|[NR]CCL|terminate called")


def stated_failure(text: str) -> Optional[CauseKind]:
    """Return the kind of failure that a line states, if any."""
    tables = [_STATEMENTS] if WARNING.search(text) else [_STATEMENTS, _STATEMENTS_UNLESS_WARNING]
    kinds = [kind for table in tables for kind, pattern in table.items() if pattern.search(text)]
    if EXIT_CUE.search(text) and _BAD_EXIT.search(text):
        kinds.append(CauseKind.CRASH)
    return min(kinds, key=KINDS.index, default=None)


def states_death(text: str) -> bool:
    """Tell whether a line says that a process has died. An exception may have been caught."""
    fatal = (_STATEMENTS[CauseKind.CRASH], _STATEMENTS[CauseKind.COLLECTIVE_TIMEOUT], _BAD_EXIT)
    return any(pattern.search(text) for pattern in fatal)


def root_cause(failures: Iterable[Failure]) -> Optional[Failure]:
    """Return the failure that most likely caused the others."""
    return min(failures, key=lambda failure: KINDS.index(failure.kind), default=None)


def excerpt(text: str) -> str:
    """Cut a line for quoting. Both ends stay, since either can hold the message."""
    text = text.strip()
    if len(text) <= _LINE_CHARS:
        return text
    return f"{text[: _LINE_CHARS - 105]} ... {text[-100:]}"
