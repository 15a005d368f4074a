"""The whole tree: a job from its start to its end, or a bare recording."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from .._measure import profile
from .._measure.evidence import Evidence
from .._measure.profile import Sample
from .._probe.step_samples import END, START_UP
from .._records import places
from . import code, garbage_parts, pause_parts, rank_waits, step_parts
from .parts import Part, Pool, Use, group, total

LEAST_SILENT_SECONDS = 5  # The probe writes every second, and the collector needs a moment to miss it.


@dataclass
class Breakdown:
    evidence: Evidence
    root: Part

    def leaves(self, *uses: Use) -> list[Part]:
        return self.root.leaves(*uses)

    def without_optimizer(self, *uses: Use) -> list[Part]:
        """Those leaves, for a fix that changes only the model's passes."""
        return [each for each in self.leaves(*uses) if each.use not in (Use.OPTIMIZER, Use.UNFUSED_OPTIMIZER)]

    def top(self, use: Use) -> Part:
        return next((each for each in self.root.parts if each.use == use), Part(use, 0.0))

    @cached_property
    def steps(self) -> Part:
        return self.top(Use.STEPS)

    @cached_property
    def training(self) -> float:
        return self.steps.seconds + self.top(Use.PAUSES).seconds

    def losses(self) -> list[Part]:
        """What is no useful work, largest first. A phase around the steps counts as one."""
        inner = [each for each in self.leaves(Use.STEPS, Use.PAUSES) if each not in self.root.useful()]
        around = [each for each in self.root.parts if each.use not in (Use.STEPS, Use.PAUSES, Use.PROGRAM)]
        alike: dict[object, Part] = {}  # One cause may lie both in steps and in pauses.
        for each in inner + (around if self.evidence.logs else []):
            same = alike.get(key := (each.use, each.name, each.detail, str(each.where)))
            alike[key] = replace(same, seconds=same.seconds + each.seconds) if same else each
        return sorted(alike.values(), key=lambda each: -each.seconds)

    @property
    def whole(self) -> float:
        """What a cost is a share of. Of a bare recording, only the steady part says anything of the job."""
        return self.root.seconds if self.evidence.logs or not self.training else self.training

    def share(self, *uses: Use) -> float:
        """Of a step."""
        return self.share_of(self.steps.leaves(*uses))

    def holding(self, samples: list[Sample]) -> tuple[list[Part], float]:
        """The leaves of the steps in which these samples fell, and their seconds there. Not a device's own work."""
        wanted, leaves, seconds = set(map(id, samples)), [], 0.0
        for part in self.steps.walk():
            own = profile.total(each for each in part.samples if id(each) in wanted)
            if own and not (part.use == Use.WORK and self.evidence.has_device):
                leaves += part.leaves()
                seconds += part.seconds * own / profile.total(part.samples)
        return leaves, seconds

    def holding_with_overhead(self, samples: list[Sample]) -> tuple[list[Part], float]:
        """Also the system time and the collections that passed at their lines. Those parts have no samples."""
        leaves, seconds = self.holding(samples)
        if not seconds or self.evidence.has_device:
            return leaves, seconds
        overhead = self.steps.leaves(Use.SYSTEM, Use.GARBAGE)
        sampled = self.steps.seconds * profile.total(samples) / profile.total(self.evidence.profile.steps)
        return list(dict.fromkeys(leaves + overhead)), max(seconds, min(sampled, seconds + total(overhead)))

    def share_of(self, parts: Iterable[Part]) -> float:
        return total(parts) / self.steps.seconds if self.steps.seconds else 0.0


def _phase(use: Use, seconds: float, samples: list[Sample]) -> Part:
    """Time that no sample saw, as before the sampler started, is unexplained."""
    sampled, pool = profile.total(samples), Pool(seconds)
    found = code.by_function(Use.CODE, samples, code.Loop(samples), seconds)
    parts = [pool.take(each.resize(each.seconds * min(1.0, seconds / sampled))) for each in found if sampled > 0]
    if not parts:
        return Part(use, seconds)
    phase = group(use, [*parts, Part(Use.UNEXPLAINED, pool.left)])
    phase.where = parts[0].where
    return phase


