"""The samples of a node's hardware."""

from .._archive.records import GpuSample, Samples

LEAST_SAMPLES = 5  # Fewer say too little of a whole run.


def gpu_series(samples: Samples) -> list[list[GpuSample]]:
    return [[point.gpus[at] for point in samples.points if at < len(point.gpus)] for at in range(len(samples.gpus))]
