"""Log lines in the layouts of the real programs, with invented numbers."""

from gate.logs.reader import LogReader

OOM = "[rank3]: torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB\n"
WATCHDOG = "[rank1]:[E822 10:00:00.1 pg.cpp:568] Watchdog caught collective operation timeout: x\n"
TIME_LIMIT = (
    "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-08-22T10:00 DUE TO TIME LIMIT ***\n"
)
PREEMPTION = TIME_LIMIT.replace("TIME LIMIT", "PREEMPTION")
ECC = "[rank2]: RuntimeError: CUDA error: uncorrectable ECC error encountered\n"
COMPLETION = "n1:7:8 NCCL WARN NET/IB: Got completion from peer 192.0.2.7<4100> with status=12\n"
TRACEBACK = 'Traceback (most recent call last):\n  File "t.py", line 1\nValueError: bad shape\n'
EXIT_1 = "[NODE-0(n1)] [ERROR] [direct] torchrun exited with code 1\n"
STOCK = "43147.0 | throughput per GPU (TFLOP/s/GPU): 682.3"


def megatron(step, total=5, speed=STOCK, loss="1.189234E+01", scale=1.0, norm=5.1, skip=0, nan=0):
    return (
        f" iteration {step:8}/{total:8} | consumed samples: 384 |"
        f" elapsed time per iteration (ms): {speed} | global batch size:   128 |"
        + (f" lm loss: {loss} |" if loss else "")
        + f" loss scale: {scale} | grad norm: {norm} | number of skipped iterations: {skip:3} |"
        f" number of nan iterations: {nan:3} |\n"
    )


def training(*steps, total=5):
    return "".join(megatron(step, total) for step in steps)


def maxtext(step, loss="9.871"):
    return (
        f"completed step: {step}, seconds: 20.000, TFLOP/s/device: 1033.812,"
        f" Tokens/s/device: 409.600, total_weights: 262144, loss: {loss}\n"
    )


def torchtitan(step, loss=" 9.87654"):
    return (
        f"[rank0]:[titan] INFO - \x1b[31mstep: {step:2}  \x1b[32mloss: {loss}  grad_norm:  1.2345"
        "  memory: 200.10GiB(69.48%)  \x1b[38;2;1;2;3mtps: 11,519  tflops: 1,682.32  mfu: N/A\n"
    )


def summary(throughput="1100.92", concurrency="64", requests=128):
    return (
        "============ Serving Benchmark Result ============\n"
        "Traffic request rate:                    inf       \n"
        f"Max request concurrency:                 {concurrency:10}\n"
        f"Successful requests:                     {requests:<10}\n"
        f"Output token throughput (tok/s):         {throughput:10}\n"
        "Peak output token throughput (tok/s):    9999.00   \n"
        "==================================================\n"
    )


def row(size, kind="float     sum      -1", wrong=0):
    return (
        f"{size:12}  {size // 4:12}     {kind}   5592.4  192.00  360.00 {wrong:6}"
        "   5590.1  192.10  361.00      0\n"
    )


def table(*rows, ranks=2, program=None):
    return (
        (f"# Collective test starting: {program}_perf\n" if program else "")
        + "".join(f"#  Rank {n:2} Group  0 Pid 42 on n1 device  0 [0] GPU\n" for n in range(ranks))
        + "".join(rows)
        + "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 98.1234\n"
    )


def read(log, log_format=None, chunk_bytes=1 << 18):
    data = log.encode() if isinstance(log, str) else log
    reader = LogReader(log_format)
    for start in range(0, len(data), chunk_bytes):
        reader.feed(data[start : start + chunk_bytes])
    reader.close()
    return reader.reading()


def kind(reading):
    return reading.failure and reading.failure.kind
