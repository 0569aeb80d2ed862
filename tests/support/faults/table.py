"""Every fault of the drill, by group. Each one's docstring and decorator give its outcome."""

from tests.support.faults import controller, nodes, storage, submitter, training
from tests.support.faults.fault import Fault

_MODULES = {
    "The training": training,
    "Nodes": nodes,
    "Slurm": controller,
    "The submitter": submitter,
    "Files": storage,
}
GROUPS = {
    heading: [value for value in vars(module).values() if isinstance(value, Fault)]
    for heading, module in _MODULES.items()
}
FAULTS = [fault for group in GROUPS.values() for fault in group]


def markdown(faults):
    head = "| Fault | Verdict | Exit | Cause | The result says |\n|---|---|---|---|---|"
    rows = {name: [f.row for f in group if f in faults] for name, group in GROUPS.items()}
    return "\n\n".join("\n".join([f"### {name}\n", head, *r]) for name, r in rows.items() if r)
