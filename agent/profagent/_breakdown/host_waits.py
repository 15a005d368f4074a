"""What the host does while the device, or on CPUs the model, has to wait. Times are shares of a step."""

from collections.abc import Collection

from .._measure import budget, busy, hardware, profile, totals
from .._measure.profile import Sample
from .._probe import frames, sampler
from . import code, inside_the_model, sleeps
from .code import MODEL_ACTIVITIES
from .parts import Part, Pool, Use, in_proportion, total
from .rank_waits import is_wait_for_ranks
from .usual import UsualRank

LEAST_KERNELS = 10  # Fewer say nothing of the cost of launching.
LEAST_READ_SHARE = 0.1
MOST_BACKWARD_TIMES = 8  # As long as its forward pass. Twice is usual.
SAMPLING_ERROR_SECONDS = 0.3
_LAUNCHING = (*MODEL_ACTIVITIES, frames.COMMUNICATION)
_GENERAL = (Use.HOST_CODE, Use.LAUNCHES)


def loader(usual: UsualRank) -> Part:
    """The wait that three quarters of the ranks have. A longer one on a few makes those late."""
    evidence = usual.evidence
    samples = [each for each in usual.profile.steps if each.activity == frames.LOADER]
    part = Part(Use.LOADER, 0.0, samples=usual.profile.behind_waits(samples))
    in_window = sorted(each.split.share("loader") for each in evidence.usable)[len(evidence.usable) // 4 :][:1]
    if not usual.step_time:
        part.seconds = sum(in_window)
        return part
    part.seconds = sorted(budget.loader_share(log, usual.step_time) for log in evidence.logs)[len(evidence.logs) // 4]
    if usual.has_device and not usual.logs[0].log.by_device:  # The device may have had work meanwhile.
        part.seconds, part.is_sure = min([part.seconds, *in_window]), bool(in_window)
    return part


def waits_for_device(sample: Sample) -> bool:
    """CUDA's waits spin, so a read looks like native work outside the model."""
    return bool(sample.device_busy) and sample.may_be_an_operator


def _is_host_code(sample: Sample, loop: code.Loop) -> bool:
    """At a line of the user's, native code may be an operator of the loss, which is the job's real work."""
    if sample.activity in _LAUNCHING or not sample.stack:
        return False
    return not (sample.may_be_an_operator and loop.may_be_the_loss(sample))


def _long_gaps(usual: UsualRank) -> float:
    return total(each for each in usual.pieces("host") if each.use == Use.HOST_CODE) * usual.stretch


def _on_the_cpu(usual: UsualRank, in_backward: bool) -> float:
    return usual.typical(lambda each: each.signs.on_the_cpu_ms[in_backward] / each.split.total) * usual.stretch


def _backward_on_the_cpu(usual: UsualRank, idle: list[Sample], whole: float) -> list[Part]:
    """Samples cannot tell it from launching. Where the window shows it as most of that time, all of it is taken so."""
    own = [each for each in idle if each.activity == frames.BACKWARD]
    if not 0 < (share := profile.total(own) / whole) < 2 * _on_the_cpu(usual, in_backward=True):
        return []
    return [Part(Use.HOST_CODE, share, "the backward pass", samples=own, detail=frames.BACKWARD)]


def _in_the_model(usual: UsualRank, samples: list[Sample], whole: float, outside: list[Sample]) -> list[Part]:
    long_gaps = _long_gaps(usual) * whole - profile.total(outside)
    on_the_cpu = _on_the_cpu(usual, in_backward=False) * whole
    on_the_cpu -= profile.total(each for each in outside if each.may_be_an_operator)
    return inside_the_model.host_code(samples, whole, long_gaps, on_the_cpu)


def _host_code(usual: UsualRank, samples: list[Sample], loop: code.Loop, whole: float) -> list[Sample]:
    """What may be the loss is other code, such as NumPy's, where it takes that to fill the long gaps in the window."""
    known = [each for each in samples if _is_host_code(each, loop)]
    outside = [each for each in samples if each.stack and each.activity not in _LAUNCHING]
    backward = profile.total(each for each in usual.samples if each.activity == frames.BACKWARD)
    if usual.has_device and profile.total(outside) - profile.total(known) > 2 * backward > 0:
        return outside  # A loss launches no more than its backward pass does.
    return outside if _long_gaps(usual) * whole > (profile.total(known) + profile.total(outside)) / 2 else known


def _by_function(
    usual: UsualRank, samples: list[Sample], loop: code.Loop, whole: float, waits: Collection[int] = ()
) -> list[Part]:
    parts = code.by_function(Use.HOST_CODE, usual.profile.behind_waits(samples), loop, whole)
    for part in parts:
        if profile.total(each for each in part.samples if id(each) in waits) > part.seconds / 2:
            part.detail = frames.WAITING
        part.seconds /= whole
        if part.detail == frames.COMPILE:
            part.use = Use.COMPILING
        elif part.detail == frames.WAITING and usual.evidence.facts.trains is False:
            part.use = Use.NO_REQUESTS
    return parts


def _window_pieces(usual: UsualRank) -> list[Part]:
    pieces = usual.pieces("host")
    first = usual.summaries[0]
    for each in pieces:
        each.is_sure = bool(usual.step_time) or not first.inflated or each.use not in (*_GENERAL, Use.OPTIMIZER_WAIT)
        if each.use == Use.HOST_CODE and first.while_idle and first.while_idle[0].name != totals.PYTHON:
            each.name = first.while_idle[0].name[:80]
        elif each.use == Use.LAUNCHES and first.device and first.counts.get("kernel", 0) < LEAST_KERNELS:
            each.use, each.name = Use.UNEXPLAINED, Use.UNEXPLAINED.value
    return pieces


def _has_an_unseen_forward_pass(usual: UsualRank) -> bool:
    """The calls of modules cannot explain so long a backward pass. A model's other methods may compute too."""
    computing = [each for each in usual.samples if not is_wait_for_ranks(each, usual.evidence)]
    forward, backward = (
        profile.total(each for each in computing if each.activity == own) for own in (frames.MODEL, frames.BACKWARD)
    )
    return backward > MOST_BACKWARD_TIMES * forward


def _without_operators(usual: UsualRank, host: list[Sample], loop: code.Loop) -> list[Sample]:
    """A library may compute with torch outside any module. The window then has operators that no call explains."""
    if not usual.summaries or not usual.summaries[0].step_count:
        return host
    whole = profile.total(usual.samples)
    native = [each for each in host if not each.activity and each.state == sampler.NATIVE]
    if not _has_an_unseen_forward_pass(usual):
        native = list(filter(loop.may_be_the_loss, native))
    unplaced = busy.in_long_calls(usual.evidence, busy.SHORT_CALL_MS) * whole - (whole - profile.total(host))
    computing = set(map(id, native)) if unplaced > profile.total(native) / 2 else set()
    return [each for each in host if id(each) not in computing]


def on_cpus(usual: UsualRank) -> list[Part]:
    if not usual.samples:
        pieces = [each for each in _window_pieces(usual) if each.use != Use.LAUNCHES] if usual.summaries else []
        return in_proportion(usual.wait_in_run(total(pieces)), pieces)
    loop, evidence = code.Loop(usual.samples), usual.evidence
    samples = [each for each in usual.samples if each.activity != frames.LOADER]
    whole = profile.total(usual.samples)
    samples = [each for each in _host_code(usual, samples, loop, whole) if not is_wait_for_ranks(each, evidence)]
    asleep = sleeps.outside_the_model(usual)
    sleeping = set(map(id, asleep))
    awake = [each for each in _without_operators(usual, samples, loop) if id(each) not in sleeping]
    parts = _by_function(usual, awake + asleep, loop, whole, sleeping if sleeps.are_for_no_thread(usual) else ())
    return parts + _in_the_model(usual, usual.samples, whole, awake + asleep)


def _sampled_idle(usual: UsualRank) -> list[Part]:
    """By what the host did in the samples that found the device idle."""
    whole, loop = profile.total(usual.timed_samples), code.Loop(usual.samples)
    idle = [each for each in usual.timed_samples if not each.device_busy and each.activity != frames.LOADER]
    host = _host_code(usual, idle, loop, whole)
    inside = _in_the_model(usual, idle, whole, host) + _backward_on_the_cpu(usual, idle, whole)
    parts = _by_function(usual, host, loop, whole) + inside
    taken = {id(each) for each in host} | {id(each) for part in inside for each in part.samples}
    launching = [each for each in idle if id(each) not in taken]
    # Nobody edits backward(). Without a model, the forward pass is plain code.
    in_model, plain = (
        profile.hottest(each for each in launching if each.activity == own) for own in (frames.MODEL, "")
    )
    return [*parts, Part(Use.LAUNCHES, profile.total(launching) / whole, where=in_model or plain, samples=launching)]


def busy_share(usual: UsualRank) -> float | None:
    """Profiling does not lengthen the device's own work."""
    if usual.summaries:
        return (1 - usual.share("host", "loader")) * usual.stretch
    log = usual.logs[0]
    return hardware.mean_gpu_use(usual.evidence.samples, log.first_step_at, log.last_step_at)


def _sampled_reads(usual: UsualRank) -> list[Part]:
    """The host could have done as much of its work beside the device's as it spent waiting for that."""
    waits = [each for each in usual.timed_samples if waits_for_device(each)]
    share = profile.total(waits) / (profile.total(usual.timed_samples) or 1)
    return [Part(Use.READS, share)] if share >= LEAST_READ_SHARE else []


def _as_sampled(usual: UsualRank, part: Part) -> Part:
    """A trace takes all that a closure does after the backward pass, such as Lightning's hooks, for the optimizer."""
    if part.use == Use.OPTIMIZER_WAIT and usual.timed_samples:
        own = profile.total(each for each in usual.samples if each.activity == frames.OPTIMIZER)
        part.seconds = min(part.seconds, (own + SAMPLING_ERROR_SECONDS) / profile.total(usual.samples))
    return part


def _without_staging(usual: UsualRank, host: list[Part], in_window: float) -> None:
    """While the driver copies pageable memory piece by piece, it mostly says that the device has no work."""
    copies = total(each for each in usual.pieces("copies") if each.detail == "pageable") * usual.stretch
    pool = Pool(min(copies, total(host) - in_window))
    for part in sorted(host, key=lambda each: -each.seconds):
        native = profile.total(each for each in part.samples if each.state == sampler.NATIVE)
        part.seconds -= pool.take(Part(Use.COPIES, part.seconds * native / (profile.total(part.samples) or 1))).seconds


def beside_a_device(usual: UsualRank, loader_share: float) -> list[Part]:
    working, pieces = busy_share(usual), _window_pieces(usual) if usual.summaries else []
    in_window = usual.wait_in_run(usual.share("host", "loader"))
    in_window *= usual.share("host") / (usual.share("host", "loader") or 1)
    named = [each for each in pieces if each.use not in (*_GENERAL, Use.UNEXPLAINED)]
    general = [each for each in pieces if each not in named]
    if usual.timed_samples:
        general = _sampled_idle(usual)
        _without_staging(usual, general[:-1], in_window)
        idle, outside_model = total(general), total(general[:-1])
        # A sample holds up the host, so between quick launches it finds the device idle too often.
        idle = idle if working is None else min(idle, max(outside_model, in_window, 1 - working - loader_share))
        general[-1].seconds = idle - outside_model
    elif usual.summaries:
        idle = in_window
        for each in general:
            each.samples = _samples_of(usual, each.use)
            each.where = each.where or profile.hottest(each.samples)
    else:
        return _without_the_clock(usual, None if working is None else 1 - working - loader_share)
    pool, samples = Pool(idle), [each for part in general for each in part.samples]
    in_run = min(idle, usual.share("host") * usual.stretch) * total(named) / (total(pieces) or 1)
    named = in_proportion(in_run, named) if pieces else _sampled_reads(usual)
    named = [pool.take(_as_sampled(usual, each)) for each in named]
    for each in named:
        each.samples = samples if each.use == Use.READS else []
    return named + pool.rest(general)


def _samples_of(usual: UsualRank, use: Use) -> list[Sample]:
    loop, samples = code.Loop(usual.samples), [each for each in usual.samples if each.activity != frames.LOADER]
    own = [each for each in samples if _is_host_code(each, loop) == (use == Use.HOST_CODE)]
    return usual.profile.behind_waits(own)


def _without_the_clock(usual: UsualRank, idle: float | None) -> list[Part]:
    """Only the driver's coarse figure, if that, says how much of the host's time the device waited for."""
    parts = on_cpus(usual)
    if idle is not None:
        pool = Pool(idle)
        parts = [*map(pool.take, parts), Part(Use.LAUNCHES, pool.left, samples=_samples_of(usual, Use.LAUNCHES))]
    for each in parts:
        each.is_sure = False
    return parts
