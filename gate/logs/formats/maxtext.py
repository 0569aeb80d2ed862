"""MaxText's `completed step` line."""

from __future__ import annotations

import re
from functools import partial

from gate.core.records import Step
from gate.logs.failures import any_of
from gate.logs.formats.base import Format, Tally, number_field, read_number, split_records

_HEAD = re.compile(r"completed step: (\d{1,18}),")
_END = r", |\s"
_SECONDS = number_field("seconds", _END)
_TOKENS = number_field("Tokens/s/device", _END)
_TFLOPS = number_field("TFLOP/s(?:/device)?", _END)
_WEIGHTS = number_field("total_weights", _END)
# Older lines end at the loss, which is whole once it has its three decimals.
_LOSS = number_field(" loss", rf"{_END}|(?<=\.\d{{3}})$|(?<=nan|inf)")
_CONFIGURED = "Config param steps: "
# The second form is Primus's dump of the backend's arguments.
_STEPS = re.compile(rf"(?:{_CONFIGURED}| steps +: (?=\d+ \(int\)))(\d{{1,18}})\s")


def _parse(tally: Tally, line: str) -> None:
    if steps := _STEPS.search(line):
        tally.final_step = int(steps[1]) - 1
        tally.recognised |= _CONFIGURED in line
    for head, record in split_records(_HEAD, line):
        seconds = read_number(_SECONDS, record)
        if seconds is None and ("seconds" in record or read_number(_LOSS, record) is None):
            continue  # it was cut; a whole line may just lack the time
        step = Step(
            step=int(head[1]),
            seconds=seconds,
            tokens_per_s_per_gpu=read_number(_TOKENS, record),
            tflops_per_gpu=read_number(_TFLOPS, record),
            loss=read_number(_LOSS, record),
            work=read_number(_WEIGHTS, record),
        )
        tally.add_step(step, record)


FORMAT = Format(
    name="maxtext",
    cue=any_of("completed step: ", _CONFIGURED, "steps +: "),
    parser=lambda tally: partial(_parse, tally),
    mentions=("maxtext",),
    first_step=0,
)
