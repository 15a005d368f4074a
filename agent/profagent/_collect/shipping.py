"""Repairs, compresses, summarises and stores files. It runs in the worker, and doing it twice changes nothing."""

import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

import msgspec
from isal import igzip

from .. import _layout, _tools, _traces
from .._analysis import evidence, fleet, reduce, verdict
from .._archive import writer
from .._archive.records import Facts, FileEntry, Shipment, safe_name
from .._archive.runs import Run
from .._errors import NotATrace, Unreadable
from .._files import PRIVATE, SHARED, open_regular, write_json, write_whole
from .._layout import RunFolder
from .._measure import timeline
from .._traces import copies, kineto
from .._traces.stream import EventStream
from .._traces.table import Trace
from .parcel import Parcel, Receipt

MAX_TOOL_FILES = 200


def _keep(parcel: Parcel, receipt: Receipt, entry: FileEntry) -> bool:
    """A file's size is known only once it is compressed, so one past the cap is taken back."""
    if entry.size > parcel.room:
        (parcel.folder / entry.path).unlink()
        receipt.shipment = Shipment("summarised", parcel.why_no_room, receipt.shipment.cut_off)
        return False
    parcel.room -= entry.size
    receipt.files.append(entry)
    return True


def _copy(parcel: Parcel, source: Path, relative: str, mode: int) -> FileEntry:
    with open_regular(source) as file:
        return writer.store(parcel.folder, relative, lambda target: shutil.copyfileobj(file, target), mode)


def _summarise(parcel: Parcel, trace: Trace, facts: Facts) -> list[FileEntry]:
    summary = reduce.summarise(trace)
    summary.job_step, summary.window, summary.kind = parcel.step, parcel.window, parcel.kind
    summary.rank, summary.world, summary.host = parcel.rank, parcel.world or trace.world, parcel.host
    summary.facts, summary.began = summary.facts.updated(facts), parcel.began or summary.began
    records = {_layout.TIMELINES: timeline.typical_step(trace, parcel.rank), _layout.SUMMARIES: summary}
    return [
        writer.store(
            parcel.folder,
            _layout.rank_file(kind, parcel.step, parcel.rank, parcel.window),
            lambda file: file.write(msgspec.json.encode(record)),  # noqa: B023
        )
        for kind, record in records.items()
        if record
    ]


def ship_original(parcel: Parcel, why: str) -> Receipt:
    """For a file that could not be read: nothing is lost, even so."""
    receipt = Receipt(Shipment("refused", f"its trace was refused: {why}"))
    with suppress(Unreadable):
        if not parcel.source.is_symlink() and 0 < parcel.source.stat().st_size <= parcel.room:
            with open_regular(parcel.source, own=True):
                receipt.files.append(_copy(parcel, parcel.source, _original_name(parcel), PRIVATE))
    return receipt


def _original_name(parcel: Parcel) -> str:
    return f"{_layout.ORIGINALS}/{parcel.step}.{parcel.window}.rank{parcel.rank}.original"


def has_work(path: Path) -> bool:
    return any(map(reduce.has_work, kineto.read(EventStream(path))))


def ship_trace(parcel: Parcel) -> Receipt:
    if parcel.source.is_symlink():
        raise Unreadable("it is a symbolic link")
    open_regular(parcel.source, own=True).close()
    stream = EventStream(parcel.source)
    trace, *other_ranks = kineto.read(stream)
    trace.whole_steps = parcel.whole_steps or None
    with open_regular(parcel.source) as file:
        digest = writer.checksum(file) if parcel.kind in ("script", "watched") else ""
    # Several nodes can see one watched folder, and the probe may have copied the same file already.
    holder = f"{parcel.host}:{parcel.source}"
    if digest and not writer.claim(parcel.folder, digest, holder) and parcel.kind == "watched":
        return Receipt(Shipment("empty"))
    if parcel.kind == "watched":
        named = re.search(r"(?:rank|worker)\D?(\d{1,6})(?!\d)", parcel.source.name)
        parcel.rank = trace.rank if trace.rank is not None else int(named[1]) if named else 0
        names = (f"trace{number}" for number in count(1))
        parcel.window = next(n for n in names if writer.claim(parcel.folder, f"watched.{n}.rank{parcel.rank}", digest))
    receipt = Receipt(Shipment("stored", cut_off=trace.cut_off), _summarise(parcel, trace, parcel.facts))
    for number, other in enumerate(other_ranks if parcel.kind == "watched" else (), parcel.rank + 1):
        # A merged file is stored once, under its first rank. Each of its ranks gets a summary.
        rank = number if other.rank is None else other.rank
        if writer.claim(parcel.folder, f"watched.{parcel.window}.rank{rank}", digest):
            receipt.files += _summarise(replace(parcel, rank=rank), other, parcel.facts)
    if parcel.room <= 0:
        receipt.shipment = Shipment("summarised", parcel.why_no_room, trace.cut_off)
        return receipt
    header = copies.stamped(stream.header, parcel.rank, parcel.world)
    name = _layout.window_folder(parcel.step, parcel.window)
    name += "/" + _layout.trace_name(parcel.rank, int(parcel.began * 1000))
    entry = writer.store(
        parcel.folder, name, lambda file: copies.write(file, header, copies.mended_events(parcel.source))
    )
    if _keep(parcel, receipt, entry):
        if trace.repairs or trace.cut_off:
            _keep(parcel, receipt, _copy(parcel, parcel.source, _original_name(parcel), PRIVATE))
        if parcel.advice:
            receipt.files += _advice(parcel, parcel.folder / name, *parcel.advice)
    return receipt


