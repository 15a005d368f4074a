"""Everything that findings may rest on, for one program of one run."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, reduce
from statistics import median
from typing import TypeVar

from .. import _layout
from .._archive.records import Facts, RankLog, Samples, Stacks, Versioned, load
from .._archive.runs import Run
from .._errors import Failure, Unreadable
from .._files import names_in, try_json
from .._text import name_ranks, nearest
from . import budget
from .summary import Summary, Timeline

V = TypeVar("V", bound=Versioned)


@dataclass
class Evidence:
    title: str
    windows: dict[str, list[Summary]]  # Oldest first; each in order of rank.
    window: str = ""
    logs: list[RankLog] = field(default_factory=list)
    samples: list[Samples] = field(default_factory=list)
    stacks: list[Stacks] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    step: str = ""
    notes: list[str] = field(default_factory=list)
    timeline: Callable[[Summary], Timeline | None] = lambda summary: None

    def choose_window(self, wanted: str | None) -> None:
        """By default the latest with the most ranks and enough steps; a slowdown's window explains only that."""
        if wanted is not None and wanted not in self.windows:
            raise Failure(f"there is no window {wanted!a}; {nearest(wanted, self.windows)}")

        def merit(name: str) -> tuple[bool, int, int]:
            summaries = self.windows[name]
            return summaries[0].kind != "slowdown", min(summaries[0].step_count, 5), len(summaries)

        self.window = wanted or max(reversed(self.windows), key=merit, default="")

    @property
    def ranks(self) -> list[Summary]:
        return self.windows.get(self.window, [])

    @cached_property
    def on_device(self) -> list[Summary]:
        return [each for each in self.ranks if each.device]

    @cached_property
    def lacks_device_data(self) -> bool:
        return not self.on_device and any(each.expects_device or each.facts.accelerator for each in self.ranks)

    @cached_property
    def measured(self) -> list[Summary]:
        """The ranks whose split means something: a GPU job's host alone does not show what holds it up."""
        usable = self.on_device or ([] if self.lacks_device_data else self.ranks)
        return [each for each in usable if each.split.total > 0]

    @cached_property
    def budget(self) -> budget.Budget | None:
        return budget.of(self.logs[0]) if self.logs else None

    @cached_property
    def distortion(self) -> float | None:
        known = [ratio for log in self.logs[:16] if (ratio := budget.distortion(log, self.window))]
        return median(known) if known else None

    @cached_property
    def facts(self) -> Facts:
        return self.facts_of(min(self.hosts, default=0))

    def facts_of(self, rank: int) -> Facts:
        known = [each.facts for each in self.ranks if each.rank == rank]
        known += [each.facts for each in self.logs if each.rank == rank]
        return reduce(Facts.updated, known, Facts())

    @cached_property
    def hosts(self) -> dict[int, str]:
        return {each.rank: each.host for each in self.ranks} | {each.rank: each.host for each in self.logs}

    @property
    def gpus(self) -> int:
        return sum(sum({each.node: each.gpus for each in run.manifests}.values()) for run in self.runs)


def from_runs(runs: list[Run], step: str | None = None, window: str | None = None) -> Evidence:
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
    weight: dict[str, float] = defaultdict(float)
    for summary in summaries:
        weight[summary.step] += 1e-6
    for log in logs:
        weight[log.step] += log.last_step_at - log.first_step_at
    if step is not None and step not in weight:
        raise Failure(f"there is no job step {step!a} with results; {nearest(step, weight)}")
    evidence.step = step or max(weight, key=weight.__getitem__, default="")
    if others := sorted(set(weight) - {evidence.step}):
        evidence.notes.append(f"This is job step {evidence.step}. --step shows another: {', '.join(others[:12])}.")
    by_window: dict[str, list[Summary]] = defaultdict(list)
    for summary in sorted((each for each in summaries if each.step == evidence.step), key=lambda each: each.began):
        by_window[summary.window].append(summary)
    evidence.windows = {name: sorted(group, key=lambda each: each.rank) for name, group in by_window.items()}
    evidence.logs = sorted((log for log in logs if log.step == evidence.step), key=lambda log: log.rank)
    evidence.samples, evidence.stacks = read(_layout.SAMPLES, Samples), read(_layout.STACKS, Stacks)
    evidence.choose_window(window)

    def timeline(summary: Summary) -> Timeline | None:
        relative = _layout.rank_file(_layout.TIMELINES, summary.step, summary.rank, summary.window)
        return next(filter(None, (try_json(run.folder / relative, Timeline) for run in runs)), None)

    evidence.timeline = timeline
    absent: dict[str, list[int]] = defaultdict(list)
    for run in runs:
        for entry in run.ranks:
            if entry.state == "missing" and evidence.step in ("", entry.step) and entry.host:
                absent[entry.reason or ""].append(entry.rank)
        evidence.notes += [*run.notes, *filter(None, [run.rejected])]
    evidence.notes += [f"No trace of {name_ranks(ranks)}: {reason}." for reason, ranks in list(absent.items())[:3]]
    if any(run.is_open and not all(each.final for each in run.manifests) for run in runs):
        evidence.notes.append("The job is still running; this is what has arrived so far.")
    return evidence
