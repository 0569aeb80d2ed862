"""NeMo 2's `Training epoch` line."""

from __future__ import annotations

import math
import re
from functools import partial

from gate.core.records import Step
from gate.logs.failures import any_of
from gate.logs.formats.base import Format, Tally, number_field, read_number, split_records

_HEAD = re.compile(r"Training epoch \d+, iteration (\d{1,18})/(\d{1,18})(?= \|)")
_END = r" \|| *\n"  # the fields come in any order, so each may be the last
_GLOBAL_STEP = re.compile(rf"\| global_step: (\d{{1,18}})(?={_END})")
_SECONDS = number_field(r"\| train_step_timing(?: in s)?", _END)
_TOKENS = number_field(r"\| (?:tokens_per_sec_per_gpu|tps_per_gpu)", _END)
_TFLOPS = number_field(r"\| (?i:tflops_per_(?:sec_per_)?gpu)", _END)
_LOSS = number_field(r"\| reduced_train_loss", _END)
_OTHER_LOSS = number_field(r"\| (?:train_)?loss", _END)
_GRAD_NORM = number_field(r"\| grad_norm", _END)
_BATCH = number_field(r"\| global_batch_size", _END)
_DONE = "`Trainer.fit` stopped: `max_"


def _parse(tally: Tally, line: str) -> None:
    for head, record in split_records(_HEAD, line):
        seconds, loss = read_number(_SECONDS, record), _loss(record)
        if seconds is None and (loss is None or "train_step_timing" in record):
            continue  # it was cut; a whole line may just lack the time
        # The iteration starts again with each epoch.
        number = int((_GLOBAL_STEP.search(record) or head)[1])
        # With no `max_steps`, the total is only that of one epoch.
        tally.final_step = int(head[2]) if number <= int(head[2]) else None
        step = Step(
            step=number,
            seconds=seconds,
            tokens_per_s_per_gpu=read_number(_TOKENS, record),
            tflops_per_gpu=read_number(_TFLOPS, record),
            loss=loss,
            work=read_number(_BATCH, record),
        )
        tally.add_step(step, record)
    if _DONE in line:
        tally.complete = True


def _loss(record: str) -> float | None:
    if not math.isfinite(read_number(_GRAD_NORM, record) or 0):
        return math.nan
    loss = read_number(_LOSS, record)
    return read_number(_OTHER_LOSS, record) if loss is None else loss


FORMAT = Format(
    name="nemo",
    cue=any_of(r"Training epoch \d+, iteration ", _DONE),
    parser=lambda tally: partial(_parse, tally),
    mentions=("[nemo ", "nemo_run", "/nemo/"),
    first_step=0,
)
