"""The words and the finding for a job that died, or was stopped, before its work was done."""

import re
import signal
from contextlib import suppress
from typing import TYPE_CHECKING

from .._probe.frames import CHECKPOINT
from .._records.archived import BRIEF_LOOK
from .._records.finding import Finding
from .._records.outcome import Ending
from .._text import count, duration, shortened
from . import ending as endings

if TYPE_CHECKING:  # `status` needs only the sentence, and must not load NumPy.
    from .._measure.evidence import Evidence

LAST_SEEN = "The line is the last that it was seen at."
_OUTPUT = "The job's output has the whole traceback."
_LESS_MEMORY = "Hold less in memory, use fewer loader workers, or ask Slurm for more with --mem."
_DIED, _KILLED = "The job died{at}, of {exception}", "The job was killed by {signal}{rank}"
# For each of `ending.CAUSES`, its sentence and its fix.
_WORDS = {
    "success": ("The job finished", ""),
    "unknown": ("How the job ended is unknown", ""),
    "time limit": (
        "The job reached its time limit",
        "Ask for more time with --time, or save before the end: sbatch --signal=USR1@120 gives a warning.",
    ),
    "cancel": (
        "The job was cancelled{by}",
        "If that was not meant, save checkpoints, so that the job can resume; `sacct` says who ended it.",
    ),
    "SIGTERM": (
        "The job was stopped by SIGTERM{rank}",
        "Another process sent that, such as `timeout`, `scancel` or a launcher. If that was not meant, allow more "
        "time, or save checkpoints, so that the job can resume.",
    ),
    "SIGKILL": (
        _KILLED,
        "SIGKILL most often comes from a memory limit: see `sacct` and the job's output, and ask for more --mem.",
    ),
    "crash": (
        _KILLED,
        "Native code may have crashed. Run it again with PYTHONFAULTHANDLER=1, which prints the exact line.",
    ),
    "signal": (_KILLED, "The job has no handler for that signal. See what sent it, such as sbatch --signal or ulimit."),
    "memory limit": ("The job ran out of host memory and was killed{rank}", _LESS_MEMORY),
    "host memory": ("The job died{at}: it ran out of host memory", _LESS_MEMORY),
    "device memory": (
        "The job died{at}: it ran out of device memory",
        "Use a smaller batch, mixed precision or activation checkpointing, and evaluate under torch.no_grad().",
    ),
    "exception": (_DIED, f"Mend the error at this line. {_OUTPUT}"),
    "lost peer": (
        _DIED,
        f"Look for the process that died or fell behind first; this error only follows from that. {_OUTPUT}",
    ),
    "timeout": (
        _DIED,
        "Make every rank call the same collectives in the same order: look for one under `if rank == 0`, or for "
        "loops of unequal length. If the other rank was only slow, raise the process group's timeout.",
    ),
    "exit": ("The job failed with exit code {code}{at}", "See what leads to this line. The job's output may say more."),
    "exit code": (
        "The job failed with exit code {code}{rank}",
        "See the end of the job's output: no Python of the job reported an exception.",
    ),
}


_IN_A_KERNEL = r"CUDA error: .*(illegal|launch failure|device-side assert|misaligned)"
_REPORTED_LATE = (
    "A GPU reports such an error late, so its cause may be an earlier line. Run the job again with "
    "CUDA_LAUNCH_BLOCKING=1, which stops at the right one."
)


def _signal_name(number: int | None) -> str:
    with suppress(ValueError):
        return signal.Signals(number or 0).name
    return f"signal {number}" if number else "a signal"


def _first_line(ending: Ending) -> str:
    return shortened((ending.exception or "").partition("\n")[0], 160).rstrip(". ")


def sentence(ending: Ending, several_ranks: bool) -> str:
    """Without a full stop."""
    rank = f" on rank {ending.rank}" if several_ranks and ending.rank is not None else ""
    return _WORDS[ending.cause][0].format(
        rank=rank,
        at=f"{rank} at {ending.where}" if ending.where else rank,
        by=f" by a {ending.stopped_by}" if ending.stopped_by not in (None, "cancel") else "",
        code=ending.exit_code,
        signal=_signal_name(ending.signal),
        exception=_first_line(ending),
    )


