"""Traces and archived runs made to order, for what no machine here can record."""

import json
import random
import time
from pathlib import Path

import msgspec

from profagent import _layout
from profagent._analysis import evidence, fleet, verdict
from profagent._analysis.summary import Collective, Device, Split, Step, Summary, Top
from profagent._archive import homes, writer
from profagent._archive.records import Facts, Log, Manifest, RankEntry, RankLog, RunInfo
from profagent._archive.runs import Run
from profagent._files import write_json
from profagent._probe.steplog import StepLog


class GpuTrace:
    """A host thread that launches into one in-order stream. Times are in microseconds."""

    def __init__(self, **header):
        self.header, self.events = header, []
        self.host = self.device = 1000.0

    def span(self, category, name, start, length, thread=1, **args):
        pid = 0 if category in ("kernel", "gpu_memcpy") else 9
        self.events.append(
            {
                "ph": "X",
                "cat": category,
                "name": name,
                "pid": pid,
                "tid": thread,
                "ts": start,
                "dur": length,
                "args": args,
            }
        )

    def work(self, length, name="aten::add", category="cpu_op"):
        self.span(category, name, self.host, length)
        self.host += length

    def launch(self, length, name="elementwise", category="kernel", call="cudaLaunchKernel", blocks=False):
        start = max(self.device, self.host + 5)
        self.device, returned = start + length, start + length if blocks else self.host + 5
        self.span(category, name, start, length, 7, correlation=len(self.events) + 1)
        self.span("cuda_runtime", call, self.host, returned - self.host, correlation=len(self.events))
        self.host = returned

    def steps(self, body, count=6):
        for number in range(1, count + 1):
            began = self.host
            body(self)
            self.span("user_annotation", f"ProfilerStep#{number}", began, self.host - began)
        return self

    def save(self, path):
        Path(path).write_text(json.dumps({**self.header, "traceEvents": self.events}))
        return path


def step_log(walls, loader=0.0, sightings=None):
    log = StepLog()
    log.sightings = sightings or {}
    for wall in walls:
        log.tail.append((wall, loader))
        if len(log.tail) > 20:
            log.fold()
    return msgspec.convert(log.settled(), Log)


def archived_run(
    archive,
    job,
    ranks=2,
    late=None,
    user=None,
    name="train",
    start_up=5.0,
    walls=(0.1,) * 200,
    sightings=None,
    age_days=0,
    kernel="gemm",
):
    """Eight ranks and GPUs to a node. Rank `late` computes twice as long as the others."""
    noise, now = random.Random(job), time.time() - age_days * 86400
    nodes = (ranks + 7) // 8
    info = RunInfo(
        cluster="lab",
        job=str(job),
        attempt=0,
        user=user or "ada",
        request="torch",
        started=now,
        nodelist=f"n[0-{nodes - 1}]",
    )
    Path(archive).mkdir(exist_ok=True)
    home = homes.make_home(str(archive), user or _layout.user_name(Path(archive).stat().st_uid))
    folder = writer.join(home, info, "n0", "token", unused=False)
    for kind in (_layout.SUMMARIES, _layout.LOGS, "step-0/steps5-9"):
        writer.make_folder(folder / kind)
    log, entries = step_log(walls, sightings=sightings), []
    for rank in range(ranks):
        host = f"n{rank // 8}"
        computes = [(96 if late in (None, rank) else 48) + noise.uniform(-2, 2) for _ in range(4)]
        steps = [Step(6 + n, 100, Split(compute=ms, communication=99 - ms, host=1)) for n, ms in enumerate(computes)]
        summary = Summary(
            step="0", window="steps5-9", rank=rank, world=ranks, host=host, step_count=5, step_ms=100, steps=steps,
            split=steps[0].split, device=Device(500, 480, 10, 10, 0, 10), counts={"kernel": 5000},
            kernels=[Top(f"{kernel}{n}", 20 + n, 100 / (n + 1)) for n in range(12)],
            operators=[Top(f"aten::op{n}", 10, 5.0) for n in range(12)],
            collectives=[Collective("allreduce", 5, 10, 10**9, 100.0)], facts=Facts(device="H100"),
        )  # fmt: skip
        ended = now + start_up + sum(walls)
        times = {"started": now, "first_step_at": now + start_up, "last_step_at": ended, "updated": ended}
        rank_log = RankLog(step="0", rank=rank, host=host, steps=len(walls), stalled=0, log=log, **times)
        write_json(folder / _layout.rank_file(_layout.SUMMARIES, "0", rank, "steps5-9"), summary)
        write_json(folder / _layout.rank_file(_layout.LOGS, "0", rank), rank_log)
        entries.append(RankEntry("0", rank, host, "captured", world=ranks, trained=True))
    (folder / "step-0/steps5-9/rank0.1.pt.trace.json.gz").write_bytes(bytes(100_000))
    for node in range(nodes):
        own = entries[8 * node : 8 * node + 8]
        manifest = Manifest(
            node=f"n{node}", token="token", state="done", final=True, heartbeat=now, name=name, gpus=len(own), ranks=own
        )
        write_json(writer.manifest_path(folder, manifest.node), manifest)
    found = evidence.from_runs([Run.open(folder)])
    write_json(folder.digest, fleet.digest(found, verdict.judge(found)))
    return folder
