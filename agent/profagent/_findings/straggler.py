"""A few ranks are late in every step, and the others wait for them."""

from collections import Counter
from statistics import median

from .._archive.records import RankLog
from .._measure import budget, items, profile, stragglers
from .._measure.evidence import Evidence
from .._probe import frames
from .._text import duration
from ._finding import NOTABLE_SHARE, Finding, in_whole_run, ms, who
from ._loader_advice import loader_fix

URGENCY = 2
LEAST_LOGGED_STEPS = 10
ENOUGH_SAMPLED_SECONDS = 2
LARGER_INPUT = 1.15
_SLOWED_BY = {"input": "its data loader", "compute": "compute", "host": "host code", "copies": "device copies"}
_FIXES = {
    "host": "Look for work that only this rank does in each step, such as logging, and for too few or shared CPU "
    "cores.",
    "copies": "Check that this rank's process is bound to the CPU socket nearest its device, and uses pinned memory.",
}
_WAITS_FOR_OTHERS = (frames.BACKWARD, frames.COMMUNICATION)


def _own_seconds(log: RankLog, cause: str) -> float | None:
    """What a rank spends on this cause in a step, over the whole run."""
    if cause == "input":
        return budget.loader_wait(log)
    use = log.log.cpu  # A rank on a GPU spins while it waits, so there its CPU time says nothing.
    return use.running / use.steps if use.steps >= LEAST_LOGGED_STEPS and not log.facts.accelerator else None


def _gap_in_whole_run(evidence: Evidence, ranks: list[int], cause: str) -> float | None:
    """How much more of a step these ranks spend on the cause than the others. None where only the window tells."""
    totals, others = evidence.budget, sorted(set(evidence.hosts) - set(ranks))
    if not totals or not totals.step_time or any(each.kind == "slowdown" for each in evidence.usable[:1]):
        return None
    if cause == "host" and not evidence.on_device:
        groups = [evidence.profile_of(group).steps for group in (others, ranks)]
        if min(map(profile.total, groups)) < ENOUGH_SAMPLED_SECONDS:
            return None
        waits = [
            profile.total(s for s in own if s.activity in _WAITS_FOR_OTHERS) / profile.total(own) for own in groups
        ]
        return waits[0] - waits[1]
    seconds = {log.rank: own for log in evidence.logs if (own := _own_seconds(log, cause)) is not None}
    late, usual = ([seconds[rank] for rank in group if rank in seconds] for group in (ranks, others))
    if not late or not usual or cause not in ("input", "compute"):
        return None
    use = next(log.log.cpu for log in evidence.logs if log.rank in ranks)
    stretch = 1 + use.queued / use.running if cause == "compute" and use.running else 1  # On a busy machine.
    return (median(late) - median(usual)) * stretch / totals.step_time


def judge(evidence: Evidence) -> Finding | None:
    found = stragglers.late_ranks(evidence.usable)
    if found is None:
        return None if evidence.usable else _straggler_in_step_logs(evidence)
    ranks, cause, step_ms, own_wait, usual_wait = found
    share, gap = (usual_wait - own_wait) / step_ms, _gap_in_whole_run(evidence, ranks, cause)
    share = in_whole_run(evidence, share, waiting=True) if gap is None else min(share, gap)
    if share < NOTABLE_SHARE:
        return None
    return _straggler(
        evidence,
        ranks,
        cause,
        share,
        f"In each {ms(step_ms)} step the other ranks wait {ms(usual_wait)} in collectives, and "
        f"{who(evidence, ranks)} only {ms(own_wait)}: it spends the difference on {_SLOWED_BY[cause]}.",
    )


def _straggler_in_step_logs(evidence: Evidence) -> Finding | None:
    step_time = evidence.budget.step_time if evidence.budget else None
    if not step_time or len(evidence.logs) < 2 or evidence.logs[0].steps < LEAST_LOGGED_STEPS:
        return None
    in_lockstep = evidence.facts.backend and evidence.facts.wrapper != "pipeline"
    for cause, verb in (("input", "waits {} for data"), ("compute", "computes for {}"))[: 1 + bool(in_lockstep)]:
        seconds = {log.rank: own for log in evidence.logs if (own := _own_seconds(log, cause)) is not None}
        usual = sorted(seconds.values())[len(seconds) // 4] if seconds else 0.0
        if ranks := [rank for rank, own in seconds.items() if own - usual > stragglers.LATE_SHARE * step_time]:
            worst = max(seconds.values())
            message = (
                f"Per step, {who(evidence, ranks)} {verb.format(duration(worst))}, and the others {duration(usual)}."
            )
            finding = _straggler(evidence, ranks, cause, (worst - usual) / step_time, message)
            finding.confidence = "low"
            return finding
    return None


def _fix_for_compute(evidence: Evidence, ranks: list[int]) -> str:
    """A node is blamed only where most of its ranks are late, and another node's are not."""
    sizes = {
        log.rank: seen.tokens + seen.padding or seen.samples for log in evidence.logs if (seen := items.of_rank(log))
    }
    usual = median([size for rank, size in sizes.items() if rank not in ranks] or [0])
    if usual and sizes.get(ranks[0], 0) >= LARGER_INPUT * usual:
        return f"Give each rank the same work: this one's batches are {sizes[ranks[0]] / usual:.1f} times as large."
    on_host = Counter(evidence.hosts.values())
    late = Counter(evidence.hosts[rank] for rank in ranks)
    hosts = sorted(host for host, number in late.items() if host and number > on_host[host] / 2)
    fix = "Give each rank the same work (batch size, sequence length, layers). If it is the same already, "
    if hosts and len(hosts) < len(on_host):
        return fix + f"the node is slow or shared: resubmit with --exclude={','.join(hosts[:8])} and tell your admin."
    return fix + f"look for another process on this rank's {'device' if evidence.on_device else 'cores'}."


def _straggler(evidence: Evidence, ranks: list[int], cause: str, share: float, message: str) -> Finding:
    if cause == "input":
        fix = "Find why this rank's share of the data is slower to read. " + loader_fix(evidence.facts_of(ranks[0]))
    else:
        fix = _FIXES.get(cause) or _fix_for_compute(evidence, ranks)
    title = f"The job waits for {who(evidence, ranks)}, slowed by {_SLOWED_BY[cause]}"
    return Finding(cause=cause, ranks=ranks, step_share=share, title=title, message=message, fix=fix)
