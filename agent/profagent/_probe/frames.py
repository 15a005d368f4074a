"""What a stack shows: whose code each frame is, and what the thread is doing. The report uses this too.

Only libraries' frames count as evidence. The names of the user's own functions say nothing reliable.
"""

from __future__ import annotations

import functools
import re
from itertools import takewhile
from typing import Sequence, Tuple

from .sampler import INSTALLED

Frame = Tuple[str, int, str]  # Path, line and function.
Stack = Sequence[Frame]  # Innermost first.

COMPILE, CHECKPOINT, LOGGING, IMPORT = "compile", "checkpoint", "logging", "import"
COMMUNICATION, BACKWARD, OPTIMIZER, LOADER, MODEL = "communication", "backward", "optimizer", "loader", "model"
ENVIRONMENT, WAITING, PREPARING = "environment", "waiting", "preparing"
ENVIRONMENTS = ("gymnasium", "gym", "dm_control", "dm_env", "pettingzoo", "envpool", "ale_py")

_PACKAGES = re.compile(rf"/(?:site|dist)-packages/|{re.escape(INSTALLED)}")
_LIBRARY = re.compile(rf".*(?:{_PACKAGES.pattern}|/lib(?:64)?/python3[.\dt]*/)(?P<inside>.*)|<frozen (?P<frozen>.*)>")
_GENERATED = re.compile(r"^<(?!string>|stdin>)|/torchinductor_|/\.triton/|/bin/[^/.]*$|/torch_geometric\.nn\.")
_FRAMEWORKS = re.compile(
    r"(torch\w*|lightning\w*|pytorch_lightning|transformers|accelerate|deepspeed|numpy|jax\w*|joblib|submitit|hydra"
    r"|click|typer|fire|absl|tqdm|ray|pip|conda|profagent)[/.]"
)
# The first that matches any library frame of a stack wins. Each is tried on "path/in/library.py:function".
_ACTIVITIES = [
    (activity, re.compile(pattern))
    for activity, pattern in (
        (COMPILE, r"torch/_dynamo/convert_frame\.py:(?!<module>)|jax/_src/compiler\.py"),
        (IMPORT, r"importlib\._bootstrap"),
        (
            CHECKPOINT,
            r"torch/serialization\.py:(_?save|_legacy_save|__exit__)$|safetensors/.*:(save|_flatten|_tobytes)|orbax/"
            r"|torch/distributed/checkpoint/|numpy/lib/_?(npyio|format)\w*\.py:(_?save|write)|joblib/.*:dump$"
            r"|(cloudpickle|dill)/.*:dump$|transformers/.*:(save_pretrained|_save_checkpoint)$|.*:save_checkpoint$",
        ),
        (LOADER, r"torch/utils/data/"),
        (
            COMMUNICATION,
            r"torch/distributed/(distributed_c10d|_functional_collectives|rendezvous)\.py"
            r"|torch/distributed/pipelining/schedules\.py:_wait_batch_p2p$",
        ),
        (BACKWARD, r"torch/autograd/(__init__|graph)\.py"),
        # Some libraries call a module's forward themselves.
        (MODEL, r"torch/(nn/modules/module\.py:_call_impl|_dynamo/eval_frame\.py:(_fn|compile_wrapper))$|.*:forward$"),
        (OPTIMIZER, r"torch/optim/|torch/(cuda/)?amp/grad_scaler\.py|torch/nn/(utils/clip_grad\.py|.*:zero_grad$)"),
        (ENVIRONMENT, rf"({'|'.join(ENVIRONMENTS)})/|.*/(vec_env|envs?)/"),
    )
]
# These also run whole jobs, as wandb.agent does. So they count last, and only below the user's own frames.
_LOGGERS = re.compile(
    r"logging/|torch/utils/tensorboard/|(tensorboard\w*|wandb|mlflow|comet_ml|neptune|aim|matplotlib)/"
    r"|tqdm/.*[:.](refresh|display|set_\w+|write)$"
)
_PREPARERS = re.compile(
    r"(PIL|imageio|albumentations|librosa|decord|torchcodec)/|soundfile\.py|timm/data/"
    r"|(torchvision|torchaudio|monai|skimage)/(transforms|io|_backend)/"
    r"|transformers/.*(image_processing|feature_extraction)_"
)
_ON_RESULTS = re.compile(r"PIL/ImageDraw|:[^:]*(save|write|post_?process)\w*$")
# Only the innermost frame counts here, since every thread begins in threading.py.
_WAITS = re.compile(
    r"(threading|queue|selectors|socket|ssl|subprocess)\.py|(multiprocessing/(connection|popen_\w+|queues|synchronize)"
    r"|asyncio/(base|selector)_events|concurrent/futures/thread|.*/resource_tracker)\.py"
)
_ANONYMOUS = ("<lambda>", "<genexpr>", "<listcomp>", "<dictcomp>", "<setcomp>")


