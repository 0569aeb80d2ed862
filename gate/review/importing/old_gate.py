"""The lines of `madengine_results.jsonl`: one for each side and precision."""

from __future__ import annotations

import re

from gate.model.launch import BASELINE, CANDIDATE
from gate.records.imported import Measurement, key_of
from gate.review.history_series import grouped
from gate.review.importing.cells import Row, seconds_of
from gate.review.importing.names import variant_name
from gate.slurm.hostlist import expand

_LONGEST_RUN = 12 * 3600


def history_line(row: Row) -> Measurement:
    """Its `run` is shared by runs that used one id, until `join_runs` tells them apart."""
    created, workload = seconds_of(row.required("timestamp")), row.required("workload")
    side, status = row.text("phase").lower() or CANDIDATE, row.required("status").lower()
    if side not in (BASELINE, CANDIDATE):
        raise ValueError(f"`phase` is {side!r}, not baseline or candidate")
    if status not in ("pass", "fail"):
        raise ValueError(f"`status` is {status!r}, not pass or fail")
    scale = re.fullmatch(r"(\d+)N(?:/(\d+)GPU)?", row.required("scale"), re.I)
    if not scale:
        raise ValueError(f"`scale` is {row.text('scale')!r}, not like 2N/16GPU")
    variant, tokens = variant_name(row.text("precision")), row.number("tokens_per_sec_per_gpu")
    run = key_of(row.identifier("run_id"), workload, scale[0].upper())
    return Measurement(
        key=key_of(run, variant, side, created // 60, row.rounded("metric_value")),
        run=run,
        workload=workload,
        cluster=row.text("cluster"),
        created=created,
        variant=variant,
        side=side,
        failed=status == "fail",
        node_count=int(scale[1]),
        gpus=int(scale[2] or 0),
        nodes=expand(row.text("nodelist")),
        tokens_per_s_per_gpu=tokens,
        tflops_per_gpu=row.number("tflops_per_gpu"),
        value=None if tokens else row.number("metric_value"),
        verdict=row.text("verdict").lower(),
        ratio=row.number("ratio") or row.number("ratio_avg"),
        # `commit` is the candidate's, on the baseline's line too.
        label=row.text("rccl_version") or (row.text("commit") if side == CANDIDATE else ""),
        md5=row.text("rccl_md5").lower(),
        image=row.text("image"),
        baseline_label=row.text("baseline_rccl_version"),
        baseline_md5=row.text("baseline_rccl_md5").lower(),
        base_image=row.text("base_image"),
    )


def join_runs(lines: list[Measurement]) -> list[Measurement]:
    """A re-run in CI keeps its id, and every run by hand has the id `local`."""
    unique = sorted({line.key: line for line in lines}.values(), key=lambda line: line.created)
    for same_id in grouped(unique, lambda line: line.run).values():
        first, seen = same_id[0], set[tuple[str, str]]()
        for line in same_id:
            if (line.variant, line.side) in seen or line.created - first.created > _LONGEST_RUN:
                first, seen = line, set()
            seen.add((line.variant, line.side))
            line.run = first.key
    return unique
