"""nvprof, for GPUs before Ampere."""

from contextlib import suppress

from .base import Launch, Refused, Tool


def _newest_capability() -> tuple[int, int]:
    import pynvml

    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
            return max(map(pynvml.nvmlDeviceGetCudaComputeCapability, handles), default=(0, 0))
        finally:
            pynvml.nvmlShutdown()
    return 0, 0


def _command(launch: Launch) -> list[str]:
    major, minor = _newest_capability()
    if major >= 8:
        raise Refused(f"nvprof cannot profile a GPU of compute capability {major}.{minor}; use profile:nsys")
    command = [launch.program, "--profile-child-processes", "-f", "-o", f"{launch.output / launch.name}.%p.nvvp"]
    if launch.by_steps:
        command += ["--profile-from-start", "off"]
    elif launch.request.seconds:
        command += ["--timeout", str(launch.request.seconds)]
    return command + launch.extra


TOOL = Tool(recorder="cuda-profiler", program="nvprof", command=_command, readable="*.nvvp", viewers={"*.nvvp": "nvvp"})
