"""Kernels that have a faster form. Each row's speed-up is an assumption, which its message states."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..._breakdown.parts import Use
from ..._breakdown.tree import Breakdown
from ..._measure import busy, peaks, throughput
from ..._probe import frames
from ..._records.places import module_of
from ..._traces.names import SLOW_CONVOLUTION, function_of, is_matrix_work, matrix_precision
from .. import knobs
from ..advice import LARGE_SHARE, Advice
from ..words import of_step

ROUND_TO = 64
MOST_FUSED = 10
MOSTLY = 2 / 3  # Converting a tensor and reading the result moves twice its bytes.
QUICKEST_LAUNCH_MS = 0.005
_FORMATS = {Use.FP32: ("fp32", "bf16"), Use.FP64: ("fp64", "fp32", "tf32")}  # Today's, then those advised.
_SLOW_FORMATS = {Use.FP32: "fp32", Use.TF32: "tf32", Use.FP64: "fp64"}
_STORE_NARROW = (
    "They mostly wait for memory, and autocast would convert their inputs anew in each step. Store the large inputs "
    "in 16 bits, with .bfloat16() before the loop, and then run under torch.autocast."
)
_AUTOCAST = "Run the forward pass under torch.autocast('cuda', torch.bfloat16)"
_FACTORISES = r"cholesky|logdet|linalg_(det|eig|inv|ldl|lu|lstsq|pinv|qr|solve|svd)|triangular_solve"
_TF32 = "torch.set_float32_matmul_precision('high')"


class KernelFix(NamedTuple):
    rule: str
    cause: str
    use: Use
    speed_up: float
    title: str
    subject: str
    fix: str | Callable[[Breakdown], str]
    mention: str = ""
    most: float = 0  # The speed-up on a device, where that can be far more than usual.
    on_cpus: float = 0  # The speed-up there, where it is another.
    least: float = LARGE_SHARE  # Of a step, that it saves at best.
    comes_first: bool = False  # It is the surer of two fixes for the same kernels.


def _narrow_format(job: Breakdown) -> str:
    """The 16-bit format that the model uses already, if it does."""
    facts, ranks = job.evidence.facts, job.evidence.usable
    if named := [each for each in (facts.autocast, facts.dtype) if each in ("bfloat16", "float16")]:
        return named[0]
    times = [(matrix_precision(each.name), each.ms) for summary in ranks[:1] for each in summary.kernels]
    narrow, known = sum(ms for kind, ms in times if kind == "narrow"), sum(ms for kind, ms in times if kind)
    return "16 bits" if narrow > 0.1 * known else ""


def _left_in_fp32(narrow: str) -> str:
    return f"The rest of the model runs in {narrow} already. Find what keeps these in fp32, such as .float()"


def _for_fp32(job: Breakdown) -> str:
    facts = job.evidence.facts
    if narrow := _narrow_format(job):
        return _left_in_fp32(narrow) + (f", or call {_TF32}." if facts.compute_major >= 8 else ".")
    if switch := knobs.mixed_precision(job.evidence, "bf16" if facts.compute_major >= 8 else "fp16"):
        return switch
    if facts.compute_major >= 8:
        return _AUTOCAST + ("." if facts.tf32_products else f", or keep fp32 and call {_TF32}.")
    if not facts.compute_major:
        return f"{_AUTOCAST}; on a V100 or T4, torch.float16."
    return "Run the forward pass under torch.autocast('cuda', torch.float16), with a GradScaler."


def _for_tf32(job: Breakdown) -> str:
    if narrow := _narrow_format(job):
        return f"{_left_in_fp32(narrow)}."
    return knobs.mixed_precision(job.evidence, "bf16") or f"{_AUTOCAST}."


def _factorisation(job: Breakdown) -> str:
    """Such work is in doubles on purpose. In float32 it fails, or takes more steps to converge."""
    names = (each.name for summary in job.evidence.usable[:1] for each in summary.operators)
    return next((name for name in names if re.search(_FACTORISES, name)), "")


def _for_doubles(job: Breakdown) -> str:
    how = "use model.float(), and convert NumPy's arrays with torch.from_numpy(array).float()"
    if knobs.is_an_installed_program(job.evidence):
        how = "choose float32 with the program's own option (see its --help)"
    peak = peaks.of(job.evidence.facts.device)
    is_as_fast = peak and peak.tf32 and peak.fp64 and peak.fp64 == peak.fp32
    products = f" This GPU multiplies both equally fast, so also call {_TF32}." if is_as_fast else ""
    if operator := _factorisation(job):
        products += f" Keep the inputs of {operator} in float64."
    return f"If the work does not need 15 digits, {how}.{products}"


def _for_sizes(job: Breakdown) -> str:
    works = [*(each.work for each in job.evidence.usable), *job.evidence.work.values()]
    if size := next((work.odd_size for work in works if work and work.odd_size), 0):
        return f"Pad the size {size} to {-(-size // ROUND_TO) * ROUND_TO}."
    return f"Round the layers' sizes up to multiples of {ROUND_TO}, the vocabulary's first."


def _for_math_attention(job: Breakdown) -> str:
    usual = "dropout_p > 0"
    if not job.evidence.on_device and any(each.name == "aten::bernoulli_" for each in job.evidence.usable[0].operators):
        return (
            "On CPUs, the fused kernel has no dropout. Set the attention's own dropout to 0, as with "
            "layer.self_attn.dropout = 0 or the model's configuration, and check that it still learns as well."
        )
    if job.evidence.on_device:
        usual = "inputs that are not 4-D, an odd head size, a mask with gradients"
    return (
        "Call it once under torch.nn.attention.sdpa_kernel(SDPBackend.FLASH_ATTENTION), which says why the fused "
        f"kernel is refused: often {usual}, or a backend that was turned off."
    )


def _function_named(job: Breakdown, pattern: str) -> frames.Frame:
    stacks = (each.stack for each in sorted(job.evidence.profile.steps, key=lambda each: -each.seconds))
    return next((frame for stack in stacks for frame in stack if re.search(pattern, frame[2])), ("", 0, ""))


def _for_norms_by_hand(job: Breakdown) -> str:
    fix = "Use F.layer_norm; F.group_norm for channels that come first; or F.rms_norm, which is fused from torch 2.9."
    path, _, name = _function_named(job, r"(Norm\w*|LN)\.forward$")
    if (module := module_of(path)) and not module.startswith("torch."):
        return f"{fix} It is a library's, so assign your function to {module}.{name}."
    return fix


def _for_attention_by_hand(job: Breakdown) -> str:
    fix = "Use torch.nn.functional.scaled_dot_product_attention(q, k, v), with is_causal=True for a causal mask."
    path, _, name = _function_named(job, "Attention")
    if (module := module_of(path)) and not module.startswith(("torch.", "transformers.")):
        return f"{fix} It is a library's, in {module}.{name}, so look for an option that turns on fused attention."
    return f"{fix} In transformers, set attn_implementation='sdpa'."


def _for_chains(job: Breakdown) -> str:
    if job.evidence.facts.compiled:
        return "They lie outside the compiled graphs. Run once with TORCH_LOGS=graph_breaks to see why."
    return "Fuse them: model = torch.compile(model). If the job calls only parts of the model, compile those."


# fmt: off
_ROWS = [
    KernelFix("fp32_without_tensor_cores", "precision", Use.FP32, 3,
        "Matrix kernels run in fp32, without Tensor Cores", "They take", _for_fp32),
    KernelFix("tf32_kernels", "precision", Use.TF32, 2,
        "Matrix kernels run in TF32, at half the speed of bf16", "They take", _for_tf32),
    KernelFix("double_precision", "precision", Use.FP64, 2,
        "The model computes in fp64", "Kernels on doubles take", _for_doubles, "double"),
    KernelFix("awkward_dimensions", "dimensions", Use.UNALIGNED, 3,
        "Matrix products have sizes that are no multiples of 8", "Their unaligned kernels take", _for_sizes,
        most=8),
    KernelFix("math_attention", "attention", Use.MATH_ATTENTION, 4,
        "Attention falls back to the math backend", "It takes", _for_math_attention, "attention", 20, 2),
    KernelFix("attention_by_hand", "attention", Use.ATTENTION_BY_HAND, 4,
        "Attention is written by hand", "Its products, masks and softmax take",
        _for_attention_by_hand, "softmax", 20, 2.5),
    KernelFix("norm_by_hand", "fusion", Use.NORM_BY_HAND, 3,
        "A normalisation is written by hand", "Its means, roots and divisions take", _for_norms_by_hand,
        most=6, comes_first=True),
    KernelFix("unfused_pointwise", "fusion", Use.POINTWISE, 3,
        "Chains of pointwise kernels are not fused", "They take", _for_chains, least=0.25),
    KernelFix("layout_conversions", "layout", Use.LAYOUT, float("inf"),
        "Convolutions convert the layout of their tensors", "Converting between NCHW and NHWC takes",
        "Call .to(memory_format=torch.channels_last) on the model, and on each batch."),
]
# torch's own batch norm, which bf16 falls to, is far slower with the channels first.
_NCHW_NORM = r"batch_norm_(backward|collect_statistics|transform_input)_kernel"
_WITH_NORMS = _ROWS[-1]._replace(speed_up=2, most=4,
    subject="Converting between NCHW and NHWC, and the normalisations and activations in NCHW, take")
# By the name of the kernel or the operator.
_FALLBACKS = {
    "magma_sgemmEx": KernelFix("slow_fallback", "precision", Use.FALLBACK, 8,
        "This GPU has no Tensor Cores for bf16, and emulates them", "{} takes",
        "Use torch.float16 on this GPU, with a GradScaler."),
    "naive_conv": KernelFix("slow_fallback", "compute", Use.FALLBACK, 8,
        "MIOpen has fallen back to its reference convolution", "{} takes",
        "Let it search for a tuned kernel, with MIOPEN_FIND_MODE=NORMAL; or change the layout or the shape."),
    "": KernelFix("slow_fallback", "compute", Use.FALLBACK, 8,
        "A convolution takes torch's slow fallback", "{} takes",
        "cuDNN has no kernel for this case. Use channels_last_3d or channels_last, or another number format. Where the "
        "stride equals the kernel's size, a Linear on the patches does the same."),
}
# fmt: on


def _most_speed_up(job: Breakdown, row: KernelFix) -> float:
    """Between two number formats, devices differ by far more than kernels do.

    Only products come near a device's peak. Convolutions are soon bound by memory.
    """
    peak = peaks.of(job.evidence.facts.device) if row.use in _FORMATS else None
    slow, *faster = map(peak.flops_per_s, _FORMATS[row.use]) if peak else (None,)
    fast = next((each for each in faster if each and each != slow), None)
    if not (slow and fast):
        return row.most if job.evidence.on_device else 0
    matrix = [each for each in busy.operators(job.evidence.usable[0]) if is_matrix_work(each.name)]
    convolving = sum(each.ms for each in matrix if "conv" in each.name) / (sum(each.ms for each in matrix) or 1)
    return round(1 / (convolving / row.speed_up + (1 - convolving) * slow / fast))


def _moving_share(job: Breakdown, row: KernelFix) -> float:
    """Of the time of matrix work in the row's format: the least that reading and writing its tensors takes."""
    rates, name = throughput.of(job.evidence) if job.evidence.on_device else None, _SLOW_FORMATS.get(row.use)
    own = [each for each in (rates.operators if rates else ()) if each.flops_per_s and each.format == name]
    if not (own and rates and rates.peak_bytes_per_s):
        return 0.0
    limit = rates.peak_bytes_per_s
    return sum(each.ms * min(1.0, each.bytes_per_s / limit) for each in own) / sum(each.ms for each in own)


