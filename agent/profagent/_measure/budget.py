"""Where a rank's whole time went, from its step log. Times are in seconds."""

from statistics import median

from msgspec import Struct

from .._archive.records import RankLog
from .._probe.schema import Bucket
from .._probe.steplog import WARM_UP_STEPS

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
    """Mean per step."""
    buckets = steady(log)
    steps = sum(bucket.steps for bucket in buckets) + len(log.log.disturbed)
    waited = sum(bucket.loader for bucket in buckets) + sum(loader for _, _, loader in log.log.disturbed)
    return waited / steps if steps else 0.0


def of(log: RankLog) -> Budget:
    clean = sum(bucket.wall - bucket.paused for bucket in log.log.buckets)
    buckets = steady(log)
    seconds = sum(bucket.wall - bucket.paused for bucket in buckets)
    step_time = seconds / sum(bucket.steps for bucket in buckets) if seconds else None
    disturbed = sum(wall for _, wall, _ in log.log.disturbed)
    undisturbed = min(disturbed, len(log.log.disturbed) * step_time) if step_time else disturbed
    warm_up = sum(pause.seconds for pause in log.log.pauses if pause.cause == "warm-up")
    return Budget(
        start_up=max(0.0, log.first_step_at - log.started) + warm_up,
        steps=clean + undisturbed,
        pauses=sum(pause.seconds for pause in log.log.pauses) - warm_up,
        profiling=log.stalled + disturbed - undisturbed,
        wind_down=max(0.0, log.updated - log.last_step_at),
        step_time=step_time,
        step_count=log.steps,
    )


def distortion(log: RankLog, window: str) -> float | None:
    """How many times as long a recorded step took as the unrecorded ones around it."""
    for name, first, steps in log.windows:
        recorded = [wall for step, wall, _ in log.log.disturbed if first <= step < first + steps]
        if name == window and recorded and clean_steps(log) >= 2:
            around = sorted(log.log.buckets, key=lambda bucket: abs(bucket.first - first))[:16]
            usual = median(bucket.step_time for bucket in around)
            return round(median(recorded) / usual, 3) if usual else None
    return None