def _tail_samples(evidence: Evidence) -> list[Sample]:
    """Of the rank that works longest. The others wait for it, or have ended."""
    last = max(evidence.logs, key=lambda log: log.updated - log.last_step_at)
    first = evidence.logs[0]
    is_later = last.updated - last.last_step_at > 1.2 * (first.updated - first.last_step_at) + 1
    samples = evidence.profile_of([last.rank if is_later else first.rank])
    return samples.behind_waits(samples.during(END))


def _with_the_last_call(evidence: Evidence, tail: Part) -> Part:
    """A call that keeps the GIL silences the probe too. If the job is killed in it, no log has that time."""
    nodes = (each.ending for run in evidence.runs for each in run.manifests if each.ending)
    killed = (each for node in nodes for each in node.deaths if each.is_rank and each.job_step == evidence.job_step)
    death = max(killed, key=lambda each: each.gone_at, default=None)
    silent = death.gone_at - max(log.updated for log in evidence.logs) if death else 0.0
    if not death or silent < LEAST_SILENT_SECONDS:
        return tail
    call = Part(Use.CODE, silent, "a call that had not returned", where=places.of(death.stack))
    parts = tail.parts or [Part(Use.UNEXPLAINED, tail.seconds)]
    whole = group(Use.TAIL, sorted([call, *parts], key=lambda each: -each.seconds))
    whole.where = whole.parts[0].where
    return whole


def _of_a_job(evidence: Evidence) -> Part:
    totals, log = evidence.budget, evidence.logs[0]
    assert totals
    began, ended = evidence.span or (log.started, log.updated)
    tail = max(totals.wind_down, *(each.updated - each.last_step_at for each in evidence.logs))
    first = evidence.profile_of([log.rank])
    steps, pauses = step_parts.of(evidence, max(0.0, totals.steps)), pause_parts.of(evidence)
    parts = [
        Part(Use.BEFORE_PYTHON, log.started - began),
        _phase(Use.START_UP, totals.start_up, first.behind_waits(first.during(START_UP))),
        steps,
        pauses,
        Part(Use.PROFILING, totals.profiling),
        last := _with_the_last_call(evidence, _phase(Use.TAIL, tail, _tail_samples(evidence))),
        Part(Use.AFTER_PYTHON, ended - log.last_step_at - last.seconds),
    ]
    root = group(Use.JOB, parts)
    rank_waits.add_waits_for_batches(root, evidence)
    garbage_parts.add(root, evidence, steps.seconds + pauses.seconds)
    return root


def _of_a_recording(evidence: Evidence) -> Part:
    ranks = evidence.usable or evidence.ranks
    before, steady, after = (
        fmean(getattr(each, name) for each in ranks) / 1000 for name in ("before_ms", "steady_ms", "after_ms")
    )
    if not evidence.usable:
        return group(Use.JOB, [Part(Use.START_UP, before), Part(Use.UNEXPLAINED, steady + after)], "recording")
    steps = step_parts.of(evidence, steady or ranks[0].split.total * max(1, ranks[0].step_count) / 1000)
    steps.name = steps.name if ranks[0].step_count else "steady part"
    return group(Use.JOB, [Part(Use.START_UP, before), steps, Part(Use.TAIL, after)], "recording")


def _without_steps(evidence: Evidence) -> Part:
    samples = evidence.profile.whole
    return group(Use.JOB, [_phase(Use.PROGRAM, profile.total(samples), samples)])


def of(evidence: Evidence) -> Breakdown:
    build = _of_a_job if evidence.logs else _of_a_recording if evidence.ranks else _without_steps
    return Breakdown(evidence, build(evidence))