def _hidden_share(job: Breakdown, row: KernelFix) -> float:
    """No step becomes shorter than the copies that its kernels hide, or than it takes to launch them one by one."""
    rank = job.evidence.usable[0]
    copying = rank.signs.copying_ms / rank.split.total - job.share(Use.COPIES)
    if row.use not in _SLOW_FORMATS:  # The other fixes leave fewer kernels.
        return max(0.0, copying)
    launches = min(rank.counts.get(kind, 0) for kind in ("kernel", "runtime")) / max(1, rank.step_count)
    return max(0.0, copying, launches * QUICKEST_LAUNCH_MS / rank.split.total - job.share(Use.HOST))


def _advice(job: Breakdown, row: KernelFix) -> Iterator[Advice]:
    evidence, parts = job.evidence, job.leaves(row.use)
    if row.use == Use.POINTWISE and parts:
        parts += job.leaves(Use.NORM_BY_HAND)
    if not (share := job.share_of(parts)):
        return
    if row.use == Use.LAYOUT and any(re.search(_NCHW_NORM, each.name) for each in evidence.usable[0].kernels):
        row, parts = _WITH_NORMS, parts + job.leaves(Use.NORMS)
        share = job.share_of(parts)
    speed_up = row.on_cpus if row.on_cpus and not evidence.on_device else row.speed_up
    most = max(speed_up, _most_speed_up(job, row))
    if row.use == Use.POINTWISE and parts[0].detail.isdecimal():  # A long chain seldom becomes one kernel.
        most = min(int(parts[0].detail), MOST_FUSED)
        speed_up = min(speed_up, most)
    if moving := _moving_share(job, row):  # A narrower format at best halves the bytes.
        most = min(most, round(2 / moving))
        speed_up = min(speed_up, most)
    if share * (1 - 1 / most) < row.least:
        return
    message = f"{row.subject.format(function_of(parts[0].detail))} {of_step(job, share)}"
    if most < float("inf"):
        message += f"; the saving assumes a form that is up to {most} times as fast"
    if row.use == Use.TF32 and not _narrow_format(job):  # Autocast narrows their tensors too.
        parts += job.leaves(Use.NORMS)
    room = max(0.0, 1 - _hidden_share(job, row)) / job.share_of(parts)
    fix = row.fix if isinstance(row.fix, str) else row.fix(job)
    yield Advice(
        rule=row.rule,
        cause=row.cause,
        parts=parts,
        saves=min(1 - 1 / most, room),
        usually_saves=min(1 - 1 / speed_up, room),
        comes_first=row.comes_first,
        title=row.title,
        message=f"{message}.",
        fix=_STORE_NARROW if moving > MOSTLY and fix.startswith(_AUTOCAST) else fix,
        where=evidence.mention(row.mention),
    )


