"""The samples of a node's hardware."""

from math import inf
from statistics import fmean

from .._archive.records import GpuSample, Samples

LEAST_SAMPLES = 5  # Fewer say too little of a whole run.


def gpu_series(samples: Samples) -> list[list[GpuSample]]:
    return [[point.gpus[at] for point in samples.points if at < len(point.gpus)] for at in range(len(samples.gpus))]


def mean_gpu_use(nodes: list[Samples], begin: float = 0.0, end: float = inf) -> float | None:
    """As a share, between these times of day."""
    points = [point for node in nodes for point in node.points if begin <= point.time <= end]
    known = [gpu.busy for point in points for gpu in point.gpus if gpu.busy is not None]
    return fmean(known) / 100 if len(known) >= LEAST_SAMPLES else None
