from pathlib import Path

import click

from .._archive.runs import Run
from .._files import refuse_to_overwrite
from .._text import duration
from . import absence, common


@click.command("report")
@click.argument("target", metavar="JOB|PATH")
@common.html_option
@click.option("--wait", is_flag=True, help="Wait until the job has ended and is archived.")
@click.option("--all", "everything", is_flag=True, help="Show every finding in full, and every rank.")
@common.job_step_option
@common.window_option
@common.json_option
def command(
    target: str,
    page: Path | None,
    wait: bool,
    everything: bool,
    job_step: str | None,
    window: str | None,
    as_json: bool,
) -> None:
    """Say what slows a job down, and what to change.

    PATH is any trace file or folder: torch.profiler's JSON, plain or gzip, an nsys SQLite export, or nvprof's .nvvp.
    """
    target = common.last_submitted() if wait and target == "last" else target
    with absence.explained(target):
        runs = common.wait_for_runs(target) if wait else common.open_runs(target)
    refuse_to_overwrite(page, common.inputs(target, runs))
    if runs and common.is_array(runs, target):
        if page:
            raise click.UsageError(f"--html needs one task of the array, as in {runs[0].job}")
        _tabulate(runs, as_json)
    else:
        show(target, runs, job_step, window, as_json, page, everything)


def show(
    target: str,
    runs: list[Run] | None,
    job_step: str | None,
    window: str | None,
    as_json: bool,
    page: Path | None = None,
    everything: bool = False,
) -> None:
    from .._analysis.verdict import judge
    from .._report import data

    evidence = common.evidence_of(target, runs, job_step, window)
    if runs and (evidence.facts.accelerator == "hpu" or runs[0].info.request.startswith("gaudi")):
        from .._ship import advice

        evidence.notes += [
            f"Intel's own advice is in {path}" for path in advice.add_missing(runs[0].folder, "gaudi")[:1]
        ]
    verdict = judge(evidence)
    if page:
        from .._report import html

        common.write_page(page, html.report(evidence, verdict, for_owner=True))
    if as_json:
        common.print_json(data.as_json(evidence, verdict))
    else:
        from .._report import terminal

        terminal.show(evidence, verdict, everything)


def _tabulate(runs: list[Run], as_json: bool) -> None:
    from .._analysis import evidence, fleet, verdict

    tasks, findings = [], []
    for run in runs:
        found = evidence.from_runs([run])
        judged = verdict.judge(found)
        first = judged.findings[0] if judged.findings else None
        findings += [first] if first else []
        row = {"job": run.job, "state": run.state, "step_ms": fleet.digest(found, judged).step_ms}
        tasks.append(row | {"headline": judged.headline, "lost_share": first and first.lost_share})
    if as_json:
        findings.sort(key=lambda each: -(each.lost_share or 0))
        common.print_json({"schema": 1, "findings": findings, "ranks": [], "tasks": tasks})
        return
    from .._report.console import table

    def shown(value: object, form: str) -> str:
        return "" if not isinstance(value, float) else f"{value:.0%}" if form == "%" else duration(value / 1000)

    rows = [
        (t["job"], t["state"], shown(t["step_ms"], "ms"), shown(t["lost_share"], "%"), t["headline"]) for t in tasks
    ]
    table(["task", "state", "step>", "cost>", "verdict"], rows)
