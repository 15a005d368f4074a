"""The report as JSON, and the figures that the terminal and the page both show."""

import re
import shlex
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

import msgspec

from .. import _request, _tools
from .._analysis import sizing
from .._analysis.verdict import Verdict
from .._findings._finding import Finding
from .._measure import functions, pace, throughput
from .._measure.evidence import Evidence
from .._measure.places import Place
from .._measure.profile import Line
from .._measure.summary import PARTS, Split, Summary, Total
from .._text import count, duration

SCHEMA = 1
MOST_LINES = 30
_CHANGE_THE_STEP = ("batch", "parallelism")
_AFTER = {False: "A step would then take", True: "The work of today's step would then take"}
_PAUSE_PHASES = {"checkpoint": "checkpoints", "compile": "compiling", "alternating": "pauses", "": "pauses"}


def as_json(evidence: Evidence, verdict: Verdict) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "title": evidence.title,
        "verdict": verdict.verdict,
        "headline": verdict.headline,
        "ending": evidence.ending,
        "findings": verdict.findings,
        "ranks": [_rank(each) for each in evidence.ranks]
        or [_logged_rank(each.rank, each.host) for each in evidence.logs],
        "mean_step_ms": round(step.ms, 4) if (step := pace.of(evidence)) else None,
        "lines": lines(evidence),
        "request": sizing.of(evidence),
        "phases": budget_parts(evidence),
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


def _rank(summary: Summary) -> dict[str, Any]:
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
    return (
        promised
        | several
        | {"facts": summary.facts.known()}
        | {name: getattr(summary, name) for name in extras}
        | tables
    )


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


def lines(evidence: Evidence, most: int = MOST_LINES) -> list[Line]:
    found = evidence.profile.lines(most)
    evidence.add_texts(found)
    return found


def describe(place: Place, with_call: bool = True) -> str:
    """With a path that an editor opens from the current folder."""
    path = Path(place.path or place.file)
    called = ".".join(place.inside.split(".")[-2:])
    with suppress(ValueError, OSError):
        path = path.relative_to(Path.cwd())
    return f"{path}:{place.line} in {place.function}" + (f", which calls {called}" if called and with_call else "")


def cost(finding: Finding, evidence: Evidence) -> str:
    """Empty where the cost is not known."""
    parts = []
    if finding.lost_share is not None:
        totals = evidence.budget
        lost = f" ({duration(finding.lost_share * totals.total)} of {duration(totals.total)})" if totals else ""
        whole = "the job's time" if totals else "the recorded time"
        parts.append(f"up to {finding.lost_share:.0%} of {whole}{lost}")
        if totals and finding.step_share:
            parts.append(f"{finding.step_share:.0%} of each step")
    if finding.gpu_hours:
        parts.append(
            f"{finding.gpu_hours:.3g} GPU-hours" if finding.gpu_hours < 1000 else f"{finding.gpu_hours:,.0f} GPU-hours"
        )
    return ", ".join(parts)


def fix(finding: Finding) -> str:
    if not (ms := finding.expected_step_ms):
        return finding.fix
    return f"{finding.fix} {_AFTER[finding.cause in _CHANGE_THE_STEP]} {duration(ms / 1000)}."


def window_in_words(name: str) -> str:
    if steps := re.fullmatch(r"steps(\d+)-(\d+)", name):
        return f"step {steps[1]} recorded" if steps[1] == steps[2] else f"steps {steps[1]} to {steps[2]} recorded"
    return f"the recording named {name}"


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
    if evidence.runs and evidence.window:
        facts.append(window_in_words(evidence.window))
    for engine, share in ranks[0].engines.items() if ranks else ():
        facts.append(f"{engine} {share:.0%} busy")
    return facts


def budget_parts(evidence: Evidence) -> dict[str, float]:
    totals = evidence.budget
    if not totals or not totals.total:
        return {}
    parts = defaultdict(float, {"start-up": totals.start_up, "steps": totals.steps})
    for pauses in evidence.pauses.get(evidence.logs[0].rank, ()):
        if pauses.cause != "warm-up":
            parts[_PAUSE_PHASES.get(pauses.cause, pauses.cause)] += pauses.seconds
    return dict(parts) | {"profiling": totals.profiling, "wind-down": totals.wind_down}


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
