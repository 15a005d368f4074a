"""Asks the process for the settings in force, so that advice can fit them."""

from __future__ import annotations

import contextlib
import glob
import sys
from collections import Counter
from itertools import islice
from typing import Any, Callable

from . import cpus
from .frames import ENVIRONMENTS
from .originals import os
from .schema import Facts
from .weights import weights_of

# Only these are recorded, since an environment also holds secrets.
VARIABLES = """
CUBLAS_WORKSPACE_CONFIG CUDA_DEVICE_MAX_CONNECTIONS CUDA_LAUNCH_BLOCKING GOMP_CPU_AFFINITY HIP_LAUNCH_BLOCKING
KMP_AFFINITY MALLOC_MMAP_MAX_ MALLOC_MMAP_THRESHOLD_ MALLOC_TRIM_THRESHOLD_ MKL_NUM_THREADS
NCCL_ALGO NCCL_DEBUG NCCL_IB_DISABLE NCCL_IB_HCA NCCL_NET NCCL_P2P_DISABLE NCCL_PROTO
NCCL_SHM_DISABLE NCCL_SOCKET_IFNAME NVIDIA_TF32_OVERRIDE OMP_NUM_THREADS OMP_PLACES OMP_PROC_BIND OMP_WAIT_POLICY
OPENBLAS_NUM_THREADS PYTORCH_ALLOC_CONF PYTORCH_CUDA_ALLOC_CONF PYTORCH_NO_CUDA_MEMORY_CACHING SLURM_CPUS_PER_TASK
TOKENIZERS_PARALLELISM TORCHDYNAMO_DISABLE TORCH_COMPILE_DISABLE TORCH_DISTRIBUTED_DEBUG TORCH_NCCL_BLOCKING_WAIT
WORLD_SIZE
"""
MAX_VALUE = 200
MAX_MODULES, MAX_PARAMETERS = 8, 64
FEW_CHANNELS, LONG_SIDE = 8, 16
_WRAPPERS = {
    "PipelineEngine": "pipeline",
    "DistributedDataParallel": "DDP",
    "FullyShardedDataParallel": "FSDP",
    "FSDPModule": "FSDP",
    "DeepSpeedEngine": "DeepSpeed",
    "DataParallel": "DataParallel",
}
_PIPELINE_FILES = ("torch/distributed/pipelining/", "deepspeed/runtime/pipe/")
_OTHER_TRANSPORTS = {"horovod.torch": "horovod", "mpi4py.MPI": "mpi4py"}
_FABRIC_DEVICES = ("/dev/infiniband/uverbs", "/dev/cxi")


def format_name(dtype: object) -> str:
    return str(dtype).replace("torch.", "")


def _allows_tf32(newer: Any, older: Any) -> bool:
    """From torch 2.9, reading the older switch raises once the job has used the newer one."""
    try:
        return bool(newer.fp32_precision == "tf32")
    except (AttributeError, AssertionError):  # An older torch raises either for a name that it does not know.
        return bool(older.allow_tf32)


def note_switches(torch: Any, found: Facts) -> None:
    found.environments = next((name for name in ENVIRONMENTS if name in sys.modules), "")
    found.variables = {name: os.environ[name][:MAX_VALUE] for name in VARIABLES.split() if name in os.environ}
    found.compiled = has_compiled()
    found.threads = torch.get_num_threads()
    found.backend = found.backend or next((name for key, name in _OTHER_TRANSPORTS.items() if key in sys.modules), "")
    cudnn, cuda = torch.backends.cudnn, torch.backends.cuda
    questions: dict[str, Callable[[], object]] = {
        "tf32_products": lambda: _allows_tf32(cuda.matmul, cuda.matmul),
        "tf32_convolutions": lambda: _allows_tf32(getattr(cudnn, "conv", None), cudnn),
        "bf16_products": lambda: torch.get_float32_matmul_precision() == "medium",
        "cudnn_benchmark": lambda: bool(cudnn.benchmark),
    }
    for name, ask in questions.items():
        with contextlib.suppress(Exception):  # A setting that cannot be read stays unknown, and must cost no window.
            setattr(found, name, ask())


def has_compiled() -> bool:
    return bool(getattr(sys.modules.get("torch._dynamo.convert_frame"), "FRAME_COUNTER", 0))


def note_machine(torch: Any, found: Facts) -> None:
    """Once, after the first steps, when NCCL has chosen its network."""
    if not found.accelerator:
        cpus.note(found)
    if (torch.version.cuda or getattr(torch.version, "hip", None)) and "SLURM_JOB_ID" not in os.environ:
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
        found.gpu_at_hand = not hidden and bool(glob.glob("/dev/nvidia[0-9]*") or glob.glob("/dev/kfd"))
    if "nccl" in found.backend:
        in_use = any(os.path.realpath(file).startswith(_FABRIC_DEVICES) for file in glob.glob("/proc/self/fd/*"))
        present = glob.glob("/sys/class/infiniband/*") or glob.glob("/sys/class/cxi/*")
        found.fabric = "used" if in_use else "unused" if present else "none"


