"""`gate validate`: the site's file, its workloads and its schedules, with all findings at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gate.checks.schedules import check_notifications, check_schedules
from gate.checks.validation import validate
from gate.config.catalog import find_workload, load_workload, shipped, workload_files
from gate.config.cluster import Cluster
from gate.config.site import Site
from gate.config.workload import Workload
from gate.families.scenario import scenario_for
from gate.model.errors import Finding, InputError


@dataclass(frozen=True)
class Report:
    workloads: list[str]
    clusters: list[str]
    findings: list[Finding]


def validate_site(
    site: Site,
    references: Sequence[str],
    cluster_name: str | None,
    nodes: int | None,
    sources: Path,
    offline: bool,
) -> Report:
    clusters = _clusters(site, cluster_name)
    findings = list(site.document.findings)
    names = list(references or workload_files(site.root))
    for name in names:
        try:
            workload = load_workload(find_workload(name, site.root), site.root)
        except InputError as error:
            findings += error.findings
            continue
        for cluster in clusters:
            found = validate(scenario_for(workload, cluster, nodes), sources, offline)
            findings += found if references else _unasked(workload, cluster, found)
    if not references:
        findings += (*check_schedules(site), *check_notifications(site))
    return Report(names, [cluster.name for cluster in clusters], list(dict.fromkeys(findings)))


def _unasked(workload: Workload, cluster: Cluster, found: list[Finding]) -> list[Finding]:
    """Not every workload is meant for every cluster, least of all a shipped one."""
    if any(finding.rule == "cluster" for finding in found):
        return workload.document.findings
    if not (cluster.configured and workload.document.file.is_relative_to(shipped("workloads"))):
        return found
    where = f"{workload.name} does not fit {cluster.name}"
    return [
        replace(f, cause=f"{where}: {f.cause}", severity="notice") if f.severity == "error" else f
        for f in found
    ]


def _clusters(site: Site, name: str | None) -> list[Cluster]:
    own = [cluster for cluster in site.clusters.values() if cluster.configured]
    return [site.cluster(name)] if name else own or [site.clusters["mi355x"]]