def _unsaved(evidence: "Evidence") -> tuple[float | None, str]:
    """The seconds of work since any rank last saved, where that is known, and the words for it."""
    if not evidence.logs:
        return None, ""
    saver, last = max(evidence.logs, key=lambda log: log.saved_at), max(log.last_step_at for log in evidence.logs)
    if saver.saved_at and saver.saved_step:
        if saver.steps <= saver.saved_step:
            return 0.0, "no work was lost, since it saved a checkpoint after its last step"
        seconds = max(0.0, last - saver.saved_at)
        return seconds, (
            f"{count(saver.steps - saver.saved_step, 'step')} ({duration(seconds)}) of work since the last checkpoint, "
            f"at step {saver.saved_step:,}, are lost"
        )
    if pauses := [each.count for named in evidence.pauses.values() for each in named if each.cause == CHECKPOINT]:
        between = (last - saver.first_step_at) / max(pauses)
        return None, f"it saved a checkpoint about every {duration(between)}, so up to that much work is lost"
    work = f"{count(saver.steps, 'step')} ({duration(max(0.0, last - saver.first_step_at))})"
    return None, f"no checkpoint was seen, so the work of all {work} may be lost"


def _what_happened(ending: Ending, several_ranks: bool, explanation: str | None = None) -> list[str]:
    parts = []
    if ending.steps is not None:
        who = f"Rank {ending.rank} on {ending.host} ended first," if several_ranks and ending.host else "It ended"
        when = "before any step was seen"
        if ending.steps:
            when = f"after {'' if ending.exception else 'at least '}{count(ending.steps, 'step')}"
        parts.append(f"{who} {when}.")
    if explanation:
        parts.append(explanation)
    elif ending.exception:
        parts.append(f"It raised {shortened(' '.join(ending.exception.split()), 400).rstrip('.')}.")
    elif ending.where:
        parts.append(LAST_SEEN)
    if ending.awaited_where:
        parts.append(f"Rank {ending.awaited_rank} was alive meanwhile, at {ending.awaited_where}.")
    if ending.stopped_by and not ending.was_stopped:
        parts.append(f"The job kept its nodes until a {ending.stopped_by} ended it.")
    return parts


def _of_survivor(evidence: "Evidence") -> Finding | None:
    """A script that goes on after a crash still exits with 0."""
    death = endings.outlived(evidence.runs, evidence.private)
    if death is None or death.how == "cancelled":
        return None
    what = _first_line(death) or _signal_name(death.signal)
    title = f"Rank {death.rank} died of {what}, and the job went on"
    if not death.steps:
        title = f"The job exited with 0, but its output ends with a traceback of {what}"
    return Finding(
        cause="survived",
        title=title,
        message=" ".join(_what_happened(death, several_ranks=False)),
        fix="Check that the job's results are whole. " + _WORDS[death.cause][1],
        where=death.where,
        ranks=[death.rank or 0] if death.steps else [],
    )


def check(evidence: "Evidence", whole: float) -> list[Finding]:
    ending = evidence.ending
    if ending and ending.stopped_by == BRIEF_LOOK and not ending.crashed:
        return []
    if ending is None or not (ending.crashed or ending.was_stopped):
        return list(filter(None, [_of_survivor(evidence)])) if ending else []
    several_ranks = any(len(run.ranks) > 1 for run in evidence.runs) or bool(ending.rank)
    from . import out_of_memory

    _, explained = out_of_memory.of(evidence)
    title, parts = (
        sentence(ending, several_ranks),
        _what_happened(ending, several_ranks, explained and explained.message),
    )
    seconds, unsaved = _unsaved(evidence)
    if unsaved and (ending.how == "time_limit" or (ending.was_stopped and seconds)):
        title += f": {unsaved}"
    parts += [f"{unsaved[0].upper()}{unsaved[1:]}."] if unsaved else []
    where, fix = ending.where, _WORDS[ending.cause][1]
    if ending.cause == "exception" and re.search(_IN_A_KERNEL, ending.exception or ""):
        fix = fix if evidence.facts.variables.get("CUDA_LAUNCH_BLOCKING") == "1" else _REPORTED_LATE
    if explained:
        title, where, fix = f"{title}, {explained.clause}", explained.where or where, explained.fix
    if ending.how == "unknown" and (raising := evidence.mention(f"exit {ending.exit_code}")):
        where, fix = raising, _WORDS["exit"][1]
        parts.insert(0, "The line is a guess from the source, since an exit leaves no traceback.")
    finding = Finding(
        cause=ending.how,
        title=title,
        message=" ".join(parts) or "Nothing more is known of its end.",
        fix=fix,
        where=where,
        ranks=[] if ending.rank is None else [ending.rank],
        hosts=[ending.host] if ending.host else [],
        lost_share=seconds / whole if seconds is not None and whole else None,
        confidence="low" if ending.second_hand and ending.exception and not ending.awaited_where else "high",
    )
    return [finding]
