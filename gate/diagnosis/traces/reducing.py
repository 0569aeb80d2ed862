"""Reduces one rank's trace to a small record, on the node that wrote it.

It reads Kineto's traces (PyTorch, on a GPU or with gloo on the CPU) and JAX's. The timeline has
TraceLens's definitions, over the whole file. Kernels and collectives are kept by step, since only
steps show the noise.
"""

from __future__ import annotations

import math
import re
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Optional

from gate.core.diagnosis import RankTime
from gate.diagnosis.traces import names
from gate.diagnosis.traces.intervals import Intervals, Union
from gate.diagnosis.traces.reading import Event, TraceReader

_RANK_IN_NAME = re.compile(r"rank\W?_?(\d+)", re.IGNORECASE)
_UNUSED = ("python_function", "gpu_user_annotation")
_XLA_CONTAINERS = ("while", "call", "conditional")  # they enclose other operations
_MOST_KERNELS = 300  # by name; the others are added up under their families
_NO_ARGUMENTS: dict[str, Any] = {}


@dataclass(frozen=True)
class Calls:
    """One rank's calls of one collective in one process group, in their order."""

    name: str
    group: str  # empty where the trace names none
    steps: tuple[int, ...]
    bytes: tuple[Optional[int], ...]
    ms: tuple[float, ...]
    exposed_ms: tuple[float, ...]


@dataclass(frozen=True)
class Kernel:
    """All calls of one kernel or, on the CPU, of one operator."""

    name: str
    calls: int
    ms: tuple[float, ...]  # by step


@dataclass(frozen=True)
class RankTrace:
    """What is kept of one trace. One that marks no steps counts as a single step."""

    file: str
    timeline: RankTime
    world_size: Optional[int] = None
    on_gpu: bool = False
    step_ms: tuple[float, ...] = ()  # by the CPU's clock
    exposed_ms: tuple[float, ...] = ()  # of communication, by step
    calls: tuple[Calls, ...] = ()
    kernels: tuple[Kernel, ...] = field(default=(), repr=False)
    earlier_ms: float = 0  # of GPU work that was launched before the trace began
    overrun_ms: float = 0  # by which kernels reach into the next one of their stream
    problem: Optional[str] = None  # why it is of no use


def reduce_trace(file: Path, node: str | None = None, guessed_rank: int = 0) -> RankTrace:
    """Read a trace and sum it up. One that cannot be used gives a record with its `problem`."""
    try:
        # The CPU's operators are most of a file, and matter only where there is no GPU.
        for unwanted in ((*_UNUSED, "cpu_op"), _UNUSED):
            reader, events = TraceReader(file, unwanted), _Events()
            for batch in reader.batches():
                events.add(batch)
            if events.has_gpu_work:
                break
        info = reader.header.get("distributedInfo") or {}
        in_name = _RANK_IN_NAME.search(file.name)
        rank = info.get("rank", in_name and in_name[1])
        rank = guessed_rank if rank is None else int(rank)
        return _sum_up(events, file.name, rank, node, info.get("world_size"))
    except ValueError as error:
        problem = str(error)
    except (TypeError, KeyError, AttributeError) as error:
        problem = f"an event is not in Chrome's trace format ({error!r})"
    return RankTrace(file.name, RankTime(guessed_rank, 0, 0, 0, node=node), problem=problem)


class _Runs(Intervals):
    """When one kernel ran, and the id of each run's launch."""

    def __init__(self) -> None:
        super().__init__()
        self.launches = array("d")


class _Call(NamedTuple):
    start: float
    end: float
    launch: float
    name: str
    group: str
    bytes: Optional[int]


@dataclass
class _Device:
    """The work of a GPU, or of the CPU."""

    kernels: dict[str, _Runs] = field(default_factory=lambda: defaultdict(_Runs))
    calls: list[_Call] = field(default_factory=list)
    copies: Intervals = field(default_factory=Intervals)

    def add_kernel(self, name: str, start: float, end: float, launch: float = 0) -> None:
        runs = self.kernels[name]
        runs.add(start, end)
        runs.launches.append(launch)


