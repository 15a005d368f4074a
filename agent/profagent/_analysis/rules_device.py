"""Rules on what keeps one device from working, or from working fast."""

from .._text import size
from .evidence import Evidence
from .finding import Finding, all_ranks, confidence, cost_share, device_word, is_gaudi, ms, of_step, typical

HOST_SHARE = 0.3
SMALL_COST_SHARE = 0.1
FP32_SHARE = 0.2
TENSOR_CORE_SPEED_UP = 3
MEMORY_SHARE = 0.9
MME_SHARE = 0.3


def _finding(
    evidence: Evidence, rule: str, cause: str, share: float | None, title: str, message: str, fix: str
) -> Finding:
    return Finding(
        rule=rule,
        cause=cause,
        ranks=all_ranks(evidence),
        step_share=share,
        confidence=confidence(evidence),
        title=title,
        message=message,
        fix=fix,
    )


def host_bound(evidence: Evidence) -> Finding | None:
    if not evidence.on_device or not evidence.measured:
        return None
    ranks, device = evidence.measured, device_word(evidence)
    share = typical(ranks, lambda each: each.split.share("host"))
    share -= sum(
        part for cost in ("blocking_reads", "compiling") if (part := cost_share(evidence, cost)) >= SMALL_COST_SHARE
    )
    kernels = typical(ranks, lambda each: each.counts.get("kernel", 0))
    if share < HOST_SHARE or kernels < 10:
        return None
    message = f"The {device} has nothing queued for {of_step(evidence, share)}."
    saving: float | None = share
    if evidence.distortion:
        # All that profiling added, it added to the host.
        saving = 1 - (1 - share) * max(1.0, evidence.distortion)
        if saving < HOST_SHARE / 2:
            return None
    elif any(each.inflated for each in ranks):
        saving = None
        message += " Recording stacks or shapes slows the host, and there is no unprofiled step to compare."
    if cost_share(evidence, "long_waits") > share / 2:
        title = f"The {device} waits for host code"
        message += " Most of it is in long stretches without a launch."
        fix = "Move what the loop does between launches (preparing data, metrics, logging) into loader workers, or do "
        fix += "it less often. Adding `stack` to the request shows the Python lines."
    else:
        title = f"The host cannot launch work as fast as the {device} finishes it"
        mean = typical(ranks, lambda each: each.device.compute_ms if each.device else 0) / kernels
        message += f" A kernel runs {ms(mean)} on average."
        fix = "Use a larger batch, or launch less: torch.compile(mode='reduce-overhead'), or a fused optimizer."
        if is_gaudi(evidence):
            fix = "Use a larger batch; in lazy mode call htcore.mark_step() after backward and after the optimizer."
    finding = _finding(evidence, "host_bound", "host", saving, title, message, fix)
    if not evidence.distortion:
        finding.confidence = "low"
    return finding


def blocking_reads(evidence: Evidence) -> Finding | None:
    share = cost_share(evidence, "blocking_reads")
    if share < SMALL_COST_SHARE:
        return None
    call, device = evidence.measured[0].blocking_call, device_word(evidence)
    return _finding(
        evidence,
        "blocking_reads",
        "sync",
        share,
        f"Reading tensors makes the host wait, and then the {device}",
        f"After the host waits in {call}, the {device} runs dry for {of_step(evidence, share)}.",
        "Take .item(), .cpu(), print(tensor) and synchronize() out of the step: sum on the device, and read rarely.",
    )


def pageable_copies(evidence: Evidence) -> Finding | None:
    share = cost_share(evidence, "pageable_copies")
    if share < SMALL_COST_SHARE:
        return None
    pinned = (
        "Pin the tensors that the loop makes itself"
        if evidence.facts.pin_memory
        else "Set pin_memory=True in the DataLoader"
    )
    return _finding(
        evidence,
        "pageable_copies",
        "copies",
        share,
        "Copies to the device come from pageable memory",
        f"They take {of_step(evidence, share)}, and cannot overlap with compute.",
        f"{pinned}, and copy with .to(device, non_blocking=True).",
    )


def fp32_without_tensor_cores(evidence: Evidence) -> Finding | None:
    share, major = cost_share(evidence, "fp32"), evidence.facts.compute_major
    if share < FP32_SHARE or 0 < major < 7:
        return None
    if major >= 8:
        fix = "Run the forward pass under torch.autocast('cuda', torch.bfloat16), or keep fp32 and call "
        fix += "torch.set_float32_matmul_precision('high')."
    else:
        fix = "Run the forward pass under torch.autocast('cuda', torch.float16), with a GradScaler."
    return _finding(
        evidence,
        "fp32_without_tensor_cores",
        "precision",
        share * (1 - 1 / TENSOR_CORE_SPEED_UP),
        "Matrix kernels run in fp32, without Tensor Cores",
        f"They take {of_step(evidence, share)} on the {evidence.facts.device or 'GPU'}; "
        f"the saving assumes that they become {TENSOR_CORE_SPEED_UP} times as fast.",
        fix,
    )


def memory_near_limit(evidence: Evidence) -> Finding | None:
    facts = {each.rank: each.facts for each in evidence.ranks} | {
        each.rank: each.facts for each in evidence.logs if each.facts.device_bytes
    }
    full = {
        rank: f for rank, f in facts.items() if f.device_bytes and f.peak_device_bytes > MEMORY_SHARE * f.device_bytes
    }
    if not full:
        return None
    worst = max(full.values(), key=lambda each: each.peak_device_bytes)
    return Finding(
        rule="memory_near_limit",
        cause="memory",
        ranks=sorted(full),
        title="Device memory is nearly full",
        message=f"Tensors peak at {size(worst.peak_device_bytes)} of {size(worst.device_bytes)}, where the allocator "
        "starts to retry and a larger sample can end the job.",
        fix="Use activation checkpointing or a smaller batch; set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
    )


def data_parallel(evidence: Evidence) -> Finding | None:
    if not any(each.data_parallel for each in evidence.on_device):
        return None
    return Finding(
        rule="data_parallel",
        cause="parallelism",
        ranks=all_ranks(evidence),
        title="The model uses DataParallel",
        message="One process drives all GPUs through one interpreter, and copies the model to them in each step.",
        fix="Use DistributedDataParallel, with one process per GPU.",
    )


def idle_matrix_engines(evidence: Evidence) -> Finding | None:
    ranks = [each for each in evidence.measured if each.engines]
    mme = typical(ranks, lambda each: each.engines.get("MME", 0))
    tpc = typical(ranks, lambda each: each.engines.get("TPC", 0))
    if mme >= MME_SHARE or tpc < 0.5:
        return None
    return _finding(
        evidence,
        "idle_matrix_engines",
        "precision",
        None,
        "The Gaudi's matrix engines are mostly idle",
        f"The MMEs work {mme:.0%} of the time, and the TPCs {tpc:.0%}.",
        "Run the forward pass under torch.autocast('hpu', torch.bfloat16), and use a larger batch.",
    )
