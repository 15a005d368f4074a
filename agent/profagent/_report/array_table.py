"""An array's tasks, side by side."""

from typing import Any

from .._analysis import differences, evidence, verdict
from .._archive.runs import Run
from .._measure import pace
from .._spool import arguments
from .._text import duration
from . import console
from .data import SCHEMA

MOST_CHARACTERS = 60


def as_json(runs: list[Run]) -> dict[str, Any]:
    tasks: list[dict[str, Any]] = []
    findings, given = [], []
    for run in runs:
        found = evidence.from_runs([run])
        judged, step = verdict.judge(found), pace.of(found)
        first = judged.findings[0] if judged.findings else None
        findings += [first] if first else []
        given.append(differences.arguments_of(found))
        row = {"job": run.job, "state": run.state, "step_ms": step and step.ms}
        tasks.append(row | {"headline": judged.headline, "lost_share": first and first.lost_share})
    known = [each for each in given if each is not None]
    in_all = set.intersection(*(set(each.items()) for each in known)) if known else set()
    for task, own in zip(tasks, given, strict=True):
        task["arguments"] = None if own is None else [arguments.spelled(*it) for it in own.items() if it not in in_all]
    findings.sort(key=lambda each: -(each.lost_share or 0))
    return {"schema": SCHEMA, "findings": findings, "ranks": [], "tasks": tasks}


def show(tasks: list[dict[str, Any]]) -> None:
    differ = any(task["arguments"] for task in tasks)
    rows = []
    for task in tasks:
        words = "unknown" if task["arguments"] is None else " ".join(task["arguments"])
        words = words if len(words) <= MOST_CHARACTERS else words[: MOST_CHARACTERS - 1] + "…"
        step = duration(task["step_ms"] / 1000) if task["step_ms"] else ""
        cost = "" if task["lost_share"] is None else f"{task['lost_share']:.0%}"
        rows.append([task["job"], *[words] * differ, task["state"], step, cost, task["headline"]])
    console.table(["task", *["arguments"] * differ, "state", "mean step>", "cost>", "verdict"], rows)
