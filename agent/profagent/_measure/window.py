"""One rank's trace, ready to be measured: the stretches that count, and how each device spent them."""

from collections.abc import Callable
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from .._traces.table import ACTIVITY, HOST, Trace
from . import cold_start, division, steps
from .callers import Callers
from .division import Division
from .intervals import Spans
from .launches import Launches, LostKernels
from .summary import to_ms

MOST_LOST = 0.25  # Of the window's kernels. Past this, the window is not judged.
MOST_LOST_IN_STEP = 0.05  # Past this, the step is left out.
LEAST_WORK = 0.05  # Beside the busiest device's time. A rank often touches a device that it does not use.


class Window:
    """`start` and `end` give the stretches that count: the steps in `counted`, or one stretch where there are none."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.launches = Launches.of(trace)
        self.callers = Callers.of(trace)
        self.steps = steps.find(trace, self.launches)
        self.lost = LostKernels.of(trace, self.launches)
        self.start_up_us, self.spoiled_by = 0.0, ""
        # Profiling disturbs the first step most.
        self.counted = self.steps.only(np.arange(len(self.steps.numbers) >= 3, len(self.steps.numbers)))
        self.start, self.end = self.counted.start, self.counted.end
        if not self.steps.numbers:
            busy = Spans.of(trace, self.launches.rows if self.has_device else trace.rows(*ACTIVITY))
            self.start, self.end = np.array(steps.working_stretch(busy))[:, None]
        if not self.has_device:
            self.all_divisions = self.divisions = [division.on_host(trace)]
            return
        self._leave_out_start_up()
        self._leave_out_lost_kernels()
        if self.steps.numbers:
            self.start, self.end = self.launches.when_done(trace, np.array([self.start, self.end]))
        self._divide_devices()

    @property
    def has_device(self) -> bool:
        return bool(len(self.launches.rows))

    @property
    def step_ms(self) -> float:
        return to_ms((self.end - self.start).mean())

    def per_step(self, spans_of: Callable[[Division], Spans]) -> float:
        """The milliseconds that these spans take in a step, as a mean over steps and devices."""
        return to_ms(fmean(spans_of(each).between(self.start, self.end).mean() for each in self.divisions))

    def _count_only(self, usable: NDArray[np.bool_], otherwise_spoiled_by: str) -> None:
        if not usable.any():
            self.spoiled_by = self.spoiled_by or otherwise_spoiled_by
        elif self.steps.numbers:
            self.counted = self.counted.only(np.flatnonzero(usable))
            self.start, self.end = self.counted.start, self.counted.end

    def _leave_out_start_up(self) -> None:
        over = cold_start.end_of(self.trace, self.launches, float(self.start[0]), float(self.end[-1]))
        if over is None:
            return
        self.start_up_us = over - self.trace.extent[0]
        if self.steps.numbers:
            self._count_only(self.start >= over, "start-up")
        elif over < self.end[0] and cold_start.loops_after(self.trace, self.launches, over):
            self.start = np.array([over])
        else:
            self.spoiled_by = "start-up"

    def _leave_out_lost_kernels(self) -> None:
        whole = self.lost.share_between(self.start, self.end) <= MOST_LOST_IN_STEP
        self._count_only(whole & (self.lost.share <= MOST_LOST), "lost kernels")

    def _divide_devices(self) -> None:
        trace, rows = self.trace, self.launches.rows
        devices = sorted({lane.device for lane in trace.lanes} - {HOST})
        busy = {}
        if len(devices) > 1:
            busy = {
                device: Spans.of(trace, own) for device in devices if len(own := rows[trace.device[rows] == device])
            }
            devices = list(busy)
        most = max((spans.total for spans in busy.values()), default=0.0)
        working = [device for device in devices if not busy or busy[device].total >= LEAST_WORK * most]
        all_busy = Spans.of(trace, rows[np.isin(trace.device[rows], working)]) if len(working) > 1 else None
        self.all_divisions = [
            division.on_device(trace, device, self.launches, self.lost.unseen, all_busy) for device in devices
        ]
        self.divisions = [each for each in self.all_divisions if each.device in working]