class _Events:
    """Keeps the few fields that matter of the events that matter. Times are in microseconds."""

    def __init__(self) -> None:
        self.gpu, self.cpu = _Device(), _Device()
        self.steps: dict[str, tuple[float, float]] = {}
        self.launch_times, self.launch_ids = array("d"), array("d")
        self.overrun = 0.0
        self._latest: dict[object, tuple[float, float]] = {}  # by thread or stream
        self._xla_device: object = None
        self._handlers: dict[object, Callable[[Event], None]] = {
            **dict.fromkeys(("kernel", "gpu_memset", "Kernel", "Memset"), self._add_kernel),
            **dict.fromkeys(("gpu_memcpy", "Memcpy"), self._add_copy),
            **dict.fromkeys(("cuda_runtime", "cuda_driver", "Runtime"), self._add_launch),
            **dict.fromkeys(("cpu_op", "user_annotation", "Operator"), self._add_operator),
            None: self._add_xla_event,
        }

    @property
    def has_gpu_work(self) -> bool:
        return bool(self.gpu.kernels or self.gpu.calls or self.gpu.copies.starts)

    def add(self, batch: Sequence[Event]) -> None:
        handlers = self._handlers
        for event in batch:
            if (handle := handlers.get(event.get("cat"))) and "dur" in event:
                handle(event)

    def _add_kernel(self, event: Event) -> None:
        name, start, args = event["name"], event["ts"], event.get("args", _NO_ARGUMENTS)
        end, launch = start + event["dur"], args.get("correlation", 0)
        if names.is_copy(name):
            self.gpu.copies.add(start, end)
        elif names.is_communication(name):
            collective = names.name_collective(args.get("Collective name") or name)
            group = f"{args.get('Process Group Name', '')}{args.get('Process Group Ranks', '')}"
            elements = max(args.get("In msg nelems") or 0, args.get("Out msg nelems") or 0)
            size = _count_bytes(elements, args.get("dtype"))
            self.gpu.calls.append(_Call(start, end, launch, collective, group, size))
        else:
            self.gpu.add_kernel(name, start, end, launch)
        stream = event.get("pid"), event.get("tid")
        began, ended = self._latest.get(stream, (start, start))
        if began <= start < ended:
            self.overrun += min(end, ended) - start
        self._latest[stream] = start, end

    def _add_copy(self, event: Event) -> None:
        self.gpu.copies.add(event["ts"], event["ts"] + event["dur"])

    def _add_launch(self, event: Event) -> None:
        if launch := event.get("args", _NO_ARGUMENTS).get("correlation"):
            self.launch_times.append(event["ts"])
            self.launch_ids.append(launch)

    def _add_operator(self, event: Event) -> None:
        name, start = event["name"], event["ts"]
        end = start + event["dur"]
        # Only `aten::` computes: autograd's and c10d's operators enclose waits.
        if name.startswith("aten::"):
            thread = event.get("pid"), event.get("tid")
            began, ended = self._latest.get(thread, (math.inf, 0))
            if not began <= start <= end <= ended:
                self._latest[thread] = start, end
                self.cpu.add_kernel(name, start, end)
        elif name.startswith("gloo:"):
            args = event.get("args", _NO_ARGUMENTS)
            shape, dtype = (
                next(iter(args.get(k) or ()), None) for k in ("Input Dims", "Input type")
            )
            size = None if shape is None else _count_bytes(math.prod(shape), dtype)
            self.cpu.calls.append(_Call(start, end, 0, names.name_collective(name), "", size))
        elif name.startswith("ProfilerStep#"):
            self.steps[name] = start, end

    def _add_xla_event(self, event: Event) -> None:
        """Take a step or an operation of JAX. Of a process's devices, the first stands for all."""
        args, start = event.get("args", _NO_ARGUMENTS), event["ts"]
        end = start + event["dur"]
        if "step_num" in args:
            self.steps.setdefault(args["step_num"], (start, end))
        elif (operation := args.get("hlo_op")) and not operation.startswith(_XLA_CONTAINERS):
            device = event.get("pid"), args.get("device_ordinal")
            self._xla_device = self._xla_device or device
            if device != self._xla_device:
                return
            if names.is_xla_collective(operation) or names.is_communication(event["name"]):
                call = _Call(start, end, 0, names.name_collective(operation), operation, None)
                self.cpu.calls.append(call)
            else:
                self.cpu.add_kernel(event["name"], start, end)


def _count_bytes(elements: int, dtype: str | None) -> int | None:
    size = names.element_bytes(dtype) if dtype and elements else None
    return size and size * int(elements)


class _Steps:
    """Tells to which step work belongs: on a GPU by its launch, since the CPU runs ahead."""

    def __init__(self, events: _Events, on_gpu: bool) -> None:
        self.spans = sorted(events.steps.values())
        self.count = len(self.spans) or 1
        self._starts = [start for start, _ in self.spans[1:]]
        self._first_launches: list[float] = []
        if on_gpu and events.launch_ids:
            firsts = [math.inf] * self.count
            for time, launch in zip(events.launch_times, events.launch_ids):
                step = bisect_right(self._starts, time)
                firsts[step] = min(firsts[step], launch)
            self._first_launches = [min(firsts[step:]) for step in range(self.count)]

    def find(self, start: float, launch: float) -> int:
        """Return the step's index, or -1 for work that was launched before the trace began."""
        if launch and self._first_launches:
            return bisect_right(self._first_launches, launch) - 1
        return bisect_right(self._starts, start)


