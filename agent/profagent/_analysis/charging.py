"""Prices findings, and charges time that several of them claim to its root cause."""

from .. import _findings
from .._findings._finding import NOTABLE_SHARE, Finding
from .._measure import pace
from .._measure.evidence import Evidence

LEAST_SHARE = 0.04  # Of a step. With less left, the whole run has contradicted what the window showed.


def _steps_share(evidence: Evidence) -> float:
    totals = evidence.budget
    return totals.steps / totals.total if totals and totals.steps else 1.0


def _without_symptoms(findings: list[Finding], least_left: float) -> list[Finding]:
    explains = {rule.name: rule.explains for rule in _findings.rules()}
    claims = [(each, each.lost_share) for each in findings if explains[each.rule]]
    kept = []
    for finding in findings:
        names = {finding.rule, f"{finding.rule}:{finding.cause}"}
        roots = [lost for root, lost in claims if names & set(explains[root.rule])]
        if roots and finding.lost_share is not None and None not in roots:
            left = finding.lost_share - sum(filter(None, roots))
            if left < max(least_left, finding.lost_share / 3):
                continue
            if finding.step_share:
                finding.step_share *= left / finding.lost_share
            finding.lost_share = left
            finding.message += " Its cost leaves out the part that another finding explains."
        elif roots and finding.lost_share is None:
            continue
        kept.append(finding)
    return kept


def charge(findings: list[Finding], evidence: Evidence) -> list[Finding]:
    findings = [each for each in findings if each.step_share is None or each.step_share >= LEAST_SHARE]
    for finding in findings:
        if finding.step_share is not None:
            finding.step_share = min(finding.step_share, 1.0)
            finding.lost_share = finding.step_share * _steps_share(evidence)
    findings = _without_symptoms(findings, NOTABLE_SHARE * _steps_share(evidence))
    fallbacks = {rule.name for rule in _findings.rules() if rule.is_fallback}
    if any(each.step_share and each.rule not in fallbacks for each in findings):
        findings = [each for each in findings if each.rule not in fallbacks]
    for finding in findings:
        _finish(finding, evidence)
    return findings


def _finish(finding: Finding, evidence: Evidence) -> None:
    if finding.step_share is not None:
        finding.step_share, length = round(finding.step_share, 4), pace.of(evidence)
        finding.expected_step_ms = round(length.ms * (1 - finding.step_share), 4) if length else None
    if finding.lost_share is not None:
        finding.lost_share = round(min(finding.lost_share, 1.0), 4)
        if evidence.budget and evidence.gpus:
            finding.gpu_hours = finding.lost_share * evidence.budget.total * evidence.gpus / 3600
    finding.hosts = finding.hosts or sorted({evidence.hosts.get(rank, "") for rank in finding.ranks} - {""})
