"""Applies a run's changes. Each touches how the work is done, and no hyperparameter."""

from __future__ import annotations

import contextlib
import gc
import inspect
import os
from typing import Any, Callable

Call = Callable[..., Any]
RARE_COLLECTIONS = 100_000


def _mapped(torch: Any, change: Call, value: Any) -> Any:
    return torch.utils._pytree.tree_map(lambda each: change(each) if torch.is_tensor(each) else each, value)


class Changes:
    def __init__(self, torch: Any, wanted: dict[str, Any]) -> None:
        self.torch, self.wanted = torch, wanted

    def at_import(self) -> None:
        torch = self.torch
        if "threads" in self.wanted:
            set_threads, pid = torch.set_num_threads, os.getpid()
            set_threads(self.wanted["threads"])
            # A forked loader worker must go down to one thread, or OpenMP hangs in it.
            torch.set_num_threads = lambda threads: None if os.getpid() == pid else set_threads(threads)
        if "whole_batches" in self.wanted:
            data = torch.utils.data
            data._utils.fetch._MapDatasetFetcher.fetch = lambda own, rows: data.default_convert(own.dataset[rows])
        if "no_anomaly_detection" in self.wanted:
            switch = torch.set_anomaly_enabled
            torch.set_anomaly_enabled = lambda *_: switch(False)
        if "no_recomputation" in self.wanted:
            own = set(inspect.signature(torch.utils.checkpoint.checkpoint).parameters) | {"preserve_rng_state"}
            torch.utils.checkpoint.checkpoint = lambda function, *args, **kwargs: function(
                *args, **{name: value for name, value in kwargs.items() if name not in own}
            )

    def at_first_call(self) -> None:
        """After the script has thrown its own switches."""
        torch = self.torch
        if "cudnn_benchmark" in self.wanted:
            torch.backends.cudnn.benchmark = self.wanted["cudnn_benchmark"]
        if "tf32" in self.wanted:
            torch.set_float32_matmul_precision("high")
        if "rare_collections" in self.wanted:
            gc.freeze()
            gc.set_threshold(RARE_COLLECTIONS)

    def of_loader(self, options: dict[str, Any]) -> None:
        options.update(self.wanted.get("loader", {}))
        if not options.get("num_workers"):
            for name in ("persistent_workers", "prefetch_factor", "multiprocessing_context", "timeout"):
                options.pop(name, None)

    def of_optimizer(self, optimizer: Any, defaults: dict[str, Any]) -> None:
        if "fused" in self.wanted and "fused" in defaults:
            defaults.update(fused=True, foreach=None)
            optimizer._need_device_dtype_check_for_fused = True

    def of_model(self, model: Any, call: Call) -> Call:
        torch = self.torch
        if "compile" in self.wanted:
            call = torch.compile(call)
        if "channels_last" in self.wanted:
            model.to(memory_format=torch.channels_last)
            call = self._in_channels_last(call)
        if "autocast" in self.wanted:
            call = self._in_bf16(call, next(iter(model.parameters())).device.type)
        return call

    def _in_channels_last(self, call: Call) -> Call:
        def converted(each: Any) -> Any:
            return each.contiguous(memory_format=self.torch.channels_last) if each.dim() == 4 else each

        return lambda *args, **kwargs: call(*_mapped(self.torch, converted, args), **kwargs)

    def _in_bf16(self, call: Call, device: str) -> Call:
        torch = self.torch

        def narrow(*args: Any, **kwargs: Any) -> Any:
            with torch.autocast(device, torch.bfloat16):
                result = call(*args, **kwargs)
            with contextlib.suppress(TypeError):  # Not every container can be rebuilt.
                result = _mapped(torch, lambda each: each.float() if each.dtype == torch.bfloat16 else each, result)
            return result

        return narrow
