"""MaxText's `completed step` line."""

from __future__ import annotations

import re
from functools import partial

from gate.core.records import Step
from gate.logs.base import Format, Tally
from gate.logs.failures import any_of
from gate.logs.formats.fields import labelled, records, value

_HEAD = re.compile(r"completed step: (\d{1,18}),")
_END = r", |\s"
_SECONDS = labelled("seconds", _END)
_TOKENS = labelled("Tokens/s/device", _END)
_TFLOPS = labelled("TFLOP/s(?:/device)?", _END)
_WEIGHTS = labelled("total_weights", _END)
# Older lines end at the loss, which is whole once it has its three decimals.
_LOSS = labelled(" loss", rf"{_END}|(?<=\.\d{{3}})$|(?<=nan|inf)")
_CONFIGURED = "Config param steps: "
# The second form is Primus's dump of the backend's arguments.
_STEPS = re.compile(rf"(?:{_CONFIGURED}| steps +: (?=\d+ \(int\)))(\d{{1,18}})\s")


def _take(tally: Tally, line: str) -> None:
    if steps := _STEPS.search(line):
        tally.final_step = int(steps[1]) - 1
        tally.recognised |= _CONFIGURED in line
    for head, record in records(_HEAD, line):
        seconds = value(_SECONDS, record)
        if seconds is None:
            continue
        step = Step(
            step=int(head[1]),
            seconds=seconds,
            tokens_per_s_per_gpu=value(_TOKENS, record),
            tflops_per_gpu=value(_TFLOPS, record),
            loss=value(_LOSS, record),
            work=value(_WEIGHTS, record),
        )
        tally.add_step(step, record)


FORMAT = Format(
    name="maxtext",
    cue=any_of("completed step: ", _CONFIGURED, "steps +: "),
    parser=lambda tally: partial(_take, tally),
    mentions=("maxtext",),
    first_step=0,
)
