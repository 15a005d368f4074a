"""The report on one screen, verdict first."""

import shlex
from collections import defaultdict
from pathlib import Path

from .._analysis.verdict import Verdict
from .._breakdown.tree import Breakdown
from .._measure.evidence import Evidence
from .._records.places import Place
from .._records.summary import PARTS, Split
from .._text import duration, name_ranks
from . import data, function_rows, memory_rows, rate_rows, request_rows, saving_wording
from .console import Text, hanging, line, table, text

FINDINGS_IN_FULL, MOST_FINDINGS, MOST_NOTES = 2, 3, 3
MOST_DEVICES = 4
HOT_LINES, LEAST_LINE_SHARE = 3, 0.01
BAR = 30
# Each part has a character of its own too, for a log file without colours.
_LOOKS = dict(
    zip(
        PARTS,
        (("█", "green"), ("▒", "blue"), ("▚", "cyan"), ("▓", "yellow"), ("░", "magenta"), ("·", "dim")),
        strict=True,
    )
)
_VERDICT_STYLES = {"findings": "bold red", "nothing to fix": "bold green"}


def _bar(split: Split) -> list[Text]:
    bar, covered, drawn = [], 0.0, 0
    for part, (character, style) in _LOOKS.items():
        covered += split.share(part)
        bar.append(text(character * (round(covered * BAR) - drawn), style))
        drawn = round(covered * BAR)
    for part in sorted(PARTS, key=split.share, reverse=True)[:3]:
        if split.share(part) >= 0.02:
            bar.append(
                text(f" {'comms' if part == 'communication' else part} {split.share(part):.0%}", _LOOKS[part][1])
            )
    return bar


def _where(place: Place | None) -> list[tuple[object, object]]:
    if place is None:
        return []
    return [("Where", text(data.describe(place), "bold")), *([("", text(place.text, "cyan"))] if place.text else [])]


def _findings(verdict: Verdict, everything: bool) -> None:
    in_full = len(verdict.findings) if everything else FINDINGS_IN_FULL
    for number, finding in enumerate(verdict.findings[: None if everything else MOST_FINDINGS], 1):
        doubt = "low confidence" if finding.confidence == "low" else ""
        cost = "; ".join(filter(None, [data.cost(finding, verdict.job) or "not known" * bool(doubt), doubt]))
        title, (words, code) = text(f"{number}. {finding.title}.", "bold"), data.fix(finding)
        rows = [*_where(finding.where), *[("Cost", cost)] * bool(cost), ("Why", finding.message)]
        if number > in_full:
            line(title, f" Cost: {cost}." * (finding.lost_share is not None))
            is_elsewhere = finding.where and str(finding.where) != str(verdict.findings[number - 2].where)
            rows = _where(finding.where)[:1] if is_elsewhere else []
        elif number > 1 or verdict.verdict != "findings":
            line(title)
        hanging([*rows, ("Fix", text(words, "green"))])
        if code:
            line(code, style="cyan")
        if number <= in_full:
            line()
    if not everything and len(verdict.findings) > MOST_FINDINGS:
        line(f"--all shows {len(verdict.findings) - MOST_FINDINGS} more.", style="dim")
    if not verdict.findings and verdict.checked:
        hanging([("Checked", "; ".join(verdict.checked) + ".")])
    if not 0 < len(verdict.findings) <= in_full:
        line()


def _its_command(evidence: Evidence) -> str:
    """A launcher's own words, and a batch script's name, are not recorded."""
    words = next(
        (each.arguments[evidence.job_step] for each in evidence.private() if evidence.job_step in each.arguments), []
    )
    if evidence.is_under_slurm:
        return "sbatch YOUR_SCRIPT"
    has_launcher = len(evidence.logs) > 1 or evidence.facts.backend
    is_plain = not has_launcher and words and words[0].endswith(".py") and len(shlex.join(words)) < 60
    return f"python {shlex.join(words)}" if is_plain and Path(words[0]).exists() else "YOUR_COMMAND"


