"""How long a batch would take with another number of workers, from what one costs to make and to hand over."""

from dataclasses import dataclass, replace
from math import ceil, inf, log2

from .._probe.schema import Loader, WorkerRestarts
from .._records import places
from .._records.archived import RankLog
from .._records.places import Place
from .evidence import Evidence

USUAL_TAKING = 0.0005  # Of a tensor from a worker, where the loader has none to measure it by.
MOST_WORKERS = 32
MOST_ASLEEP = 8  # Workers that mostly wait need no core each, but they need memory.
LEAST_EPOCHS = 2
ENDLESS = 1e6  # Batches in an epoch whose length is not known.
AS_GOOD = 1.05  # Of numbers of workers that are as good as this, the smallest is chosen.


@dataclass
class LoaderCost:
    """Seconds for each batch."""

    loader: Loader
    rest: float  # All that the job does between two waits.
    wait: float
    cores: float  # The rank's share of them.
    free_cores: float  # Those that its own threads leave.

    @property
    def making(self) -> float:
        return (self.loader.computing or 0.0) + self.loader.sleeping

    @property
    def taking(self) -> float:
        return self.loader.taking if self.loader.workers else USUAL_TAKING * max(1, self.loader.tensors)

    def with_workers(self, workers: int) -> float:
        if not workers:
            return self.rest + self.making
        taking = self.taking
        computing = (self.loader.computing or 0.0) + taking  # Sending a batch costs about as much as taking it.
        own_work = (self.rest + taking) * (self.cores - self.free_cores)
        in_a_worker = computing + self.loader.sleeping
        # An operator waits for its slowest thread, so a worker that takes the core of one holds all of them up.
        displaces = self.cores - self.free_cores > 1 and workers > self.free_cores
        held_up = computing / min(workers, self.cores) if displaces else 0.0
        batches = max(1.0, self.loader.batches / self.loader.epochs) if self.loader.epochs else ENDLESS
        # No worker begins an epoch before it is asked to. Then either the job or the workers set the pace.
        later = max((batches - 1) * (self.rest + taking + held_up), (ceil(batches / workers) - 1) * in_a_worker)
        return max((in_a_worker + later + self.rest + taking) / batches, (own_work + computing) / self.cores)

    def best_workers(self) -> int:
        times = [self.with_workers(each) for each in range(min(MOST_WORKERS, max(MOST_ASLEEP, int(self.cores))) + 1)]
        best = next(workers for workers, time in enumerate(times) if time <= AS_GOOD * min(times))
        # One to spare, since batches differ, where it would not take a core from the job.
        return best + (0 < best <= self.free_cores - 1)

    def saving(self, workers: int) -> float:
        """As a share of the wait."""
        return min(1.0, (self.rest + self.wait - self.with_workers(workers)) / self.wait)

    def lighter(self, share: float) -> "LoaderCost":
        """With that share of a batch's computing gone."""
        return replace(self, loader=replace(self.loader, computing=(self.loader.computing or 0.0) * (1 - share)))

    def saving_from_less(self, share: float) -> float:
        """With today's workers."""
        left = self.lighter(share).with_workers(self.loader.workers) / self.with_workers(self.loader.workers)
        return min(1.0, (1 - left) * (self.rest + self.wait) / self.wait)


def _for_steps(log: RankLog) -> Loader | None:
    """The loader that gave about a batch for each step, or for each call of the model."""
    wanted = [max(1, log.steps * calls) for calls in (1, log.facts.micro_batches or 1)]

    def distance(loader: Loader) -> float:
        return min(abs(log2(max(1, loader.batches) / each)) for each in wanted)

    return min(log.log.loaders, key=distance, default=None)


def _in_steps(log: RankLog) -> list[Loader]:
    """One that took far longer than all of the steps waited was read before or after them."""
    main, waits = _for_steps(log), sum(each.loader for each in log.log.buckets)
    return [each for each in log.log.loaders if each is main or (each.waited <= 2 * waits and not each.paused)]


def _log(evidence: Evidence, rank: int | None) -> RankLog | None:
    return next((each for each in evidence.logs if rank in (None, each.rank)), None)


def slowest(evidence: Evidence, rank: int | None = None) -> Loader | None:
    """The loader that a rank's steps waited for longest."""
    log = _log(evidence, rank)
    return max(_in_steps(log) if log else (), key=lambda each: each.waited, default=None)


