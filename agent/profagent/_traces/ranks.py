"""Separates the ranks of a file into which several ranks' traces were merged."""

import re
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from .._errors import Unreadable
from .links import Indices
from .table import HOST, ON_DEVICE, Kind, Numbering, Trace

MAX_RANKS_IN_FILE = 4096
_RANK_IN_TITLE = re.compile(r"(?<![a-z])rank[ _:=#-]*(\d{1,7})(?!\d)", re.IGNORECASE)


def _processes(trace: Trace, rows: Indices) -> list[str]:
    found = {trace.lanes[lane].process for lane in np.flatnonzero(np.bincount(trace.lane[rows])).tolist()}
    return sorted(found, key=lambda process: (len(process), process))


def _in_processes(trace: Trace, processes: set[str]) -> NDArray[np.bool_]:
    return np.array([lane.process in processes for lane in trace.lanes])[trace.lane]


def _launching_hosts(trace: Trace, devices: list[str], hosts: list[str]) -> dict[str, str]:
    """For each device process, the host process whose calls launched its work.

    Ranks that run the same program count their calls alike. Where that makes a tie, they are paired in order.
    """
    calls, work = trace.rows(Kind.RUNTIME), trace.rows(*ON_DEVICE)
    numbers = Numbering()
    process_of = np.array([numbers[lane.process] for lane in trace.lanes])[trace.lane]
    owners: dict[str, str] = {}
    for device in devices:
        launched = calls[
            np.isin(trace.correlation[calls], trace.correlation[work[process_of[work] == numbers[device]]])
        ]
        matches = np.bincount(process_of[launched], minlength=len(numbers))[[numbers[host] for host in hosts]]
        best = [host for host, count in zip(hosts, matches, strict=True) if count >= 0.98 * matches.max()]
        owners[device] = min(best, key=Counter(owners.values()).__getitem__)
    return owners


def separate(trace: Trace, process_titles: dict[str, str]) -> list[Trace]:
    """Processes belong to the rank that their titles name. Without titles, each one that trains is a rank."""
    on_host = {lane.process for lane in trace.lanes if lane.device == HOST}
    if len(on_host) < 2:
        return [trace]
    devices = _processes(trace, trace.rows(*ON_DEVICE))
    titled = {
        process: int(found[1])
        for process in {*on_host, *devices, *process_titles}
        if (found := _RANK_IN_TITLE.search(process_titles.get(process, "") + " " + process))
    }
    by_title = len({titled[process] for process in on_host if process in titled}) > 1
    if by_title:
        rank_of = titled
    else:
        signs = (trace.rows(Kind.STEP), trace.rows(Kind.RUNTIME, named="Launch"), trace.rows(Kind.HOST_COLLECTIVE))
        trainers = _processes(trace, next((rows for rows in signs if len(rows)), signs[0]))
        rank_of = {process: n for n, process in enumerate(each for each in trainers if each not in devices)}
    ranks = sorted({rank_of[process] for process in on_host if process in rank_of})
    if len(ranks) < 2:
        return [trace]
    if max(len(ranks), len(devices)) > MAX_RANKS_IN_FILE:
        raise Unreadable(f"it holds more than the limit of {MAX_RANKS_IN_FILE:,} ranks or devices in one file")
    hosts = sorted(on_host & set(rank_of), key=lambda process: (rank_of[process], process))
    owners = _launching_hosts(trace, [each for each in devices if each not in rank_of], hosts)
    rank_of |= {device: rank_of[host] for device, host in owners.items()}
    parts: list[Trace] = []
    for rank in ranks:
        processes = {process for process, owner in rank_of.items() if owner == rank}
        part = trace.select(_in_processes(trace, processes))
        part.rank, part.processes = rank if by_title else None, frozenset(processes)
        part.untimed = 0  # Whose they were is not known. Their launches still show that kernels are missing.
        part.repairs = 0 if parts else trace.repairs
        parts.append(part)
    return parts
