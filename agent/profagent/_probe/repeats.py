"""Finds the functions that a model calls with the very same tensors in every step, as when it trains on a whole graph.

It follows two early calls of the model, and only in a job that gives it the same object twice.
"""

from __future__ import annotations

import sys
import weakref
from contextlib import suppress
from types import FrameType
from typing import Any, Callable

from . import OUR_CODE, sampler, unseen
from .frames import Frame

LAST_STEP, MOST_EVENTS, MOST_FOUND, MOST_ARGUMENTS = 32, 20_000, 8, 16
_NO_PLAIN_FUNCTION = 0x2AC  # A code's flags for *args, **kwargs, generators and coroutines.


class Repeats:
    def __init__(self, torch: Any, autograd_clock: Callable[[], int]) -> None:
        self.torch, self.autograd_clock = torch, autograd_clock
        self.plain = (type(None), bool, int, float, str, torch.dtype, torch.device)
        self.hook, self.is_following, self.followed, self.events = self._hook, False, 0, 0
        self.inputs: list[weakref.ref[Any]] = []
        # The calls of the first step that is followed. An id is used again, so the references tell what is still alive.
        self.earlier: dict[object, list[weakref.ref[Any]]] = {}
        self.open: tuple[int, int, Any] | None = None  # A repeated call's frame by id, and both clocks at its start.
        self.found: list[list[Frame]] = []

    def model_called(self, found: list[list[Frame]], step: int, inputs: tuple[Any, ...], may_follow: bool) -> None:
        before, self.inputs = [each() for each in self.inputs], []
        if self.followed >= 2 or step > LAST_STEP:
            self.earlier = {}
            return
        for each in inputs[:MOST_ARGUMENTS]:
            with suppress(TypeError):
                if not issubclass(type(each), self.torch.nn.Parameter):  # swap_tensors refuses a referenced one.
                    self.inputs.append(weakref.ref(each))
        is_same = any(old is new() for old in before for new in self.inputs)
        if is_same and may_follow and sys.getprofile() is None:
            self.found, self.is_following, self.followed, self.events = found, True, self.followed + 1, 0
            sys.setprofile(self.hook)

    def stop(self) -> None:
        self.is_following, self.open = False, None
        if sys.getprofile() is self.hook:
            sys.setprofile(None)

    def _hook(self, frame: FrameType, event: str, result: Any) -> None:
        try:
            if frame.f_code.co_filename.startswith(OUR_CODE):
                return
            self.events += 1
            if self.events > MOST_EVENTS or not self.is_following:
                self.stop()
            elif event == "call" and self.open is None:
                self._called(frame)
            elif event == "return" and self.open and self.open[0] == id(frame):
                self._returned(frame, result)
        except Exception:  # It would be raised in the job.
            self.stop()

    def _called(self, frame: FrameType) -> None:
        """A method's result may depend on its object, so only functions of tensors and plain values count."""
        torch, code = self.torch, frame.f_code
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        if code.co_flags & _NO_PLAIN_FUNCTION or code.co_freevars or names[:1] in ((), ("self",), ("ctx",)):
            return
        values = [frame.f_locals[name] for name in names]
        tensors = [each for each in values if type(each) is torch.Tensor]
        if not tensors or not all(type(each) is torch.Tensor or type(each) in self.plain for each in values):
            return
        with unseen.no_modes(torch):
            if any(each.requires_grad or each.is_inference() for each in tensors) or not torch.is_grad_enabled():
                return
            key = code, *((id(each), each._version) if type(each) is torch.Tensor else each for each in values)
            if self.followed == 1:
                self.earlier[key] = [weakref.ref(each) for each in tensors]
            elif key in self.earlier and all(each() is not None for each in self.earlier[key]):
                self.open = id(frame), self.autograd_clock(), torch.get_rng_state()

    def _returned(self, frame: FrameType, result: Any) -> None:
        """Dropout is given the same tensor too, but draws random numbers."""
        assert self.open
        (_, clock, random), self.open = self.open, None
        with unseen.no_modes(self.torch):
            is_pure = clock == self.autograd_clock() and self.torch.equal(random, self.torch.get_rng_state())
        call = list(sampler.stack_of(frame) or ())[:2]
        if is_pure and result is not None and call not in self.found and len(self.found) < MOST_FOUND:
            self.found.append(call)