@functools.lru_cache(maxsize=4096)
def in_library(path: str) -> str | None:
    """The path inside a folder of installed packages or the standard library, or None for a file elsewhere."""
    found = _LIBRARY.fullmatch(path)
    return None if found is None else found["inside"] or found["frozen"]


def is_installed(path: str) -> bool:
    """In a package, as opposed to the standard library."""
    return bool(_PACKAGES.search(path))


def is_users(path: str) -> bool:
    return in_library(path) is None and not _GENERATED.search(path)


def users_frames(stack: Stack) -> list[int]:
    """Their positions. Where the whole program is an installed package, that package counts as the user's."""
    # "<string>" is the script under `python -c`. Otherwise it is generated code, such as a dataclass's methods.
    own = [
        at for at, (path, _, _) in enumerate(stack) if is_users(path) and (path != "<string>" or path == stack[-1][0])
    ]
    if own:
        return own
    packages = {at: in_library(frame[0]) or "" for at, frame in enumerate(stack) if is_installed(frame[0])}
    tops = {at: inside.partition("/")[0] for at, inside in packages.items() if not _FRAMEWORKS.match(inside)}
    return [at for at, top in tops.items() if top == tops[max(tops)]]


def function_at(stack: Stack, at: int) -> str:
    """A comprehension or a lambda counts as the function that holds it."""
    path, _, name = stack[at]
    named = [part for part in name.split(".") if part not in (*_ANONYMOUS, "<locals>")]  # From 3.11 on it is qualified.
    outer = (each for file, _, each in stack[at + 1 :] if file == path and not each.endswith(_ANONYMOUS))
    return (named[-1] if named else next(outer, "<module>")).rpartition(".")[2]


@functools.lru_cache(maxsize=16384)
def _activity_number(path: str, function: str) -> int:
    inside = in_library(path)
    text = f"{inside}:{function.rpartition('.')[2]}"
    found = (number for number, (_, pattern) in enumerate(_ACTIVITIES) if inside and pattern.match(text))
    return next(found, len(_ACTIVITIES))


def _is_a_transform(stack: Stack) -> bool:
    """Transforms are modules too. One that a model holds is that model's work."""
    for path, _, function in reversed(stack):
        if _PREPARERS.match(in_library(path) or ""):
            return True
        if function.endswith("forward"):
            break
    return False


def activity(stack: Stack) -> str:
    """One of this module's constants, or an empty text for other code."""
    # Frames outside a module's body say how it was imported, and a whole job may run in one.
    inner = below_closure(_below_users_import(stack))
    # Optimizers' methods pass through Dynamo too, only to keep it out.
    own = (
        frame for frame, caller in zip(inner, (*inner[1:], ("", 0, ""))) if not caller[0].endswith("torch/_compile.py")
    )
    number = min((_activity_number(path, function) for path, _, function in own), default=99)
    if number < len(_ACTIVITIES):
        return PREPARING if _ACTIVITIES[number][0] == MODEL and _is_a_transform(inner) else _ACTIVITIES[number][0]
    below_user = [
        f"{in_library(path)}:{name}" for path, _, name in takewhile(lambda each: not is_users(each[0]), stack)
    ]
    if any(map(_LOGGERS.match, below_user)):
        return LOGGING
    if any(map(_PREPARERS.match, below_user)) and not any(map(_ON_RESULTS.search, below_user)):
        return PREPARING
    return WAITING if stack and _WAITS.match(in_library(stack[0][0]) or "") else ""


def outside_libraries_work(stack: Stack) -> Stack:
    """The outer frames, down to the one that calls a model, a loader or another known activity."""
    known = (at for at in reversed(range(len(stack))) if activity(stack[at:]))
    return stack[next(known, -1) + 1 :]


def below_closure(stack: Stack) -> Stack:
    """Lightning hands the optimizer a closure that runs the whole step, which is not the optimizer's own work."""
    return stack[: next((at for at, frame in enumerate(stack) if frame[2].endswith("closure")), len(stack))]


def _below_users_import(stack: Stack) -> Stack:
    body = next((at for at, (path, _, function) in enumerate(stack) if function == "<module>" and is_users(path)), None)
    return stack if body is None else stack[:body]
