"""Imports the real torch in half the time, for the tests' many small jobs that compile nothing.

Optimizers and the profiler import Dynamo and Inductor only to tell them to keep out.
"""

import gc
import sys
from types import SimpleNamespace

gc.set_threshold(10**6)

import torch  # noqa: E402

torch._dynamo = sys.modules["torch._dynamo"] = SimpleNamespace(
    disable=lambda function, *_, **__: function, graph_break=bool, trace_rules=SimpleNamespace(clear_lru_cache=bool)
)
torch._lazy_modules.discard("_inductor")
