"""Counts the turns of the user's loops, and marks them in the trace of the one step that is recorded for its shapes."""

from __future__ import annotations

import sys
from types import CodeType, FrameType
from typing import Any, Callable

from . import frames, sampler, settings
from .shield import Shield

# Then come the loop's line and function; and the turn's number, or the turns of its longest run and of all runs.
TURN_MARK, TOTAL_MARK = "profagent: a loop turned: ", "profagent: a loop's turns: "
MOST_LINES, MOST_LINES_OF_A_FUNCTION = 100_000, 20_000
MARKED_TURNS, MOST_MARKS = 64, 4096  # Marks take the window's room, so a loop's first turns stand for the others.
LEAST_TURNS = 4


class _Followed:
    """One call of a function. It holds no frame, so the job's locals are freed as usual."""

    def __init__(self, offset: int) -> None:
        self.offset, self.line = offset, 0
        self.turns: dict[int, int] = {}  # By the offset at which a loop begins.


class LoopMarks:
    def __init__(self, shield: Shield) -> None:
        self.mark: Callable[[str], None] | None = None
        self.on_call, self.on_line = shield.uncompiled(self._on_call), shield.uncompiled(self._on_line)
        self.follow, self.line_begins = shield(self._follow), shield(self._line_begins)
        self.is_users: dict[str, bool] = {}
        self.calls: dict[int, _Followed] = {}  # By the frame's id.
        self.lines: dict[CodeType, int] = {}
        self.totals: dict[str, tuple[int, int]] = {}
        self.lines_left = self.marks_left = 0

    def start(self, mark: Callable[[str], None]) -> None:
        """Before Python 3.11, a traced function keeps a copy of its locals, and so its tensors, until it returns."""
        if sys.version_info < (3, 11) or sys.gettrace() is not None or settings.has_compiled():
            return
        self.mark, self.lines_left, self.marks_left = mark, MOST_LINES, MOST_MARKS
        for frame in _callers():
            if self._follow(frame):
                frame.f_trace = self.on_line
        sys.settrace(self.on_call)

    def finish(self) -> None:
        """While the window still records."""
        mark, totals = self.mark, self.totals
        self.stop()
        for loop, (longest, turns) in totals.items():
            if mark is not None and longest >= LEAST_TURNS:
                mark(f"{TOTAL_MARK}{loop} {longest} {turns}")

    def stop(self) -> None:
        self.mark, self.calls, self.lines, self.totals = None, {}, {}, {}
        if sys.gettrace() is self.on_call:
            sys.settrace(None)
        for frame in _callers():
            if frame.f_trace is self.on_line:
                frame.f_trace = None

    def _on_call(self, frame: FrameType, *_: Any) -> Any:
        if self.mark is None:  # Another thread has stopped us, or the job has put back what it found.
            sys.settrace(None)
            return None
        is_followed = self.is_users.get(frame.f_code.co_filename, True) and self.follow(frame)
        return self.on_line if is_followed else None

    def _on_line(self, frame: FrameType, event: str, _: Any) -> None:
        if event == "line":
            self.line_begins(frame)

    def _follow(self, frame: FrameType) -> bool:
        file = frame.f_code.co_filename
        if file not in self.is_users:
            self.is_users[file] = frames.is_users(sampler.path_of(file))
        if not self.is_users[file] or self.lines.get(frame.f_code, 0) >= MOST_LINES_OF_A_FUNCTION:
            return False
        if frame.f_trace is not self.on_line:  # Otherwise a generator goes on.
            self.calls[id(frame)] = _Followed(frame.f_lasti)
        return True

    def _line_begins(self, frame: FrameType) -> None:
        code, offset, call, mark = frame.f_code, frame.f_lasti, self.calls.get(id(frame)), self.mark
        if call is None or mark is None or self.lines.get(code, 0) >= MOST_LINES_OF_A_FUNCTION:
            frame.f_trace = None
            return
        self.lines[code], self.lines_left = self.lines.get(code, 0) + 1, self.lines_left - 1
        has_turned = offset <= call.offset or frame.f_lineno == call.line  # Only a jump back begins a line again.
        call.offset, call.line = offset, frame.f_lineno
        if has_turned:
            call.turns = {start: turns for start, turns in call.turns.items() if start <= offset}
            turn = call.turns[offset] = call.turns.get(offset, 0) + 1
            loop = f"{frame.f_lineno} {code.co_name}"
            longest, turns = self.totals.get(loop, (0, 0))
            self.totals[loop] = max(longest, turn), turns + 1
            if turns < MARKED_TURNS and self.marks_left:
                self.marks_left -= 1
                mark(f"{TURN_MARK}{loop} {turn}")
        if not self.lines_left:
            self.finish()


def _callers() -> list[FrameType]:
    found = [sys._getframe(2)]
    while found[-1].f_back is not None:
        found.append(found[-1].f_back)
    return found
