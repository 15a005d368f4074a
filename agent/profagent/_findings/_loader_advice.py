"""The fix for a slow data loader, fitted to its settings and to the cores that the rank has."""

from .._archive.records import Facts
from .._text import count


def loader_fix(facts: Facts) -> str:
    cores, workers = len(facts.cpus), facts.loader_workers
    if workers is None:
        pin = "" if facts.pin_memory else "set pin_memory=True, "
        return f"Raise num_workers in the DataLoader, {pin}and keep the data on fast local storage."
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
