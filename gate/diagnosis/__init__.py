"""In the job too: collects evidence on each node, and explains how the two sides differ in it.

A new kind of evidence is one file with a `Collector`, and one row here.
"""

from gate.diagnosis import (
    algorithms,
    hangs,
    memory,
    on_hang,
    one_sided_warnings,
    packages,
    rccl_decisions,
    rccl_log,
    time_spent,
)

# They gather in this order: the dumps of a hang before the site's command, which may disturb it.
COLLECTORS = (
    rccl_log.COLLECTOR,
    hangs.COLLECTOR,
    on_hang.COLLECTOR,
    rccl_decisions.COLLECTOR,
    algorithms.COLLECTOR,
    time_spent.COLLECTOR,
    memory.COLLECTOR,
    packages.COLLECTOR,
    one_sided_warnings.COLLECTOR,
)
