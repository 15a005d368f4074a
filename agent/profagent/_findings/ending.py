"""The job died, or was stopped, before its work was done."""

import signal

from .._measure import ending as endings
from .._measure.ending import Ending
from .._measure.evidence import Evidence
from .._text import count, duration
from ._finding import Finding

URGENCY = 9
LAST_SEEN = "The line is the last that it was seen at, up to a second before."
_OUTPUT = "The job's output has the whole traceback."
_FIXES = {
    "exception": f"Mend the error at this line. {_OUTPUT}",
    "host": "Hold less in memory, use fewer loader workers, or ask Slurm for more with --mem.",
    "device": "Use a smaller batch, mixed precision or activation checkpointing, and evaluate under torch.no_grad().",
    "time_limit": "Ask for more time with --time, or save before the end: sbatch --signal=USR1@120 gives a warning.",
    "stopped": "If that was not meant, save checkpoints, so that the job can resume; `sacct` says who ended it.",
    "killed": "SIGKILL most often comes from a memory limit: see `sacct` and the job's output, and ask for more --mem.",
    "signal": "Native code may have crashed. Run it again with PYTHONFAULTHANDLER=1, which prints the exact line.",
    "peer": f"Look for the process that died or fell behind first; this error only follows from that. {_OUTPUT}",
    "awaited": "Make every rank call the same collectives in the same order: look for one under `if rank == 0`, or for "
    "loops of unequal length. If the other rank was only slow, raise the process group's timeout.",
    "raised": "See what leads to this line. The job's output may say more.",
    "unknown": "See the end of the job's output: no Python of the job reported an exception.",
}


def _fix(ending: Ending) -> str:
    if ending.was_stopped:
        return _FIXES.get(ending.how, _FIXES["stopped"])
    if ending.how == "signal" and ending.signal in (None, signal.SIGKILL):
        return _FIXES["killed"]
    if ending.awaited_where:
        return _FIXES["awaited"]
    return _FIXES[ending.memory or ("peer" if ending.second_hand else ending.how)]


def _unsaved(evidence: Evidence) -> tuple[float | None, str]:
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
    if pauses := [each.count for log in evidence.logs for each in log.log.pauses if each.cause == "checkpoint"]:
        between = (last - saver.first_step_at) / max(pauses)
        return None, f"it saved a checkpoint about every {duration(between)}, so up to that much work is lost"
    work = f"{count(saver.steps, 'step')} ({duration(max(0.0, last - saver.first_step_at))})"
    return None, f"no checkpoint was seen, so the work of all {work} may be lost"


def _what_happened(ending: Ending, several_ranks: bool) -> list[str]:
    parts = []
    if ending.steps is not None:
        who = f"Rank {ending.rank} on {ending.host} ended first," if several_ranks and ending.host else "It ended"
        when = "before any step was seen"
        if ending.steps:
            when = f"after {'' if ending.exception else 'at least '}{count(ending.steps, 'step')}"
        parts.append(f"{who} {when}.")
    if ending.exception:
        parts.append(f"It raised {' '.join(ending.exception.split())[:400].rstrip('.')}.")
    elif ending.where:
        parts.append(LAST_SEEN)
    if ending.awaited_where:
        parts.append(f"Rank {ending.awaited_rank} was alive meanwhile, at {ending.awaited_where}.")
    if ending.stopped_by and not ending.was_stopped:
        parts.append(f"The job kept its nodes until a {ending.stopped_by} ended it.")
    return parts


def _of_survivor(evidence: Evidence) -> Finding | None:
    """A script that goes on after its training has crashed still exits with 0."""
    death = next(iter(endings.survived(evidence.runs)), None)
    if death is None or death.how == "cancelled":
        return None
    return Finding(
        cause="survived",
        title=f"Rank {death.rank} died of {death.exception or endings.signal_name(death.signal)}, and the job went on",
        message=" ".join(_what_happened(death, several_ranks=False)),
        fix="Check that the job's results are whole. " + _fix(death),
        where=death.where,
        ranks=[death.rank or 0],
    )


def judge(evidence: Evidence) -> Finding | None:
    ending = evidence.ending
    if ending is None or not (ending.crashed or ending.was_stopped):
        return _of_survivor(evidence) if ending else None
    several_ranks = any(len(run.ranks) > 1 for run in evidence.runs) or bool(ending.rank)
    title, parts = ending.sentence(several_ranks), _what_happened(ending, several_ranks)
    seconds, unsaved = _unsaved(evidence)
    if unsaved and (ending.how == "time_limit" or (ending.was_stopped and seconds)):
        title += f": {unsaved}"
    parts += [f"{unsaved[0].upper()}{unsaved[1:]}."] if unsaved else []
    totals, where, fix = evidence.budget, ending.where, _fix(ending)
    if ending.how == "unknown" and (raising := evidence.mention(f"exit {ending.exit_code}")):
        where, fix = raising, _FIXES["raised"]
        parts.insert(0, "The line is a guess from the source, since `raise SystemExit` leaves no traceback.")
    return Finding(
        cause=ending.how,
        title=title,
        message=" ".join(parts) or "Nothing more is known of its end.",
        fix=fix,
        where=where,
        ranks=[] if ending.rank is None else [ending.rank],
        hosts=[ending.host] if ending.host else [],
        lost_share=seconds / totals.total if seconds is not None and totals and totals.total else None,
        confidence="low" if ending.second_hand and ending.exception and not ending.awaited_where else "high",
    )
