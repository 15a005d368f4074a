"""Opens and closes one process's recording windows."""

from __future__ import annotations

import os
import signal
import threading
import time
import warnings
from typing import Any, Callable

from . import facts
from .interrupts import MainThreadCall, SignalWatch, WorkerThreadWatch, on_main_thread, skip_exit_handlers
from .record import Record, has_room
from .recorders import RECORDERS, Recorder, Unavailable
from .shield import Shield

HANDOVER_SECONDS = 3.0


class Windows:
    def __init__(
        self, torch: Any, plan: dict[str, Any], record: Record, shield: Shield, on_term: Callable[[], None]
    ) -> None:
        self.torch, self.plan, self.record, self.shield = torch, plan, record, shield
        self.on_term = shield(on_term)
        self.current: dict[str, Any] | None = None
        self.owner = 0
        self.deadline = 0.0
        self.switching = False
        self.close_wanted = ""
        self.watch: SignalWatch | WorkerThreadWatch | None = None
        self.attend = shield(self._attend)
        self.main_thread = MainThreadCall(self.attend)
        self.recorder: Recorder | None = None
        try:
            if plan["recorder"] != "kineto" and not os.environ.get("PROFAGENT_TOOL"):
                raise Unavailable("not-wrapped")
            self.recorder = RECORDERS[plan["recorder"]](torch)
        except Unavailable as reason:
            self.stand_down(str(reason))

    def stand_down(self, reason: str) -> None:
        self.record.state.setdefault("stood_down", reason)

    @property
    def ours_is_calling(self) -> bool:
        return self.switching and self.owner == threading.get_ident()

    def is_safe_moment(self) -> bool:
        """Not during graph capture, and not inside backward, which restores the thread's old profiler state."""
        return not (facts.is_in_backward(self.torch) or facts.is_capturing_graph(self.torch))

    def open(self, wanted: dict[str, Any]) -> None:
        state = self.record.state
        state.update(facts.identity(self.torch))
        ranks = wanted["ranks"]
        if wanted["first"] and facts.is_capturing_graph(self.torch):
            state["due_in_graph"] = True
        if "stood_down" in state or self.recorder is None or not self.is_safe_moment():
            return
        if ranks is not None and not any(low <= state["rank"] <= high for low, high in ranks):
            return
        if not has_room(self.record.folder, **self.plan["room"]):
            state["no_room"] = True
            return
        window = {key: wanted[key] for key in ("name", "first", "steps", "kind")}
        window.update(opened=time.time(), done=0, closed="")
        self.owner, self.close_wanted = threading.get_ident(), ""
        try:
            self._switch(self.recorder.start, wanted, state)
        except Unavailable as reason:
            self.stand_down(str(reason))
            return
        self.current = window
        self.deadline = time.monotonic() + wanted["seconds"]
        state["windows"].append(window)
        if on_main_thread():
            self.watch = SignalWatch(self.attend, self.on_term)
        else:
            self.watch = WorkerThreadWatch(self.attend, self.shield(lambda: self.close("exit")))
        self.record.write()
        if window["first"]:
            self.recorder.mark_step(window["first"])

    def _switch(self, action: Callable[..., None], *args: Any) -> None:
        began = time.perf_counter()
        self.switching = True
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                action(*args)
        finally:
            self.switching = False
            self.record.state["stalled"] = self.record.state.get("stalled", 0.0) + time.perf_counter() - began

    def step_ended(self, number: int) -> None:
        window = self.current
        if window is None or self.recorder is None or self.owner != threading.get_ident():
            return
        window["done"] += 1
        if window["done"] >= window["steps"]:
            self.close_wanted = "steps"
            self._attend()
        else:
            self.recorder.mark_step(number + 1)

    def _attend(self, *_: Any) -> None:
        mine = self.close_wanted and self.owner == threading.get_ident()
        if mine and self.current is not None and not self.switching and self.is_safe_moment():
            self.close(self.close_wanted)

    def ask_to_close(self, why: str) -> None:
        self.close_wanted = self.close_wanted or why
        if isinstance(self.watch, SignalWatch):
            self.main_thread.request()

    def close(self, why: str) -> None:
        """From any thread. A window closed as 'discarded' leaves no trace."""
        window, recorder = self.current, self.recorder
        if window is None or recorder is None or self.ours_is_calling:
            return
        if self.owner != threading.get_ident():
            self._wait_for_owner(why)
            return
        if self.close_wanted == "discarded":
            why = "discarded"
        try:
            self.shield(recorder.mark_step)(None)  # A profiler left running would crash the process at its exit.
            path = None if why == "discarded" else self.record.trace_path(window["name"])
            self._switch(recorder.stop, path, why in ("exit", "sigterm"))
            window["closed"] = why
            self.record.state["facts"].update(facts.of_process(self.torch))
        finally:
            watch, self.watch = self.watch, None
            self.record.write()
            self.current = None
            if watch:
                watch.remove()

    def _wait_for_owner(self, why: str) -> None:
        self.ask_to_close(why)
        began = time.monotonic()
        while self.current is not None and (self.switching or time.monotonic() - began < HANDOVER_SECONDS):
            time.sleep(0.05)
            watch = self.watch
            if isinstance(watch, SignalWatch) and not self.switching and watch.holds(signal.SIGURG):
                signal.pthread_kill(self.owner, signal.SIGURG)

    def give_way(self) -> None:
        """The script starts a profiler of its own. Two at once crash the process."""
        self.close("gave-way")
        self.stand_down("gave-way")
        self.current = None  # If its thread never answered, stopping it later would crash too.

    def before_fork(self) -> None:
        """A process without steps that forks may be about to start its ranks, which need a profiler of their own."""
        if self.current is not None and not self.current["first"] and self.owner == threading.get_ident():
            self.close("discarded")

    def forget_after_fork(self) -> None:
        if self.owner:
            skip_exit_handlers()
        if self.current is not None:
            # The inherited profiler would fill this child's memory with events that nobody reads.
            getattr(self.torch.autograd, "_enable_record_function", bool)(False)
            self.current = None
            if isinstance(self.watch, SignalWatch):
                self.watch.remove(forked=True)