def _sum_up(
    events: _Events, file: str, rank: int, node: str | None, world_size: int | None
) -> RankTrace:
    on_gpu = events.has_gpu_work
    if not on_gpu and events.launch_ids:
        raise ValueError("it has the launches of GPU work, but none of the work")
    device, steps = events.gpu if on_gpu else events.cpu, _Steps(events, on_gpu)
    if not on_gpu and not device.kernels and not device.calls:
        raise ValueError("it has no kernel, operator or collective")
    compute, communication = Union(device.kernels.values()), _gather_intervals(device.calls)
    working = Union([compute.merged, communication])
    busy = Union([working.merged, device.copies])
    total = busy.span
    if steps.spans and not on_gpu:  # a CPU that sleeps at either end has no event there
        total = max(total, steps.spans[-1][1] - steps.spans[0][0])
    timeline = RankTime(
        rank,
        compute_ms=_ms(compute.length),
        exposed_comm_ms=_ms(working.length - compute.length),
        idle_ms=_ms(total - busy.length),
        exposed_copy_ms=_ms(busy.length - working.length),
        steps=len(steps.spans),
        node=node,
    )
    by_step: list[list[_Call]] = [[] for _ in range(steps.count + 1)]  # the last: earlier ones
    for call in sorted(device.calls, key=lambda call: (call.launch, call.start)):
        by_step[steps.find(call.start, call.launch)].append(call)
    kernels, earlier = _sum_up_kernels(device, steps)
    return RankTrace(
        file,
        timeline,
        world_size,
        on_gpu,
        step_ms=tuple(_ms(end - start) for start, end in steps.spans) or (_ms(total),),
        exposed_ms=tuple(_exposed_ms(calls, compute) for calls in by_step[:-1]),
        calls=_list_calls(by_step[:-1], compute),
        kernels=kernels,
        earlier_ms=_ms(earlier) + _exposed_ms(by_step[-1], compute),
        overrun_ms=_ms(events.overrun),
    )


def _gather_intervals(calls: Sequence[_Call]) -> Intervals:
    intervals = Intervals()
    for call in calls:
        intervals.add(call.start, call.end)
    return intervals


def _exposed_ms(calls: Sequence[_Call], compute: Union) -> float:
    merged = Union([_gather_intervals(calls)]).merged
    return _ms(sum(map(compute.uncovered, merged.starts, merged.ends)))


def _list_calls(by_step: Sequence[Sequence[_Call]], compute: Union) -> tuple[Calls, ...]:
    """Sort the calls into series whose n-th is the same collective on every rank."""
    series: dict[tuple[str, str, int | None], list[tuple[int, int | None, float, float]]] = {}
    for step, calls in enumerate(by_step):
        for call in calls:
            times = _ms(call.end - call.start), _ms(compute.uncovered(call.start, call.end))
            # With no group, only the size tells two groups' collectives apart.
            key = call.name, call.group, None if call.group else call.bytes
            series.setdefault(key, []).append((step, call.bytes, *times))
    return tuple(Calls(name, group, *zip(*rows)) for (name, group, _), rows in series.items())


def _sum_up_kernels(device: _Device, steps: _Steps) -> tuple[tuple[Kernel, ...], float]:
    """Return each kernel's time by step, and the time of those that were launched earlier."""
    found, earlier = [], 0.0
    for name, runs in device.kernels.items():
        times, calls = [0.0] * (steps.count + 1), 0
        for start, end, launch in zip(runs.starts, runs.ends, runs.launches):
            step = steps.find(start, launch)
            times[step] += end - start
            calls += step >= 0
        earlier += times.pop()
        if calls:
            found.append(Kernel(name, calls, tuple(map(_ms, times))))
    found.sort(key=lambda kernel: -sum(kernel.ms))
    return (*found[:_MOST_KERNELS], *add_up_families(found[_MOST_KERNELS:])), earlier


def add_up_families(kernels: Sequence[Kernel]) -> list[Kernel]:
    """Return one kernel for each family, with the calls and times of all its members."""
    families: dict[str, list[Kernel]] = defaultdict(list)
    for kernel in kernels:
        families[names.kernel_family(kernel.name)].append(kernel)
    return [
        Kernel(name, sum(k.calls for k in own), tuple(map(sum, zip(*(k.ms for k in own)))))
        for name, own in families.items()
    ]


def _ms(microseconds: float) -> float:
    return round(microseconds / 1000, 6)
