"""What the names of kernels, copies and ranges mean."""

import re
from typing import Literal

from .table import Kind

# Patterns for Trace.rows.
TO_HOST = r"DtoH|D2H|DeviceToHost"
COMPILING = r"^(_compile\b|entire_frame_compile|compile_fx)|\(dynamo_timed\)$"
SCALAR_READ = r"^aten::(item|_local_scalar_dense)$"

_COMMUNICATION_LIBRARY = re.compile(
    r"[nr]ccl\w*Kernel|^([nrhxmec]ccl|cncl|hcl)|msccl|(nv|roc)_?shmem|deep_?ep(::|\d)|oneccl|userbuffers|quick_?reduce",
    re.IGNORECASE,
)
_COLLECTIVE_OPERATION = re.compile(
    r"(?<![a-z])(?i:all[_-]?(reduce|gather|to[_-]?all|2all)|a2a(?![a-z]))|All(Reduce|Gather|ToAll)|A2A"
    r"|(?i:reduce[_-]?scatter|cross_device_reduce|collective[_-]permute|shot_?all_?reduce|multimem_)"
)
# Between experts, tokens are "dispatched" and "combined". Local kernels use these words too, so more must match.
_EXPERT_EXCHANGE = re.compile(
    r"(?i:^(?=.*(dispatch|combine|notify))(?=.*(int(er|ra)_?node|(?<![a-z])(ep|mori|pplx)(::|\d)|hybrid_?ep)))"
    r"|Ep(Dispatch|Combine)|(^|::| )(dispatch|combine)Kernel$"
)
# Inductor names a kernel after all that it fused, a neighbouring collective too. A product fused with one is compute.
_COMPUTES_ALL_THE_SAME = re.compile(r"^triton_|gemm|matmul", re.IGNORECASE)
_COPY = re.compile(r"^(__amd_rocclr_copy|Memcpy|Copy(Host|Device)To(Host|Device))")
_MEMSET = re.compile(r"^(__amd_rocclr_fill|Memset|FillBuffer)")

_MATRIX = re.compile(r"gemm|[Cc]onv(?!ert)|wgrad|dgrad|fprop|scudnn|[Ww]inograd|^Cijk_A")
_TENSILE_TYPES = re.compile(r"^Cijk_A[a-z]+_B[a-z]+_(.*)")  # rocBLAS and hipBLASLt put the number format next.
_DOUBLE = re.compile(r"(?<![a-z])[dz](gemm|884|1688)|f64|fp64|<double|double_double_double")
_NARROW = re.compile(
    r"tensorop|[sh]884|[sh]1688|16816|[hw]mma|gmma|[tx]f32|tensor\d+x\d+|nvjet|[Hh]alf|fp?16|[Ff]loat16|F16"
    r"|(?<![a-z])hgemm|ushort|int8|_[si]8|fp8|e4m3|e5m2"
)
_SINGLE = re.compile(r"sgemm|scudnn|<float|f32f32|simt|ffma|_fp32|_float_(double|float)_float|[a-z]IffL?|IfL")


def kernel_kind(name: str) -> Kind:
    if _COPY.search(name):
        return Kind.COPY
    if _MEMSET.search(name):
        return Kind.MEMSET
    # Template arguments and parameters can name anything, so only the function's own name says what it does.
    function = re.split(r"[<(]", name.removeprefix("void ").replace("(anonymous namespace)", ""), maxsplit=1)[0]
    exchanges = _COLLECTIVE_OPERATION.search(function) or _EXPERT_EXCHANGE.search(function)
    if _COMMUNICATION_LIBRARY.search(function) or (exchanges and not _COMPUTES_ALL_THE_SAME.search(function)):
        return Kind.COLLECTIVE
    return Kind.KERNEL


def matrix_precision(name: str) -> Literal["fp64", "fp32", "narrow"] | None:
    """The number format of a matrix product or convolution; tf32 is narrow. None where the name does not tell."""
    if not _MATRIX.search(name):
        return None
    if tensile := _TENSILE_TYPES.search(name):
        types = tensile[1]
        return "fp32" if re.match(r"S_?B?_(?!MX)", types) else "fp64" if re.match(r"[DZ]_?B?_", types) else "narrow"
    if _DOUBLE.search(name):
        return "fp64"
    return "narrow" if _NARROW.search(name) else "fp32" if _SINGLE.search(name) else None


def host_kind(name: str, otherwise: Kind) -> Kind:
    if name.startswith("ProfilerStep#"):
        return Kind.STEP
    if name.startswith("enumerate(DataLoader)"):
        return Kind.LOADER
    return Kind.HOST_COLLECTIVE if name.startswith(("gloo:", "mpi:", "ucc:")) else otherwise
