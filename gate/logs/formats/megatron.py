"""Megatron-LM's iteration line, as Primus, Megatron-DeepSpeed and Megatron-Bridge word it too."""

from __future__ import annotations

import math
import re
from dataclasses import replace

from gate.core.records import Memory, Step
from gate.logs.failures import any_of
from gate.logs.formats.base import (
    DEVICE,
    RESERVED,
    Format,
    Tally,
    number_field,
    read_number,
    split_records,
)

# NeMo's line has the same words after its epoch.
_HEAD = re.compile(r"iteration (?<!\d, iteration ) *(\d{1,18})/ *(\d{1,18}) \|")
# Primus follows a step's own value with a running mean. A figure that ends its line has decimals.
_END = r"/| \(avg| *\||(?:(?<=\.\d)|(?<=\.\d\d)|(?<=\.\d{3})|(?<=E[-+]\d\d)|(?<=nan|inf)) *\n"
_COUNT_END = r" *[|\n]"
_MILLISECONDS = number_field(r"elapsed time per iteration \(ms\)", _END)
_SECONDS = number_field(r"elapsed time per iteration \(s\)", _END)
_TOKENS = number_field(
    r"\(tokens/s/GPU\)|tokens/s/GPU(?: inst/harmonic mean)?|tokens per gpu per second \(tgs\)", _END
)
_TFLOPS = number_field(r"\(TFLOP/s/GPU\)|\| TFLOPs", _END)
_BATCH = number_field("global batch size", _END)
_USUAL_LOSS = r"lm[ _-]loss|\| loss(?=:)"
_LOSS = number_field(_USUAL_LOSS, _END)
# A trainer names its losses itself, and Megatron prints each as it does the learning rate.
_REPORTED = re.compile(r"\| ([^|:]{1,80}): *(?:-?\d\.\d+[eE][-+]\d\d|-?NAN|-?INF)(?= *\|)")
_CALLED_LOSS = re.compile(r"\| ([^|:]{0,60}[lL]oss[^|:]{0,60}):")
# These are no training loss, or can stay finite when that has gone.
_SIDE_FIGURE = re.compile(
    r"learning.rate|\blr\b|loss.scale|norm\b|load.balanc|aux|\bz.loss|mtp|indexer|router", re.I
)
_LOSS_SCALE = number_field("loss scale", _END)
_GRAD_NORM = number_field("grad norm", _END)
_SKIPPED = number_field("number of skipped iterations", _END)
_NAN_COUNT = number_field("number of nan iterations", _COUNT_END)
_MAX_RESERVED = re.compile(r"memory \(MB\) \|[^[]*?max reserved: (\d+\.\d)")
_DEVICE_MEMORY = re.compile(r"mem usage/free/total\S* (\d+\.\d+)Gi?B/[\d.]+Gi?B/(\d+\.\d+)Gi?B")
_FULLEST_DEVICE = re.compile(r"max mem usage/usage_ratio: (\d+\.\d+)Gi?B/(\d+\.\d+)%")
# Megatron-Bridge's line of its own, with no step number. Newer releases say MODEL_TFLOP.
_UTILIZATION = re.compile(
    r"Step Time ?: *(\d+\.\d+) ?s GPU utilization: *(\d+(?:\.\d+)?) ?(?:MODEL_)?TFLOP/s/GPU"
)
_STARTED = "using world size: "
_DONE = any_of(r"\[after training is done\]", "torchrun finished successfully")


