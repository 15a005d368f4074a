"""The report as JSON, and the figures that the terminal and the page both show."""

import shlex
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

import msgspec

from .. import _request, _tools
from .._advice.advice import SMALL_SHARE
from .._analysis import sizing
from .._analysis.verdict import Verdict
from .._breakdown import lines as hot_lines
from .._breakdown.lines import Line
from .._breakdown.parts import Part, Use
from .._breakdown.tree import Breakdown
from .._measure import functions, pace, throughput
from .._measure.evidence import Evidence
from .._probe import frames
from .._probe.schema import Facts
from .._records.finding import Finding, words_and_code
from .._records.places import Place
from .._records.summary import PARTS, Split, Summary, Total
from .._text import count, duration
from . import memory_rows, saving_wording
from .curves import window_in_words

SCHEMA = 1
MOST_LINES, MOST_LOSSES = 30, 3
_CHANGE_THE_STEP = ("batch", "parallelism")
_AFTER = {False: "At best, a step then takes", True: "At best, the work of today's step then takes"}
_PAUSE_PHASES = {
    "checkpoint": "checkpoints",
    "compile": "compiling",
    "alternating": "pauses",
    "": "pauses",
    "slow steps": "pauses",
}
_PHASES = {Use.BEFORE_PYTHON: "start-up", Use.TAIL: "wind-down", Use.AFTER_PYTHON: "wind-down"}


def as_json(evidence: Evidence, verdict: Verdict) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "title": evidence.title,
        "verdict": verdict.verdict,
        "headline": verdict.headline,
        "ending": evidence.ending,
        "findings": verdict.findings,
        "ranks": [_rank(each, evidence.facts_of(each.rank)) for each in evidence.ranks]
        or [_logged_rank(each.rank, each.host) for each in evidence.logs],
        "mean_step_ms": round(step.ms, 4) if (step := pace.of(evidence)) else None,
        "time": _time(verdict.job.root),
        "lines": lines(verdict.job),
        "device_memory": memory_rows.as_json(evidence),
        "request": sizing.of(evidence),
        "saving": saving_wording.of(evidence),
        "phases": phases(verdict.job),
        "device_operators": _device_operators(evidence),
        "throughput": throughput.of(evidence),
        "settings": evidence.facts.known(),
        "checked": verdict.checked,
        "functions": functions.as_json(evidence),
        "step": evidence.job_step,
        "window": evidence.window,
        "windows": list(evidence.windows),
        "budget": evidence.budget,
        "distortion": evidence.distortion,
        "notes": verdict.notes,
        "viewers": viewers(evidence),
    }


def _time(part: Part) -> dict[str, Any]:
    return {"name": part.name, "seconds": part.seconds, "where": part.where, "parts": list(map(_time, part.parts))}


def _rank(summary: Summary, facts: Facts) -> dict[str, Any]:
    extras = (
        "host",
        "source",
        "split",
        "counts",
        "engines",
        "collectives",
        "repairs",
        "cut_off",
    )
    promised = {"rank": summary.rank, "steps": summary.step_count, "step_ms": summary.step_ms, "device": summary.device}
    tables = {name: list(map(msgspec.structs.asdict, getattr(summary, name))) for name in ("operators", "kernels")}
    several = {"devices": summary.devices} if summary.devices else {}
    return promised | several | {"facts": facts.known()} | {name: getattr(summary, name) for name in extras} | tables


def _device_operators(evidence: Evidence) -> list[dict[str, Any]] | None:
    tables = [each.device_operators for each in evidence.ranks if each.device_operators is not None]
    if not tables:
        return None
    return [{"name": each.name, "calls": each.calls, "device_ms": round(each.ms, 4)} for each in mean_totals(tables)]


def _logged_rank(rank: int, host: str) -> dict[str, Any]:
    return {"rank": rank, "steps": 0, "step_ms": None, "device": None, "host": host}


def viewers(evidence: Evidence) -> list[str]:
    """A command line for each vendor's own viewer, on the first file that it opens."""
    lines: dict[str, str] = {}
    for run in evidence.runs:
        paths = sorted(
            run.folder / file.path
            for manifest in run.manifests
            for file in manifest.files
            if file.path.startswith("tools/")
        )
        for name in _request.TOOLS if paths else ():
            for pattern, viewer in _tools.named(name).viewers.items():
                if path := next((each for each in paths if each.match(pattern)), None):
                    lines.setdefault(viewer, f"{viewer} {shlex.quote(str(path))}")
    return list(lines.values())


