"""The report on one screen, verdict first."""

from rich.text import Text

from .._analysis.evidence import Evidence
from .._analysis.summary import PARTS, Split
from .._analysis.verdict import Verdict
from .._text import duration, name_ranks
from . import data
from .console import hanging, line, text

FINDINGS_IN_FULL = 2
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


def _bar(split: Split) -> Text:
    bar, covered = Text(), 0.0
    for part, (character, style) in _LOOKS.items():
        covered += split.share(part)
        bar.append(character * (round(covered * BAR) - len(bar)), style)
    for part in sorted(PARTS, key=split.share, reverse=True)[:3]:
        if split.share(part) >= 0.02:
            bar.append(f" {'comms' if part == 'communication' else part} {split.share(part):.0%}", _LOOKS[part][1])
    return bar


def show(evidence: Evidence, verdict: Verdict, everything: bool = False) -> None:
    line(verdict.headline, style=_VERDICT_STYLES.get(verdict.verdict, "bold yellow"))
    for number, finding in enumerate(verdict.findings, 1):
        cost = data.cost(finding, evidence) + ("; low confidence" if finding.confidence == "low" else "")
        rows: list[tuple[object, object]] = []
        if number > 1:
            in_full = everything or number <= FINDINGS_IN_FULL
            rows.append(
                (f"{number}.   ", text(finding.title + ".", "bold") if in_full else f"{finding.title}: {cost}.")
            )
        if everything or number <= FINDINGS_IN_FULL:
            rows += [("Cost ", cost), ("Why", finding.message), ("Fix", text(finding.fix, "green"))]
            rows.append(("", ""))
        hanging(rows)
    if not verdict.findings or (len(verdict.findings) > FINDINGS_IN_FULL and not everything):
        line()
    line(text(evidence.title, "bold"), ": ", ", ".join(data.overview(evidence)))
    rows = []
    if ranks := evidence.measured:
        blamed = next((set(each.ranks) for each in verdict.findings if each.rule == "straggler"), set())
        groups = [[each for each in ranks if (each.rank in blamed) == late] for late in (True, False)]
        for group in [[each] for each in ranks] if everything else filter(None, groups):
            rows.append((name_ranks((each.rank for each in group), most=2), _bar(data.mean_split(group))))
    if parts := data.budget_parts(evidence):
        rows.append(
            (
                "whole job",
                ", ".join(f"{name} {duration(s)}" for name, s in parts.items() if s >= 0.005 * sum(parts.values())),
            )
        )
    hanging(rows)
    for note in verdict.notes if everything else verdict.notes[:5]:
        line(note, style="dim")
    for viewer in data.viewers(evidence):
        line(viewer)
    if evidence.runs and evidence.runs[0].folder.report.exists():
        line(evidence.runs[0].folder.report, style="dim")