def in_pauses(evidence: Evidence, rank: int | None = None) -> Loader | None:
    """Likewise, its pauses."""
    log = _log(evidence, rank)
    paused = [each for each in log.log.loaders if each.paused] if log else []
    return max(paused, key=lambda each: each.paused, default=None)


def lost_to_starts(restarts: WorkerRestarts, waited: float, batches: float, workers: int, first_wait: float) -> float:
    """The seconds that epochs wait for new workers, beyond an ordinary wait for a first batch."""
    epochs, seconds = restarts
    # That batch takes one worker its whole time to make, also where the workers stay.
    later = (waited - seconds) / max(1, batches - epochs, epochs)  # An epoch may have no second batch.
    lost = seconds - epochs * max(first_wait, later * max(1, workers))
    return lost if epochs >= LEAST_EPOCHS and lost >= seconds / 2 else 0.0


def is_begun_in_each_step(evidence: Evidence, loader: Loader) -> bool:
    return 2 * loader.finished < loader.epochs and max(2, evidence.logs[0].steps) <= 2 * loader.epochs


def batches_in_pauses(loader: Loader) -> float:
    return loader.batches * loader.paused / (loader.waited or 1)


def for_steps(evidence: Evidence) -> Loader | None:
    return _for_steps(evidence.logs[0]) if evidence.logs else None


def made_at(evidence: Evidence) -> Place | None:
    return places.of(loader.made_at) if (loader := for_steps(evidence)) else None


def sharing_cores(evidence: Evidence, log: RankLog) -> tuple[list[RankLog], int]:
    """The ranks that may run on one of this one's cores, and how many cores they have together."""
    sharing = [each for each in evidence.logs if each.host == log.host and set(log.facts.cpus) & set(each.facts.cpus)]
    return sharing, len({cpu for each in sharing for cpu in each.facts.cpus})


def workers_cpu_seconds(evidence: Evidence) -> float:
    """The longest that they can have kept a rank from its core. Sending a batch costs about as much as taking it."""
    loaders = [each for each in evidence.logs[0].log.loaders if each.workers] if evidence.logs else []
    if not loaders or any(each.computing is None for each in loaders):
        return inf
    return sum(((each.computing or 0) + each.sleeping + 2 * each.taking) * each.batches for each in loaders)


def workers_crowd_the_job(evidence: Evidence) -> bool:
    sharing, cores = sharing_cores(evidence, evidence.logs[0]) if evidence.logs else ([], 0)
    workers = sum(each.facts.loader_workers or 0 for each in sharing)
    if not workers or workers + sum(each.facts.threads for each in sharing) <= cores:
        return False
    log = evidence.logs[0]
    queued = log.log.cpu.queued * log.steps / max(1, log.log.cpu.steps)
    return workers_cpu_seconds(evidence) + log.log.restarts.seconds >= queued / 2


def _cost(evidence: Evidence, log: RankLog, loader: Loader, rest: float, wait: float) -> LoaderCost | None:
    """None where a batch's cost is not known, as with workers that are not forked."""
    if loader.computing is None or not log.facts.cpus or wait <= 0:
        return None
    sharing, all_cores = sharing_cores(evidence, log)
    cores = all_cores / len(sharing)
    own = min(cores, 1 if evidence.has_device else max(1, log.facts.threads))
    cost = LoaderCost(loader, rest, wait, cores, cores - own)
    if not loader.workers and cost.making > (mean := loader.waited / loader.batches):  # Mostly early ones are timed.
        scale = mean / cost.making
        cost.loader = replace(loader, computing=loader.computing * scale, sleeping=loader.sleeping * scale)
    return cost


def of_steps(evidence: Evidence, waited: float, other_seconds: float, rank: int | None = None) -> LoaderCost | None:
    log, loader = _log(evidence, rank), slowest(evidence, rank)
    if not log or not loader or not loader.batches:
        return None
    batches, waits = (sum(getattr(each, name) for each in _in_steps(log)) for name in ("batches", "waited"))
    return _cost(evidence, log, loader, other_seconds / batches, waited * loader.waited / (waits or 1) / loader.batches)


def of_pauses(evidence: Evidence, waited: float, other_seconds: float, rank: int | None = None) -> LoaderCost | None:
    log, loader = _log(evidence, rank), in_pauses(evidence, rank)
    if not log or not loader or not (batches := batches_in_pauses(loader)):
        return None
    share = loader.paused / sum(each.paused for each in log.log.loaders)
    return _cost(evidence, log, loader, other_seconds * share / batches, waited * share / batches)
