"""A few ranks are late in every step, and the others wait for them."""

from .._measure import budget, stragglers
from .._measure.evidence import Evidence
from .._text import duration
from ._finding import Finding, ms, who
from ._loader_advice import loader_fix

URGENCY = 2
_SLOWED_BY = {"input": "its data loader", "compute": "compute", "host": "host code", "copies": "device copies"}
_FIXES = {
    "compute": "Give each rank the same work (batch size, sequence length, layers). If it is the same already, its "
    "hardware is slow or shared: resubmit with --exclude={hosts} and tell your admin.",
    "host": "Look for work that only this rank does in each step, such as logging, and for too few or shared CPU "
    "cores.",
    "copies": "Check that this rank's process is bound to the CPU socket nearest its device, and uses pinned memory.",
}


def judge(evidence: Evidence) -> Finding | None:
    found = stragglers.late_ranks(evidence.usable)
    if found is None:
        return None if evidence.usable else _straggler_in_step_logs(evidence)
    ranks, cause, step_ms, own_wait, usual_wait = found
    return _straggler(
        evidence,
        ranks,
        cause,
        (usual_wait - own_wait) / step_ms,
        f"In each {ms(step_ms)} step the other ranks wait {ms(usual_wait)} in collectives, and "
        f"{who(evidence, ranks)} only {ms(own_wait)}: it spends the difference on {_SLOWED_BY[cause]}.",
    )


def _straggler_in_step_logs(evidence: Evidence) -> Finding | None:
    step_time = evidence.budget.step_time if evidence.budget else None
    if not step_time or len(evidence.logs) < 2 or evidence.logs[0].steps < 10:
        return None
    waits = {log.rank: budget.loader_wait(log) for log in evidence.logs}
    usual = sorted(waits.values())[len(waits) // 4]
    ranks = [rank for rank, wait in waits.items() if wait - usual > stragglers.LATE_SHARE * step_time]
    if not ranks:
        return None
    worst = max(waits.values())
    message = f"Per step, {who(evidence, ranks)} waits {duration(worst)} for data, and the others {duration(usual)}."
    finding = _straggler(evidence, ranks, "input", (worst - usual) / step_time, message)
    finding.confidence = "low"
    return finding


def _straggler(evidence: Evidence, ranks: list[int], cause: str, share: float, message: str) -> Finding:
    hosts = ",".join(sorted({evidence.hosts[rank] for rank in ranks} - {""})[:8]) or "NODE"
    if cause == "input":
        facts = evidence.facts_of(ranks[0])
        fix = "Find why this rank's share of the data is slower to read. " + loader_fix(facts)
    else:
        fix = _FIXES[cause].format(hosts=hosts)
    title = f"The job waits for {who(evidence, ranks)}, slowed by {_SLOWED_BY[cause]}"
    return Finding(cause=cause, ranks=ranks, step_share=share, title=title, message=message, fix=fix)
