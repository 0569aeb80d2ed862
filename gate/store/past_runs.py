"""The results of the runs that have ended, as the history reads them."""

from dataclasses import dataclass, replace

from gate.core.errors import GateError
from gate.core.records import Result, VariantResult
from gate.core.rundir import RunFolder
from gate.store.home import Home, set_aside_reason


@dataclass(frozen=True)
class PastRun(Result):
    """A result, with what result.json does not hold."""

    node_count: int = 0  # an imported run may have a scale and name no nodes
    set_aside: str | None = None  # the reason
    imported: bool = False

    @property
    def baseline_identity(self) -> str:
        return self.baseline.identity if self.baseline else ""


def load_past_runs(home: Home, workload: str | None, warnings: list[str]) -> list[PastRun]:
    """Read the runs that have ended. One that cannot be read is named in `warnings`."""
    runs = []
    for name in home.run_ids(workload):
        try:
            if run := load_past_run(home.folder(name)):
                runs.append(run if run.run == name else replace(run, run=name))
        except NotADirectoryError:
            continue
        except (OSError, GateError) as error:
            warnings.append(f"{name} is left out: {error}")
    return runs


def load_past_run(folder: RunFolder) -> PastRun | None:
    """Read one run, or return None if it has not ended. Raise GateError if it is damaged."""
    result = folder.result()
    if result is None:
        return None
    fields = dict(vars(result))
    fields["node_hours"] = max(result.node_hours or 0, 0)  # an earlier release's may be negative
    fields["variants"] = tuple(map(_drop_open_interval, result.variants))
    return PastRun(**fields, node_count=len(result.nodes), set_aside=set_aside_reason(folder))


def _drop_open_interval(variant: VariantResult) -> VariantResult:
    """Keep an interval only if it has both bounds: one that was not finite is stored as null."""
    bounds = variant.interval
    if bounds is None or (len(bounds) == 2 and None not in bounds):
        return variant
    return replace(variant, interval=None)
