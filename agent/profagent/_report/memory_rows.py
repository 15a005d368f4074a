"""What fills the GPU's memory, for the JSON, the terminal and the page."""

from typing import Any

from .._health import out_of_memory
from .._measure import memory_fit, memory_use
from .._measure.evidence import Evidence
from .._measure.memory_use import MemoryUse
from .._probe.schema import Census
from .._records import places
from .._text import size
from .console import Table
from .curves import Chart, Curve

MOST_CURVES = 6
MOST_GROWTH = 100  # So small a batch predicts no exact size.


def as_json(evidence: Evidence) -> dict[str, Any] | None:
    use, explanation = out_of_memory.of(evidence)
    if use is None:
        return None
    need, is_its_size = memory_fit.need(use), explanation is None or explanation.cause == "too large"
    return {
        "rank": use.rank,
        "capacity_bytes": use.census.capacity or None,
        "reserved_bytes": use.census.reserved,
        "peak_bytes": use.tensors,
        "outside_bytes": use.census.outside if use.census.capacity else None,
        "holders": memory_use.holders_as_json(evidence, use),
        "ran_out": explanation and explanation.cause,
        "batch": (need and need.batch) or None,
        "batch_that_fits": memory_fit.batch_that_fits(use) if is_its_size else None,
        "retries": use.history.retries,
    }


def _peak(use: MemoryUse) -> str:
    return size(use.tensors) + (f" of {size(use.census.capacity)}" if use.census.capacity else "")


def brief(evidence: Evidence) -> str:
    use = memory_use.of(evidence)
    if use is None or use.ran_out or evidence.snapshot:
        return ""
    kinds = ", ".join(f"{kind} {size(held)}" for kind, held in use.by_kind.most_common() if held >= use.tensors / 50)
    need, fits = memory_fit.need(use), memory_fit.batch_that_fits(use)
    room = f"; a batch of {fits:,} would fit, in place of {need.batch:,}" if need and fits and fits > need.batch else ""
    if need and fits and fits > MOST_GROWTH * need.batch:
        room = f"; a batch over {MOST_GROWTH} times as large would fit"
    elif need and fits and room and evidence.facts.micro_batches > 1 and need.batch != evidence.facts.batch_size:
        room = f"; a batch {fits * 10 // need.batch / 10:g} times as large would fit"  # One call may get a part of it.
    return f"peak {_peak(use)} ({kinds}){room}"


def tables(evidence: Evidence) -> list[Table]:
    use, _ = out_of_memory.of(evidence)
    if use is None:
        return []
    rows: list[list[object]] = [
        [each.kind, str(places.of(each.stack) or ""), each.module, size(each.bytes)] for each in use.holders
    ]
    rows += [[name, "", "", size(held)] for name, held in use.beside_tensors.items()]
    when = "when it ran out" if use.ran_out else "at its peak"
    whose = f", on rank {use.rank}" if len(evidence.hosts) > 1 else ""
    return [(f"GPU memory {when}{whose}: {_peak(use)} in tensors", ["Kind", "Made at", "Module", "Size>"], rows)]


def _chart(title: str, census: Census, names: list[str]) -> Chart:
    """Holders of one name make one curve, and a nameless one none."""
    columns: dict[str, list[int]] = {}
    for at, name in enumerate(names):
        columns.setdefault(name, []).append(at)
    curves = [
        Curve(name, [(moment, sum(sum(row[at : at + 1]) for at in own)) for moment, row in enumerate(census.curve, 1)])
        for name, own in columns.items()
        if name
    ]
    curves.sort(key=lambda each: -max(held for _, held in each.points))
    return Chart(title, "moment", "B", curves[:MOST_CURVES])


def charts(evidence: Evidence) -> list[Chart]:
    use = memory_use.of(evidence)
    census = use and (use.census if use.census.curve else use.history.peak)
    if not census or len(census.curve) < 2:
        return []
    over = f"over step {census.step}" if census.step else "over the snapshot"
    found = [
        _chart(f"By kind, {over}", census, [each.kind for each in census.holders]),
        _chart(f"By line, {over}", census, [out_of_memory.name_of(each) for each in census.holders]),
    ]
    return [each for each in found if each.curves]
