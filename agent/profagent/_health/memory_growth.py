"""Host or device memory grows steadily, and will reach its limit."""

from bisect import bisect_left
from itertools import accumulate, pairwise
from math import inf
from statistics import median
from typing import NamedTuple

from .._measure import budget, loader_cost, memory_use
from .._measure.evidence import Evidence
from .._probe.schema import MemoryPoint
from .._records.archived import RankLog, Samples
from .._records.finding import Finding
from .._text import count, duration, name_ranks, size
from . import leak_lines

WARM_UP_SHARE = 0.2
PARTS = 4
LEAST_POINTS = 8
LEAST_BYTES = 50e6
LEAST_SHARE = 0.05  # Of the memory in use.
EVEN_SHARE = 0.5  # Of the typical part's growth, which the last part must reach.
LEVEL_SHARE = 0.1  # Of the run.
SETTLING_STEPS = 25  # For so long, the heap can go on regaining what was trimmed after a window.
SETTLING_BYTES = 200e6
WITHOUT_STEPS_SECONDS = 600  # A shorter job without steps may just be loading its data.
_FIXES = {
    "host": "Look for a list, dict or cache that gains an entry in each step. Keep loss.item() or tensor.detach(), "
    "since a tensor with gradients holds its whole graph.",
    "results": "If the job collects results, keep copies, made with .clone() or .copy(): a slice keeps all of its "
    "tensor alive. Write them to disk in parts, or into one array that is made beforehand.",
    "device": "Look for a list or a running total that keeps tensors from each step. Keep loss.item() or "
    "tensor.detach().cpu() instead, and evaluate under torch.no_grad().",
    "workers": "Look for a list or cache in the dataset that gains an entry with each item. Workers "
    "also copy a large list as they read it, so keep such data in NumPy arrays or tensors. Without persistent_workers, "
    "workers give their memory back after each epoch.",
}


class Growth(NamedTuple):
    host: str
    rank: int | None  # None for all of a node's processes together.
    per_second: float
    per_step: float | None
    first: int
    last: int


def _has_levelled_off(places: list[float], floors: list[int]) -> bool:
    """It has stood still for longer than ever before, as a fragmented heap does once its holes suffice."""
    least = (floors[-1] - floors[0]) / len(floors) / 2
    rises = [places[at] for at in range(1, len(floors)) if floors[at] - floors[at - 1] > least]
    *earlier, last = (b - a for a, b in pairwise([places[0], *rises, places[-1]]))
    return last > max(LEVEL_SHARE * (places[-1] - places[0]), *earlier, 0)


def steady_rate(points: list[tuple[float, int]]) -> float | None:
    """Growth per unit of the first column, where the level that memory never again falls below rises throughout."""
    points = points[:-1]  # The last may have been taken as the job let go of everything.
    if len(points) < LEAST_POINTS or points[-1][0] <= points[0][0]:
        return None
    places = [place for place, _ in points]
    floors = list(accumulate((held for _, held in reversed(points)), min))[::-1]
    begin = places[0] + WARM_UP_SHARE * (places[-1] - places[0])
    cuts = [bisect_left(places, begin + (places[-1] - begin) * part / PARTS) for part in range(PARTS)]
    cuts = sorted({*cuts, len(points) - 1})
    rates = [(floors[b] - floors[a]) / (places[b] - places[a]) for a, b in pairwise(cuts) if places[b] > places[a]]
    if len(rates) < PARTS - 1 or _has_levelled_off(places, floors):
        return None
    rate = median(rates)
    is_large = rate * (places[-1] - begin) >= max(LEAST_BYTES, LEAST_SHARE * floors[-1])
    return rate if is_large and rates[-1] >= EVEN_SHARE * rate and min(rates) >= EVEN_SHARE * rate / 2 else None


def _may_be_settling(steps: float, per_step: float) -> bool:
    return steps < SETTLING_STEPS and per_step * steps < SETTLING_BYTES


def _of_rank(log: RankLog, kind: str) -> Growth | None:
    points = log.memory.points
    per_step = steady_rate([(each.step - each.skipped * (kind == "host"), getattr(each, kind)) for each in points])
    if per_step is None or points[-1].time <= points[0].time:
        return None
    steps = points[-1].step - points[0].step
    if kind == "host" and _may_be_settling(steps, per_step):
        return None
    pace = steps / (points[-1].time - points[0].time)
    return Growth(log.host, log.rank, per_step * pace, per_step, getattr(points[0], kind), getattr(points[-2], kind))


def _logged_on(host: str, evidence: Evidence) -> list[list[MemoryPoint]]:
    """By rank. Empty unless each has enough points."""
    logged = [log.memory.points for log in evidence.logs if log.host == host]
    return logged if all(len(each) >= LEAST_POINTS for each in logged) else []


