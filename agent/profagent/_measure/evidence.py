"""Everything that findings may rest on, for one job step of one run, or for a folder of traces."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from statistics import median, median_low

from .._archive.runs import Run
from .._errors import Failure
from .._probe.schema import Census
from .._records import places
from .._records.archived import Facts, PrivateTexts, RankLog, Samples, Stacks, StackSamples
from .._records.dumps import Dump
from .._records.outcome import Ending
from .._records.places import Place
from .._records.summary import Summary, Timeline, Work
from .._spool import arguments
from .._text import nearest
from . import budget, pauses
from .profile import Profile

MOST_BLANK = 0.3
MOST_PROFILES = 4
DISTORTED = 1.5  # A window whose steps take so many times as long as the usual ones does not show those.


@dataclass
class Evidence:
    title: str
    windows: dict[str, list[Summary]]  # Oldest first; each in order of rank.
    window: str = ""
    logs: list[RankLog] = field(default_factory=list)
    work: dict[int, Work] = field(default_factory=dict)  # By rank, from the step that was recorded for its shapes.
    samples: list[Samples] = field(default_factory=list)
    stacks: list[Stacks] = field(default_factory=list)
    dumps: dict[int, list[Dump]] = field(default_factory=dict)  # Flight recorders' files among the traces, by rank.
    snapshot: Census | None = None  # From the file of a memory snapshot.
    runs: list[Run] = field(default_factory=list)
    job_step: str = ""
    span: tuple[float, float] | None = None  # When the time that is judged began and ended.
    ending: Ending | None = None  # None while the job runs, and without a run.
    notes: list[str] = field(default_factory=list)
    # Reads the private texts that the caller may see. For files that staff can open, it gives none.
    private: Callable[[], Iterable[PrivateTexts]] = list
    stack_samples: dict[int, Callable[[], StackSamples | None]] = field(default_factory=dict)  # Read by rank, if asked.
    # Of the step with that number, where the trace is at hand. An archive has one step of each rank.
    timeline: Callable[[Summary, int | None], Timeline | None] = lambda summary, step: None

    def choose_window(self, wanted: str | None) -> None:
        """By default the latest of those that show the job's usual work, with enough steps and the most ranks."""
        if wanted is not None and wanted not in self.windows:
            raise Failure(f"there is no window {wanted!a}; {nearest(wanted, self.windows)}")

        spoiled = {name for log in self.logs for name in log.log.spoiled_windows}
        # A window's name begins with what it counts, such as "calls". Those of an earlier count lie in start-up.
        units = [name.rstrip("0123456789-") for log in self.logs[:1] for name, first, _ in log.windows if first]

        def merit(name: str) -> tuple[int, ...]:
            summaries = self.windows[name]
            first, can_be_judged = summaries[0], any(each.split.compute and not each.spoiled_by for each in summaries)
            is_outdated = name in spoiled and not all(map(name.startswith, units[-1:]))
            usual = not is_outdated, first.kind != "slowdown", not first.captures_graphs
            # Only the ranks that paused record a replacement, which then lacks the others.
            whole = name not in spoiled and (first.kind != "replacement" or len(summaries) == most_ranks)
            distortion = self.logs and not first.inflated and budget.distortion(self.logs[0], name)
            is_typical = first.kind == "asked" or (distortion or 1) < DISTORTED
            return *usual, can_be_judged, whole, min(first.step_count, 5), len(summaries), is_typical

        most_ranks = max(map(len, self.windows.values()), default=0)
        self.window = wanted or max(reversed(self.windows), key=merit, default="")

    @property
    def missed_the_steps(self) -> bool:
        """A window that opened after the last step holds only what the job did before it finished."""
        if not self.logs or not self.ending or self.ending.how != "finished":
            return False
        log = self.logs[0]
        return any(name == self.window and first > log.steps > 1 for name, first, _ in log.windows)

    @property
    def ranks(self) -> list[Summary]:
        return self.windows.get(self.window, [])

    @cached_property
    def on_device(self) -> list[Summary]:
        """The ranks whose trace shows their device well enough to judge."""
        return [each for each in self.ranks if each.device and not each.spoiled_by]

    @cached_property
    def lacks_device_data(self) -> bool:
        return not self.on_device and any(
            each.device or each.expects_device or each.facts.accelerator for each in self.ranks
        )

    @cached_property
    def usable(self) -> list[Summary]:
        """The ranks whose split means something. A GPU job's host alone does not show what holds it up."""
        ranks = self.on_device or ([] if self.lacks_device_data else self.ranks)
        return [] if self.missed_the_steps else [each for each in ranks if each.split.total > 0]

    @cached_property
    def has_device(self) -> bool:
        if self.facts.model_device and not self.on_device:
            return self.facts.model_device != "cpu"
        return bool(self.on_device or self.facts.accelerator or self.lacks_device_data)

    @property
    def has_hung(self) -> bool:
        return any(each.stalled for each in self.stacks)

    @cached_property
    def blank_share(self) -> float:
        """The share of a step in which a device is idle for no reason that the trace shows."""
        return median_low([(each.split.idle - each.peer_wait_ms) / each.split.total for each in self.usable] or [0.0])

    @property
    def has_blanks(self) -> bool:
        """So much is blank that the shares of the other parts mean little."""
        return self.blank_share >= MOST_BLANK

    @property
    def still_running(self) -> bool:
        return any(run.is_open and not all(each.final for each in run.manifests) for run in self.runs)

    @cached_property
    def budget(self) -> budget.Budget | None:
        return budget.of(self.logs[0]) if self.logs else None

    @cached_property
    def distortion(self) -> float | None:
        """How many times as long a step of the window took as the unrecorded steps around it."""
        known = [ratio for log in self.logs[:16] if (ratio := budget.distortion(log, self.window))]
        return median(known) if known else None

    @cached_property
    def facts(self) -> Facts:
        return self.facts_of(min(self.hosts, default=0))

    def work_of(self, summary: Summary) -> Work | None:
        """From the window's own shapes, or else from the step that was recorded for them."""
        return summary.work or self.work.get(summary.rank)

    def facts_of(self, rank: int) -> Facts:
        return self._facts_by_rank.get(rank) or Facts()

    @cached_property
    def _facts_by_rank(self) -> dict[int, Facts]:
        """A window's facts are those of the moment when it was shipped. The log's are the latest."""
        found: dict[int, Facts] = {}
        for records in (self.ranks, self.logs):
            for each in records:
                found[each.rank] = found.get(each.rank, Facts()).updated(each.facts)
        return found

    @cached_property
    def hosts(self) -> dict[int, str]:
        traced = dict.fromkeys(self.dumps, "") | {each.rank: each.host for each in self.ranks}
        return traced | {each.rank: each.host for each in self.logs}

    def profile_of(self, ranks: Iterable[int]) -> Profile:
        """The mean of a few of them, so that a report on a thousand ranks stays quick."""
        known = sorted(set(ranks) & set(self.stack_samples))
        chosen = known[:: math.ceil(len(known) / MOST_PROFILES) or 1]
        return Profile([record for rank in chosen if (record := self.stack_samples[rank]())])

    @cached_property
    def profile(self) -> Profile:
        return self.profile_of(self.stack_samples)

    @cached_property
    def pauses(self) -> dict[int, list[pauses.NamedPauses]]:
        """By rank, for the first and for a few that pause in other functions than it does."""
        chosen = self.logs[:1]
        while len(chosen) < min(MOST_PROFILES, len(self.logs)):
            covered = {each[:2]: each.seconds for log in chosen for each in log.log.paused_in}
            own = [
                (each.seconds - 2 * covered.get(each[:2], 0), log) for log in self.logs for each in log.log.paused_in
            ]
            beyond, log = max(own, key=lambda pair: pair[0], default=(0, self.logs[0]))
            if beyond <= 0 or any(log is each for each in chosen):
                break
            chosen.append(log)
        return {log.rank: pauses.of(log, self.profile_of([log.rank])) for log in chosen if log.log.pauses}

    def mention(self, switch: str, if_alone: bool = False) -> Place | None:
        """A line of the user's that throws this switch. Of several, one that steps ran, or whose function ran."""
        found = [frame for name, frame in self.profile.mentions if name == switch]
        running = {function for sample in self.profile.samples for function in sample.functions} if found else set()
        likely = [frame for frame in found if (frame[0], frame[2]) in running] or (found if len(found) == 1 else [])
        if not likely or (if_alone and len(likely) > 1):
            return None

        def seconds_at(line: tuple[str, int]) -> float:
            return sum(each.seconds for each in self.profile.steps if any(frame[:2] == line for frame in each.stack))

        return places.at([min(likely, key=lambda frame: (-seconds_at(frame[:2]), frame[2] == "<module>"))], 0)

    @cached_property
    def arguments(self) -> dict[str, str] | None:
        """None where they were not recorded, or the caller may not read them."""
        for texts in self.private():
            if (words := texts.arguments.get(self.job_step)) is not None:
                return arguments.by_name(words)
        return None

    @cached_property
    def is_under_slurm(self) -> bool:
        return any(run.info.job.isdigit() for run in self.runs)

    def add_texts(self, places: Iterable[Place | None]) -> None:
        wanted = [place for place in places if place and not place.text]
        for texts in self.private() if wanted else ():
            for place in wanted:
                place.text = place.text or texts.lines.get(place.path, {}).get(place.line, "")
            if all(place.text for place in wanted):
                break

    @property
    def gpus(self) -> int:
        return sum(sum({each.node: each.gpus for each in run.manifests}.values()) for run in self.runs)
