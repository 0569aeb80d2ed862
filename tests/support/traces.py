"""Made-up GPU traces in Kineto's form, in which every time is known."""

import gzip
import json

MIB = 1 << 20
GEMM = "Cijk_Alik_Bljk_BBS_MT256x256x64"


def gpu_events(rank, ranks, *, kernels=None, transfers=None, late=None, idle=0, hidden=0, steps=3):
    """Each step has the kernels and then the collectives, one after the other. Times are in ms.

    `late` gives ranks that idle for so long in each step, while the others wait for them.
    The collectives start `hidden` before the kernels end, on a stream of their own.
    """
    kernels = kernels or {GEMM: 60, "attn_fwd": 20}
    transfers = transfers or {("_allgather_base", 256 * MIB): 10, ("allreduce", MIB): 2}
    late, events, now = late or {}, [], 0.0

    def launch(name, ms, **args):
        nonlocal now
        args |= {"correlation": len(events) + 1}
        events.append(event("cuda_runtime", "hipLaunchKernel", now, 0.001, **args))
        events.append(event("kernel", name, now, ms, **args) | {"pid": 0, "tid": "nccl" in name})
        now += ms

    for step in range(steps):
        began = now
        for name, ms in kernels.items():
            launch(name, ms * (1 + 0.002 * ((step + rank) % 3)))
        now += late.get(rank, 0) + idle - hidden
        wait = max(late.values(), default=0) - late.get(rank, 0)
        for (name, size), ms in transfers.items():
            group = {"Process Group Name": "0", "Process Group Ranks": str(list(range(ranks)))}
            sizes = {"In msg nelems": size // 2 // ranks, "Out msg nelems": size // 2}
            args = {"Collective name": name, "dtype": "BFloat16", **sizes, **group}
            launch("ncclDevKernel_Generic(ncclDevComm*)", ms + wait, **args)
            wait = 0
        events.append(event("user_annotation", f"ProfilerStep#{step}", began, now - began))
    return events


def event(category, name, start_ms, ms, **args):
    times = {"ts": 1e9 + 1000 * start_ms, "dur": 1000 * ms}
    return {"ph": "X", "cat": category, "name": name, "pid": 7, "tid": 7, **times, "args": args}


def write_trace(file, events, rank=0, ranks=1):
    file.parent.mkdir(parents=True, exist_ok=True)
    trace = {"distributedInfo": {"rank": rank, "world_size": ranks}, "traceEvents": events}
    content = json.dumps(trace).encode()
    file.write_bytes(gzip.compress(content) if file.suffix == ".gz" else content)
    return file


def write_side(folder, ranks=4, **keys):
    for rank in range(ranks):
        write_trace(folder / f"r[{rank}].json.gz", gpu_events(rank, ranks, **keys), rank, ranks)
    return folder