def _of_node(samples: Samples, evidence: Evidence) -> Growth | None:
    log = next((each for each in evidence.logs if each.host == samples.node), None)
    began, ended = (budget.warm_at(log), log.last_step_at) if log else (0.0, inf)
    points = [(at, held) for at, held in samples.held if began <= at <= ended]
    per_second = steady_rate(points)
    if per_second is None:
        return None
    seconds, ending = points[-1][0] - points[0][0], evidence.ending
    was_killed = ending is not None and (ending.memory == "host" or ending.signal == 9)
    if not log and seconds < WITHOUT_STEPS_SECONDS and not was_killed:
        return None
    if log and log.log.restarts.epochs and not was_killed:
        return None  # Workers that end give their memory back, and the sum follows how many of them happen to be there.
    per_step = per_second * (ended - began) / log.steps if log and log.steps else None
    if per_step and _may_be_settling(per_second * seconds / per_step, per_step):
        return None
    processes = sum(1 + (each.facts.loader_workers or 0) for each in evidence.logs if each.host == samples.node)
    if log and log.windows and per_second * seconds < SETTLING_BYTES * processes and not was_killed:
        return None  # Only a rank's own log leaves out what our windows add, and its forked workers count that again.
    own = _logged_on(samples.node, evidence)
    if own and not was_killed and points[-2][1] - sum(each[-2].host for each in own) < per_second * seconds / 2:
        return None  # Little lies outside the ranks, and their own logs, which are finer, show no growth.
    return Growth(samples.node, None, per_second, per_step, points[0][1], points[-2][1])


def _seconds_left(evidence: Evidence, kind: str, growths: list[Growth]) -> float | None:
    """Until the first limit is reached. The ranks of a node share its host memory."""
    left = []
    for log in evidence.logs:
        own = [each for each in growths if each.host == log.host and (kind != "device" or each.rank == log.rank)]
        if own and kind == "device" and log.facts.device_bytes:
            left.append((log.facts.device_bytes - own[0].last) / own[0].per_second)
        elif own and kind != "device" and log.memory.room_at:
            since = max(0.0, log.last_step_at - log.memory.room_at)
            left.append(log.memory.host_room / sum(each.per_second for each in own) - since)
    return max(0.0, min(left)) if left else None


def _workers_have_ended(evidence: Evidence) -> bool:
    """With their epoch, so a longer job would have needed no more memory."""
    loader = loader_cost.for_steps(evidence)
    return bool(loader and loader.workers and not loader.persistent and loader.finished)


def _keeps_no_graphs(evidence: Evidence) -> bool:
    """It does not train. If it records gradients, as for attributions, a backward pass frees each graph."""
    facts = evidence.facts
    goes_back = any(bucket.passes for log in evidence.logs for bucket in log.log.buckets)
    return facts.trains is False and (goes_back or not facts.records_gradients)


def _finding(evidence: Evidence, kind: str, growths: list[Growth]) -> Finding:
    worst = max(growths, key=lambda each: each.per_second)
    ranks = [each.rank for each in growths if each.rank is not None]
    hourly = f"{size(worst.per_second * 3600)} an hour"
    rate = f"{size(worst.per_step)} a step" if worst.per_step else hourly
    title = f"{'Device' if kind == 'device' else 'Host'} memory {'grows' if evidence.still_running else 'grew'}"
    title += f" by {rate}"
    holder = name_ranks([worst.rank]) if worst.rank is not None else f"the job's processes on {worst.host}"
    message = f"The memory of {holder} rose steadily from {size(worst.first)} to {size(worst.last)}, by {hourly}."
    if kind == "workers":
        message += " The ranks' own did not, so it is in loader workers or other helpers."
    left = None if kind == "workers" and _workers_have_ended(evidence) else _seconds_left(evidence, kind, growths)
    if left is not None and not (evidence.ending and evidence.ending.how == "out_of_memory"):
        steps = f" ({count(round(left * worst.per_second / worst.per_step), 'step')})" if worst.per_step else ""
        if evidence.still_running:
            title += f", and will reach the limit in about {duration(left)}"
        tense = "reaches the limit in" if evidence.still_running else "would have reached the limit in another"
        message += f" At that rate it {tense} {duration(left)}{steps}."
    suspects = leak_lines.likeliest(evidence.profile_of(ranks or evidence.stack_samples), in_workers=kind == "workers")
    if suspects:
        message += " The line is a guess from the source: it adds to something that outlives a step."
        message += f" So does {' and '.join(map(str, suspects[1:]))}." * (len(suspects) > 1)
    return Finding(
        cause="memory",
        title=title,
        message=message,
        fix=_FIXES["results" if kind == "host" and _keeps_no_graphs(evidence) else kind],
        where=suspects[0] if suspects else None,
        ranks=ranks,
        hosts=sorted({each.host for each in growths}),
    )


def _is_outside_ranks(growth: Growth, evidence: Evidence) -> bool:
    if not (logged := _logged_on(growth.host, evidence)):
        return False
    return sum(points[-2].host - points[0].host for points in logged) < (growth.last - growth.first) / 2


def check(evidence: Evidence, whole: float) -> list[Finding]:
    found = {kind: list(filter(None, (_of_rank(log, kind) for log in evidence.logs))) for kind in ("host", "device")}
    if (use := memory_use.of(evidence)) and use.ran_out:  # The ending says what filled it.
        del found["device"]
    if not found["host"]:
        nodes = list(filter(None, (_of_node(samples, evidence) for samples in evidence.samples)))
        found["workers" if all(_is_outside_ranks(each, evidence) for each in nodes) else "host"] = nodes
    return [_finding(evidence, kind, growths) for kind, growths in found.items() if growths]


def is_bounded(growth: Finding, evidence: Evidence) -> bool:
    """By the job's inputs, or by an epoch."""
    return growth.fix == _FIXES["results"] or (growth.fix == _FIXES["workers"] and _workers_have_ended(evidence))


def is_on_the_host(growth: Finding) -> bool:
    return growth.fix != _FIXES["device"]
