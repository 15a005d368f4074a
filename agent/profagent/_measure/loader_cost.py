"""How long a batch would take with another number of workers, from what one costs to make and to hand over."""

from dataclasses import dataclass

from .._probe.schema import Loader
from .._records import places
from .._records.places import Place
from .evidence import Evidence

USUAL_TAKING = 0.0005  # Of a tensor from a worker, where the loader has none to measure it by.
MOST_WORKERS = 32
MOST_ASLEEP = 8  # Workers that mostly wait need no core each, but they need memory.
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
        return max(self.rest + taking + held_up, in_a_worker / workers, (own_work + computing) / self.cores)

    def best_workers(self) -> int:
        times = [self.with_workers(each) for each in range(min(MOST_WORKERS, max(MOST_ASLEEP, int(self.cores))) + 1)]
        best = next(workers for workers, time in enumerate(times) if time <= AS_GOOD * min(times))
        # One to spare, since batches differ, where it would not take a core from the job.
        return best + (0 < best <= self.free_cores - 1)

    def saving(self, workers: int) -> float:
        """As a share of the wait."""
        return min(1.0, (self.rest + self.wait - self.with_workers(workers)) / self.wait)


def slowest(evidence: Evidence, rank: int | None = None) -> Loader | None:
    """The loader that a rank waited for longest."""
    logs = [each for each in evidence.logs if rank in (None, each.rank)][:1]
    return max((each for log in logs for each in log.log.loaders), key=lambda each: each.waited, default=None)


def busiest(evidence: Evidence) -> Loader | None:
    """The loader that gave the most batches."""
    loaders = (each for log in evidence.logs[:1] for each in log.log.loaders)
    return max(loaders, key=lambda each: each.batches, default=None)


def made_at(evidence: Evidence) -> Place | None:
    return places.of(loader.made_at) if (loader := busiest(evidence)) else None


def of(evidence: Evidence, waited: float, other_seconds: float, rank: int | None = None) -> LoaderCost | None:
    """None where a batch's cost is not known, as with workers that are not forked."""
    loader = slowest(evidence, rank)
    log = next((each for each in evidence.logs if rank in (None, each.rank)), None)
    if not log or not loader or loader.computing is None or not loader.batches or not log.facts.cpus or waited <= 0:
        return None
    sharing = [each for each in evidence.logs if each.host == log.host and set(log.facts.cpus) & set(each.facts.cpus)]
    cores = len({cpu for each in sharing for cpu in each.facts.cpus}) / len(sharing)
    own = min(cores, 1 if evidence.has_device else max(1, log.facts.threads))
    batches, waits = (sum(getattr(each, name) for each in log.log.loaders) for name in ("batches", "waited"))
    wait = waited * loader.waited / (waits or 1) / loader.batches
    return LoaderCost(loader, other_seconds / batches, wait, cores, cores - own) if wait > 0 else None