def _in_slow_convolutions(job: Breakdown) -> float:
    """Of the operators' time. For doubles, torch has only these, which unfold the input into fresh memory each time."""
    operators = busy.operators(job.evidence.usable[0]) if job.evidence.usable else []
    slow = sum(each.ms for each in operators if re.match(SLOW_CONVOLUTION, each.name))
    return slow / (sum(each.ms for each in operators) or 1)


def _from_settings(job: Breakdown) -> Iterator[Advice]:
    facts, work = job.evidence.facts, job.leaves(Use.WORK)
    share, fp64 = job.share_of(work), next(row for row in _ROWS if row.use == Use.FP64)
    # The number format does not shorten the Python around the operators, nor their start.
    computing = min(share, busy.in_long_calls(job.evidence, busy.SHORT_CALL_MS)) if job.evidence.usable else share
    if facts.dtype == "float64" and computing * (1 - 1 / fp64.speed_up) >= fp64.least and not _factorisation(job):
        unfolding = _in_slow_convolutions(job)
        left = (1 - unfolding) / fp64.speed_up + unfolding / _FALLBACKS[""].speed_up
        parts = work + job.leaves(Use.SYSTEM) * (unfolding > 0.5)
        taken, faster = computing / share * job.share_of(parts), "twice" if left > 0.4 else f"{1 / left:.0f} times"
        yield Advice(
            rule=fp64.rule,
            cause=fp64.cause,
            parts=parts,
            saves=(1 - left) * computing / share,
            comes_first=unfolding > 0.5,
            title=fp64.title,
            message=f"Its parameters are float64, and it takes {of_step(job, taken)}; float32 is about {faster} "
            "as fast.",
            fix=_for_doubles(job),
            where=job.evidence.mention(fp64.mention),
        )
    elif (facts.model_device, facts.dtype, facts.autocast) == ("cuda", "float32", "off") and share >= 0.5:
        yield Advice(
            rule="fp32_without_tensor_cores",
            cause="precision",
            parts=work,
            saves=None,
            is_sure=False,
            title="The model runs in fp32",
            message=f"The GPU is {share:.0%} busy, its parameters are float32, and autocast is off.",
            fix=_for_fp32(job),
        )


def advise(job: Breakdown) -> Iterator[Advice]:
    has_tensor_cores = not 0 < job.evidence.facts.compute_major < 7
    fallbacks = [
        next(row for pattern, row in _FALLBACKS.items() if re.search(pattern, part.detail))
        for part in job.leaves(Use.FALLBACK)[:1]
    ]
    found = [advice for row in _ROWS + fallbacks for advice in _advice(job, row)]
    found += [] if job.evidence.on_device else _from_settings(job)
    yield from (each for each in found if has_tensor_cores or each.rule != "fp32_without_tensor_cores")
