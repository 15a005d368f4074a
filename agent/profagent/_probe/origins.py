"""Where the job made its loaders, optimizers and models: those are the lines that its user would edit."""

from __future__ import annotations

import weakref
from itertools import islice
from types import FrameType
from typing import Any

from . import OUR_CODE, frames, sampler

END_FRAMES = 6
made_at: weakref.WeakKeyDictionary[Any, list[frames.Frame]] = weakref.WeakKeyDictionary()
# By id, since a module need not be hashable: those that have parameters, and the line that made each.
modules: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_module_made_at: dict[int, frames.Frame] = {}


def note(made: Any, frame: FrameType) -> None:
    """Keeps the stack as far out as the user's own code. Its ends are the line that made it, and the user's call."""
    stack = list(sampler.stack_of(frame) or ())
    del stack[next(iter(frames.users_frames(stack)), 0) + 1 :]
    del stack[END_FRAMES:-END_FRAMES]
    made_at.setdefault(made, stack)


def users_line(frame: FrameType) -> list[frames.Frame]:
    stack = sampler.stack_of(frame) or ()
    return [stack[at] for at in frames.users_frames(stack)[:1]]


def note_module(module: Any, frame: FrameType | None) -> None:
    """The line that matters is the user's call of the outermost constructor."""
    if modules.get(id(module)) is module:
        return
    modules[id(module)] = module
    _module_made_at.pop(id(module), None)
    while frame is not None:
        path, name = sampler.path_of(frame.f_code.co_filename), frame.f_code.co_name
        if name == "__init__":
            _module_made_at.pop(id(module), None)
        elif frames.is_users(path) and not path.startswith(OUR_CODE):
            _module_made_at.setdefault(id(module), (path, frame.f_lineno or 0, name))
        frame = frame.f_back


def of_model(model: Any) -> list[frames.Frame]:
    known = (id(each) for each in model.modules() if modules.get(id(each)) is each)
    return list(islice((_module_made_at[each] for each in known if each in _module_made_at), 1))


def learned_weights() -> dict[int, Any]:
    """Those that an optimizer holds, by their ids."""
    groups = (group for made in list(made_at) for group in vars(made).get("param_groups", ()))
    return {id(weight): weight for group in groups for weight in group["params"]}


def note_loader(loader: Any, frame: FrameType) -> None:
    """A framework often makes the user's loader anew, around the same dataset. The user's line still decides."""
    same = [stack for each, stack in made_at.items() if vars(each).get("dataset") is loader.dataset]
    note(loader, frame)
    if same and any(frames.activity([each]) != frames.LOADER for each in made_at[loader][:-1]):
        made_at[loader] = same[-1]