class _Iterations:
    """Turns each iteration line into a step."""

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self.loss_label: str | None = None  # the pattern of the name that the loss was last under
        self.latest: int | None = None  # the number of the step last read
        self.early: float | None = None  # TFLOPS that wait for their step

    def parse(self, line: str) -> None:
        for seconds, tflops in _UTILIZATION.findall(line):
            self._add_utilization(float(seconds), float(tflops))
        for head, record in split_records(_HEAD, line):
            self._add_step(head, record)
        if "mem" in line:
            self._add_memory(line)
        if _STARTED in line:
            self.tally.recognised = True
            self.tally.complete = False
            self.tally.signs.note_start()
            self.loss_label = None
        elif _DONE.search(line):
            self.tally.complete = True

    def _add_step(self, head: re.Match[str], record: str) -> None:
        milliseconds = read_number(_MILLISECONDS, record)
        seconds = (
            read_number(_SECONDS, record) if milliseconds is None else round(milliseconds / 1e3, 9)
        )
        if seconds is None and ("elapsed time" in record or read_number(_LOSS, record) is None):
            return  # it was cut; a whole line may just lack the time
        if read_number(_LOSS, record) is not None:
            self.loss_label = _USUAL_LOSS
        self.loss_label = self.loss_label or _find_loss_label(record)
        own = read_number(_TFLOPS, record)
        tflops = self.early if own is None else own
        self.tally.final_step = int(head[2])
        self.latest, self.early = int(head[1]), None
        step = Step(
            step=self.latest,
            seconds=seconds,
            tokens_per_s_per_gpu=read_number(_TOKENS, record),
            tflops_per_gpu=tflops,
            loss=_loss(record, self.loss_label or _USUAL_LOSS),
            work=read_number(_BATCH, record),
            skipped=read_number(_SKIPPED, record) or None,
        )
        self.tally.add_step(step, record)

    def _add_memory(self, line: str) -> None:
        """Note Megatron's figure, and Primus's. Their MB and GB are MiB and GiB."""
        for reserved in _MAX_RESERVED.findall(line):
            self.tally.add_memory(Memory(float(reserved) / 1024, None, RESERVED))
        for used, total in _DEVICE_MEMORY.findall(line):
            self.tally.add_memory(Memory(float(used), float(total), DEVICE))
        for used, percent in _FULLEST_DEVICE.findall(line):
            limit = round(100 * float(used) / float(percent), 1) if float(percent) else None
            self.tally.add_memory(Memory(float(used), limit, DEVICE))

    def _add_utilization(self, seconds: float, tflops: float) -> None:
        """Give the TFLOPS to their step. Another rank prints that, so either may come first."""
        self.tally.recognised = True
        step = None if self.latest is None else self.tally.steps[self.latest]
        if step and step.tflops_per_gpu is None and _is_same_time(step.seconds, seconds):
            self.tally.steps[step.step] = replace(step, tflops_per_gpu=tflops)
        else:
            self.early = tflops
        if not self.tally.steps:
            self.tally.unnumbered.append(Step(0, seconds, tflops_per_gpu=tflops))


def fill_in_tflops(steps: tuple[Step, ...], unnumbered: tuple[Step, ...]) -> tuple[Step, ...]:
    """Join Megatron-Bridge's steps, in the last node's log, with their TFLOPS in the first's."""
    filled = tuple(
        replace(step, tflops_per_gpu=other.tflops_per_gpu)
        if step.tflops_per_gpu is None and _is_same_time(step.seconds, other.seconds)
        else step
        for step, other in zip(steps, unnumbered)
    )
    return filled + steps[len(filled) :]


def _is_same_time(one: float | None, other: float | None) -> bool:
    """Tell whether two ranks may have timed the same step, one of them to two decimals."""
    if one is None or other is None:
        return False
    return math.isclose(one, other, rel_tol=0.02, abs_tol=0.011)


def _find_loss_label(record: str) -> str | None:
    """Return the pattern of a loss's own name: the first that says "loss", or else any figure's."""
    names = [*_CALLED_LOSS.findall(record), *_REPORTED.findall(record)]
    return next(
        (rf"\| {re.escape(name)}(?=:)" for name in names if not _SIDE_FIGURE.search(name)), None
    )


def _loss(record: str, label: str) -> float | None:
    """Return a step's training loss, or NaN where anything in the line shows that it diverged."""
    loss = read_number(number_field(label, _END), record)
    nan_count = read_number(_NAN_COUNT, record)
    if nan_count:
        return math.nan
    if read_number(_SKIPPED, record):
        # fp16 finds its loss scale by overflowing and skipping; with no scale, a skip is a fault.
        return loss if (read_number(_LOSS_SCALE, record) or 1) > 1 else math.nan
    if not math.isfinite(read_number(_GRAD_NORM, record) or 0):
        return math.nan
    # Megatron leaves out a loss that is not at least 0, as NaN is not.
    vanished = nan_count is not None and loss is None and not re.search(label, record)
    return math.nan if vanished else loss


FORMAT = Format(
    name="megatron",
    cue=any_of(
        r"elapsed time per iteration \(",
        _HEAD.pattern,
        "GPU utilization: *[\\d.]+ ?(?:MODEL_)?TFLOP",
        r"iterations\) memory \(MB\)",
        _STARTED,
        _DONE.pattern,
    ),
    parser=lambda tally: _Iterations(tally).parse,
    mentions=("megatron", "pretrain_gpt"),
)
