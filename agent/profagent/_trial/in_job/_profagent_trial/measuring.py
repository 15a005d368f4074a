"""Times some steady steps of the job, and keeps what shows whether its results are the same."""

from __future__ import annotations

import atexit
import functools
import inspect
import json
import os
import random
import sys
import threading
import time
import weakref
from typing import Any

from . import seen
from .changes import Call, Changes

MOST_KEPT = 200  # Of the losses, outputs and inputs.
MOST_INFERENCE_SECONDS = 20  # A job that has an optimizer may only be validating before it trains.
LEAST_STEPS = 5


class _Thread(threading.local):
    is_inside = False  # A model, or a loader, whose dataset may run one.


class Measurement:
    def __init__(self, torch: Any, plan: dict[str, Any], folder: str) -> None:
        self.torch, self.plan, self.folder, self.pid = torch, plan, folder, os.getpid()
        self.changes, self.clocks, self.thread = Changes(torch, plan["changes"]), seen.Clocks(), _Thread()
        self.calls: weakref.WeakKeyDictionary[Any, Call | None] = weakref.WeakKeyDictionary()
        self.loaders: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()
        self.iterated: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()
        self.records: list[dict[str, Any]] = []
        self.noted: dict[str, Any] = {}
        self.optimizer: Any = None
        self.is_done = False
        self._begin_anew(trains=False)

    def _begin_anew(self, trains: bool) -> None:
        self.trains, self.steps, self.samples, self.start_up = trains, 0, 0, 0.0
        self.began: dict[str, float] = {}
        self.model: Any = None
        self.values: list[Any] = []
        self.inputs: list[Any] = []

    def install(self) -> None:
        torch = self.torch
        __import__("torch.utils.checkpoint")
        self.changes.at_import()
        # A script that sets no seed would give other results in each run.
        for seed in (random.seed, torch.manual_seed, getattr(sys.modules.get("numpy.random"), "seed", int)):
            seed(self.plan["seed"])
        loader = torch.utils.data.dataloader
        for owner, name, around in (
            (torch.nn.Module, "__call__", self._call),
            (torch.Tensor, "backward", self._backward),
            (torch.optim.Optimizer, "__init__", self._make_optimizer),
            (torch.utils.checkpoint, "checkpoint", self._checkpoint),
            (loader.DataLoader, "__init__", self._make_loader),
            (loader.DataLoader, "__iter__", self._begin_epoch),
            (loader._BaseDataLoaderIter, "__next__", self._next_batch),
        ):
            self._replace(owner, name, around)
        sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(self._stepped)
        atexit.register(self._report_an_early_end)

    def _replace(self, owner: Any, name: str, around: Call) -> None:
        original, is_compiling = getattr(owner, name), self.torch._utils.is_compiling
        is_compiling = getattr(getattr(self.torch, "compiler", None), "is_dynamo_compiling", is_compiling)

        @functools.wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            return original(*args, **kwargs) if is_compiling() else around(original, *args, **kwargs)

        setattr(owner, name, patched)

    def _checkpoint(self, original: Call, *args: Any, **kwargs: Any) -> Any:
        if "recomputation_at" not in self.noted:
            self.noted["recomputation_at"] = seen.users_line()
        return original(*args, **kwargs)

    def _make_optimizer(self, original: Call, optimizer: Any, params: Any, defaults: dict[str, Any]) -> None:
        self.noted.setdefault("optimizer_at", seen.users_line())
        self.changes.of_optimizer(optimizer, defaults)
        original(optimizer, params, defaults)

    def _make_loader(self, original: Call, *args: Any, **kwargs: Any) -> None:
        options = dict(inspect.signature(original).bind(*args, **kwargs).arguments)
        loader = options.pop("self")
        self.changes.of_loader(options)
        original(loader, **options)
        self.loaders[loader] = {
            "at": seen.users_line(),
            "workers": loader.num_workers,
            "is_persistent": loader.persistent_workers,
            "is_pinned": loader.pin_memory,
        }

    def _begin_epoch(self, original: Call, loader: Any) -> Any:
        began, record = time.perf_counter(), self.loaders.get(loader, {})
        batches = original(loader)
        if record and not self.thread.is_inside:
            if "batches" not in record:
                self.records.append(record)
                record.update(batches=0, waited=0.0, start=0.0, length=0)
            if not isinstance(loader.dataset, self.torch.utils.data.IterableDataset):
                record["length"] = len(loader) if hasattr(loader._index_sampler, "__len__") else 0
            record["starting"], self.iterated[batches] = time.perf_counter() - began, record
        return batches

    def _next_batch(self, original: Call, batches: Any) -> Any:
        began, was_inside, self.thread.is_inside = time.perf_counter(), self.thread.is_inside, True
        try:
            return original(batches)
        finally:
            self.thread.is_inside, waited, record = was_inside, time.perf_counter() - began, self.iterated.get(batches)
            if record is not None:
                self._count_wait(record, waited)

    def _count_wait(self, record: dict[str, Any], waited: float) -> None:
        starting = record.pop("starting", None)
        if starting is not None and record["workers"] and not record["is_persistent"] and record["length"]:
            record["start"] = starting + waited  # Each epoch pays this, whether or not one begins in this run.
            self.clocks.starts += record["start"]
        else:
            self.clocks.loader += waited + (starting or 0.0)
        if self.began:
            record["batches"], record["waited"] = record["batches"] + 1, record["waited"] + waited

    def _call(self, original: Call, module: Any, *args: Any, **kwargs: Any) -> Any:
        if self.thread.is_inside or self.torch._C._current_graph_task_id() != -1:
            return original(module, *args, **kwargs)
        self.thread.is_inside = True
        try:
            if module not in self.calls:
                self.calls[module] = self._changed(original, module)
            call = self.calls[module]
            if call is None:
                return original(module, *args, **kwargs)
            result = call(*args, **kwargs)
        finally:
            self.thread.is_inside = False
        if not self.is_done:
            self._called(module, (args, kwargs), result)
        return result

    def _changed(self, original: Call, module: Any) -> Call | None:
        """None for a module without weights, such as a loss."""
        if next(iter(module.parameters()), None) is None:
            return None
        self.changes.at_first_call()
        self.noted.setdefault("model_at", seen.users_line())
        self.noted.update(detects_anomalies=self.torch.is_anomaly_enabled())
        self.noted.update(has_autocast=self.torch.is_autocast_enabled() or self.noted.get("has_autocast", False))
        own = weakref.ref(module)
        return self.changes.of_model(module, lambda *args, **kwargs: original(own(), *args, **kwargs))

    def _tensors(self, value: Any) -> list[Any]:
        leaves = self.torch.utils._pytree.tree_flatten(value)[0]
        return [each.detach() for each in leaves if self.torch.is_tensor(each) and each.layout == self.torch.strided]

    def _called(self, module: Any, arguments: Any, result: Any) -> None:
        if self.trains and not self.torch.is_grad_enabled():
            return
        self.model = module if self.model is None else self.model
        if module is not self.model:
            return
        for first in self._tensors(arguments)[:1]:
            self.samples += len(first) if self.began and first.dim() else 0
            self.inputs += [first.flatten()[:4096].float().sum()] if len(self.inputs) < MOST_KEPT else []
        if not self.trains and not self.plan["trains"]:
            self._keep(*(each.flatten()[:4096].float().abs() for each in self._tensors(result)[:1]))
            self._step_ended()

    def _keep(self, *values: Any) -> None:
        self.values += [each.mean() for each in values if len(self.values) < MOST_KEPT]

    def _backward(self, original: Call, loss: Any, *args: Any, **kwargs: Any) -> Any:
        if not self.trains and self.plan["trains"] is not False:
            self._begin_anew(trains=True)
        if not self.is_done and self.trains:
            self._keep(loss.detach().float())
        return original(loss, *args, **kwargs)

    def _stepped(self, optimizer: Any, *_: Any) -> None:
        if not self.trains:
            self._begin_anew(trains=True)
        self.optimizer = optimizer if self.optimizer is None else self.optimizer
        if optimizer is self.optimizer and not self.is_done:
            self._step_ended()

    def _now(self) -> dict[str, float]:
        if self.torch.cuda.is_initialized():
            self.torch.cuda.synchronize()
        return self.clocks.read()

    def _step_ended(self) -> None:
        self.steps += 1
        self.ended = self.clocks.read()
        timed = self.steps - self.plan["warm_up"]
        if timed == 0:
            self.began, self.start_up = self._now(), time.time() - self.plan["started"]
        elif timed > 0 and self._is_enough(timed):
            self.ended = self._now()
            self._report()

    def _is_enough(self, timed: int) -> bool:
        if self.plan["steps"]:
            return bool(timed >= self.plan["steps"])
        least = self.plan["seconds"] if self.trains or "optimizer_at" not in self.noted else MOST_INFERENCE_SECONDS
        return bool(timed >= LEAST_STEPS and self._now()["wall"] - self.began["wall"] >= least)

    def _report_an_early_end(self) -> None:
        if not self.is_done and not self.plan["steps"] and self.steps >= self.plan["warm_up"] + LEAST_STEPS:
            self._report()

    def _report(self) -> None:
        self.is_done = True
        if os.getpid() != self.pid or int(os.environ.get("RANK") or os.environ.get("SLURM_PROCID") or 0):
            return
        result = {
            "trains": self.trains,
            "steps": self.steps - self.plan["warm_up"],
            "samples": self.samples,
            "start_up": self.start_up,
            "seconds": {name: self.ended[name] - self.began[name] for name in self.began},
            "values": [repr(float(each)) for each in self.values],
            "inputs": [repr(float(each)) for each in self.inputs],
            "loaders": self.records,
            "seen": {**self.noted, **seen.settings(self.torch, self.model, self.optimizer)},
        }
        path = os.path.join(self.folder, "result.json")
        with open(f"{path}.{self.pid}", "w") as file:
            json.dump(result, file)
        os.replace(file.name, path)
