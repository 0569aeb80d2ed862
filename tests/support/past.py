"""Results of past nights, written straight into a GATE_HOME."""

import random
import re
from dataclasses import replace

from gate.core.enums import overall
from gate.core.records import BuildSummary, Result, Score, VariantResult
from gate.core.rundir import save
from gate.store.home import new_run_id

DAY = 86400
FIRST_NIGHT = 1_704_074_400  # 2024-01-01T02:00:00Z


def build(label):
    return BuildSummary(label, label, (label,))


def score(tokens, tflops, launches=1):
    return Score(launches, {"tokens_per_s_per_gpu": tokens, "tflops_per_gpu": tflops})


def variant(name="BF16", ratio=1.0, verdict="pass", speed=1500.0):
    sides = score(speed, speed * 0.45), score(speed * ratio, speed * ratio * 0.45)
    return VariantResult(name, verdict, ratio, (ratio - 0.01, ratio + 0.01), *sides, 0.03)


def night(home, day, ratio=1.0, speed=1500.0, **changes):
    """Store the result of a scheduled run on this day."""
    created = FIRST_NIGHT + day * DAY
    variants = changes.pop("variants", (variant(ratio=ratio, speed=speed),))
    result = Result(
        run=new_run_id(changes.get("workload", "scripted"), created),
        workload="scripted",
        cluster="local",
        job_id="1",
        nodes=("n1", "n2"),
        verdict=overall(each.verdict for each in variants),
        variants=variants,
        created=created,
        fingerprint="f1",
        schedule="nightly",
        baseline=build("stock"),
        candidate=build(f"env:BUILD={int(day)}"),
    )
    result = replace(result, **changes)
    home.folder(result.run).path.mkdir(parents=True)
    save(home.folder(result.run).result_file, result)
    return result


def ratios(step=0.0, nights=60, since=30):
    """Return noisy nightly ratios, shifted by `step` from the day `since` on."""
    noise = random.Random(1)
    return [noise.gauss(1 + step * (day >= since), 0.004) for day in range(nights)]


def dead_links(out):
    """Return the links of a report that lead to no file in its folder."""
    texts = (file.read_text() for file in out.glob("*.html"))
    targets = {link for text in texts for link in re.findall(r'<a [^>]*href="([^"#]+)', text)}
    return {link for link in targets if not (out / link).is_file()}