def _output_of(command: list[str], folder: str) -> tuple[int, bytes]:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, cwd=folder
        )
    except OSError as error:
        return 127, str(error).encode()
    return done.returncode, done.stdout


def _advice(parcel: Parcel, archived: Path, tool: str, program: str) -> list[FileEntry]:
    command = _tools.named(tool).advice
    if command is None:
        return []
    with tempfile.TemporaryDirectory(dir=parcel.source.parent) as folder:
        plain = Path(folder, "trace.json")
        with igzip.IGzipFile(archived) as packed, plain.open("wb") as file:
            shutil.copyfileobj(packed, file)
        _, text = _output_of(command(program, plain), folder)
    name = f"{_layout.TOOL_OUTPUT}/{parcel.step}/rank{parcel.rank}/{Path(program).name}.{parcel.window}.txt"
    return [writer.store(parcel.folder, name, lambda file: file.write(text))]


def ship_tool_output(
    parcel: Parcel, tool_name: str, program: str, ranks: dict[int, tuple[str, Facts]], read: bool
) -> Receipt:
    """`parcel.source` is the tool's folder; `ranks` gives the step label and facts of the ranks that ran under it."""
    tool, receipt, problems = _tools.named(tool_name), Receipt(Shipment("stored")), []
    if read and tool.export:
        for report in sorted(parcel.source.glob(tool.reports))[:MAX_TOOL_FILES]:
            status, text = _output_of(tool.export(program, report, report.with_suffix(".sqlite")), str(parcel.source))
            if status:
                problems.append(f"{report.name} could not be exported: {text.decode(errors='replace').strip()[-200:]}")
    files = [path for path in sorted(parcel.source.rglob("*")) if path.is_file() and not path.is_symlink()][
        :MAX_TOOL_FILES
    ]
    home = f"{_layout.TOOL_OUTPUT}/{parcel.step}/rank{parcel.rank}"
    own = parcel.step, parcel.rank
    unmarked = count(1)
    for path in files:
        if read and path.match(tool.readable):
            try:
                traces = _traces.read(path)
            except NotATrace:
                traces = []
            except Unreadable as error:
                traces = []
                problems.append(f"{path.name}: {error}")
            for trace in traces:
                parcel.rank = own[1] if trace.rank is None else trace.rank
                parcel.step, facts = ranks.get(parcel.rank, (own[0], Facts()))
                parcel.window = safe_name(trace.window or f"whole{next(unmarked)}")
                receipt.files += _summarise(parcel, trace, facts)
        # These hold the job's environment, tokens included, so a support group must not read them.
        name = "/".join(
            re.sub(r"[^\w.+-]", "_", part, flags=re.ASCII) for part in path.relative_to(parcel.source).parts
        )
        entry = _copy(parcel, path, f"{home}/{name}", PRIVATE)
        if path.name == "tool.log":
            receipt.files.append(entry)
        else:
            _keep(parcel, receipt, entry)
    if all(path.name == "tool.log" for path in files):
        receipt.shipment = Shipment("empty")
    elif not any(path.match(tool.readable) for path in files) and any(path.suffix == ".qdstrm" for path in files):
        problems.append(
            "the tool was stopped before it made a report; QdstrmImporter converts the .qdstrm that was kept"
        )
    receipt.shipment.detail = receipt.shipment.detail or "; ".join(problems[:2])
    return receipt


def write_report(folder: RunFolder) -> str:
    from .._report import html

    found = evidence.from_runs([Run.open(folder)])
    judged = verdict.judge(found)
    write_whole(folder.report, html.report(found, judged).encode(errors="replace"), SHARED, sync=True)
    write_json(folder.digest, fleet.digest(found, judged))
    return judged.headline
