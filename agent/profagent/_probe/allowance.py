"""Bounds what a torch.profiler window costs the job, in memory and in the stall when it closes.

Recording an operator takes 200 bytes, and stopping the profiler then takes seven times as much. So the cost has to be
foreseen, from the number of events so far. The figures here are from the `window_cost` benchmark.
"""

from __future__ import annotations

import ctypes
import re
import sys
from typing import Any, Callable

from . import memory
from .originals import os, thread
from .python_calls import PythonCalls
from .schema import MEMORY, SIZE, Plan, PlannedWindow

# At the peak of closing, with the trace file in the page cache.
OPERATOR_BYTES, SHAPES_BYTES, MEMORY_BYTES, PYTHON_CALL_BYTES = 1850, 3300, 2800, 1850
RECORDING_SHARE = 1 / 8  # How much of that is taken while the window is still open.
DEVICE_FACTOR = 1.5  # For launches and kernels. An estimate: nothing has been measured on a GPU.
SLOW_CLOSE_BYTES_PER_SECOND = 60e6
OPERATORS_PER_NODE_FORWARD, OPERATORS_PER_NODE_BACKWARD = 4, 8
COMPILER_IMPORT_BYTES = 150e6  # The first start of torch.profiler imports Dynamo.

MARGIN = 0.9
LOOKS_AHEAD = 2  # Events go on arriving until the watcher's next look, which a busy machine delays.
HEADROOM_SHARE = 0.5
UNUSED_SHARE = 0.25  # Of memory that Slurm granted, which the site's default bound may grow into.
LEAST_MEASURABLE_OPERATORS = 4096
LEAST_USEFUL_BYTES = 5e6
LEAST_GAP_BYTES = 16e6
LEAST_BYTES_WITH_STACK = 120e6  # What Python calls can fill before the watcher can stop them.

# torch numbers its blocks of 512 operator events with this counter. It has no call that tells their number.
_BLOCK_COUNTER = (
    "_ZZN5torch8profiler4impl19ThreadLocalSubqueue14TorchOpStorage10EventBlock"
    "INS1_21KinetoObserverContext5EventELm512EEC4EvE8counter_"
)


def _operator_counter() -> Callable[[], float]:
    try:
        blocks = ctypes.c_uint64.in_dll(ctypes.CDLL("libtorch_cpu.so", os.RTLD_NOLOAD), _BLOCK_COUNTER)
    except (OSError, ValueError):
        # All growth then counts as the profiler's, so a job that grows by itself gets a shorter window.
        return lambda: memory.resident() / (OPERATOR_BYTES * RECORDING_SHARE)
    return lambda: blocks.value * 512


