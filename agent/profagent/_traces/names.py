"""What the names of kernels, copies and ranges mean."""

import re
from functools import cache, lru_cache
from typing import Literal

from .table import Kind

# Patterns for Trace.rows.
TO_HOST = r"DtoH|D2H|DeviceToHost"
TO_DEVICE, PAGEABLE_UPLOAD = r"HtoD|H2D|HostToDevice", r"HtoD \(Pageable"
MATH_ATTENTION = r"^aten::_scaled_dot_product_attention_math$"
COMPILING = r"^(_compile\b|entire_frame_compile|compile_fx)|\(dynamo_timed\)$"
BACKWARD_NODE = r"^autograd::engine::evaluate_function"
OPTIMIZER_STEP = r"^Optimizer\.step#"
POINTWISE = r"elementwise_kernel|at::native::reduce_kernel"
# What cuBLAS and MIOpen run where no tuned kernel fits the sizes, the layout or the number format.
SLOW_FALLBACK = r"magma_sgemmEx|naive_conv"
SLOW_CONVOLUTION = r"^aten::_?slow_conv"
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

_MATRIX = re.compile(r"gemm|[Cc]onv(?!ert)|wgrad|dgrad|fprop|[sh]\d*cudnn|[Ww]inograd|^Cijk_A|^nvjet")
_TENSILE_TYPES = re.compile(r"^Cijk_A[a-z]+_B[a-z]+_(.*)")  # rocBLAS and hipBLASLt put the number format next.
_DOUBLE = re.compile(r"(?<![a-z])[dz](gemm|884|1688)|f64|fp64|<double|double_double_double")
_NARROW = re.compile(
    r"tensorop|[sh]884|[sh]1688|16816|[hw]mma|gmma|[tx]f32|tensor\d+x\d+|nvjet|[Hh]alf|fp?16|[Ff]loat16|F16"
    r"|(?<![a-z])hgemm|ushort|int8|_[si]8|fp8|e4m3|e5m2"
)
_SINGLE = re.compile(r"sgemm|scudnn|<float|f32f32|simt|ffma|_fp?32|_float_(double|float)_float|[a-z]IffL?|IfL")
_ATTENTION = re.compile(r"fmha|(?<!cache_)flash(?!infer)|[Aa]ttention|attn|sdpa|(Prefill|Decode)With\w*KVCache")
_ATTENTION_FORMAT = re.compile(r"fmha_cutlass[FB]_f32|Attention(Backward)?Kernel<(cutlass::arch::Sm\d+, )?float\b")
_TF32 = re.compile(r"[tx]f32|tensorop_s(1688(gemm|[fdw](prop|grad))(?!_(b?f16))|[\dx]+([a-z]+_)+f32_f32_f32)")
_MATRIX_WORK = re.compile(
    r"gemv|matmul|xmma|cutlass|triton_tem|[Rr][Nn][Nn]|lstm|LSTM|^aten::(_scaled_)?(add|badd)?b?m[mv]$|::_?linear"
    r"|fused_moe_kernel|::Marlin$|^Marlin$"
)
_LIGHT = re.compile(
    r"at::native|cub::|(?i:elementwise_|reduce_kernel|index|scatter|gather|sort|softmax|norm|embedding|nchw)"
    r"|reshape_and_cache"
)
_ELEMENT_BYTES = (("complex", 8), ("double|long|64", 8), ("half|16|short", 2), ("byte|char|bool|8", 1), ("", 4))


@cache
def element_bytes(dtype: str) -> int:
    return next(width for pattern, width in _ELEMENT_BYTES if re.search(pattern, dtype.lower()))


def function_of(kernel: str) -> str:
    """Template arguments and parameters can name anything, so only the function's own name says what it does."""
    without_result = re.sub(r"^(void|std::enable_if<.*?>::type) ", "", kernel)
    return re.split(r"[<(]", without_result.replace("(anonymous namespace)::", ""), maxsplit=1)[0]


def is_light_work(kernel: str) -> bool:
    """Known to be no matrix work."""
    return bool(_LIGHT.search(function_of(kernel))) and not is_matrix_work(kernel)


def is_matrix_work(name: str) -> bool:
    """Of a kernel or an operator: a product, a convolution, attention or a recurrent layer."""
    function = function_of(name)
    fused_by_inductor = re.match(r"triton_(poi|red|per)", function)
    return not fused_by_inductor and any(each.search(function) for each in (_MATRIX, _ATTENTION, _MATRIX_WORK))


def kernel_kind(name: str) -> Kind:
    if _COPY.search(name):
        return Kind.COPY
    if _MEMSET.search(name):
        return Kind.MEMSET
    function = function_of(name)
    exchanges = _COLLECTIVE_OPERATION.search(function) or _EXPERT_EXCHANGE.search(function)
    if _COMMUNICATION_LIBRARY.search(function) or (exchanges and not _COMPUTES_ALL_THE_SAME.search(function)):
        return Kind.COLLECTIVE
    return Kind.KERNEL


@lru_cache(1 << 12)
def matrix_precision(name: str) -> Literal["fp64", "fp32", "tf32", "narrow"] | None:
    """The number format of a matrix product, a convolution or attention. None where the name does not tell."""
    if _ATTENTION_FORMAT.search(name):
        return "fp32"
    if not _MATRIX.search(name) or "magma_sgemmEx" in name:  # That one multiplies narrow numbers in fp32.
        return None
    if tensile := _TENSILE_TYPES.search(name):
        types = tensile[1]
        if re.match(r"S_?B?_", types):
            return "tf32" if re.match(r"S_?B?_MX", types) else "fp32"
        return "fp64" if re.match(r"[DZ]_?B?_", types) else "narrow"
    if _DOUBLE.search(name):
        return "fp64"
    if _TF32.search(name):
        return "tf32"
    return "narrow" if _NARROW.search(name) else "fp32" if _SINGLE.search(name) else None


def host_kind(name: str, otherwise: Kind) -> Kind:
    if name.startswith("ProfilerStep#"):
        return Kind.STEP
    if name.startswith("enumerate(DataLoader)"):
        return Kind.LOADER
    return Kind.HOST_COLLECTIVE if name.startswith(("gloo:", "mpi:", "ucc:")) else otherwise
