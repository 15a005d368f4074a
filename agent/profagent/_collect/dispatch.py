"""Decides what in the spool is ready to ship, and where it goes. A file leaves only after its manifest is synced."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

from .. import _layout, _request, _slurm, _tools
from .._archive import writer
from .._archive.records import RankLog, Shipment
from .._archive.retention import bytes_under
from .._config import GB
from .._errors import BadRequest, NotATrace, Unreadable
from .._files import write_json
from . import leftovers, watched
from .accounting import source
from .parcel import Parcel, Receipt
from .spool import Process, Window, Wrap
from .visit import Visit
from .worker import Worker

LOG_SECONDS = 60


class Dispatcher:
    def __init__(self, visit: Visit, worker: Worker, commit: Callable[[], None]) -> None:
        self.visit, self.worker, self.commit = visit, worker, commit
        self.contents, self.manifest, self.site = visit.contents, visit.manifest, visit.site
        self.logged: dict[str, tuple[float, bool]] = {}
        self.left_in_spool: set[str] = set()
        self.scanned = time.time()
        self.shipped_bytes = 0

    def ship(self, over: bool) -> None:
        for process in list(self.contents.processes.values()):
            gone = over or not process.alive
            if process.steps:
                self._log(process, gone)
            for window in process.windows if not process.wrap else ():
                if window.closed != "discarded" and (window.closed or gone):
                    self._window(process, window)
        for wrap in list(self.contents.wraps.values()):
            if (over or not wrap.alive) and wrap.id not in self.manifest.shipped:
                self._wrap(wrap)
        if self.site.watch and (over or time.time() - self.scanned > watched.SCAN_SECONDS):
            self.scanned = time.time()
            self._watched(over)

    def _log(self, process: Process, gone: bool, now: bool = False) -> None:
        written, final = self.logged.get(process.id, (0.0, False))
        if final or not (gone or now or time.time() - written > LOG_SECONDS):
            return
        label = self.visit.label(process.id, process.step, process.rank)
        log = RankLog(
            step=label,
            rank=process.rank,
            host=self.manifest.node,
            started=process.started,
            first_step_at=process.first_step_at,
            last_step_at=process.last_step_at,
            updated=process.updated,
            steps=process.steps,
            stalled=process.stalled,
            log=process.log,
            windows=[(each.name, each.first, each.done) for each in process.windows if each.first],
            facts=process.facts,
        )
        path = self.visit.folder / _layout.rank_file(_layout.LOGS, label, process.rank)
        writer.make_folder(path.parent)
        write_json(path, log, sync=gone)
        self.logged[process.id] = time.time(), gone

    @cached_property
    def _used_by_other_runs(self) -> int:
        return bytes_under(self.visit.folder.path.parent.parent) - bytes_under(self.visit.folder.path)

    def _rooms(self) -> Iterator[tuple[float, str]]:
        limits, used = self.site.limits, sum(each.size for each in self.manifest.files)
        nodes = max(1, len(_slurm.expand_hosts(self.visit.record.nodelist)))
        yield limits.run_gb * GB / nodes - used, f"the run is past the site's cap of {limits.run_gb:g} GB"
        if limits.user_gb is not None:
            yield (
                (limits.user_gb * GB - self._used_by_other_runs) / nodes - used,
                f"your runs are past the site's cap of {limits.user_gb:g} GB",
            )
        for task in list(self.contents.tasks.values())[:1]:
            place = (task.whole("array_task") - task.whole("array_min")) // max(1, task.whole("array_step"))
            if task.variables.get("array_task") and place >= limits.array_traces and not self.visit.request.tasks:
                yield 0, f"the site keeps traces for the first {limits.array_traces} tasks of an array"

    def _parcel(self, path: Path, step: str) -> Parcel:
        room, why = min(self._rooms())
        return Parcel(self.visit.folder, path, self.manifest.node, room, f"only the summary was kept: {why}", step)

    def _record(self, key: str, receipt: Receipt) -> None:
        manifest = self.manifest
        manifest.shipped[key] = receipt.shipment
        manifest.files = list({each.path: each for each in (*manifest.files, *receipt.files)}.values())
        if receipt.shipment.outcome in ("refused", "summarised"):
            self.visit.note(receipt.shipment.detail)
        self.shipped_bytes += sum(each.size for each in receipt.files)
        self.commit()

    def _window(self, process: Process, window: Window) -> None:
        key, path = source(process, window), self.contents.trace_file(process, window)
        if path is None:
            if window.closed and key not in self.manifest.shipped:  # Kineto raises nothing when it cannot write.
                self._record(key, Receipt(Shipment("refused", "its trace could not be written: the spool was full")))
        elif key not in self.left_in_spool:
            # Where it is shipped already, an earlier try failed between the copy and the removal.
            known = self.manifest.shipped.get(key)
            self._record(key, Receipt(known) if known else self._ship_window(process, window, path))
            try:
                path.unlink()
            except OSError:
                self.left_in_spool.add(key)

    def _ship_window(self, process: Process, window: Window, path: Path) -> Receipt:
        parcel = self._parcel(path, process.step)
        parcel.rank, parcel.world, parcel.facts = process.rank, process.world, process.facts
        parcel.window, parcel.kind, parcel.began = window.name, window.kind, window.opened
        parcel.whole_steps, parcel.advice = window.done, self._advice(process)
        try:
            if window.kind == "timed" and not self.worker.call("has_work", path):
                path.with_name(f"{window.name}.empty").touch()  # The probe then tries again later.
                return Receipt(Shipment("empty"))
            parcel.step = self.visit.label(process.id, process.step, process.rank, window.kind == "timed")
            receipt: Receipt = self.worker.call("ship_trace", parcel)
        except Unreadable as error:
            receipt = self.worker.call("ship_original", parcel, str(error))
        if process.steps:
            self._log(self.contents.processes.get(process.id, process), gone=False, now=True)
        return receipt

    def _advice(self, process: Process) -> tuple[str, str] | None:
        name = "gaudi" if process.facts.accelerator == "hpu" else self.visit.request.tool
        tool = _tools.named(name)
        program = tool.advice and tool.locate(self.site.tool(name).path, {"PATH": self.contents.variable("path")})
        return (name, program) if program else None

    def _wrap(self, wrap: Wrap) -> None:
        leftovers.end_tool_processes(wrap.id)
        output = self.contents.spool.wraps / wrap.id / "output"
        temporary = Path(wrap.temporary) if Path(wrap.temporary).name.startswith("tool-") else None
        for pattern in ("*.qdstrm", "*.nsys-rep") if temporary and output.is_dir() else ():
            for path in temporary.rglob(pattern) if temporary else ():
                shutil.move(path, output / path.name)
        step = wrap.task.partition(".")[0]
        inside = [
            each for each in self.contents.processes.values() if each.wrap == wrap.id and (each.steps or each.windows)
        ]
        ranks = {each.rank: (self.visit.label(each.id, step, each.rank), each.facts) for each in inside}
        wrote = output.is_dir() and any(name != "tool.log" for name in os.listdir(output))
        label, rank = (
            (ranks[min(ranks)][0], min(ranks))
            if ranks
            else (self.visit.label(wrap.id, step, wrap.rank) if wrote else step, wrap.rank)
        )
        parcel = self._parcel(output, label)
        parcel.rank, parcel.world = rank, max([each.world for each in inside], default=0)
        try:
            tool = _request.parse(wrap.spec).tool
            try:
                receipt = self.worker.call("ship_tool_output", parcel, tool, wrap.program, ranks, True)
            except Unreadable as error:
                receipt = self.worker.call("ship_tool_output", parcel, tool, wrap.program, ranks, False)
                receipt.shipment.detail = f"the tool's files were kept, but not read: {error}"
        except (Unreadable, BadRequest) as error:
            receipt = Receipt(Shipment("refused", f"the tool's output was refused: {error}"))
        self._record(wrap.id, receipt)
        for folder in filter(None, (output, temporary)):
            shutil.rmtree(folder, ignore_errors=True)

    def _watched(self, over: bool) -> None:
        record, limits = self.visit.record, self.site.limits
        for folder in watched.folders(self.site.watch, record, self.contents):
            for path, status in watched.new_traces(folder, record.started, over, limits.files):
                key = f"watched:{path.as_uri()}:{status.st_mtime_ns}"
                if key not in self.manifest.shipped and len(self.manifest.shipped) < limits.files:
                    parcel = self._parcel(path, "watched")
                    parcel.kind, parcel.began = "watched", status.st_mtime
                    try:
                        receipt = self.worker.call("ship_trace", parcel)
                        if receipt.files:
                            self.visit.note("traces from the site's watched folders are in job step `watched`")
                    except (NotATrace, FileNotFoundError):
                        self.manifest.shipped[key] = Shipment("empty")
                        continue
                    except Unreadable as error:
                        receipt = Receipt(Shipment("refused", f"{path.name!a} in a watched folder was left: {error}"))
                    self._record(key, receipt)
