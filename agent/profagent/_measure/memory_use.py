"""What fills a GPU's memory: when it ran out, or else at its peak."""

from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from .._probe.schema import ACTIVATIONS, OTHER_TENSORS, PREPARATION, Census, DeviceMemory, Facts, Holder
from .._records import places
from .evidence import Evidence


@dataclass
class MemoryUse:
    rank: int
    census: Census
    facts: Facts = field(default_factory=Facts)
    history: DeviceMemory = field(default_factory=DeviceMemory)
    guests: list[tuple[int, int]] = field(default_factory=list)  # The job's other ranks on that GPU, and their bytes.

    @property
    def ran_out(self) -> bool:
        return bool(self.census.wanted)

    @property
    def holders(self) -> list[Holder]:
        return sorted((each for each in self.census.holders if each.bytes), key=lambda each: -each.bytes)

    @property
    def tensors(self) -> int:
        return sum(each.bytes for each in self.census.holders)

    @property
    def unused(self) -> int:
        return max(0, self.census.reserved - self.tensors)

    @property
    def beside_tensors(self) -> dict[str, int]:
        parts = {"reserved by torch but unused": self.unused, "outside torch": self.census.outside}
        return {name: held for name, held in parts.items() if held}

    @property
    def room(self) -> int:
        """What torch's allocator can have."""
        census = self.census
        return min(census.limit or census.capacity, census.capacity - census.outside)

    @property
    def by_kind(self) -> Counter[str]:
        return by_kind(self.census)


def by_kind(census: Census) -> Counter[str]:
    found: Counter[str] = Counter()
    for each in census.holders:
        found[each.kind] += each.bytes
    return +found


def _add(census: Census, kind: str, more: int) -> None:
    nameless = next((each for each in census.holders if each == Holder(kind, bytes=each.bytes)), None)
    if nameless is None:
        census.holders.append(nameless := Holder(kind))
        for row in census.curve:
            row.append(0)
    nameless.bytes += more


def _at_the_peak(history: DeviceMemory, facts: Facts, followed: Census) -> Census:
    """The job's peak may lie in a step that was not followed. After a failure it is that of an attempt."""
    census = deepcopy(followed)
    if history.failures:
        return census
    more = max(0, facts.peak_device_bytes - sum(each.bytes for each in census.holders))
    floors = [held for step, held in history.floors if step >= census.step]
    kept = min(more, max(0, floors[-1] - floors[0])) if floors else 0
    _add(census, OTHER_TENSORS, kept)
    _add(census, PREPARATION if history.early_peak >= facts.peak_device_bytes else ACTIVATIONS, more - kept)
    census.reserved = max(census.reserved, history.most_reserved, facts.peak_device_bytes)
    return census


def of(evidence: Evidence) -> MemoryUse | None:
    """Of the rank that died for want of it, or else of the fullest."""
    if evidence.snapshot:
        return MemoryUse(0, evidence.snapshot)
    ending, logs = evidence.ending, {each.rank: each for each in evidence.logs}
    accounts = (each.ending for run in evidence.runs for each in run.manifests if each.ending)
    for death in (death for account in accounts for death in account.deaths):
        if death.census and ending and ending.memory == "device" and death.rank == ending.rank and not death.survived:
            log = logs.get(death.rank)
            facts, history = (log.facts, log.memory.device) if log else (Facts(), DeviceMemory())
            return MemoryUse(death.rank, deepcopy(death.census), facts, history, death.guests)
    known = [(log, peak) for log in evidence.logs if (peak := log.memory.device.peak) and peak.holders]
    if not known:
        return None
    log, followed = max(known, key=lambda pair: pair[0].facts.peak_device_bytes)
    return MemoryUse(log.rank, _at_the_peak(log.memory.device, log.facts, followed), log.facts, log.memory.device)


def holders_as_json(evidence: Evidence, use: MemoryUse) -> list[dict[str, Any]]:
    wheres = [places.of(each.stack) for each in use.holders]
    evidence.add_texts(wheres)
    return [
        {"bytes": each.bytes, "kind": each.kind, "where": where, "module": each.module or None}
        for each, where in zip(use.holders, wheres, strict=True)
    ]
