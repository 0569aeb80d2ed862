"""torchtitan's metrics line, which has no step time."""

from __future__ import annotations

import math
import re
from functools import partial
from typing import Optional

from gate.core.records import Memory, Step
from gate.logs.failures import any_of
from gate.logs.formats.base import RESERVED, Format, Tally, number_field, read_number, split_records

_HEAD = re.compile(r"(validate )?step: *(\d{1,18})[ |]+loss:")
_END = r"\s|/"
_TOKENS = number_field(r"\b[tw]ps", _END)  # "words" until late 2024
_TFLOPS = number_field("tflops", _END)
_LOSS = number_field(r"\bloss", _END)
_GRAD_NORM = number_field("grad_norm", _END)
_MEMORY = re.compile(r"memory: *(\d+\.\d+)GiB\((\d+\.\d+)%\)")
_STARTED = "Trainer is initialized with|Training starts at step "
_TOTAL_STEPS = re.compile(r"total steps (\d{1,18})\D")
_DONE = "Training completed"


def _parse(tally: Tally, line: str) -> None:
    for head, record in split_records(_HEAD, line):
        tokens = read_number(_TOKENS, record)
        if head[1] or tokens is None:
            continue
        step = Step(
            step=int(head[2]),
            tokens_per_s_per_gpu=tokens,
            tflops_per_gpu=read_number(_TFLOPS, record),
            loss=_loss(record),
        )
        tally.add_step(step, record)
        if memory := _MEMORY.search(record):
            used, percent = map(float, memory.groups())
            tally.add_memory(Memory(used, 100 * used / percent if percent else None, RESERVED))
    if re.search(_STARTED, line):
        tally.recognised = True
        if total := _TOTAL_STEPS.search(line):
            tally.final_step = int(total[1])
    elif _DONE in line:
        tally.complete = True


def _loss(record: str) -> Optional[float]:
    if not math.isfinite(read_number(_GRAD_NORM, record) or 0):
        return math.nan
    loss = read_number(_LOSS, record)
    # Pipeline stages before the last print a negative placeholder.
    return None if loss is not None and -math.inf < loss < 0 else loss


FORMAT = Format(
    name="torchtitan",
    cue=any_of(r"step: *\d+[ |]+loss:", _STARTED, _DONE),
    parser=lambda tally: partial(_parse, tally),
    mentions=("torchtitan", "[titan]"),
)
