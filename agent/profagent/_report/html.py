"""Self-contained pages that work offline. Templates escape all text, and scripts only ever draw it."""

import time
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import msgspec

from .. import __version__, _text
from .._analysis.compare import Comparison
from .._analysis.fleet import Fleet
from .._analysis.verdict import Verdict
from .._measure.evidence import Evidence
from .._measure.summary import PARTS, Summary
from . import compare_wording, data, function_rows, wording

MAX_TIMELINES = 3
MAX_TABLE_ROWS = 30
MAX_CHARTED_NODES = 32


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("page")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(duration=_text.duration, size=_text.size, ranks=_text.name_ranks)
    templates.globals.update(version=__version__, wording=wording, describe=data.describe)
    return templates


def _page(name: str, **values: Any) -> str:
    return _templates().get_template(name).render(made=time.strftime("%Y-%m-%d %H:%M %Z"), **values)


def _timeline_ranks(evidence: Evidence, blamed: list[int]) -> list[Summary]:
    late = [each for each in evidence.ranks if each.rank in blamed]
    others = [each for each in evidence.ranks if each.rank not in blamed]
    return (late[:1] + others)[: MAX_TIMELINES if evidence.runs else 1 + bool(late)]


def _charts(evidence: Evidence, verdict: Verdict) -> dict[str, Any]:
    blamed = next((each.ranks for each in verdict.findings if each.rule == "straggler"), [])
    charts: dict[str, Any] = {"parts": PARTS, "blamed": blamed, "pace": [], "windows": []}
    if evidence.logs:
        log = evidence.logs[0]
        points = [(b.first, b.wall / b.steps, b.loader / b.steps) for b in log.log.buckets if b.steps]
        charts["pace"] = [
            (step, wall * 1000, loader * 1000) for step, wall, loader in sorted(points + log.log.disturbed)
        ]
        charts["windows"] = [window for window in log.windows if window[2]]
    elif evidence.ranks:
        charts["pace"] = [(step.number, step.ms, step.split.loader) for step in evidence.ranks[0].steps]
    charts["ranks"] = [
        {
            "rank": each.rank,
            "host": each.host,
            "split": msgspec.structs.astuple(each.split),
            "work": {step.number: round(step.split.total - step.split.communication, 3) for step in each.steps[:50]},
        }
        for each in evidence.usable
    ]
    charts["timelines"] = list(filter(None, map(evidence.timeline, _timeline_ranks(evidence, blamed))))
    charts["nodes"] = [each for each in evidence.samples if len(each.points) > 1][:MAX_CHARTED_NODES]
    return charts


def report(evidence: Evidence, verdict: Verdict) -> str:
    ranks = evidence.ranks
    return _page(
        "report.html",
        lines=data.lines(evidence, 12),
        title=evidence.title,
        verdict=verdict,
        costs=[data.cost(finding, evidence) or "cost unknown" for finding in verdict.findings],
        overview=data.overview(evidence),
        budget=data.budget_parts(evidence),
        charts=msgspec.to_builtins(_charts(evidence, verdict), str_keys=True),
        tables={
            "Kernels": data.mean_totals([each.kernels for each in ranks])[:MAX_TABLE_ROWS],
            "Operators": data.mean_totals([each.operators for each in ranks])[:MAX_TABLE_ROWS],
        },
        functions=function_rows.tables(evidence),
        collectives=ranks[0].collectives[:MAX_TABLE_ROWS] if ranks else [],
        setup=data.setup(evidence),
        viewers=data.viewers(evidence),
    )


def comparison(result: Comparison) -> str:
    return _page("compare.html", title=f"{result.a} → {result.b}", result=result, words=compare_wording)


def fleet(result: Fleet) -> str:
    return _page("fleet.html", title="fleet", result=result)