def _losses(job: Breakdown) -> None:
    by_place: dict[str, list[str]] = defaultdict(list)
    for part in data.losses(job):
        at = f"{part.where.file}:{part.where.line}" if part.where else part.name
        place = f" ({at})" * (at != part.name)
        by_place[place].append(f"{part.name} {part.seconds / job.whole:.0%}")
    if by_place:
        hanging([("Lost to ", "; ".join(", ".join(parts) + place for place, parts in by_place.items()))])


def _phases(job: Breakdown) -> str:
    notable = (each for each in job.root.parts if each.seconds >= 0.005 * job.root.seconds)
    return ", ".join(f"{each.name} {duration(each.seconds)}" for each in notable)


def _lines(job: Breakdown, most: int | None) -> None:
    hot = [each for each in data.lines(job, most or data.MOST_LINES) if each.share >= LEAST_LINE_SHARE]
    for number, each in enumerate(hot):
        label = "Hot lines" if number == 0 else ""
        doing = "imports" if each.imports and "import " not in each.text else each.device
        beside = f"({doing})  " if doing else ""
        where = f"{each.share:4.0%}  {data.describe(each, with_call=not each.text, is_brief=True)}  {beside}"
        line(text(label.ljust(10), "dim"), where, text(each.text[: max(30, 108 - len(where))], "cyan"))
        for inside in each.within if number == 0 or most is None else ():
            line(" " * 16, text(f"{inside.share:4.0%}  {data.describe(inside, is_brief=True)}", "dim"))
    if hot:
        line()


def show(evidence: Evidence, verdict: Verdict, everything: bool = False) -> None:
    line(verdict.headline, style=_VERDICT_STYLES.get(verdict.verdict, "bold yellow"))
    _findings(verdict, everything)
    if saving := saving_wording.of(evidence):
        line(saving_wording.sentences(saving), style="green")
        line()
    if everything or len(verdict.findings) < MOST_FINDINGS:  # Otherwise the findings fill the screen, and say as much.
        _losses(verdict.job)
    _lines(verdict.job, None if everything else HOT_LINES)
    line(text(evidence.title, "bold"), ": ", ", ".join(data.overview(evidence)))
    ranks = evidence.usable
    blamed = next((set(each.ranks) for each in verdict.findings if each.rule == "straggler"), set())
    groups = [[each for each in ranks if (each.rank in blamed) == late] for late in (True, False)]
    rows = {
        name_ranks((each.rank for each in group), most=2): _bar(data.mean_split(group))
        for group in ([[each] for each in ranks] if everything else filter(None, groups))
    }
    for summary in ranks if everything or len(ranks) == 1 else ():
        for device in summary.devices[: None if everything else MOST_DEVICES]:
            rows[f"rank {summary.rank} GPU {device.id}"] = _bar(device.split)
    if evidence.logs:
        rows["whole job"] = [text(_phases(verdict.job))]
    if speed := rate_rows.brief(evidence):
        rows["speed"] = [text(speed)]
    if active := rate_rows.activity(evidence):
        rows["GPU active"] = [text(active)]
    if filled := memory_rows.brief(evidence):
        rows["GPU memory"] = [text(filled)]
    if not everything and (hottest := function_rows.brief(evidence)):
        rows["host time"] = [text(hottest)]
    rows |= {label: [text(words)] for label, words in request_rows.brief(evidence).items()}
    width = max(map(len, rows), default=0) + 2
    for label, row in rows.items():
        line(text(label.ljust(width), "dim"), *row)
    for _, headers, cells in (
        row for each in (function_rows, rate_rows, memory_rows) if everything for row in each.tables(evidence)
    ):
        table(headers, cells)
    for note in verdict.notes if everything else verdict.notes[:MOST_NOTES]:
        line(note, style="dim")
    if evidence.logs and any(each.step_share for each in verdict.findings):
        line(f"To test fixes on this job: profagent try -- {_its_command(evidence)}", style="dim")
    for viewer in data.viewers(evidence):
        line(viewer)
    if evidence.runs and evidence.runs[0].folder.report.exists():
        line(evidence.runs[0].folder.report, style="dim")
