"""Where a rank's whole time went, from its step log. Times are in seconds."""

from statistics import median

from msgspec import Struct

from .._probe.schema import WARM_UP, Bucket, Recorded
from .._probe.steplog import WARM_UP_STEPS
from .._records.archived import RankLog

ENOUGH_STEADY = 5


class Budget(Struct):
    start_up: float
    steps: float
    pauses: float
    profiling: float
    wind_down: float
    step_time: float | None  # The mean of the steady steps that profiling left alone, without pauses.
    step_count: int

    @property
    def total(self) -> float:
        return self.start_up + self.steps + self.pauses + self.profiling + self.wind_down


def clean_steps(log: RankLog) -> int:
    return sum(bucket.steps for bucket in log.log.buckets)


def steady(log: RankLog) -> list[Bucket]:
    """Without the steps that warm up, if enough are left."""
    buckets = [bucket for bucket in log.log.buckets if bucket.steps > 0]
    later = [bucket for bucket in buckets if bucket.first + bucket.steps > WARM_UP_STEPS + 1]
    return later if len(later) >= ENOUGH_STEADY else buckets


def loader_wait(log: RankLog) -> float:
    """Mean per step. With the device's clock, only what the device waited for."""
    steps: list[Bucket | Recorded] = [*steady(log), *log.log.disturbed]
    number = sum(bucket.steps for bucket in steady(log)) + len(log.log.disturbed)
    return max(0.0, sum(each.loader - each.hidden for each in steps) / number) if number else 0.0


def mean_wait(buckets: list[Bucket]) -> float:
    return sum(each.loader - each.hidden for each in buckets) / (sum(each.steps for each in buckets) or 1)


def loader_share(log: RankLog, step_time: float) -> float:
    """Of a step with that wait. The recorded steps may have waited far longer than those that set `step_time`."""
    usual, wait = mean_wait(steady(log)), loader_wait(log)
    return wait / (step_time + max(0.0, wait - usual))


def _usual_length(step: Recorded, buckets: list[Bucket]) -> float:
    """What a recorded step would have taken, by other steps' time for each backward pass, and its own loader wait."""
    passes = sum(max(bucket.passes, bucket.steps) for bucket in buckets)
    seconds = sum(bucket.wall - bucket.paused - bucket.loader + bucket.hidden for bucket in buckets)
    return seconds / passes * max(1, step.passes) + step.loader - step.hidden


def _warm_up(log: RankLog) -> float:
    return sum(pause.seconds for pause in log.log.pauses if pause.cause == WARM_UP)


def warm_at(log: RankLog) -> float:
    """When the steady steps began."""
    return log.first_step_at + _warm_up(log)


def of(log: RankLog) -> Budget:
    buckets, recorded = steady(log), log.log.disturbed
    seconds = sum(bucket.wall - bucket.paused for bucket in buckets)
    step_time = seconds / sum(bucket.steps for bucket in buckets) if seconds else None
    undisturbed = sum(step.wall for step in recorded)
    if step_time and recorded:
        undisturbed = min(undisturbed, sum(_usual_length(step, buckets) for step in recorded))
    steps = sum(bucket.wall - bucket.paused for bucket in log.log.buckets) + undisturbed
    paused, warm_up = sum(pause.seconds for pause in log.log.pauses), _warm_up(log)
    profiling = log.stalled + sum(step.wall for step in recorded) - undisturbed
    if log.log.by_device:  # The device works off its queue during a stall of ours.
        profiling = min(profiling, max(0.0, log.last_step_at - log.first_step_at - steps - paused))
    return Budget(
        start_up=max(0.0, log.first_step_at - log.started) + warm_up,
        steps=steps,
        pauses=paused - warm_up,
        profiling=profiling,
        wind_down=max(0.0, log.updated - log.last_step_at),
        step_time=step_time,
        step_count=log.steps,
    )


def distortion(log: RankLog, window: str) -> float | None:
    """How many times as long a recorded step took as the unrecorded ones around it, for each backward pass."""
    for name, first, steps in log.windows:
        recorded = [each.wall / max(1, each.passes) for each in log.log.disturbed if first <= each.step < first + steps]
        if name == window and recorded and clean_steps(log) >= 2:
            around = sorted(log.log.buckets, key=lambda bucket: abs(bucket.first - first))[:16]
            usual = median(bucket.pass_time for bucket in around)
            return round(median(recorded) / usual, 3) if usual else None
    return None
