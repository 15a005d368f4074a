"""Notes when the job last saved tensors, which says how much work an early end has lost."""

from __future__ import annotations

import sys
from typing import Any, Callable

from . import after_import, sampler
from .originals import time
from .patches import Patcher
from .session import Session

WRITE_SECONDS = 0.25


def watch(torch: Any, session: Callable[[], Session | None], patcher: Patcher) -> None:
    def note(frame: Any) -> None:
        current = session()
        if current is not None:
            current.samples.note_save(sampler.stack_of(frame) or ())
            state = current.state
            state.saved_at, state.saved_step = time.time(), current.steps
            if state.saved_at - state.updated > WRITE_SECONDS:  # A job that saves on SIGTERM may die at once.
                current.save()

    saved = patcher.shield(note)

    def save(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        saved(sys._getframe())
        return result

    # torch.save and torch.distributed.checkpoint both end in this one. Pickling a tensor does not.
    patcher.replace(torch.serialization, "_save", save)
    after_import("safetensors", patcher.shield(lambda module: patcher.replace(module, "serialize_file", save)))
