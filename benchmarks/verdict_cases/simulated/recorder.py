"""A host that runs ahead of in-order streams, and the events that Kineto writes of both. Times are in microseconds."""

import contextlib
import json
import math
import random
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

PID, AUTOGRAD_THREAD, MAIN_STREAM = 48211, 48377, 7
QUEUE_DEPTH = 1024
WARM_UP_STEPS, RECORDED_STEPS = 6, 6
FLOAT, BF16, LONG, BOOL = "float", "c10::BFloat16", "long int", "bool"


@dataclass
class Gpu:
    name: str
    gigabytes: int
    capability: tuple
    processors: int
    teraflops: dict
    gigabytes_per_second: int
    reached: float  # The share of the peak that a training job's matrix products reach.
    api: str = "cuda"


A100 = Gpu("NVIDIA A100-SXM4-80GB", 80, (8, 0), 108, {"bf16": 312, "tf32": 156}, 2039, 0.76)
H100 = Gpu("NVIDIA H100 80GB HBM3", 80, (9, 0), 132, {"bf16": 989, "tf32": 495}, 3350, 0.7)
MI300X = Gpu("AMD Instinct MI300X", 192, (9, 4), 304, {"bf16": 1307, "tf32": 654}, 5300, 0.46, "hip")


class Tensor(NamedTuple):
    dims: tuple
    dtype: str = FLOAT

    @property
    def size(self):
        return math.prod(self.dims)

    @property
    def bytes(self):
        return self.size * {FLOAT: 4, BF16: 2, LONG: 8, BOOL: 1}[self.dtype]

    def shaped(self, *dims):
        return Tensor(dims, self.dtype)


def _describe(value):
    if isinstance(value, Tensor):
        return list(value.dims), value.dtype, ""
    return ([], "", "") if value is None else ([], "ScalarList" if isinstance(value, list) else "Scalar", str(value))


