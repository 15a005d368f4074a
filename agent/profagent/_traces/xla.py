"""The traces of JAX and TensorFlow, whose events have no category: the process and thread say what they are."""

import re

from .stream import Args, Event

_PROCESS = re.compile(r"/(host|device):")
_WORK_LANE = re.compile(r"^(Stream #|XLA Ops$)")
_CONTROL_FLOW = re.compile(r"^%?(while|conditional|call)\b")


def is_xla_process(title: str) -> bool:
    return bool(_PROCESS.search(title))


def categorise(event: Event, process: str, thread: str) -> None:
    """Gives the event the category that torch.profiler would."""
    args, name = event.args or Args(), str(event.name)
    if str(args.xla_correlation).isdecimal():
        args.correlation = int(str(args.xla_correlation)[:18])
    if "/device:" in process:
        # A device's other lanes repeat its kernels, grouped by module or by scope. On a GPU "XLA Ops" does so too.
        is_work = _WORK_LANE.search(thread) and not ("GPU" in process and thread == "XLA Ops")
        event.cat = "kernel" if is_work and not _CONTROL_FLOW.search(name) else "gpu_user_annotation"
    elif name.startswith("$"):
        event.cat, event.name = "python_function", name[1:]
    elif args.correlation:
        event.cat = "cuda_runtime"
    elif args.xla_step is not None:
        event.cat, event.name = "user_annotation", f"{name} step {args.xla_step}"
    else:
        event.cat = "user_annotation" if args.xla_operator is None else "cpu_op"
