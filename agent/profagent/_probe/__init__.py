"""The probe runs inside the job's interpreter: standard library only, Python 3.7 and up.

Each run's spool gets its own copy, as `_profagent_probe`, so an upgrade cannot change it under a job. This module
and `sampling_thread` load in every Python of the job; the others wait until torch is imported.
"""

import os
import sys
import time

from .sampling_thread import SamplingThread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

STARTED = time.time()
AT_START = {name: dict(vars(sys.modules[name])) for name in ("_thread", "builtins", "os", "posixpath", "time")}
CAPTURE_TICKET = "may_capture_whole"  # In the wrapper's folder. The process that removes it may open nsys's range.
_GPU_LIBRARIES = (
    "cuda.bindings cuda.cuda cudf cuml cupy jax mxnet numba.cuda nvtx onnxruntime openmm paddle pycuda taichi "
    "tensorflow tensorrt warp xgboost"
)


class _AfterImport:
    """A finder that finds nothing itself, and calls back once a wanted module has run."""

    def __init__(self) -> None:
        self.wanted: "dict[str, Callable[[Any], None]]" = {}  # noqa: UP037

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in self.wanted:
            return None
        try:
            for finder in sys.meta_path:
                spec = None if finder is self else finder.find_spec(name, path, target)
                if spec is not None:
                    self._call_back_from(spec.loader)
                    return spec
        except Exception:
            pass
        return None

    def _call_back_from(self, loader: "Any") -> None:
        execute = loader.exec_module

        def exec_module(module: "Any") -> None:
            execute(module)
            vars(loader).pop("exec_module", None)
            callback = self.wanted.pop(module.__name__, None)
            if callback is not None:
                callback(module)

        loader.exec_module = exec_module


_finder = _AfterImport()
_sampling: "list[SamplingThread]" = []


def sampling() -> SamplingThread:
    return _sampling[0]


def after_import(name: str, callback: "Callable[[Any], None]") -> None:
    """`callback` must not raise."""
    if name in sys.modules:
        callback(sys.modules[name])
    else:
        _finder.wanted[name] = callback


def _attach(torch: "Any") -> None:
    try:
        from .hooks import Probe

        probe = Probe(torch)
    except Exception:
        return
    probe.shield(probe.install)()


def _capture_without_torch(ticket: str) -> None:
    from .without_torch import WholeCapture

    capture = WholeCapture(ticket)

    def attach(torch: "Any") -> None:
        capture.give_way()
        _attach(torch)

    for name in _GPU_LIBRARIES.split():
        after_import(name, capture.open)
    after_import("torch", attach)


def first_to_create(path: str) -> bool:
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    except OSError:
        return False
    return True


def start() -> None:
    spool = os.environ.get("PROFAGENT_SPOOL")
    if not spool or _finder in sys.meta_path:
        return
    seen = spool + "/seen/" + os.environ["PROFAGENT_TASK"]
    if not first_to_create(seen) and os.access(seen, os.W_OK):
        os.utime(seen)  # A Python that begins after another has failed shows that the job went on.
    # A TaskProlog can neither write to the job's stderr nor wrap a rank, so it leaves both to us.
    if "PROFAGENT_NOTICE" in os.environ and first_to_create(spool + "/said"):
        os.write(2, os.fsencode(os.environ["PROFAGENT_NOTICE"] + "\n"))
    if "PROFAGENT_WRAPPER" in os.environ and "PROFAGENT_WRAP" not in os.environ:
        from . import restart

        restart.under_wrapper()
    _sampling.append(SamplingThread(spool))
    sys.meta_path.insert(0, _finder)
    wrap = os.environ.get("PROFAGENT_WRAP")
    if wrap and os.path.exists(f"{spool}/wraps/{wrap}/{CAPTURE_TICKET}"):
        _capture_without_torch(f"{spool}/wraps/{wrap}/{CAPTURE_TICKET}")
    else:
        after_import("torch", _attach)
    from . import exits

    exits.install()
