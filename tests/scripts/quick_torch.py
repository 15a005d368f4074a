"""Imports the real torch in under half the time, for the tests' many small jobs that compile and export nothing.

Optimizers, DDP and the profiler import Dynamo and Inductor only to tell them to keep out.
"""

import atexit
import gc
import sys
from types import ModuleType, SimpleNamespace

gc.set_threshold(10**6)
atexit.register(gc.freeze)  # Walking torch's objects at the exit is much of a short job.
for name in ("torch._meta_registrations", "torch.export", "torch._native"):
    sys.modules[name] = ModuleType(name)

import torch  # noqa: E402

torch._dynamo = sys.modules["torch._dynamo"] = SimpleNamespace(
    disable=lambda function, *_, **__: function,
    graph_break=bool,
    trace_rules=SimpleNamespace(clear_lru_cache=bool),
    utils=SimpleNamespace(get_optimize_ddp_mode=str),
)
torch._lazy_modules.discard("_inductor")
# torch.Generator needs this, which torch otherwise does among the imports that are left out.
torch._C._set_generator_metaclass(
    torch._opaque_base.OpaqueBaseMeta if torch.__version__ < "2.14" else torch._custom_class_base.CustomClassBaseMeta
)
