"""Keeps our code out of the job's way: unseen by Dynamo, and unable to raise into the job."""

from __future__ import annotations

from typing import Any, Callable, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class Shield:
    def __init__(self, torch: Any, on_fault: Callable[[Exception], None]) -> None:
        self.frames = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
        self.on_fault = on_fault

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
        set_compiler = getattr(self.frames, "set_eval_frame", lambda compiler: None)

        def shielded(*args: Any) -> Any:
            compiler = set_compiler(None)
            try:
                return function(*args)
            except Exception as error:
                # The job's own signal handlers run inside our frames too; what they raise is the job's.
                if _raised_by_signal_handler(error):
                    raise
                self.on_fault(error)
                return None
            finally:
                set_compiler(compiler)

        return self.uncompiled(shielded)


def _raised_by_signal_handler(error: Exception) -> bool:
    import signal
    import traceback

    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in range(1, signal.NSIG)}
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(code in handlers and code.co_filename != __file__ for code in codes)
