"""Describes the exception or the exit that ends a process or a thread, and leaves that in the spool."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from . import OUR_CODE, STARTED, facts, first_to_create, frames, source, tracebacks
from .originals import json, open, os, thread, time
from .sampler import frame_at, path_of
from .schema import ALL_CHILDREN, Failed

if TYPE_CHECKING:
    from .session import Session

MAX_FRAMES = 200
MAX_MESSAGE, MAX_QUOTED = 4000, 100_000
MAX_ANCESTORS = 16
SLOTS = 64  # For each task. A job can start thousands of Pythons that fail.


def _frames_from(frame: Any) -> list[frames.Frame]:
    stack = []
    while frame is not None:
        stack.append(frame_at(frame.f_code, frame.f_lineno, frame.f_lasti))
        frame = frame.f_back
    return stack


def _frames_of(error: BaseException) -> list[frames.Frame]:
    stack, traceback = [], error.__traceback__
    while traceback is not None:
        stack.append(frame_at(traceback.tb_frame.f_code, traceback.tb_lineno, traceback.tb_lasti))
        traceback = traceback.tb_next
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        stack.append((error.filename, error.lineno, "<module>"))
    return stack[::-1]


def _text_of(error: object) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def _describe_error(error: BaseException, failed: Failed) -> None:
    """A loader's or a pool's worker sends its traceback as text, whose frames and message then count."""
    failed.type, message, failed.stack = type(error).__name__[:100], _text_of(error), _frames_of(error)
    is_remote = type(error.__cause__).__name__.endswith("RemoteTraceback")
    quoted = tracebacks.last_in((_text_of(error.__cause__) if is_remote else message)[-MAX_QUOTED:])
    if quoted is not None:
        failed.stack[:0] = [(path_of(path), line, name) for path, line, name in quoted.stack if os.path.exists(path)]
        message = message if is_remote else "\n".join([quoted.message, *quoted.after]).rstrip()
    failed.message = message[:MAX_MESSAGE]
    launched: Any = error
    if failed.type == "ChildFailedError":
        failed.children = [(int(each.pid), int(each.exitcode)) for each in launched.failures.values()][:SLOTS]
    elif failed.type == "ProcessExitedException":
        failed.children = [(int(launched.pid), int(launched.exit_code))]
    elif failed.type == "SignalException":  # torchrun passes the signal on to every rank.
        failed.children = [(ALL_CHILDREN, -int(launched.sigval))]


def describe(error: BaseException | None, caller: Any, status: object, session: Session | None) -> Failed:
    """`caller` is the frame that asked to exit with `status`, if one did. A thread's end has no status."""
    failed = Failed(os.getpid(), os.environ["PROFAGENT_TASK"], time.time(), in_thread=status is None)
    failed.exit_code = status & 0xFF if isinstance(status, int) else 1
    if error is None or isinstance(error, SystemExit):
        failed.type, failed.message = "SystemExit", _text_of(status)[:MAX_MESSAGE]
        failed.stack = _frames_from(caller) if error is None else _frames_of(error)
    else:
        _describe_error(error, failed)
    rank = os.environ.get("RANK", "")
    failed.rank = int(rank) if rank.isdecimal() else None
    if caller is not None and caller.f_code.co_filename.endswith("torch/multiprocessing/spawn.py"):
        failed.rank = caller.f_locals.get("i", failed.rank)  # Its process group may be gone already.
    if session is not None:
        facts.note_identity(session.torch, session.state)
        failed.process, failed.steps = os.path.basename(session.file.folder), session.steps
        failed.rank = session.state.rank if session.state.declared else failed.rank
        failed.trained = bool(session.steps) and session.samples.thread == thread.get_ident()
    return failed


def _is_child_of_a_python() -> bool:
    """Of one in this job, which may well handle the failure."""
    pid = os.getppid()
    try:
        for _ in range(MAX_ANCESTORS):
            with open(f"/proc/{pid}/environ", "rb") as environment, open(f"/proc/{pid}/cmdline", "rb") as command:
                if b"PROFAGENT_TASK=" not in environment.read() or b"/_wrap/shim.py" in command.read():
                    return False
            if os.path.basename(os.readlink(f"/proc/{pid}/exe")).startswith("python"):
                return True
            with open(f"/proc/{pid}/stat", "rb") as file:
                pid = int(file.read().rpartition(b")")[2].split()[1])
    except OSError:
        pass
    return False


def write(failed: Failed) -> None:
    if "profagent._wrap" in sys.modules:  # It only passes on its command's exit status.
        return
    stack = [frame for frame in failed.stack if not frame[0].startswith(OUR_CODE)]
    own = (frames.users_frames(stack) or [0])[0]
    failed.stack = stack[max(0, own - MAX_FRAMES // 2) :][:MAX_FRAMES]
    for path, line, _ in stack[own : own + 1]:
        failed.line_text = source.read_lines(path, [line], STARTED).get(line, "")
    failed.is_child = _is_child_of_a_python()
    # Helpers and threads have slots of their own, so that no number of them displaces a rank.
    kind = "rank" if failed.trained else "minor" if failed.in_thread or failed.is_child else "main"
    paths = [f"{os.environ['PROFAGENT_SPOOL']}/failures/{failed.task}.{kind}{number}" for number in range(SLOTS)]
    path = next((each for each in paths if first_to_create(each)), None) or min(paths, key=os.path.getmtime)
    with open(path, "wb") as file:
        file.write(json.dumps(vars(failed), ensure_ascii=False).encode("utf-8", "replace"))
