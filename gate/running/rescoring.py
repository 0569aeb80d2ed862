"""`gate rescore`: a run's saved logs, read with today's readers and the site's present waivers."""

from __future__ import annotations

from dataclasses import replace

from gate.config.site import Site
from gate.judging.assessment import assess
from gate.judging.conclusion import conclude
from gate.judging.ledger import Ledger, read_ledger
from gate.logs.formats import FORMATS
from gate.logs.reader import read_logs
from gate.model.errors import refusal
from gate.model.folder import RunFolder
from gate.model.launch import Launch
from gate.model.result import Result
from gate.model.storage import save
from gate.running.folders import storage


def rescore(folder: RunFolder, site: Site) -> Result:
    name = folder.path.name
    if folder.result() is None:
        raise refusal("rescore", f"{name} has not ended", f"wait for it with `gate attach {name}`")
    if folder.pruned_file.exists() or not folder.launches():
        raise refusal("rescore", f"{name} has no saved logs", "its result stands as it is")
    old = read_ledger(folder)
    cluster = site.clusters.get(old.plan.cluster)
    waivers = cluster.waivers if cluster and cluster.configured else old.plan.rules.waivers
    plan = replace(old.plan, rules=replace(old.plan.rules, waivers=waivers))
    ledger = Ledger(plan, old.allocations, [])
    for launch in old.launches:
        ledger.launches.append(_read_again(folder, ledger, launch))
    result = conclude(ledger)
    with storage():
        for launch in ledger.launches:
            save(folder.launch_file(launch), launch)
        save(folder.result_file, result)
    return result


def _read_again(folder: RunFolder, ledger: Ledger, launch: Launch) -> Launch:
    if launch.ended is None:
        return launch
    log_format = ledger.plan.launcher.log_format
    allocation = next(a for a in ledger.allocations if a.attempt == launch.attempt)
    logs = {node: folder.log(launch, node) for node in allocation.nodes if log_format in FORMATS}
    readings = {node: read_logs([log], log_format) for node, log in logs.items() if log.exists()}
    return assess(ledger.plan, folder, allocation, launch, readings, ledger.launches)
