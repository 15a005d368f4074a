"""A stand-in for Gaudi's bridge. Like the real one it replaces torch's profiler when it is imported.

Its device events follow Intel's documented form: a thread per engine, in process /device:HPU:0.
"""

import json
import os
from pathlib import Path

import torch

ENGINES = {"MME 0": 0.1, "TPC 0": 0.8, "TPC 1": 0.7}


def mark_step():
    pass


class _Profile(torch.profiler.profile):
    def __init__(self, activities, **options):
        self.on_device = torch.profiler.ProfilerActivity.HPU in activities and "HABANA_PROFILE" in os.environ
        super().__init__(activities=[torch.profiler.ProfilerActivity.CPU], **options)

    def export_chrome_trace(self, path):
        super().export_chrome_trace(path)
        trace = json.loads(Path(path).read_text())
        steps = [event for event in trace["traceEvents"] if event.get("name", "").startswith("ProfilerStep#")]
        for thread, (engine, share) in enumerate(ENGINES.items() if self.on_device else ()):
            place = {"pid": "/device:HPU:0", "tid": thread}
            trace["traceEvents"].append({"ph": "M", "name": "thread_name", **place, "args": {"name": f"[D0] {engine}"}})
            for step in steps:
                times = {"ts": step["ts"], "dur": share * step["dur"]}
                trace["traceEvents"].append({"ph": "X", "cat": "Kernel", "name": engine[:3].lower(), **place, **times})
        Path(path).write_text(json.dumps(trace))


torch.profiler.profile = _Profile
