"""In the job too: collects evidence on each node, and explains how the two sides differ in it.

A new kind of evidence is one file with a `Collector`, and one row here.
"""

from gate.diagnosis import on_hang, rccl_log

# Their explanations are shown in this order.
COLLECTORS = (rccl_log.COLLECTOR, on_hang.COLLECTOR)
