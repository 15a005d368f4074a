"""A thread in each process that imported torch. It saves the state, takes requests, and bounds windows."""

from __future__ import annotations

from . import facts, flight_recorder, schema, thread_stacks
from .device_memory import DeviceMemoryWatch
from .garbage import GarbageTimer
from .memory_log import MemoryLogger
from .originals import json, open, os, time
from .own_threads import OwnThread
from .python_calls import PythonCalls
from .sampling_thread import sampling
from .schema import PlannedWindow
from .session import OPTIMIZER, Session
from .shield import Shield
from .threads import MainThreadCall, main_thread

BEAT = 0.1
QUIET_BEAT, QUIET_AFTER = 0.25, 10.0  # Each beat takes the GIL from the job several times.
WINDOW_BEAT = 0.01  # A job can record 6,000 operators in this time.
PYTHON_BEAT = 0.002
SAVE_SECONDS = 1.0
MAX_THREADS = 16
TIMED_TRIES = 4
_LAUNCHING = ("torch/multiprocessing/spawn.py:start_processes", "torch/distributed/launcher/")
_STARTING = ("<frozen importlib", "compile_worker", "torch/distributed/rendezvous.py", ":init_process_group")


class Watcher:
    def __init__(
        self, session: Session, shield: Shield, garbage: GarbageTimer, device_memory: DeviceMemoryWatch
    ) -> None:
        self.session, self.garbage, self.device_memory = session, garbage, device_memory
        self.model_built = False
        self.quiet_since = self.beat_at = time.monotonic()
        self.saved_at = self.quiet_since if session.parent else 0.0  # A forked child may be gone within a second.
        self.requests_seen: set[str] = set()
        self.timed_tries = 0
        self.memory = MemoryLogger(session.torch, session.state)
        self.open_timed = MainThreadCall(shield(self._open_timed))
        self.watch_autograd = MainThreadCall(shield(session.windows.allowance.watch_autograd))
        self.beat, self.bound_window = shield(self._beat), shield(self._bound_window)
        self.sample_calls = shield(PythonCalls.sleep_and_sample)
        self.beat()
        self.thread = OwnThread(self._run)
        session.windows.wake_watcher = self.thread.wake
        self.thread.start()

    def _run(self) -> None:
        session, windows, sleep = self.session, self.session.windows, self.thread.sleep
        while not session.finished or windows.current is not None:
            calls = windows.allowance.python_calls
            if calls is not None:
                self.sample_calls(calls, sleep, PYTHON_BEAT)
            elif windows.allowance.recording:
                sleep(WINDOW_BEAT)
            else:
                sleep(QUIET_BEAT if self._is_quiet() else BEAT)
            if self.thread.stopping:
                return
            sampler = sampling().sampler
            if sampler is not None:
                sampler.keep_stacks_if_held_up()
            self.bound_window()
            # While Python code keeps the GIL, each system call of a beat would delay the next look by 5 ms.
            if time.monotonic() - self.beat_at >= (SAVE_SECONDS if calls is not None and calls.gil_was_busy else BEAT):
                self.beat()
        self.garbage.stop()

    def _is_quiet(self) -> bool:
        session = self.session
        is_idle = session.windows.current is None and not session.window_is_near
        return is_idle and 0 < session.state.first_step_at < time.time() - QUIET_AFTER

    def _bound_window(self) -> None:
        windows = self.session.windows
        if not windows.switching:
            windows.allowance.give_back_gaps()
        reached = windows.close_requested or windows.allowance.exceeded_by_next_look()
        if reached and windows.current is not None:
            windows.request_close(reached)

    def _beat(self) -> None:
        session, windows = self.session, self.session.windows
        now = self.beat_at = time.monotonic()
        if windows.signal_watch is not None:
            windows.signal_watch.enforce_term(busy_with_a_window=windows.switching)
        if windows.current is not None:
            if not session.steps and self._main_thread_is_in(_LAUNCHING):
                windows.request_close(schema.DISCARDED)
            elif now > windows.deadline:
                windows.request_close(schema.TIME)
        if session.finished:
            return
        windows.restore_environment(at_once=False)
        flight_recorder.dump_if_wanted(session)
        if not windows.switching and (windows.current is not None or (session.window_is_near and session.steps)):
            windows.allowance.watch_memory()
        if session.window_is_near and session.samples.thread == main_thread():
            self.watch_autograd.request()
        if session.steps:
            self._take_requests()
            self.garbage.start()
            self.garbage.add_to(session.log.garbage, session.steps, session.state.stalled, session.clock)
            self.memory.look(
                session.steps, session.window_is_near or windows.current is not None, session.state.stalled
            )
        elif facts.is_loader_worker(session.torch):
            session.finish(schema.EXIT)
            return
        elif self._timed_window_is_due(now):
            self.open_timed.request()
        if now - self.saved_at >= SAVE_SECONDS:
            self.saved_at = now
            self.device_memory.look(session)
            self._save()

    def _save(self) -> None:
        session, state = self.session, self.session.state
        threads = thread_stacks.snapshot()
        main = threads.pop(session.samples.thread, [])
        if not session.steps:
            facts.note_identity(session.torch, state)
        others = [stack for stack in threads.values() if stack][: MAX_THREADS - 1]
        state.stacks, state.where = [main, *others], thread_stacks.users_line(main)
        session.save()

    def _take_requests(self) -> None:
        folder = self.session.spool + "/requests"
        try:
            for name in sorted(set(os.listdir(folder)) - self.requests_seen):
                self.requests_seen.add(name)
                if not name.startswith("."):
                    with open(os.path.join(folder, name), "rb") as file:
                        wanted = PlannedWindow.from_json(json.load(file))
                    if wanted.step == self.session.state.task.rpartition(".")[0]:
                        self.session.add_window(wanted)
        except OSError:
            pass  # The run is over, and this process outlived it.

    @staticmethod
    def _main_thread_is_in(places: tuple[str, ...]) -> bool:
        return thread_stacks.passes_through(thread_stacks.snapshot().get(main_thread(), []), *places)

    def _timed_window_is_due(self, now: float) -> bool:
        session, timed = self.session, self.session.plan.timed
        if timed is None or session.windows.current is not None or self.timed_tries >= TIMED_TRIES:
            return False
        version = session.torch.version
        if self.model_built or session.marker == OPTIMIZER:
            patience = 60 if session.marker == OPTIMIZER or not timed.asked else 5
        else:  # An empty capture can spoil a later one on a GPU, so we wait longer there.
            patience = 30 if (version.cuda or getattr(version, "hip", None)) and not timed.asked else 1
        if now - self.quiet_since < patience * 4**self.timed_tries:
            return False
        if self._main_thread_is_in(_LAUNCHING + _STARTING):
            self.quiet_since = now
            return False
        if self.timed_tries and self._last_timed_window_saw_work():
            self.timed_tries = TIMED_TRIES
            return False
        return True

    def _last_timed_window_saw_work(self) -> bool:
        """The collector leaves NAME.empty for a timed window without operators."""
        file = self.session.file
        discarded = all(window.closed == schema.DISCARDED for window in file.state.windows[-1:])
        return not discarded and not os.path.exists(f"{file.folder}/timed{self.timed_tries}.empty")

    def _open_timed(self) -> None:
        session, timed = self.session, self.session.plan.timed
        if (
            timed
            and not session.steps
            and session.windows.is_safe_moment()
            and self._timed_window_is_due(time.monotonic())
        ):
            self.timed_tries += 1
            session.open_window(timed, f"timed{self.timed_tries}")
            self.quiet_since = time.monotonic() + timed.seconds
