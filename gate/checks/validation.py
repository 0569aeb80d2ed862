"""All the checks of a workload, with the site's waivers applied."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gate.checks.rules import RULES, layout
from gate.checks.scripts import check_scripts, script_folder
from gate.families.scenario import Scenario, scenario_for
from gate.model.errors import Finding, GateError, InputError

WAIVABLE_RULES = ("knobs", "layout", "time-limit", "weights")


def check(scenario: Scenario, folder: Path | None, more: Iterable[Finding] = ()) -> list[Finding]:
    """`folder` holds the launch script, where it is at hand."""
    findings = [*scenario.workload.document.findings, *more]
    findings += [finding for rule in RULES for finding in rule(scenario)]
    if folder:
        findings += check_scripts(scenario, folder)
    return [_waived(finding, scenario.cluster.waivers) for finding in dict.fromkeys(findings)]


def _waived(finding: Finding, waivers: Mapping[str, str]) -> Finding:
    if finding.rule not in waivers or finding.rule not in WAIVABLE_RULES:
        return finding
    cause = f"{finding.cause} (waived: {waivers[finding.rule]})"
    return replace(finding, cause=cause, severity="warning")


def validate(scenario: Scenario, sources: Path, offline: bool) -> list[Finding]:
    """At each of the workload's scales. A source that is not at hand is only a notice."""
    workload, reason = scenario.workload, "it is not in the cache"
    try:
        folder = script_folder(scenario, sources, offline)
    except GateError as error:
        folder, reason = None, str(error)
    more = []
    if folder is None:
        cause = f"the knobs of {workload.name} are not checked, for want of its script: {reason}"
        fix = "a run fetches it and checks them"
        more.append(workload.document.finding(("source",), "knobs", cause, fix, severity="notice"))
    for nodes in set(workload.allowed_nodes) - {scenario.nodes}:
        found = layout(scenario_for(workload, scenario.cluster, nodes))
        known = set(layout(scenario))
        more += [replace(f, cause=f"on {nodes} nodes, {f.cause}") for f in found if f not in known]
    return check(scenario, folder, more)


def refuse_errors(findings: Sequence[Finding]) -> None:
    if any(finding.severity == "error" for finding in findings):
        raise InputError(*findings)
