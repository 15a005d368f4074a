"""The ways to record a window: torch.profiler, or ranges that a vendor tool outside the process listens for."""

from __future__ import annotations

import importlib
import os
import time
from typing import Any

from . import facts

CAPTURE_RANGE = "profagent"
MARK = "profagent rank={rank} window={window}"


class Unavailable(Exception):
    """The recorder cannot work in this process; the message is the reason that `status` gives."""


class Recorder:
    """Every call comes from the thread that called `start`."""

    uses_graphs = False

    def __init__(self, torch: Any) -> None:
        self.torch = torch

    def start(self, window: dict[str, Any], identity: dict[str, Any]) -> None:
        raise NotImplementedError

    def mark_step(self, number: int | None) -> None:
        """Ends the current step's span and, given a number, begins the next."""
        raise NotImplementedError

    def stop(self, path: str | None, dying: bool) -> None:
        """A dying rank must not wait for its device: a collective there may never finish."""
        raise NotImplementedError


class Kineto(Recorder):
    """Thread-local on purpose: with profile_all_threads, a stop crashes while any other thread is in an operator."""

    span: Any = None
    torn_down_at = 0.0

    def start(self, window: dict[str, Any], identity: dict[str, Any]) -> None:
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")
        profiler = self.torch.profiler  # Looked up late, because Gaudi's bridge replaces its classes.
        activities = [profiler.ProfilerActivity.CPU]
        kind = facts.accelerator(self.torch)
        if kind:
            activities.append(getattr(profiler.ProfilerActivity, kind.upper()))
        self.cupti = kind == "cuda" and bool(self.torch.version.cuda)
        if self.torn_down_at:
            if self._graphs_forbid_teardown():
                raise Unavailable("cuda-graphs")
            time.sleep(max(0.0, self.torn_down_at + 1 - time.monotonic()))  # Back-to-back captures have crashed.
        self.profile = profiler.profile(
            activities=activities,
            record_shapes=window["shapes"],
            with_stack=window["stack"],
            profile_memory=window["memory"],
        )
        self.profile.start()

    def _graphs_forbid_teardown(self) -> bool:
        return self.uses_graphs and [int(part) for part in self.torch.version.cuda.split(".")] < [12, 6]

    def mark_step(self, number: int | None) -> None:
        if self.span is not None:
            self.span.__exit__(None, None, None)
            self.span = None
        if number is not None:
            self.span = self.torch.autograd.profiler.record_function(f"ProfilerStep#{number}")
            self.span.__enter__()

    def stop(self, path: str | None, dying: bool) -> None:
        # Without a teardown, CUPTI keeps slowing the job by 10 to 20% after the window.
        if self.cupti and self._graphs_forbid_teardown():
            os.environ["TEARDOWN_CUPTI"] = "0"
        elif self.cupti and os.environ.setdefault("TEARDOWN_CUPTI", "1") == "1":
            self.torn_down_at = time.monotonic()
        profile, self.profile = self.profile, None
        if dying and self.cupti:
            profile.profiler.use_device, profile.profiler.use_cuda = None, False  # These only make stop() synchronise.
        with facts.on_own_device(self.torch):
            profile.stop()
        if path:
            profile.export_chrome_trace(path)  # Plain JSON: compressing here would stall the job 15 times as long.


class Nvtx(Recorder):
    """Opens nsys's capture range, and marks steps and operators."""

    in_step = False
    operators: Any = None

    def start(self, window: dict[str, Any], identity: dict[str, Any]) -> None:
        self._bind()
        self._open_capture()
        self.mark(MARK.format(rank=identity["rank"], window=window["name"]))
        cuda = self.torch.cuda
        if cuda.is_initialized() or not cuda.is_available():  # emit_nvtx would initialise CUDA.
            try:
                operators = self.torch.autograd.profiler.emit_nvtx(record_shapes=window["shapes"])
                operators.__enter__()
                self.operators = operators
            except (AssertionError, RuntimeError):
                pass  # A torch without CUDA cannot mark operators.

    def _bind(self) -> None:
        if self.torch.version.cuda:
            nvtx = self.torch.cuda.nvtx
            self.push, self.pop, self.mark = nvtx.range_push, nvtx.range_pop, nvtx.mark
            return
        try:
            nvtx = importlib.import_module("nvtx")
        except ImportError:
            raise Unavailable("no-nvtx") from None
        self.push, self.pop, self.mark = nvtx.push_range, nvtx.pop_range, nvtx.mark

    def _open_capture(self) -> None:
        self.push(CAPTURE_RANGE)

    def _close_capture(self) -> None:
        self.pop()

    def mark_step(self, number: int | None) -> None:
        if self.in_step:
            self.pop()
        self.in_step = number is not None
        if self.in_step:
            self.push(f"ProfilerStep#{number}")

    def stop(self, path: str | None, dying: bool) -> None:
        operators, self.operators = self.operators, None
        if operators is not None:
            operators.__exit__(None, None, None)
        self._close_capture()


class CudaProfiler(Nvtx):
    """For nvprof, which listens for cudaProfilerStart."""

    def _open_capture(self) -> None:
        self.started = self.torch.cuda.is_initialized()
        if self.started:
            self.torch.cuda.profiler.start()

    def _close_capture(self) -> None:
        if self.started:
            self.torch.cuda.profiler.stop()


class DlProf(Nvtx):
    def __init__(self, torch: Any) -> None:
        super().__init__(torch)
        try:
            importlib.import_module("nvidia_dlprof_pytorch_nvtx").init()
        except ImportError:
            raise Unavailable("no-dlprof-module") from None


RECORDERS = {"kineto": Kineto, "nvtx": Nvtx, "cuda-profiler": CudaProfiler, "dlprof": DlProf}
