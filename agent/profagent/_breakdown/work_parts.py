"""What the device, or a CPU job's operators, work on. Times are in any one unit."""

from .._measure import busy, profile
from .._probe import frames
from .code import MODEL_ACTIVITIES
from .parts import Part, Pool, Use, in_proportion, total
from .usual import UsualRank

_NO_MATRIX_WORK = (
    Use.POINTWISE,
    Use.NORM_BY_HAND,
    Use.NORMS,
    Use.OPTIMIZER,
    Use.UNFUSED_OPTIMIZER,
    Use.LAYOUT,
    Use.NAN_CHECKS,
)


def _in_window(usual: UsualRank) -> list[Part]:
    compute, pool = usual.share("compute"), Pool(usual.share("compute"))
    parts = [pool.take(each) for each in usual.pieces("compute")]
    light = compute * (1 - busy.matrix_share(usual.summaries[0]))
    parts.append(pool.take(Part(Use.OTHER_WORK, light - total(each for each in parts if each.use in _NO_MATRIX_WORK))))
    return [*parts, Part(Use.MATRIX, pool.left)]


def on_a_device(usual: UsualRank) -> Part:
    """As a share of the window's step."""
    parts = [each for each in _in_window(usual) if each.seconds > 0]
    return Part(Use.WORK, total(parts), parts=parts)


def copies(usual: UsualRank) -> Part:
    pool = Pool(usual.share("copies"))
    parts = [*map(pool.take, usual.pieces("copies")), Part(Use.DEVICE_COPIES, pool.left)]
    return Part(Use.COPIES, total(parts), parts=[each for each in parts if each.seconds > 0])


def on_cpus(usual: UsualRank, seconds: float, share: float) -> Part:
    """The work is `share` of a step. The whole run's samples know the optimizer's better than a window does."""
    parts = _in_window(usual) if usual.summaries else [Part(Use.OTHER_WORK, 1.0, "forward and backward passes")]
    if usual.summaries and not usual.samples:
        parts.append(Part(Use.GAPS, total(each for each in usual.pieces("host") if each.use == Use.LAUNCHES)))
    if in_model := profile.total(each for each in usual.samples if each.activity in MODEL_ACTIVITIES):
        working = max(in_model, share * profile.total(usual.samples))  # Operators also run outside of modules.
        stepping = [each for each in usual.samples if each.activity == frames.OPTIMIZER]
        others = in_proportion(working - profile.total(stepping), (e for e in parts if e.use != Use.OPTIMIZER))
        parts = [*others, Part(Use.OPTIMIZER, profile.total(stepping), where=profile.hottest(stepping))]
    return Part(Use.WORK, seconds, "operators run", in_proportion(seconds, parts))
