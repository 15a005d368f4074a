"""Rules on the whole run: its step log, its stacks and its samples of the hardware."""

from collections import Counter
from statistics import fmean

from .._archive.records import GpuSample, Pause, Samples
from .._text import count, duration
from . import hangs, slowdown
from .evidence import Evidence
from .finding import Finding, all_ranks, cost_share, ms, of_step, who
from .rules_ranks import late_ranks, loader_starvation
from .summary import PARTS

START_UP_SECONDS, START_UP_SHARE = 30, 0.3
PAUSE_SECONDS, PAUSE_SHARE = 0.5, 0.1
LEAST_SAMPLES = 5
_PAUSES = {
    "checkpoint": (
        "Checkpoints hold up training",
        "Save less often, or in the background: torch.distributed.checkpoint.async_save, or write to $JOBSCRATCH "
        "and copy from there.",
    ),
    "evaluation": ("Evaluation holds up training", "Evaluate less often or on a sample, and spread it over all ranks."),
    "": ("Training stops now and then", "Do that work less often, or outside the training loop."),
}
_RECOMPILE_FIX = (
    "Run once with TORCH_LOGS=recompiles to see which guard fails; pad inputs to a few fixed shapes, or compile "
    "with dynamic=True."
)


def start_up(evidence: Evidence) -> Finding | None:
    totals = evidence.budget
    if not totals or totals.start_up < max(START_UP_SECONDS, START_UP_SHARE * totals.total):
        return None
    if any(run.is_open and not all(each.final for each in run.manifests) for run in evidence.runs):
        return None  # Early in any job, start-up is most of the time so far.
    return Finding(
        rule="start_up",
        cause="start-up",
        ranks=all_ranks(evidence),
        lost_share=totals.start_up / totals.total,
        title="The job takes long to start",
        message=f"{duration(totals.start_up)} of {duration(totals.total)} passed before steady steps began.",
        fix="If this was a short trial, ignore it. Otherwise do more work per job, prepare data once in a CPU job, "
        "and keep TORCHINDUCTOR_CACHE_DIR between jobs.",
    )


def _pauses(evidence: Evidence, cause: str) -> tuple[list[int], list[Pause], float] | None:
    """The ranks that pause for this cause, the worst one's pauses, and their share of the job."""
    totals = evidence.budget
    by_rank = {log.rank: [pause for pause in log.log.pauses if pause.cause == cause] for log in evidence.logs}
    seconds = {rank: sum(pause.seconds for pause in pauses) for rank, pauses in by_rank.items()}
    if not totals or not seconds:
        return None
    worst = max(seconds, key=seconds.__getitem__)
    lost = seconds[worst]
    if not cause:  # While one rank saves, the others pause without knowing why.
        lost -= max(sum(p.seconds for p in log.log.pauses if p.cause not in ("", "warm-up")) for log in evidence.logs)
        lost /= 2 if lost < 10 else 1  # A little of it is the machine's noise, so the bar is higher.
    if lost < max(PAUSE_SECONDS if cause else 2 * PAUSE_SECONDS, PAUSE_SHARE * (totals.steps + totals.pauses)):
        return None
    ranks = [rank for rank, own in seconds.items() if own > seconds[worst] / 2]
    return ranks, sorted(by_rank[worst], key=lambda pause: -pause.seconds), seconds[worst] / totals.total


def _describe(evidence: Evidence, ranks: list[int], pauses: list[Pause]) -> str:
    times, seconds = sum(pause.count for pause in pauses), sum(pause.seconds for pause in pauses)
    where = f", at {pauses[0].where}" if pauses[0].where else ""
    return f"{count(times, 'pause')} took {duration(seconds)} in all, in {who(evidence, ranks)}{where}."


def pauses(evidence: Evidence) -> list[Finding]:
    return [
        Finding(
            rule="pauses",
            cause=cause or "unknown",
            ranks=found[0],
            lost_share=found[2],
            confidence="high" if cause else "low",
            title=title,
            message=_describe(evidence, *found[:2]),
            fix=fix,
        )
        for cause, (title, fix) in _PAUSES.items()
        if (found := _pauses(evidence, cause))
    ]


def recompilation(evidence: Evidence) -> Finding | None:
    finding = Finding(
        rule="recompilation", cause="compile", title="torch.compile keeps compiling", message="", fix=_RECOMPILE_FIX
    )
    if found := _pauses(evidence, "compile"):
        finding.ranks, finding.lost_share = found[0], found[2]
        finding.message = "After the first steps, " + _describe(evidence, *found[:2])
    elif (share := cost_share(evidence, "compiling")) >= PAUSE_SHARE and not evidence.logs:
        finding.ranks, finding.confidence = all_ranks(evidence), "low"
        finding.message = f"Compiling takes {of_step(evidence, share)}; the trace cannot say for how long that goes on."
    return finding if finding.message else None


