"""Keeps our code out of the job's way: Dynamo does not see it, and it cannot raise into the job."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any, Callable, TypeVar

from .threads import on_main_thread

F = TypeVar("F", bound=Callable[..., Any])


class Shield:
    def __init__(self, torch: Any, on_fault: Callable[[Exception], None]) -> None:
        self.frames = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
        self.on_fault = on_fault
        self.postponed: list[tuple[Callable[..., Any], int]] = []
        self.catching_code: object = None

    def uncompiled(self, function: F) -> F:
        """Dynamo skips this function's own frame, and still compiles what it calls."""
        frames: Any = self.frames
        if hasattr(frames, "set_code_exec_strategy"):
            strategy = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.DEFAULT)
            frames.set_code_exec_strategy(function.__code__, strategy)
        elif hasattr(frames, "skip_code"):
            frames.skip_code(function.__code__)
        return function

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        set_compiler, postponed = getattr(self.frames, "set_eval_frame", lambda compiler: None), self.postponed

        def catching(args: tuple[Any, ...]) -> Any:
            compiler = set_compiler(None)
            try:
                return function(*args)
            except Exception as error:
                self.on_fault(error)
                return None
            finally:
                set_compiler(compiler)

        def shielded(*args: Any) -> Any:
            result = catching(args)
            if postponed:
                self._run_postponed(sys._getframe().f_back)
            return result

        self.catching_code = self.uncompiled(catching).__code__
        return self.uncompiled(shielded)

    def run_handler(self, handler: Callable[..., Any], number: int, frame: FrameType | None) -> None:
        """Python runs a signal's handler wherever the main thread is. If that is in our code, the handler waits.

        So what it raises reaches the job, and it never finds a window half closed.
        """
        if self._is_inside(frame):
            self.postponed.append((handler, number))
        else:
            handler(number, frame)

    def _is_inside(self, frame: FrameType | None) -> bool:
        while frame is not None and frame.f_code is not self.catching_code:
            frame = frame.f_back
        return frame is not None

    def _run_postponed(self, frame: FrameType | None) -> None:
        if self.postponed and on_main_thread() and not self._is_inside(frame):
            handler, number = self.postponed.pop(0)
            try:
                handler(number, frame)
            finally:
                self._run_postponed(frame)