class Recorder:
    def __init__(self, gpu, seed, shapes=False, ranks=1):
        self.gpu, self.random, self.shapes, self.ranks = gpu, random.Random(seed), shapes, ranks
        self.now, self.thread, self.ids, self.sequence = 3.1e12, PID, 0, 0
        self.events, self.open, self.tape, self.ends, self.weights = [], [], [], [], []
        self.free_at, self.annotated = defaultdict(float), defaultdict(list)
        self.autocast, self.training, self.blocking, self.channels_last, self.benchmark = True, True, False, True, False
        self.step, self.released_blocks, self.on_gradient = 0, 0, None

    def work(self, time):
        """Host time: skewed, and now and then interrupted."""
        self.now += time * self.random.lognormvariate(0, 0.15) + 150 * (self.random.random() < 0.0004)

    def cost(self, moved, flops=0, kind="bf16", efficiency=1):
        arithmetic = flops / (self.gpu.teraflops[kind] * 1e6 * self.gpu.reached)
        return 2.5 + max(arithmetic, moved / (self.gpu.gigabytes_per_second * 1e3 * 0.82)) / efficiency

    def _emit(self, category, name, start, length, args, pid=PID, tid=None):
        place = {"pid": pid, "tid": tid or self.thread, "ts": round(start, 3)}
        self.events.append({"ph": "X", "cat": category, "name": name, **place, "dur": round(length, 3), "args": args})
        return place

    @contextlib.contextmanager
    def op(self, chain, *inputs, category="cpu_op", **args):
        """`chain` names nested operators, outermost first: `aten::to > aten::_to_copy`."""
        name, _, inner = chain.partition(" > ")
        self.work(1 if self.open and self.open[-1][0] == "cpu_op" else 5)
        self.ids += 1
        start, own = self.now, {"External id": self.ids, "Record function id": 0, **args}
        if self.tape and self.thread == PID and category == "cpu_op":
            own |= {"Sequence number": self.sequence, "Fwd thread id": 0}
        if self.shapes and inputs:
            keys = "Input Dims", "Input type", "Concrete Inputs"
            own |= dict(zip(keys, zip(*map(_describe, inputs), strict=True), strict=True))
        self.open.append((category, self.ids))
        self.work(2)
        with self.op(inner, *inputs) if inner else contextlib.nullcontext():
            yield
        self.work(0.7)
        self.open.pop()
        self._emit(category, name, start, self.now - start, own)
        if spans := self.annotated.pop(own["External id"], None):
            self._emit("gpu_user_annotation", name, spans[0], spans[-1] - spans[0], own, 0, MAIN_STREAM)

    def annotation(self, name):
        return self.op(name, category="user_annotation")

    @contextlib.contextmanager
    def _runtime(self, call):
        self.ids += 1
        start, link = self.now, {"correlation": self.ids} | ({"External id": self.open[-1][1]} if self.open else {})
        yield link
        self._emit("cuda_runtime", self.gpu.api + call, start, self.now - start, link)
        self.work(0.5)

    def runtime(self, call, time=1.5, waits=False):
        with self._runtime(call):
            self.now = max(self.now, self.free_at[MAIN_STREAM] * waits)
            self.work(time)

    def launch(self, name, time, stream=MAIN_STREAM, call="LaunchKernel", category="kernel", waits=False, **args):
        if self.released_blocks and time > 100 and self.thread == PID:
            self.released_blocks -= 1
            self.runtime("Malloc", 420)
        with self._runtime(call) as link:
            flow = {"id": link["correlation"], "cat": "ac2g", "name": "ac2g"}
            self.events.append({"ph": "s", "pid": PID, "tid": self.thread, "ts": round(self.now, 3), **flow})
            if len(self.ends) >= QUEUE_DEPTH:
                self.now = max(self.now, self.ends[-QUEUE_DEPTH])
            self.work(5)
            start = max(self.now + 2, self.free_at[stream] + self.random.uniform(0.8, 1.6))
            end = self.free_at[stream] = start + time * self.random.lognormvariate(0, 0.02)
            self.ends.append(end)
            args |= link | {"device": 0, "context": 1, "stream": stream}
            place = self._emit(category, name, start, end - start, args, 0, stream)
            self.events.append({"ph": "f", **place, **flow, "bp": "e"})
            if self.thread == PID and stream == MAIN_STREAM:
                innermost = next(number for kind, number in reversed(self.open) if kind == "user_annotation")
                self.annotated[innermost] += start, end
            if waits or self.blocking:
                self.now = end
                self.work(5)

    def call(self, chain, inputs, *kernels):
        """An operator that launches kernels, each given as its name and time."""
        with self.op(chain, *inputs):
            for kernel in kernels:
                self.launch(*kernel)

    def derive(self, name, backward=lambda: None):
        """Notes the backward function of the operator that was just called."""
        if self.training:
            self.tape.append((name, {"Sequence number": self.sequence, "Fwd thread id": 1}, backward))
            self.sequence += 1

    def backward(self):
        self.work(60)
        self.thread = AUTOGRAD_THREAD
        while self.tape:
            name, numbers, function = self.tape.pop()
            with self.op(f"autograd::engine::evaluate_function: {name}", **numbers), self.op(name, **numbers):
                function()
        self.thread = PID
        self.work(50)

    def run(self, job, fixed):
        """Records a window of the job, and returns its mean step."""
        marks = []
        for step in range(WARM_UP_STEPS + RECORDED_STEPS):
            marks.append((self.now, max(self.now, self.free_at[MAIN_STREAM])))
            self.step, self.weights = step, []
            with self.annotation(f"ProfilerStep#{step}"):
                job(self, fixed)
        self.runtime("DeviceSynchronize", 8, waits=True)
        opened, drained = marks[WARM_UP_STEPS]
        # As in a real window, kernels that were queued before it are there without their launches.
        early = {each["args"]["External id"] for each in self.events if each["ts"] < opened and "dur" in each}
        self.events = [
            each
            for each in self.events
            if each["ts"] >= opened
            and not (each["cat"] == "gpu_user_annotation" and each["args"]["External id"] in early)
        ]
        return (self.now - drained) / RECORDED_STEPS

    def write(self, path):
        gpu = self.gpu
        device = {"id": 0, "name": gpu.name, "totalGlobalMem": gpu.gigabytes << 30, "numSms": gpu.processors}
        device["computeMajor"], device["computeMinor"] = gpu.capability
        header = {"schemaVersion": 1, "deviceProperties": [device]} | ({"record_shapes": 1} if self.shapes else {})
        if self.ranks > 1:
            header["distributedInfo"] = {"backend": "nccl", "rank": 0, "world_size": self.ranks}
        threads = {
            (PID, PID): f"thread {PID} (python)",
            (PID, AUTOGRAD_THREAD): f"thread {AUTOGRAD_THREAD} (pt_autograd_0)",
        }
        threads |= {(0, stream): f"stream {stream} " for stream in self.free_at}
        names = [
            {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}}
            for (pid, tid), name in threads.items()
        ]
        path.write_text(json.dumps(header | {"traceEvents": self.events + names}))
