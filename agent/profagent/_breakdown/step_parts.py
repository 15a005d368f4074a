"""Divides a job's steps. What is known best takes its share first, and the device's work is what is left."""

from dataclasses import replace

from .._measure import budget, loader_cost, profile
from .._measure.evidence import Evidence
from .._probe import frames
from .._records import places
from .._records.places import Place
from . import host_waits, late_ranks, rank_waits, work_parts
from .parts import Part, Pool, Use, group, in_proportion, total
from .usual import UsualRank

LEAST_CPU_STEPS, LEAST_CPU_SECONDS = 5, 1.0  # Either is enough.
LEAST_QUEUED_SECONDS = 0.25  # One short program takes so much, such as our own that reads a trace.


def _worker_starts(usual: UsualRank) -> float:
    """As a share of the steps."""
    totals = usual.evidence.budget
    if not totals or not totals.steps:
        return 0.0
    log = max(usual.logs, key=lambda each: each.log.restarts.seconds)
    waited, workers = budget.loader_wait(log) * log.steps, log.facts.loader_workers or 1
    first_wait = loader.first_wait if (loader := loader_cost.slowest(usual.evidence, log.rank)) else 0.0
    return loader_cost.lost_to_starts(log.log.restarts, waited, log.steps, workers, first_wait) / totals.steps


def _input(usual: UsualRank, pool: Pool, slowest: Part | None) -> list[Part]:
    """`slowest` is the wait for ranks whose loaders are only a little slower than the others'."""
    loader = host_waits.loader(usual)
    if slowest:
        loader.seconds, loader.samples = loader.seconds + slowest.seconds, slowest.samples
        usual = UsualRank(usual.evidence)
    loader = pool.take(loader)
    starts = Part(Use.WORKER_STARTS, min(loader.seconds, _worker_starts(usual)), is_sure=loader.is_sure)
    loader.seconds -= starts.seconds
    return [loader, starts]


def _machine(usual: UsualRank, share: float) -> tuple[float, float]:
    """Of so much of a step, the shares in which the training thread had no core, and in which the kernel worked for it.

    A thread may also sleep inside the model, so neither is more than was measured of the whole step.
    """
    use = usual.logs[0].log.cpu if usual.logs else None
    if not use or (use.steps < LEAST_CPU_STEPS and use.wall < LEAST_CPU_SECONDS) or use.running <= 0:
        return 0.0, 0.0
    queued = use.queued if use.queued >= LEAST_QUEUED_SECONDS else 0.0
    awake = max(use.running + queued, share * use.wall)
    return queued / awake, min(max(0.0, use.system), use.running) / awake


def _awake(host: list[Part]) -> list[Part]:
    return [each for each in host if each.detail != frames.WAITING]


def _without_cores(host: list[Part], queued: float) -> list[Part]:
    """A thread that sleeps needs no core."""
    awake = _awake(host)
    lost = Part(Use.NO_CORE, total(awake) * queued)
    for each in awake:
        each.resize(each.seconds * (1 - queued))
    return [*host, lost]


def _on_cpus(usual: UsualRank, pool: Pool) -> tuple[list[Part], list[Part]]:
    host = [pool.take(each) for each in host_waits.on_cpus(usual)]
    queued, system = _machine(usual, total(_awake(host)) + pool.left)
    *host, no_core = _without_cores(host, queued)
    no_core.seconds += pool.left * queued
    if not usual.summaries and not usual.samples:
        return [no_core], [Part(Use.UNEXPLAINED, pool.left * (1 - queued))]
    host += [no_core, Part(Use.SYSTEM, pool.left * system)]
    return host, [work_parts.on_cpus(usual, pool.left * (1 - queued - system), pool.left)]


def _on_a_device(usual: UsualRank, pool: Pool, loader: float) -> tuple[list[Part], list[Part]]:
    host = [] if usual.evidence.has_blanks else host_waits.beside_a_device(usual, loader)
    host = [pool.take(each) for each in host]
    host = _without_cores(host, _machine(usual, total(_awake(host)))[0])
    if not usual.summaries:
        is_known = usual.timed_samples or host_waits.busy_share(usual) is not None
        return host, [Part(Use.WORK if is_known else Use.UNEXPLAINED, pool.left)]
    for_peers = usual.typical(lambda each: each.peer_wait_ms / each.split.total)
    work, gaps = work_parts.on_a_device(usual), Part(Use.GAPS, usual.share("idle") - for_peers)
    parts = [work, work_parts.copies(usual), Part(Use.OTHER_DEVICE, for_peers), gaps]
    if usual.evidence.has_blanks:
        parts[-1] = Part(Use.UNEXPLAINED, gaps.seconds + usual.share("host", "communication"))
    if usual.timed_samples or usual.stretch >= 1:
        return host, pool.rest(parts)
    # The run's steps were longer than the window's, and nothing says why.
    seen = in_proportion(min(pool.left, total(parts) * usual.stretch), parts)
    return host, [*map(pool.take, seen), Part(Use.UNEXPLAINED, pool.left)]


def _call_of_the_model(stack: frames.Stack) -> Place | None:
    outside = len(stack) - len(frames.outside_libraries_work(stack))
    return next((places.at(stack, at) for at in frames.users_frames(stack) if at >= outside), None)


def of(evidence: Evidence, seconds: float) -> Part:
    late, pool = late_ranks.of(evidence), Pool(1.0)
    usual = UsualRank(evidence, late.ranks if late else ())
    slowest = late if late and late_ranks.all_loaders_are_slow(evidence, late) else None
    waits, for_slowest = _input(usual, pool, slowest), slowest.seconds if slowest else 0.0
    ranks = [pool.take(late)] if late and not slowest else []
    ranks += [] if evidence.has_blanks else map(pool.take, rank_waits.of(usual, total(ranks) + for_slowest))
    own_waits = max(0.0, total(waits) - for_slowest)
    host, rest = _on_a_device(usual, pool, own_waits) if usual.has_device else _on_cpus(usual, pool)
    outside = group(Use.HOST, waits + host, "" if usual.has_device else "outside the model")
    steps = group(Use.STEPS, [*rest, group(Use.RANKS, ranks), outside])

    taken = {id(sample) for part in steps.walk() for sample in part.samples}
    others = [each for each in usual.profile.steps if id(each) not in taken and each.activity != frames.LOADER]
    rest[0].samples = [each for each in others if each.device_busy is not False and not each.waits_for_helpers]
    for part in (each for each in rest if each.use == Use.COPIES):  # The host waits for both at the same lines.
        part.samples = rest[0].samples
    in_model = [each for each in rest[0].samples if each.activity == frames.MODEL]
    if usual.has_device:  # The host's line inside the model says nothing of what the device runs just then.
        in_model = [replace(each, place=_call_of_the_model(each.stack) or each.place) for each in in_model]
    elif profile.total(direct := [each for each in rest[0].samples if not each.activity]) > profile.total(in_model):
        in_model = direct
    # A host that runs far ahead of its device is seldom seen in the model, and mostly at some line that waits.
    called_at = places.of(usual.logs[0].log.model_called_at) if usual.has_device and usual.logs else None
    rest[0].where = profile.hottest(in_model) or called_at or profile.hottest(rest[0].samples)
    return steps.resize(seconds) if steps.seconds else Part(Use.STEPS, seconds)
