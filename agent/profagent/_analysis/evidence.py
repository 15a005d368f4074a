"""Evidence from an archived run."""

from collections import defaultdict
from typing import TypeVar

from .. import _findings, _layout
from .._archive.records import RankLog, Samples, Stacks, Versioned, load
from .._archive.runs import Run
from .._errors import Failure, Unreadable
from .._files import names_in, try_json
from .._measure.evidence import Evidence
from .._measure.summary import Summary, Timeline
from .._text import name_ranks, nearest
from . import remeasure

V = TypeVar("V", bound=Versioned)

_TROUBLE = {"missing": "No trace of", "partial": "A short trace of", "captured": "A short trace of"}


def from_runs(runs: list[Run], job_step: str | None = None, window: str | None = None) -> Evidence:
    """Several runs are the parts of one heterogeneous job."""
    first = runs[0]
    evidence = Evidence(f"job {first.job}" + (f" ({first.name})" if first.name else ""), {}, runs=runs)

    def read(folder: str, kind: type[V]) -> list[V]:
        found = []
        for run in runs:
            parent = run.folder / folder
            for name in names_in(parent):
                try:
                    found.append(load(parent / name, kind))
                except (Unreadable, OSError) as error:
                    evidence.notes.append(str(error))
        return found

    summaries, logs = read(_layout.SUMMARIES, Summary), read(_layout.LOGS, RankLog)
    for summary in summaries:
        _findings.read_older_keys(summary)
    # The job step that trained longest is the default. One with windows alone counts for a moment.
    weight: dict[str, float] = defaultdict(float)
    for summary in summaries:
        weight[summary.job_step] += 1e-6
    for log in logs:
        weight[log.job_step] += log.last_step_at - log.first_step_at
    if job_step is not None and job_step not in weight:
        raise Failure(f"there is no job step {job_step!a} with results; {nearest(job_step, weight)}")
    evidence.job_step = job_step or max(weight, key=weight.__getitem__, default="")
    if others := sorted(set(weight) - {evidence.job_step}):
        evidence.notes.append(f"This is job step {evidence.job_step}. --step shows another: {', '.join(others[:12])}.")
    by_window: dict[str, list[Summary]] = defaultdict(list)
    for summary in sorted(
        (each for each in summaries if each.job_step == evidence.job_step), key=lambda each: each.began
    ):
        by_window[summary.window].append(summary)
    evidence.windows = {name: sorted(group, key=lambda each: each.rank) for name, group in by_window.items()}
    evidence.logs = sorted((log for log in logs if log.job_step == evidence.job_step), key=lambda log: log.rank)
    evidence.samples, evidence.stacks = read(_layout.SAMPLES, Samples), read(_layout.STACKS, Stacks)
    evidence.choose_window(window)
    remeasure.fill_in(evidence)

    def timeline(summary: Summary) -> Timeline | None:
        relative = _layout.rank_file(_layout.TIMELINES, summary.job_step, summary.rank, summary.window)
        return next(filter(None, (try_json(run.folder / relative, Timeline) for run in runs)), None)

    evidence.timeline = timeline
    troubles: dict[tuple[str, str], list[int]] = defaultdict(list)
    for run in runs:
        for entry in run.ranks:
            falls_short = entry.state == "missing" or (entry.state in _TROUBLE and entry.fix)
            if falls_short and entry.host and evidence.job_step in ("", entry.job_step):
                troubles[entry.state, entry.reason or ""].append(entry.rank)
        evidence.notes += [*run.notes, *filter(None, [run.rejected])]
    for (state, reason), ranks in list(troubles.items())[:3]:
        evidence.notes.append(f"{_TROUBLE[state]} {name_ranks(ranks)}: {reason}.")
    if evidence.still_running:
        evidence.notes.append("The job is still running; this is what has arrived so far.")
    return evidence