def _ranks_on_this_node() -> int:
    tasks = re.findall(r"(?:^|,)(\d+)", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    return max(map(int, tasks), default=1)


class _AutogradNodes(thread._local):
    """torch numbers a thread's autograd nodes whether or not a profiler runs."""

    at_look = at_backward = 0


class Allowance:
    """Each method that judges gives SIZE or MEMORY for the bound that is reached, or an empty text."""

    def __init__(self, torch: Any, plan: Plan, running_processes: Callable[[], int]) -> None:
        self.plan, self.running_processes = plan, running_processes
        self.node_number: Callable[[], int] = getattr(torch.autograd, "_get_sequence_nr", int)
        self.nodes = _AutogradNodes()
        self.most_nodes_at_once = self.nodes_in_pass = 0
        self.operators_per_node: float = OPERATORS_PER_NODE_FORWARD + OPERATORS_PER_NODE_BACKWARD
        self.operators_in_step = 0.0  # Or in a micro-batch: the most that a window has seen.
        self.is_granted = False
        self.close_rate = SLOW_CLOSE_BYTES_PER_SECOND
        self.limits: memory.MemoryLimits | None = None
        self.sharers = 1
        self.least_headroom = float("inf")
        self.recording = False
        self.python_calls: PythonCalls | None = None

    def watch_memory(self) -> None:
        """In the steps before a window and during it. A step's peak decides, not the low point where windows open."""
        if self.limits is None:
            self.limits, self.sharers = memory.MemoryLimits(), max(self.running_processes(), _ranks_on_this_node())
            self.is_granted = self.limits.is_granted(self.sharers)
        ours = self._cost() * RECORDING_SHARE if self.recording else 0
        self.least_headroom = min(self.least_headroom, self.limits.headroom(self.sharers) + ours)

    def watch_autograd(self, begins_here: bool = False) -> None:
        """On the training thread, as often as it can be reached. Between two calls, no window could have closed."""
        number = self.node_number()
        if self.nodes.at_look and not begins_here:
            self.most_nodes_at_once = max(self.most_nodes_at_once, number - self.nodes.at_look)
        self.nodes.at_look = number

    def refusal(self, wanted: PlannedWindow, on_device: bool) -> str:
        on_host = OPERATOR_BYTES + SHAPES_BYTES * wanted.shapes + MEMORY_BYTES * wanted.memory
        self.operator_bytes = on_host * (DEVICE_FACTOR if on_device else 1.0)
        self.limits = None  # The job may have more processes by now.
        self.watch_memory()
        self.start_bytes = 0.0
        least = LEAST_BYTES_WITH_STACK if wanted.stack else LEAST_USEFUL_BYTES
        needed = max(least, self.most_nodes_at_once * OPERATORS_PER_NODE_FORWARD * self.operator_bytes)
        imports = COMPILER_IMPORT_BYTES * ("torch._dynamo" not in sys.modules)
        verdict = MEMORY if needed + imports > self.least_headroom * HEADROOM_SHARE else ""
        verdict = SIZE if needed > max(LEAST_USEFUL_BYTES, self._most_bytes()) else verdict
        if verdict:
            self._forget()
        self.resident_before = memory.resident()
        return verdict

    def passes_that_fit(self, nodes: int) -> float:
        """For a window that `refusal` has just allowed: micro-batches with so many of autograd's nodes."""
        return self._room() / max(1.0, nodes * self.operators_per_node * self.operator_bytes)

    def opened(self, wanted: PlannedWindow) -> None:
        self.start_bytes = max(0, memory.resident() - self.resident_before)
        self.needed_bytes = self.trimmed_at = memory.peak()
        self.count_operators = _operator_counter()
        self.operators_before = self.operators_at_backward = self.count_operators()
        self.cost_at_step = self.operators_at_step = self.operators_at_look = self.most_between_looks = 0.0
        first_step = self.operators_in_step * self.operator_bytes
        self.foreseen_cost = first_step if first_step <= self._room() else 0.0
        if wanted.first:
            self.nodes.at_backward = self.node_number()
        self.python_calls = PythonCalls(self._operators, wanted.shapes) if wanted.stack else None
        self.recording = True

    def closed(self, seconds: float) -> None:
        if self.recording and seconds > 1:
            self.close_rate = min(self.close_rate, max(self._cost(), LEAST_USEFUL_BYTES) / seconds)
        self._forget()
        memory.give_back_free_heap()

    def give_back_gaps(self) -> None:
        """Events pin the slivers beside freed tensors, which glibc then cannot reuse. That can be gigabytes a step."""
        if self.recording:
            spare = max(LEAST_GAP_BYTES, (self._room() - self._cost()) / 2)
            if memory.peak() > max(self.trimmed_at, self.needed_bytes + spare):
                memory.give_back_free_heap()
                self.needed_bytes, self.trimmed_at = max(self.needed_bytes, memory.resident()), memory.peak()

    def _forget(self) -> None:
        self.recording, self.python_calls = False, None
        self.least_headroom, self.most_nodes_at_once = float("inf"), 0

    def _operators(self) -> float:
        return max(0, self.count_operators() - self.operators_before)

    def _cost(self) -> float:
        calls = self.python_calls
        return self._operators() * self.operator_bytes + (calls.estimate * PYTHON_CALL_BYTES if calls else 0)

    def _most_bytes(self) -> float:
        unused = self.least_headroom * UNUSED_SHARE if self.is_granted else 0
        growth = min(max(1.0, unused / self.plan.window_bytes), self.plan.most_growth)
        window_bytes = self.plan.window_bytes * growth
        # Starting CUPTI can take much memory by itself, and must leave something for the window.
        memory_bound = window_bytes - min(self.start_bytes, window_bytes / 2)
        return MARGIN * min(memory_bound, self.plan.stall_seconds * growth * self.close_rate)

    def _room(self) -> float:
        return min(self._most_bytes(), self.least_headroom * HEADROOM_SHARE)

    def _exceeded(self, coming_bytes: float) -> str:
        return self.tighter_bound() if self.recording and self._cost() + coming_bytes > self._room() else ""

    def tighter_bound(self) -> str:
        return SIZE if self._most_bytes() <= self.least_headroom * HEADROOM_SHARE else MEMORY

    def exceeded_by_next_step(self) -> str:
        """Or by the next micro-batch, where those are what the window records."""
        if not self.recording:
            return ""
        before, self.cost_at_step = self.cost_at_step, self._cost()
        self.foreseen_cost = 2 * self.cost_at_step - before
        operators_before, self.operators_at_step = self.operators_at_step, self._operators()
        self.operators_in_step = max(self.operators_in_step, self.operators_at_step - operators_before)
        return self._exceeded(self.cost_at_step - before)

    def exceeded_by_next_look(self) -> str:
        """A step that was foreseen to fit may run to its end, unless it outgrows the one before."""
        if not self.recording:
            return ""
        before, self.operators_at_look = self.operators_at_look, self._operators()
        self.most_between_looks = max(self.most_between_looks, self.operators_at_look - before)
        coming = LOOKS_AHEAD * self.most_between_looks * self.operator_bytes
        # The training thread closes a window at once. From here it takes two more turns of the GIL.
        calls = LOOKS_AHEAD * self.python_calls.latest_rise * PYTHON_CALL_BYTES if self.python_calls else 0.0
        return self._exceeded(calls + coming * ((self._cost() + calls) * MARGIN > self.foreseen_cost))

    def exceeded_by_backward(self) -> str:
        """No window can close inside a backward pass. One that recomputes its forward pass has few nodes."""
        nodes = self.node_number() - self.nodes.at_backward
        self.nodes.at_backward += nodes
        self.nodes_in_pass += nodes  # A checkpoint's own pass adds to it, from a device's thread.
        if not self.recording:
            return ""
        forward = self.count_operators() - self.operators_at_backward
        return self._exceeded(max(OPERATORS_PER_NODE_BACKWARD * nodes, 2 * forward) * self.operator_bytes)

    def backward_ended(self) -> int:
        """Gives the number of the pass's nodes."""
        nodes, self.nodes_in_pass = self.nodes_in_pass, 0
        if self.recording:
            before, self.operators_at_backward = self.operators_at_backward, self.count_operators()
            if nodes and self.operators_at_backward - before >= LEAST_MEASURABLE_OPERATORS:
                self.operators_per_node = (self.operators_at_backward - before) / nodes
        return nodes
