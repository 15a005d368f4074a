"""Starts the probe in a process that has imported torch, and guards the ways in which that process can end."""

from __future__ import annotations

import atexit
import importlib.util
import shutil
import sys
from typing import Any, Callable

from . import STARTED, checkpoints, exits, facts, flight_recorder, origins, schema
from .device_memory import DeviceMemoryWatch
from .garbage import GarbageTimer
from .originals import json, open, os, time
from .patches import GRAPH, PROFILER, Bypass, Patcher
from .sampling_thread import sampling
from .schema import Plan, WindowState
from .session import Session
from .shield import Shield
from .signals import JobSignals
from .state_file import has_room
from .steps import StepMarkers
from .watcher import Watcher


class Probe:
    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.spool = os.environ["PROFAGENT_SPOOL"]
        with open(os.environ.get("PROFAGENT_PLAN") or self.spool + "/plan.json", "rb") as file:
            self.plan = Plan.from_json(json.load(file))
        self.session: Session | None = None
        self.watcher: Watcher | None = None
        self.may_begin = True
        self.started = STARTED
        self.parent: facts.Identity | None = None
        self.inherited: list[Session] = []
        self.exporting = Bypass()
        self.shield = Shield(torch, self._on_fault)
        self.patcher = Patcher(torch, self.shield)
        self.signals = JobSignals(self.shield, self.patcher)
        self.garbage = GarbageTimer()
        self.device_memory = DeviceMemoryWatch(torch, self.begin, self.plan.memory_lines)

    def install(self) -> None:
        torch, shield, patcher = self.torch, self.shield, self.patcher
        # The guards come first: without all of them, no window may open.
        atexit.register(shield(self.finish))
        patcher.before(sys.modules["os"], "_exit", self.finish)  # Children of multiprocessing end this way too.
        for name in ("execv", "execve"):  # The other forms call these.
            patcher.replace(sys.modules["os"], name, self._exec)
        os.register_at_fork(
            before=shield(self.before_fork),
            after_in_parent=shield(self.device_memory.after_fork),
            after_in_child=shield(self.after_fork),
        )
        for module in (torch.autograd.profiler, getattr(torch.autograd, "profiler_legacy", None)):
            for name in ("_prepare_profiler", "_enable_profiler", "_enable_profiler_legacy"):
                patcher.before(module, name, self.before_other_profiler)
        patcher.replace(torch.autograd.profiler, "_enable_profiler", self._with_torchs_module_call)
        patcher.before(getattr(torch.cuda, "CUDAGraph", None), "capture_begin", self.before_graph_capture)
        patcher.at_first(PROFILER, self._install_for_profilers)
        if hasattr(torch.nn.modules.module, "register_module_parameter_registration_hook"):
            torch.nn.modules.module.register_module_parameter_registration_hook(shield(self.note_model))
        self.begin()
        # Gaudi's bridge reads this as it loads, which is before we can know that the job uses it.
        if self.plan.recorder == "kineto" and importlib.util.find_spec("habana_frameworks"):
            os.environ.setdefault("HABANA_PROFILE", "1")
        StepMarkers(torch, self.begin, patcher, self.device_memory).install()
        self.device_memory.install(patcher)
        flight_recorder.install(torch, self.begin, patcher)
        exits.follow(lambda: self.session)
        self.garbage.install(patcher)
        checkpoints.watch(torch, lambda: self.session, patcher)

    def _install_for_profilers(self) -> None:
        torch, patcher = self.torch, self.patcher
        patcher.before(torch.utils, "swap_tensors", self.before_swap)
        base = next(kind for kind in torch.profiler.profile.__mro__ if "export_chrome_trace" in vars(kind))
        for owner in (base, torch.autograd.profiler.profile):
            patcher.replace(owner, "export_chrome_trace", self._export, self.exporting)

    def begin(self) -> Session | None:
        """A forked child gets its session at its first step, since most are loader workers."""
        if self.session is None and self.may_begin:
            self.may_begin = False
            if not facts.is_loader_worker(self.torch):
                self.session = Session(self.torch, self.spool, self.plan, self.signals, self.started, self.parent)
                self.watcher = Watcher(self.session, self.shield, self.garbage, self.device_memory)
        return None if self.session is None or self.session.finished else self.session

    def _on_fault(self, error: Exception) -> None:
        try:
            if self.session is not None:
                state = self.session.state
                state.fault = state.fault or f"{type(error).__name__}: {error}"[:300]
                self.session.windows.stand_down(schema.FAULT)
                self.session.windows.request_close(schema.FAULT)
        except Exception:
            pass

    def finish(self) -> None:
        if self.session is not None and self.session.state.pid == os.getpid():
            self.session.finish(schema.EXIT)
        sampling().finish()

    def _exec(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.shield(self._before_exec)()
        try:
            return original(*args, **kwargs)
        finally:
            self.shield(self._exec_failed)()

    def _before_exec(self) -> None:
        if self.session is not None and not self.session.finished:
            self.session.before_exec()
        sampling().save()

    def _exec_failed(self) -> None:
        if self.session is not None:
            self.session.exec_failed()

    def before_fork(self) -> None:
        self.device_memory.before_fork()
        if self.session is not None:
            self.session.windows.before_fork()

    def after_fork(self) -> None:
        del self.shield.postponed[:]  # Those signals were the parent's.
        self.garbage.stop()
        self.device_memory.in_forked_child()
        parent, self.session = self.session, None
        if parent is not None:
            self.inherited.append(parent)  # Freeing an open profiler here could crash the child.
            warmed_up = not parent.state.facts.trains  # As a server does, before it forks its workers.
            self.may_begin = (not parent.steps or warmed_up) and parent.windows.current is None
            self.started, self.parent = time.time(), facts.identity(self.torch, parent.state.task)
            parent.windows.forget_after_fork()

    def note_model(self, module: Any, *_: Any) -> None:
        origins.note_module(module, sys._getframe())
        if self.watcher is not None:
            self.watcher.model_built = True

    def before_other_profiler(self) -> None:
        self.patcher.reached(PROFILER)
        if self.session is not None and not self.session.windows.ours_is_calling:
            self.session.windows.give_way()

    def _with_torchs_module_call(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """The Python tracer notes Module.__call__ once, at its first start, and our hook there comes and goes."""
        module = self.torch.nn.Module
        found = vars(module)["__call__"]
        self.patcher.restore(module, "__call__")
        try:
            return original(*args, **kwargs)
        finally:
            module.__call__ = found

    def before_graph_capture(self) -> None:
        self.patcher.reached(GRAPH)
        if self.session is not None:
            self.session.windows.before_graph_capture()

    def before_swap(self) -> None:
        """Recording shapes keeps a weak reference to each tensor, and swap_tensors refuses such a tensor."""
        windows = self.session and self.session.windows
        if windows and windows.holds_tensors and windows.is_safe_moment():
            windows.close(schema.SWAP)

    def _export(self, original: Callable[..., Any], profile: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            self.exporting.active = True  # One profiler class calls the other's export.
            result = original(profile, path, *args, **kwargs)
        finally:
            self.exporting.active = False
        self.shield(self._keep_scripts_trace)(path)
        return result

    def _keep_scripts_trace(self, path: Any) -> None:
        session = self.begin()
        if session is None or session.windows.ours_is_calling:
            return
        file, state = session.file, session.state
        file.write()
        number = 1 + sum(window.kind == "script" for window in state.windows)
        if number > self.plan.most_windows or not has_room(file.folder, self.plan.room):
            state.uncopied += 1
        elif os.path.isfile(path):
            name = f"script{number}"
            shutil.copyfile(path, file.trace_path(name))  # Now, since the script may move or overwrite it.
            facts.note_identity(self.torch, state)
            state.windows.append(WindowState(name, "script", time.time(), closed=schema.ALL_STEPS))
            file.write()
