"""Megatron-LM's iteration line, as Primus, Megatron-DeepSpeed and Megatron-Bridge word it too."""

from __future__ import annotations

import math
import re
from functools import partial
from typing import Optional

from gate.core.records import Step
from gate.logs.failures import any_of
from gate.logs.formats.base import Format, Tally, number_field, read_number, split_records

_HEAD = re.compile(r"iteration +(\d{1,18})/ *(\d{1,18}) \|")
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
_LOSS = number_field(r"lm[ _-]loss|\| loss", _END)
_LOSS_SCALE = number_field("loss scale", _END)
_GRAD_NORM = number_field("grad norm", _END)
_SKIPPED = number_field("number of skipped iterations", _END)
_NAN_COUNT = number_field("number of nan iterations", _COUNT_END)
_STARTED = "using world size: "
_DONE = any_of(r"\[after training is done\]", "torchrun finished successfully")


def _parse(tally: Tally, line: str) -> None:
    for head, record in split_records(_HEAD, line):
        milliseconds = read_number(_MILLISECONDS, record)
        seconds = (
            read_number(_SECONDS, record) if milliseconds is None else round(milliseconds / 1e3, 9)
        )
        if seconds is None and ("elapsed time" in record or read_number(_LOSS, record) is None):
            continue  # it was cut; a whole line may just lack the time
        tally.final_step = int(head[2])
        step = Step(
            step=int(head[1]),
            seconds=seconds,
            tokens_per_s_per_gpu=read_number(_TOKENS, record),
            tflops_per_gpu=read_number(_TFLOPS, record),
            loss=_loss(record),
            work=read_number(_BATCH, record),
            skipped=read_number(_SKIPPED, record) or None,
        )
        tally.add_step(step, record)
    if _STARTED in line:
        tally.recognised = True
        tally.complete = False
    elif _DONE.search(line):
        tally.complete = True


def _loss(record: str) -> Optional[float]:
    """Return a step's training loss, or NaN where anything in the line shows that it diverged."""
    loss, nan_count = read_number(_LOSS, record), read_number(_NAN_COUNT, record)
    if nan_count:
        return math.nan
    if read_number(_SKIPPED, record):
        # fp16 finds its loss scale by overflowing and skipping; with no scale, a skip is a fault.
        return loss if (read_number(_LOSS_SCALE, record) or 1) > 1 else math.nan
    if not math.isfinite(read_number(_GRAD_NORM, record) or 0):
        return math.nan
    # Megatron prints a loss only when it is above 0, which NaN is not.
    vanished = nan_count is not None and loss is None and "lm loss" not in record
    return math.nan if vanished else loss


FORMAT = Format(
    name="megatron",
    cue=any_of(r"elapsed time per iteration \(", _HEAD.pattern, _STARTED, _DONE.pattern),
    parser=lambda tally: partial(_parse, tally),
    mentions=("megatron", "pretrain_gpt"),
)
