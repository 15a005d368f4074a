"""Starts the probe in a process that has imported torch, and guards the ways in which that process can end."""

from __future__ import annotations

import atexit
import functools
import importlib.util
import json
import os
import shutil
import threading
import time
from typing import Any, Callable

from . import STARTED, facts, steps
from .record import has_room
from .session import Session
from .shield import Shield
from .watcher import Watcher


class Probe:
    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.spool = os.environ["PROFAGENT_SPOOL"]
        with open(os.environ.get("PROFAGENT_PLAN") or self.spool + "/plan.json", "rb") as file:
            self.plan = json.load(file)
        self.shield = Shield(torch, self._on_fault)
        self.session: Session | None = None
        self.watcher: Watcher | None = None
        self.may_begin = True
        self.started = STARTED
        self.inherited: list[Any] = []

    def begin(self) -> Session | None:
        """A forked child gets its session at its first step, since most are loader workers."""
        if self.session is None and self.may_begin:
            self.may_begin = False
            if not facts.is_loader_worker(self.torch):
                self.session = Session(self.torch, self.spool, self.plan, self.shield, self.started)
                self.watcher = Watcher(self.session, self.shield)
        return None if self.session is None or self.session.finished else self.session

    def _on_fault(self, error: Exception) -> None:
        try:
            if self.session is not None:
                self.session.record.state.setdefault("fault", f"{type(error).__name__}: {error}"[:300])
                self.session.windows.stand_down("fault")
                self.session.windows.ask_to_close("fault")
        except Exception:
            pass

    def finish(self) -> None:
        if self.session is not None and self.session.record.state["pid"] == os.getpid():
            self.session.finish("exit")

    def before_fork(self) -> None:
        if self.session is not None:
            self.session.windows.before_fork()

    def after_fork(self) -> None:
        parent, self.session = self.session, None
        if parent is not None:
            self.inherited.append(parent)  # Freeing an open profiler here could crash the child.
            self.may_begin = not parent.steps and parent.windows.current is None
            self.started = time.time()
            parent.windows.forget_after_fork()

    def note_model(self, *_: Any) -> None:
        if self.watcher is not None:
            self.watcher.model_built = True

    def before_other_profiler(self) -> None:
        if self.session is not None and not self.session.windows.ours_is_calling:
            self.session.windows.give_way()

    def before_graph_capture(self) -> None:
        if self.session is not None and self.session.windows.recorder is not None:
            self.session.windows.recorder.uses_graphs = True
            self.session.windows.close("graph-capture")

    def keep_scripts_trace(self, path: Any) -> None:
        session = self.begin()
        if session is None or session.windows.ours_is_calling:
            return
        record = session.record
        number = 1 + sum(window["kind"] == "script" for window in record.state["windows"])
        if number > self.plan["most_windows"] or not has_room(record.folder, **self.plan["room"]):
            record.state["uncopied"] = record.state.get("uncopied", 0) + 1
        elif os.path.isfile(path):
            name = f"script{number}"
            shutil.copyfile(path, record.trace_path(name))  # Now, since the script may move or overwrite it.
            record.state.update(facts.identity(self.torch))
            record.state["windows"].append({"name": name, "kind": "script", "opened": time.time(), "closed": "steps"})
            record.write()


def _call_first(owner: Any, name: str, hook: Callable[[], None]) -> None:
    original = getattr(owner, name, None)
    if original is not None:

        @functools.wraps(original)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            hook()
            return original(*args, **kwargs)

        setattr(owner, name, guarded)


def _after_export(owner: Any, hook: Callable[[Any], None], exporting: threading.local) -> None:
    original = owner.export_chrome_trace

    @functools.wraps(original)
    def export_chrome_trace(self: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        outermost = not getattr(exporting, "now", False)
        exporting.now = True
        try:
            result = original(self, path, *args, **kwargs)
        finally:
            exporting.now = not outermost
        if outermost:
            hook(path)
        return result

    owner.export_chrome_trace = export_chrome_trace


def attach(torch: Any) -> None:
    probe = Probe(torch)
    shield = probe.shield
    # The guards come first: without all of them, no window may open.
    finish = shield(probe.finish)
    atexit.register(finish)
    _call_first(os, "_exit", finish)  # Children of multiprocessing end this way too.
    os.register_at_fork(before=shield(probe.before_fork), after_in_child=shield(probe.after_fork))
    give_way = shield(probe.before_other_profiler)
    for module in (torch.autograd.profiler, getattr(torch.autograd, "profiler_legacy", None)):
        for name in ("_prepare_profiler", "_enable_profiler", "_enable_profiler_legacy"):
            _call_first(module, name, give_way)
    _call_first(getattr(torch.cuda, "CUDAGraph", None), "capture_begin", shield(probe.before_graph_capture))
    exporting = threading.local()
    base = next(kind for kind in torch.profiler.profile.__mro__ if "export_chrome_trace" in vars(kind))
    for owner in (base, torch.autograd.profiler.profile):
        _after_export(owner, shield(probe.keep_scripts_trace), exporting)
    if hasattr(torch.nn.modules.module, "register_module_parameter_registration_hook"):
        torch.nn.modules.module.register_module_parameter_registration_hook(probe.note_model)
    probe.begin()
    # Gaudi's bridge reads this as it loads, which is before we can know that the job uses it.
    if probe.plan["recorder"] == "kineto" and importlib.util.find_spec("habana_frameworks"):
        os.environ.setdefault("HABANA_PROFILE", "1")
    shield(steps.StepSignals(torch, probe.begin, shield).install)()
