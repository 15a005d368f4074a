"""The page's charts over the run: step time, memory and hardware. Every line says whose it is."""

import re
from collections.abc import Callable, Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from .._measure import budget
from .._measure.evidence import Evidence
from .._records.archived import GpuSample, NodeSample, RankLog
from .._text import count, size

MOST_NAMED_RANKS = 4
MOST_CHARTED_NODES = 32


class Curve(Struct):
    name: str
    points: list[tuple[float, float]]
    colour: str = ""  # By default, the next of the page's series.
    dashed: bool = False
    breaks: list[int] = []  # The points before which nothing was measured.


class Chart(Struct):
    title: str
    x: Literal["step", "seconds", "moment"]
    unit: str  # "ms" and "B" are scaled to fit.
    curves: list[Curve]
    bands: list[tuple[str, int, int]] = []  # Recorded windows: name, first step and steps.
    note: str = ""


def window_in_words(name: str, recorded: int) -> str:
    """Its name has the steps that were planned. It may have closed sooner."""
    if not (planned := re.fullmatch(r"[a-z]+(\d+)-(\d+)", name)):
        return f"the recording named {name}"
    first = int(planned[1])
    last = min(int(planned[2]), first + recorded - 1)
    return (
        f"steps {first} to {last} recorded" if last > first else f"{'part of ' * (not recorded)}step {first} recorded"
    )


def _drawable(charts: Iterable[Chart]) -> list[Chart]:
    for chart in (charts := list(charts)):
        chart.curves = [each for each in chart.curves if len(each.points) > 1]
    return [each for each in charts if each.curves]


def _steps(log: RankLog) -> list[tuple[int, float, float]]:
    means = [(each.first, each.wall / each.steps, each.loader / each.steps) for each in log.log.buckets if each.steps]
    return sorted(means + [(each.step, each.wall + each.paused, each.loader) for each in log.log.disturbed])


def _pace_of_the_run(logs: list[RankLog]) -> Chart:
    by_wait = sorted(logs, key=budget.loader_wait)
    longest, usual = by_wait[-1], by_wait[(len(logs) - 1) // 2]

    def curve(name: str, log: RankLog, column: int, colour: str, role: str = "", dashed: bool = False) -> Curve:
        whose = f", rank {log.rank}{role}" * (len(logs) > 1)
        return Curve(name + whose, [(step[0], round(1000 * step[column], 4)) for step in _steps(log)], colour, dashed)

    curves = [curve("step", logs[0], 1, "compute")]
    if budget.loader_wait(longest):
        curves.append(curve("wait for the loader", longest, 2, "loader", " (longest)"))
    if budget.loader_wait(longest) and len(logs) > 1:
        curves.append(curve("wait for the loader", usual, 2, "loader", " (typical)", dashed=True))
    bands = [(window_in_words(name, steps), first, steps) for name, first, steps in logs[0].windows if steps]
    most = max((each.steps for each in logs[0].log.buckets), default=1)
    note = f"a point is the mean of up to {count(most, 'step')}" * (most > 1)
    return Chart("Step time over the run", "step", "ms", curves, bands, note)


def pace(evidence: Evidence) -> list[Chart]:
    if evidence.logs:
        return _drawable([_pace_of_the_run(evidence.logs)])
    if not evidence.ranks:
        return []
    first, starved = evidence.ranks[0], max(evidence.ranks, key=lambda each: each.split.loader)
    several, held_up = len(evidence.ranks) > 1, "idle for the loader" if starved.device else "wait for the loader"
    lengths: list[tuple[float, float]] = [(step.number, round(step.split.total, 4)) for step in first.steps]
    curves = [Curve("step" + f", rank {first.rank}" * several, lengths, "compute")]
    if starved.split.loader:
        name = held_up + f", rank {starved.rank} (longest)" * several
        curves.append(Curve(name, [(step.number, step.split.loader) for step in starved.steps], "loader"))
    return _drawable([Chart("Step time in the recorded window", "step", "ms", curves)])


def _memory(evidence: Evidence, kind: str, title: str) -> Chart:
    def curve(log: RankLog) -> Curve:
        points = log.memory.points
        breaks = [at for at in range(1, len(points)) if kind == "host" and points[at].skipped > points[at - 1].skipped]
        return Curve(f"rank {log.rank}", [(point.step, getattr(point, kind)) for point in points], breaks=breaks)

    curves = [curve(log) for log in evidence.logs if any(getattr(point, kind) for point in log.memory.points)]
    if len(curves) > MOST_NAMED_RANKS:
        curves.sort(key=lambda each: each.points[-1][1])
        roles = {-1: "most", len(curves) // 2: "typical", 0: "least"}
        curves = [replace(curves[at], name=f"{curves[at].name} ({role})") for at, role in roles.items()]
    limit = evidence.facts.device_bytes if kind == "device" else 0
    return Chart(title, "step", "B", curves, note=f"of {size(limit)}" * bool(limit))


def memory(evidence: Evidence, device: str) -> list[Chart]:
    return _drawable([_memory(evidence, "host", "Host memory"), _memory(evidence, "device", f"{device} memory")])


def hardware(evidence: Evidence) -> list[Chart]:
    nodes = [each for each in evidence.samples if len(each.points) > 1][:MOST_CHARTED_NODES]
    began = min((each.points[0].time for each in nodes), default=0.0)

    def of_nodes(title: str, unit: str, read: Callable[[NodeSample], float]) -> Chart:
        curves = [Curve(node.node, [(round(p.time - began, 1), read(p)) for p in node.points]) for node in nodes]
        return Chart(title, "seconds", unit, curves)

    def of_gpus(title: str, unit: str, read: Callable[[GpuSample], float | None]) -> Chart:
        curves = []
        for node in nodes:
            for number in range(len(node.gpus)):
                values = ((p.time - began, read(p.gpus[number])) for p in node.points if number < len(p.gpus))
                points = [(round(seconds, 1), value) for seconds, value in values if value is not None]
                curves.append(Curve(f"{node.node} " * (len(nodes) > 1) + f"GPU {number}", points))
        return Chart(title, "seconds", unit, curves)

    return _drawable(
        [
            of_gpus("GPU use", "%", lambda gpu: gpu.busy),
            of_gpus("GPU memory", "B", lambda gpu: gpu.memory),
            of_gpus("GPU power", "W", lambda gpu: gpu.watts),
            of_gpus("GPU throttled (1 is yes)", "", lambda gpu: int(bool(gpu.throttled))),
            of_nodes("CPU cores in use", "", lambda point: round(point.cores, 2)),
            of_nodes("The job's host memory", "B", lambda point: point.memory),
            of_nodes("Read per second", "B", lambda point: round(point.read_rate)),
            of_nodes("Written per second", "B", lambda point: round(point.write_rate)),
        ]
    )