def lines(job: Breakdown, most: int = MOST_LINES) -> list[Line]:
    found = hot_lines.hottest(job, most)
    job.evidence.add_texts(found)
    return found


def losses(job: Breakdown) -> list[Part]:
    return [each for each in job.losses()[:MOST_LOSSES] if each.seconds >= SMALL_SHARE * job.whole > 0]


def describe(place: Place, with_call: bool = True, is_brief: bool = False) -> str:
    """With a path that an editor opens from the current folder. In brief, a library's path begins at its package."""
    path = Path((is_brief and frames.in_library(place.path)) or place.path or place.file)
    called = ".".join(place.inside.split(".")[-2:])
    with suppress(ValueError, OSError):
        path = path.relative_to(Path.cwd())
    return f"{path}:{place.line} in {place.function}" + (f", which calls {called}" if called and with_call else "")


def cost(finding: Finding, job: Breakdown) -> str:
    """Empty where the cost is not known."""
    parts = []
    if finding.lost_share is not None:
        is_job = bool(job.evidence.logs)
        lost = f" (up to {duration(finding.lost_share * job.whole)} of {duration(job.whole)})" if is_job else ""
        whole = "the job's time" if is_job else "the recorded time"
        percent = round(100 * (finding.least_lost_share or 0))
        least = f"{percent} to" if 0 < percent < round(100 * finding.lost_share) else "up to"
        parts.append(f"{least} {finding.lost_share:.0%} of {whole}{lost}")
        if is_job and finding.step_share:
            parts.append(f"up to {finding.step_share:.0%} of each step")
    if finding.gpu_hours:
        parts.append(
            f"{finding.gpu_hours:.3g} GPU-hours" if finding.gpu_hours < 1000 else f"{finding.gpu_hours:,.0f} GPU-hours"
        )
    return ", ".join(parts)


def fix(finding: Finding) -> tuple[str, str]:
    words, code = words_and_code(finding.fix)
    if ms := finding.expected_step_ms:
        words += f" {_AFTER[finding.cause in _CHANGE_THE_STEP]} {duration(ms / 1000)}."
    return words, code


def overview(evidence: Evidence) -> list[str]:
    ranks = evidence.ranks
    hosts = set(evidence.hosts.values()) - {""}
    on_nodes = f" on {count(len(hosts), 'node')}" if hosts else ""
    facts = [count(len(evidence.hosts), "rank") + on_nodes if evidence.hosts else "no trace"]
    if ranks and ranks[0].devices:
        facts.append(f"{count(len(ranks[0].devices), 'device')} in a rank")
    facts += filter(None, [evidence.facts.device])
    if step := pace.of(evidence):
        facts.append(f"{count(step.steps, 'step')} of {duration(step.ms / 1000)}" + " on average" * (step.steps > 1))
    if evidence.runs and evidence.window and not evidence.missed_the_steps:
        facts.append(window_in_words(evidence.window, max((each.step_count for each in ranks), default=0)))
    for engine, share in ranks[0].engines.items() if ranks else ():
        facts.append(f"{engine} {share:.0%} busy")
    return facts


def phases(job: Breakdown) -> dict[str, float]:
    """The top of the tree, with the pauses by their cause."""
    if not job.evidence.logs or not job.root.seconds:
        return {}
    found = defaultdict(float, {"start-up": 0.0, "steps": 0.0})
    for part in job.top(Use.PAUSES).parts:
        found[_PAUSE_PHASES.get(part.detail, part.detail)] += part.seconds
    found |= {"profiling": 0.0, "wind-down": 0.0}
    for part in job.root.parts:
        if part.use != Use.PAUSES:
            found[_PHASES.get(part.use, part.name)] += part.seconds
    return dict(found)


def mean_split(summaries: list[Summary]) -> Split:
    return Split(*(fmean(getattr(each.split, part) for each in summaries) for part in PARTS))


def mean_totals(tables: list[list[Total]]) -> list[Total]:
    """Means over the ranks' tables, costliest first. A name that any rank called has at least one call."""
    calls: Counter[str] = Counter()
    times: dict[str, float] = defaultdict(float)
    for table in tables:
        for total in table:
            calls[total.name] += total.calls
            times[total.name] += total.ms
    ordered = sorted(times, key=lambda name: -times[name])
    return [Total(name, max(1, round(calls[name] / len(tables))), times[name] / len(tables)) for name in ordered]