def note_optimizer(optimizer: Any, parameter: Any, found: Facts) -> None:
    found.optimizer = type(optimizer).__name__[:MAX_VALUE]
    found.dtype = found.dtype or format_name(getattr(parameter, "dtype", ""))  # It may be an fp32 copy's.
    group = optimizer.param_groups[0] if optimizer.param_groups else {}
    if group.get("fused") or "Fused" in found.optimizer:
        found.optimizer_mode = "fused"
    elif "foreach" in group:
        by_default = group["foreach"] is None and getattr(parameter, "is_cuda", False)
        found.optimizer_mode = "foreach" if group["foreach"] or by_default else "loop"


def note_model(model: Any, found: Facts) -> None:
    """Call this from inside the model's call, since only the stack shows that a pipeline makes it."""
    kinds = [kind.__name__ for module in (model, getattr(model, "_orig_mod", None)) for kind in type(module).__mro__]
    wrapper = next((name for kind, name in _WRAPPERS.items() if kind in kinds), found.wrapper or "none")
    frame: Any = sys._getframe()
    while frame is not None:
        code = frame.f_code
        if any(part in code.co_filename for part in _PIPELINE_FILES) or "forward_backward_pipelining" in code.co_name:
            wrapper = "pipeline"
        frame = frame.f_back
    found.wrapper, found.model_device = wrapper, next(weights_of(model)).device.type
    found.dtype = _number_format(model)
    with contextlib.suppress(Exception):
        filters = [each for each in islice(weights_of(model), MAX_PARAMETERS) if each.dim() in (4, 5)]
        found.channels_last = any(each.stride(1) == 1 < each.stride(-1) for each in filters) if filters else None
        found.filters_in_3d = any(each.dim() == 5 for each in filters)
        found.long_filters = any(each.size(1) < FEW_CHANNELS and max(each.shape[2:]) > LONG_SIDE for each in filters)
        found.ranks_to_a_batch = _ranks_to_a_batch(model)
    with contextlib.suppress(Exception):  # A lazy module has no sizes before its first call.
        sizes = [(each.numel(), each.requires_grad) for each in weights_of(model)]
        found.parameters = sum(size for size, _ in sizes)
        found.trained_parameters = sum(size for size, is_trained in sizes if is_trained)


def _ranks_to_a_batch(model: Any) -> int:
    """The size of the tensor-parallel group: Megatron's, or the dimensions of the weights' mesh that FSDP has not."""
    megatron = sys.modules.get("megatron.core.parallel_state")
    if megatron and megatron.model_parallel_is_initialized():
        return int(megatron.get_tensor_model_parallel_world_size())
    sharded = (each for each in islice(model.modules(), MAX_PARAMETERS) if hasattr(type(each), "_get_fsdp_state"))
    groups = (each._get_fsdp_state()._fsdp_param_group for each in sharded)
    data_ranks = next((each.mesh_info.mesh.size() for each in groups if each), 1)
    meshes = (getattr(each, "device_mesh", None) for each in islice(weights_of(model), MAX_PARAMETERS))
    return max(1, max((int(each.size()) for each in meshes if each is not None), default=1) // int(data_ranks))


def _number_format(model: Any) -> str:
    """That of most of its weights, or the one to which FSDP casts them for each call."""
    for module in islice(model.modules(), MAX_MODULES):
        newer = getattr(type(module), "_get_fsdp_state", None)
        policy = getattr(newer(module), "_mp_policy", None) if newer else vars(module).get("mixed_precision")
        cast_to = getattr(policy, "param_dtype", None)
        if cast_to is not None:
            return format_name(cast_to)
    sizes: Counter[object] = Counter()
    for parameter in islice(weights_of(model), MAX_PARAMETERS):
        # Quantised weights are multiplied in the format of the others. A lazy module's have no size yet.
        is_lazy = "Uninitialized" in type(parameter).__name__
        sizes[parameter.dtype] += 0 if is_lazy or not parameter.is_floating_point() else parameter.numel() + 1
    return format_name(sizes.most_common(1)[0][0])


def note_loader(loader: Any, found: Facts) -> None:
    found.loader_workers, found.pin_memory = int(loader.num_workers), bool(loader.pin_memory)
    found.persistent_workers = bool(getattr(loader, "persistent_workers", False))
    # Single positions from a range stand for batches that its collate_fn makes, of a size that only that knows.
    is_unknown = loader.batch_size is None or (loader.batch_size == 1 and type(loader.dataset) is range)
    found.batch_size = None if is_unknown else int(loader.batch_size)
    prefetch = getattr(loader, "prefetch_factor", None)
    found.prefetch_factor = int(prefetch) if prefetch and loader.num_workers else None


def note_workers(batches: Any, found: Facts) -> None:
    with contextlib.suppress(OSError):
        allowed = {cpu for worker in getattr(batches, "_workers", ()) for cpu in os.sched_getaffinity(worker.pid)}
        found.worker_cpus = sorted(allowed) or found.worker_cpus
