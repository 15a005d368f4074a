"""Rules on input and on how ranks wait for each other. They compare durations, never hosts' clocks."""

from collections import defaultdict
from statistics import fmean, median

from .._archive.records import Facts
from .._text import count, duration, size
from . import budget
from .evidence import Evidence
from .finding import (
    ENOUGH_STEPS,
    Finding,
    all_ranks,
    confidence,
    cost_share,
    device_word,
    ms,
    of_step,
    typical,
    who,
)
from .summary import Split, Summary

LATE_SHARE = 0.2
LOADER_SHARE = 0.1
LEAST_LOADER_MS = 2.0  # Taking a batch from a worker costs about as much, so workers would not help.
COMMUNICATION_SHARE = 0.2
_CAUSES = {"loader": "input", "compute": "compute", "host": "host", "copies": "copies"}
_SLOWED_BY = {"input": "its data loader", "compute": "compute", "host": "host code", "copies": "device copies"}
_FIXES = {
    "compute": "Give each rank the same work (batch size, sequence length, layers). If it is the same already, its "
    "hardware is slow or shared: resubmit with --exclude={hosts} and tell your admin.",
    "host": "Look for work that only this rank does in each step, such as logging, and for too few or shared CPU "
    "cores. Adding `stack` to the request shows the Python lines.",
    "copies": "Check that this rank's process is bound to the CPU socket nearest its device, and uses pinned memory.",
}


def loader_fix(facts: Facts) -> str:
    cores, workers = len(facts.cpus), facts.loader_workers
    if workers is None:
        return "Raise num_workers in the DataLoader, set pin_memory=True, and keep the data on fast local storage."
    if cores and workers >= cores - 1 and (workers or cores == 1):
        return (
            f"The DataLoader has {count(workers, 'worker')} and the rank {count(cores, 'core')}: ask for "
            f"--cpus-per-task={max(5, 2 * workers + 1)} with num_workers={max(4, 2 * workers)}, "
            "or make each sample cheaper to load."
        )
    wanted = max(4, 2 * workers)
    wanted = min(wanted, max(cores - 1, 2)) if cores else wanted
    options = [f"num_workers={wanted}"] + ["persistent_workers=True"] * (not facts.persistent_workers)
    options += ["pin_memory=True"] * bool(facts.accelerator and not facts.pin_memory)
    return (
        f"Set {', '.join(options)} in the DataLoader (it has num_workers={workers}), or copy the data to $JOBSCRATCH."
    )


def _common_steps(summaries: list[Summary]) -> list[list[Split]]:
    """For each step that all ranks recorded, their splits."""
    by_number: dict[int, list[Split]] = defaultdict(list)
    for summary in summaries:
        for step in summary.steps:
            by_number[step.number].append(step.split)
    return [splits for splits in by_number.values() if len(splits) == len(summaries)]


