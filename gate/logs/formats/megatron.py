"""Megatron-LM's iteration line, as Primus, Megatron-DeepSpeed and Megatron-Bridge word it too."""

from __future__ import annotations

import math
import re
from functools import partial
from typing import Optional

from gate.core.records import Step
from gate.logs.base import Format, Tally
from gate.logs.failures import any_of
from gate.logs.formats.fields import labelled, records, value

_HEAD = re.compile(r"iteration +(\d{1,18})/ *(\d{1,18}) \|")
# Primus follows a step's own value with a running mean. A figure that ends its line has decimals.
_END = r"/| \(avg| *\||(?:(?<=\.\d)|(?<=\.\d\d)|(?<=\.\d{3})|(?<=E[-+]\d\d)|(?<=nan|inf)) *\n"
_COUNT_END = r" *[|\n]"
_MILLISECONDS = labelled(r"elapsed time per iteration \(ms\)", _END)
_SECONDS = labelled(r"elapsed time per iteration \(s\)", _END)
_TOKENS = labelled(
    r"\(tokens/s/GPU\)|tokens/s/GPU(?: inst/harmonic mean)?|tokens per gpu per second \(tgs\)", _END
)
_TFLOPS = labelled(r"\(TFLOP/s/GPU\)|\| TFLOPs", _END)
_BATCH = labelled("global batch size", _END)
_LOSS = labelled(r"lm[ _-]loss|\| loss", _END)
_LOSS_SCALE = labelled("loss scale", _END)
_GRAD_NORM = labelled("grad norm", _END)
_SKIPPED = labelled("number of skipped iterations", _END)
_NAN_COUNT = labelled("number of nan iterations", _COUNT_END)
_STARTED = "using world size: "
_DONE = any_of(r"\[after training is done\]", "torchrun finished successfully")


def _take(tally: Tally, line: str) -> None:
    for head, record in records(_HEAD, line):
        milliseconds = value(_MILLISECONDS, record)
        seconds = value(_SECONDS, record) if milliseconds is None else round(milliseconds / 1e3, 9)
        if seconds is None:
            continue
        tally.final_step = int(head[2])
        step = Step(
            step=int(head[1]),
            seconds=seconds,
            tokens_per_s_per_gpu=value(_TOKENS, record),
            tflops_per_gpu=value(_TFLOPS, record),
            loss=_loss(record),
            work=value(_BATCH, record),
        )
        tally.add_step(step, record)
    if _STARTED in line:
        tally.recognised = True
        tally.complete = False
    elif _DONE.search(line):
        tally.complete = True


def _loss(record: str) -> Optional[float]:
    loss, nan_count = value(_LOSS, record), value(_NAN_COUNT, record)
    if nan_count:
        return math.nan
    if value(_SKIPPED, record):
        # fp16 finds its loss scale by overflowing and skipping; with no scale, a skip is a fault.
        return loss if (value(_LOSS_SCALE, record) or 1) > 1 else math.nan
    if not math.isfinite(value(_GRAD_NORM, record) or 0):
        return math.nan
    # Megatron prints a loss only when it is above 0, which NaN is not.
    vanished = nan_count is not None and loss is None and "lm loss" not in record
    return math.nan if vanished else loss


FORMAT = Format(
    name="megatron",
    cue=any_of(r"elapsed time per iteration \(", _STARTED, _DONE.pattern),
    parser=lambda tally: partial(_take, tally),
    mentions=("megatron", "pretrain_gpt"),
)
