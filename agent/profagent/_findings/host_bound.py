"""The device has nothing queued because the host is busy, and no other finding says with what."""

from .._measure.evidence import Evidence
from .._measure.functions import hottest
from .._measure.places import Place
from .._measure.summary import Cost, Section, Summary
from .._measure.window import Window
from . import rules
from ._finding import NOTABLE_SHARE, Finding, cost_share, device_word, in_every_step, is_gaudi, ms, of_step, typical

URGENCY = 2
HOST_SHARE = 0.3
LONG_WAIT_US = 10_000.0
LEAST_KERNELS = 10


class Measured(Section):
    long_waits_ms: float  # Host time in stretches too long to be the cost of launching.
    where: Place | None = None


def measure(window: Window) -> Measured | None:
    if not window.has_device:
        return None
    where = window.callers.running_during(window.divisions[0].host) if window.callers else None
    return Measured(window.per_step(lambda device: device.host.longer_than(LONG_WAIT_US)), where)


def _named_by_others(evidence: Evidence) -> float:
    costs = [rule.section for rule in rules() if rule.section and issubclass(rule.section, Cost)]
    shares = [cost_share(evidence, cost) for cost in costs if cost.PART == "host"]
    return sum(share for share in shares if share is not None and share >= NOTABLE_SHARE)


def _own_share(evidence: Evidence) -> float:
    return typical(evidence.usable, lambda each: each.split.share("host")) - _named_by_others(evidence)


def waits_long(evidence: Evidence) -> bool:
    return (cost_share(evidence, Measured, "long_waits_ms") or 0) > _own_share(evidence) / 2


def judge(evidence: Evidence) -> Finding | None:
    if not evidence.on_device or not evidence.usable or evidence.has_blanks:
        return None
    ranks, device = evidence.usable, device_word(evidence)
    share = _own_share(evidence)
    if share < HOST_SHARE or typical(ranks, lambda each: each.counts.get("kernel", 0)) < LEAST_KERNELS:
        return None
    message = f"The {device} has nothing queued for {of_step(evidence, share)}."
    saving: float | None = share
    if evidence.distortion:
        # The time that profiling added is all on the host, and a fix cannot save it.
        saving = 1 - (1 - share) * max(1.0, evidence.distortion)
        if saving < HOST_SHARE / 2:
            return None
    elif any(each.inflated for each in ranks):
        saving = None
        message += " Recording stacks or shapes slows the host, and there is no unprofiled step to compare."
    where = hottest(evidence, by=Measured)
    if waits_long(evidence):
        title = f"The {device} waits for host code"
        message += " Most of it is in long stretches without a launch."
        fix = "Move what the loop does between launches (preparing data, metrics, logging) into loader workers, or do "
        fix += "it less often." + " Adding `stack` to the request shows the Python lines." * (where is None)
    else:
        title = f"The host cannot launch work as fast as the {device} finishes it"
        mean = typical(ranks, _mean_kernel_ms)
        message += f" A kernel runs {ms(mean)} on average."
        facts = evidence.facts
        fix = "Use a larger batch, or launch less: torch.compile(mode='reduce-overhead')"
        fix += "." if facts.optimizer_mode == "fused" or facts.trains is False else ", or a fused optimizer."
        if is_gaudi(evidence):
            fix = "Use a larger batch; in lazy mode call htcore.mark_step() after backward and after the optimizer."
    finding = in_every_step(evidence, saving, cause="host", title=title, message=message, fix=fix, where=where)
    if not evidence.distortion:
        finding.confidence = "low"
    return finding


def _mean_kernel_ms(summary: Summary) -> float:
    compute_ms = sum(each.compute_ms for each in summary.devices) or (
        summary.device.compute_ms if summary.device else 0
    )
    return compute_ms / max(1, summary.counts.get("kernel", 0))