def late_ranks(summaries: list[Summary]) -> tuple[list[int], str, float, float, float] | None:
    """All ranks take equally long. The late one is the one that waits least in the collectives, step after step.

    Gives the late ranks, their cause, the step's length, and how long they and the others wait.
    """
    steps = _common_steps(summaries)
    if len(summaries) < 2 or len(steps) < ENOUGH_STEPS:
        return None
    step_ms = median(split.total for splits in steps for split in splits)
    usual_waits = [sorted(split.communication for split in splits)[len(splits) * 3 // 4] for splits in steps]
    late = []
    for at in range(len(summaries)):
        lateness = [usual - splits[at].communication for usual, splits in zip(usual_waits, steps, strict=True)]
        if sum(by > LATE_SHARE * step_ms for by in lateness) >= max(ENOUGH_STEPS, 0.8 * len(steps)):
            late.append(at)
    others = sorted(set(range(len(summaries))) - set(late))
    if not late or not others:
        return None

    def middle(group: list[int], part: str) -> float:
        return float(median(median(getattr(splits[at], part) for splits in steps) for at in group))

    # Beside a rank that is very late, one that is a little slow holds nobody up.
    least = min(middle([at], "communication") for at in late)
    usual = middle(others, "communication")
    late = [at for at in late if middle([at], "communication") - least <= 0.4 * (usual - least)]
    part = max(_CAUSES, key=lambda part: middle(late, part) - middle(others, part))
    return [summaries[at].rank for at in late], _CAUSES[part], step_ms, least, usual


def straggler(evidence: Evidence) -> Finding | None:
    found = late_ranks(evidence.measured)
    if found is None:
        return None if evidence.measured else _straggler_in_step_logs(evidence)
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
    ranks = [rank for rank, wait in waits.items() if wait - usual > LATE_SHARE * step_time]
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
    return Finding(rule="straggler", cause=cause, ranks=ranks, step_share=share, title=title, message=message, fix=fix)


def loader_starvation(evidence: Evidence) -> Finding | None:
    """The rank that waits least shows what all have in common; the rest is the straggler rule's."""
    finding = Finding(
        rule="loader_starvation",
        cause="input",
        ranks=all_ranks(evidence),
        title="The job waits for its data loader",
        message="",
        fix=loader_fix(evidence.facts),
    )
    totals = evidence.budget
    if evidence.logs and totals and totals.step_time and totals.step_count >= 5 and not evidence.on_device:
        # Without a device, the wait of every step of the run is known, and profiling has not stretched it.
        wait = sorted(map(budget.loader_wait, evidence.logs))[len(evidence.logs) // 4]
        finding.step_share = min(1.0, wait / totals.step_time) if wait * 1000 >= LEAST_LOADER_MS else 0
        finding.message = (
            f"Over {count(totals.step_count, 'step')}, each waited {duration(wait)} of its "
            f"{duration(totals.step_time)} for the next batch."
        )
        if evidence.facts.accelerator or evidence.lacks_device_data:
            finding.confidence = "low"
            finding.message += " The device may have been working meanwhile; no trace shows it."
    elif typical(evidence.measured, lambda each: each.split.loader) >= LEAST_LOADER_MS:
        finding.step_share = sorted(each.split.share("loader") for each in evidence.measured)[
            len(evidence.measured) // 4
        ]
        waiter = f"The {device_word(evidence)} sits idle" if evidence.on_device else "Nothing is computed"
        finding.message = f"{waiter} for {of_step(evidence, finding.step_share)} while the DataLoader makes a batch."
        finding.confidence = confidence(evidence)
    return finding if (finding.step_share or 0) >= LOADER_SHARE else None


def exposed_communication(evidence: Evidence) -> Finding | None:
    """Only the least wait of each step is transfer; the rest is ranks waiting for each other."""
    ranks = evidence.measured
    steps = _common_steps(ranks) or [[each.split for each in ranks]]
    if not ranks or not any(each.split.compute for each in ranks) or gpu_without_nccl(evidence):
        return None
    share = fmean(min(split.share("communication") for split in splits) for splits in steps)
    if share < COMMUNICATION_SHARE or not ranks[0].collectives:
        return None
    top = ranks[0].collectives[0]
    message = f"Collectives that no compute hides take {of_step(evidence, share)}. Most is {top.name}"
    if top.bytes and top.gb_per_s:
        message += f": {size(top.bytes)} in {count(top.calls, 'call')}, at {top.gb_per_s:.2g} GB/s"
    finding = Finding(
        rule="exposed_communication",
        cause="communication",
        ranks=all_ranks(evidence),
        step_share=share,
        confidence=confidence(evidence),
        title="Communication is not hidden behind compute",
        message=message + ".",
        fix="Communicate less often: raise the batch per rank, or accumulate gradients under no_sync(); or send "
        "less, with DDP's bf16_compress_hook.",
    )
    if evidence.on_device and top.gb_per_s and top.gb_per_s < 5:
        finding.fix = "That is slow for a GPU fabric: check the transport with NCCL_DEBUG=INFO. " + finding.fix
    if len(ranks) < ranks[0].world:
        finding.confidence = "low"
        finding.message += f" With {len(ranks)} of {ranks[0].world} ranks traced, some of it may be a wait for another."
    return finding


def gpu_without_nccl(evidence: Evidence) -> Finding | None:
    share = cost_share(evidence, "host_collectives")
    if (
        not evidence.on_device
        or share < 0.05
        or typical(evidence.measured, lambda each: each.counts.get("collective", 0))
    ):
        return None
    return Finding(
        rule="gpu_without_nccl",
        cause="communication",
        ranks=all_ranks(evidence),
        step_share=share,
        confidence=confidence(evidence),
        title="GPU ranks communicate through the host, not through NCCL",
        message=f"Collectives run on the CPU, and the GPU waits for them for {of_step(evidence, share)}.",
        fix='Call torch.distributed.init_process_group("nccl").',
    )