def slowed_down(evidence: Evidence) -> Finding | None:
    episodes = slowdown.find(evidence.logs[0].log.buckets) if evidence.logs else []
    if not episodes or not evidence.budget:
        return None
    worst = max(episodes, key=lambda each: each.lost)
    finding = Finding(
        rule="slowdown",
        cause="unknown",
        ranks=all_ranks(evidence),
        lost_share=sum(each.lost for each in episodes) / evidence.budget.total,
        confidence="low",
        title=f"The job slowed down at about step {worst.step}",
        message=f"A step went from {duration(worst.norm)} to {duration(worst.slow)}"
        + ("." if worst.ongoing else ", and later recovered."),
        fix="Look at what changes at that step: the data, the schedule, or another job on the node.",
    )
    windows = [ranks for ranks in evidence.windows.values() if ranks[0].steps]
    before = [ranks for ranks in windows if ranks[0].steps[-1].number < worst.step]
    after = [ranks for ranks in windows if ranks[0].steps[0].number > worst.step and ranks[0].kind == "slowdown"]
    if after and (late := late_ranks(after[0])):
        finding.ranks, finding.cause, finding.confidence = late[0], late[1], "high"
        finding.message += f" Since then the others wait for {who(evidence, late[0])} ({late[1]})."
    elif before and after:
        growth = {
            part: fmean(getattr(each.split, part) for each in after[0])
            - fmean(getattr(each.split, part) for each in before[-1])
            for part in PARTS
        }
        part = max(growth, key=growth.__getitem__)
        finding.cause, finding.confidence = "input" if part == "loader" else part, "high"
        finding.message += f" A window recorded then shows {ms(growth[part])} more {part} time per step."
    elif worst.loader_growth > (worst.slow - worst.norm) / 2:
        finding.cause, finding.confidence = "input", "high"
        finding.message += f" The wait for data grew by {duration(worst.loader_growth)} per step."
    if after:
        finding.fix += f" `report --window {after[0][0].window}` has the findings for the slow steps."
    return finding


def hang(evidence: Evidence) -> Finding | None:
    ranks = [rank for each in evidence.stacks for rank in each.ranks if evidence.step in ("", rank.step)]
    if not ranks or not any(each.stalled for each in evidence.stacks):
        return None
    groups = hangs.group(ranks)
    odd = next((group for group in groups if group.odd), None)
    stalled = max(min(rank.step_age for rank in ranks), evidence.budget.wind_down if evidence.budget else 0)
    return Finding(
        rule="hang",
        cause="hang",
        ranks=odd.ranks if odd else sorted(rank.rank for rank in ranks),
        lost_share=stalled / evidence.budget.total if evidence.budget else None,
        confidence="high" if odd else "low",
        title="All ranks stopped making steps",
        message=f"No step for {duration(stalled)}. {hangs.describe(groups)}",
        fix="Make every rank reach the same collectives in the same order. `profagent stacks` shows all frames.",
    )


def _gpu_series(samples: Samples) -> list[list[GpuSample]]:
    return [[point.gpus[at] for point in samples.points if at < len(point.gpus)] for at in range(len(samples.gpus))]


def unused_gpus(evidence: Evidence) -> Finding | None:
    unused: Counter[str] = Counter()
    for samples in evidence.samples:
        for series in _gpu_series(samples):
            if len(series) >= LEAST_SAMPLES and all(point.busy == 0 for point in series):
                unused[samples.node] += 1
    total, idle = sum(len(samples.gpus) for samples in evidence.samples), unused.total()
    if not idle or (idle == total and evidence.on_device):
        return None
    hours = max(each.points[-1].time - each.points[0].time for each in evidence.samples if each.points) / 3600
    return Finding(
        rule="unused_gpus",
        cause="allocation",
        hosts=sorted(unused),
        gpu_hours=idle * hours,
        title=f"{idle} of the job's {count(total, 'GPU')} did no work",
        message=f"Use was 0% in every sample, on {', '.join(sorted(unused)[:8])}.",
        fix="Start one rank per GPU and call torch.cuda.set_device(LOCAL_RANK), or ask for fewer GPUs.",
    )


def throttling(evidence: Evidence) -> Finding | None:
    hosts: dict[str, tuple[float, str]] = {}
    for samples in evidence.samples:
        for series in _gpu_series(samples):
            reasons = Counter(point.throttled for point in series if point.throttled)
            if len(series) >= LEAST_SAMPLES and reasons.total() >= 0.2 * len(series):
                hosts[samples.node] = reasons.total() / len(series), reasons.most_common(1)[0][0]
    if not hosts:
        return None
    share, reason = max(hosts.values())
    return Finding(
        rule="throttling",
        cause=reason,
        ranks=[rank for rank, host in sorted(evidence.hosts.items()) if host in hosts],
        hosts=sorted(hosts),
        title="A GPU runs at reduced clocks",
        message=f"The driver reports {reason} throttling in {share:.0%} of the samples.",
        fix=f"Tell your admin, and meanwhile submit with --exclude={','.join(sorted(hosts)[:8])}.",
    )


def too_few_cpus(evidence: Evidence) -> Finding | None:
    starved, workers = loader_starvation(evidence), evidence.facts.loader_workers
    full = [
        each
        for each in evidence.samples
        if len(each.points) >= LEAST_SAMPLES
        and sum(point.cores >= 0.9 * each.cpus > 0 for point in each.points) > len(each.points) / 2
    ]
    if not starved or not workers or not full:
        return None
    return Finding(
        rule="too_few_cpus",
        cause="input",
        ranks=[rank for rank, host in sorted(evidence.hosts.items()) if host in {each.node for each in full}],
        title="The loader's workers have too few CPU cores",
        message=f"The job keeps all {count(full[0].cpus, 'core')} on {full[0].node} busy while it waits for data, "
        "so more workers alone will not help.",
        fix=f"Ask for --cpus-per-task={max(workers + 1, 2 * len(evidence.facts.cpus))}.",
    )
