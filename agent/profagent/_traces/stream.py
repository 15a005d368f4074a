"""Reads a Chrome trace in batches of events, in constant memory, mending only the batches that need it."""

import codecs
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec
from isal import igzip_lib
from msgspec import field

from .._errors import NotATrace, Unreadable
from .._files import open_regular
from . import conversions
from .repair import MAX_DEPTH, EndOfText, Mender

BATCH_BYTES = 1 << 17  # Small enough that a batch stays in the CPU's cache, and the allocator reuses its memory.
MAX_EVENT_BYTES = 16 << 20  # Also the limit for the header.
MAX_BYTES = 64 << 30
MAX_RATIO = 250  # Real traces compress about 30 times.
RATIO_APPLIES_FROM = 128 << 20

_EVENTS_BEGIN = re.compile(rb'"traceEvents"\s*:\s*\[')
_BETWEEN = r'\}\s*,\s*(?=\{\s*"(?:ph|name|cat|ts|pid|tid|args|dur|id)"\s*:)'
_BETWEEN_BYTES, _BETWEEN_TEXT = re.compile(_BETWEEN.encode()), re.compile(_BETWEEN)
_NEXT_EVENT_OR_END = re.compile(r'\{\s*(?:"|\Z)|\](?=\s*(?:,\s*"|\}|,?\s*\Z))')
_END = re.compile(r"[\s,]*\]")
_UNDECODED = re.compile("[\udc80-\udcff]+")

OnProgress = Callable[[float], None]  # Is told what share of the input has been read.


class Args(msgspec.Struct, gc=False):
    correlation: Any = 0
    device: Any = None
    sequence: Any = field(default=-1, name="Sequence number")
    name: Any = None
    collective: Any = field(default=None, name="Collective name")
    elements: Any = field(default=None, name="In msg nelems")
    elements_out: Any = field(default=None, name="Out msg nelems")
    group_size: Any = field(default=None, name="Group size")
    group: Any = field(default=None, name="Process Group Name")
    dtype: Any = None
    allocated: Any = field(default=None, name="Total Allocated")
    device_type: Any = field(default=None, name="Device Type")
    shapes: msgspec.Raw = field(default=msgspec.Raw(), name="Input Dims")
    types: msgspec.Raw = field(default=msgspec.Raw(), name="Input type")
    values: msgspec.Raw = field(default=msgspec.Raw(), name="Concrete Inputs")
    strides: msgspec.Raw = field(default=msgspec.Raw(), name="Input Strides")
    xla_correlation: Any = field(default=None, name="correlation_id")
    xla_operator: Any = field(default=None, name="hlo_op")
    xla_step: Any = field(default=None, name="step_num")
    rocprof_correlation: Any = field(default=0, name="corr_id")
    rocprof_agent: Any = field(default=None, name="agent")


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str | None = None
    name: str | int | None = None
    pid: int | str | None = None
    tid: int | str | None = None
    ts: float = 0.0
    dur: float = 0.0
    args: Args | None = None


class Batch(NamedTuple):
    events: list[Event]
    json: bytes  # The same events as a valid array, with every field.


_decode_events = msgspec.json.Decoder(list[Event], strict=False).decode
_DAMAGE = (msgspec.DecodeError, UnicodeDecodeError)


def _batch(array: bytes) -> Batch:
    if not array.isascii():
        array.decode()  # msgspec does not check the fields that it skips.
    return Batch(_decode_events(array), array)


def _encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")


class EventStream:
    """`header`, `repairs` and `cut_off` are complete once the iteration has ended."""

    def __init__(self, path: Path, on_progress: OnProgress | None = None) -> None:
        self.path, self.on_progress = path, on_progress
        self.header: dict[str, Any] = {}
        self.repairs = 0
        self.cut_off = False
        self.bare = False
        self.closed = False

    def __iter__(self) -> Iterator[Batch]:
        try:
            blocks = self._blocks()
            rest = self._read_header(blocks)
            # One block is held back, so that what follows the events is all in the last piece.
            held = b""
            for block in blocks:
                if len(block) < BATCH_BYTES:
                    held += block
                    continue
                rest, held = rest + held, block
                if self.closed:
                    continue
                if cut := _last_boundary(rest):
                    batch, unread = self._middle(rest[: cut.start() + 1])
                    rest = unread + rest[cut.start() + 1 if unread else cut.end() :]
                    yield batch
                if len(rest) > MAX_EVENT_BYTES:
                    raise Unreadable(f"it has an event larger than the limit of {MAX_EVENT_BYTES >> 20} MiB")
            if not self.closed:
                yield self._last(rest + held)
        except RecursionError:
            raise Unreadable(f"it is nested deeper than the limit of {MAX_DEPTH} levels") from None

    def _blocks(self) -> Iterator[bytes]:
        """All but the last hold at least BATCH_BYTES."""
        with open_regular(self.path) as file:
            zipped = file.read(2) == b"\x1f\x8b"
            file.seek(0)
            size = max(1, os.fstat(file.fileno()).st_size)
            most = min(MAX_BYTES, max(RATIO_APPLIES_FROM, MAX_RATIO * size))
            total, block = 0, b""
            for piece in self._unzipped(file) if zipped else iter(lambda: file.read(BATCH_BYTES), b""):
                total, block = total + len(piece), block + piece
                if total > most:
                    raise Unreadable(
                        f"it unpacks past the limit of {MAX_RATIO} times its size, or {MAX_BYTES >> 30} GiB"
                    )
                if len(block) >= BATCH_BYTES:
                    if self.on_progress:
                        self.on_progress(file.tell() / size)
                    yield block
                    block = b""
            yield block

    def _unzipped(self, file: BinaryIO) -> Iterator[bytes]:
        """Not by a gzip file object, which drops the last data of a file that is cut off."""
        member = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)
        while True:
            data = b""
            if member.eof:
                if not (data := (member.unused_data + file.read(1 << 16)).lstrip(b"\0")):
                    return
                member = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)
            elif member.needs_input and not (data := file.read(1 << 16)):
                break
            try:
                yield member.decompress(data, BATCH_BYTES)
            except igzip_lib.IsalError:  # type: ignore[misc]
                break
        self.cut_off = True

    def _read_header(self, blocks: Iterator[bytes]) -> bytes:
        data = next(blocks).removeprefix(codecs.BOM_UTF8).lstrip()
        if re.match(rb'\[\s*\{\s*"', data) and b'"ph"' in data:
            self.bare = True
            return data[1:]
        conversions.refuse_if_known(self.path, data)
        if not data.startswith(b"{"):
            raise NotATrace("it is not a profiler trace" if data else "it is empty")
        while not (begin := _EVENTS_BEGIN.search(data)):
            if len(data) > MAX_EVENT_BYTES or not (block := next(blocks, b"")):
                raise NotATrace("it is not a profiler trace: it has no traceEvents")
            data += block
        self._add_to_header(data[1 : begin.start()].rstrip().rstrip(b",") + b"}")
        return data[begin.end() :]

    def _add_to_header(self, members: bytes) -> None:
        try:
            self.header |= msgspec.json.decode(b"{" + members)
        except _DAMAGE:
            found: dict[str, Any] = {}
            mender = Mender(members.decode(errors="replace"))
            with suppress(EndOfText):
                mender.members(0, found)
            self.header |= json.loads(_encode(found))
            self.repairs += max(1, mender.repairs)

    def _middle(self, events: bytes) -> tuple[Batch, bytes]:
        try:
            return _batch(b"[" + events + b"]"), b""
        except _DAMAGE:
            return self._mend(events)

    def _last(self, rest: bytes) -> Batch:
        with suppress(*_DAMAGE):
            if self.bare:
                return _batch(b"[" + rest)
            members = msgspec.json.decode(b'{"traceEvents":[' + rest, type=dict[str, msgspec.Raw])
            batch = _batch(bytes(members.pop("traceEvents")))
            self.header |= {key: msgspec.json.decode(value) for key, value in members.items()}
            return batch
        batch, _ = self._mend(rest)
        self.cut_off |= not self.closed
        return batch

    def _mend(self, data: bytes) -> tuple[Batch, bytes]:
        """Gives the whole events in `data`, and the bytes of an unfinished one at its end."""
        text = data.decode(errors="surrogateescape")
        whole: list[bytes] = []
        events: list[Event] = []
        at = 0
        while found := _END.match(text, at) or _NEXT_EVENT_OR_END.search(text, at):
            self.repairs += bool(text[at : found.start()].strip(", \t\r\n"))
            at = found.start()
            if found[0].endswith("]"):
                self.closed = True
                if not self.bare:
                    self._add_to_header(text[found.end() :].lstrip(", \t\r\n").encode(errors="replace"))
                at = len(text)
                break
            try:
                array, at = self._one_event(text, at)
                events += _batch(array).events
                whole.append(array[1:-1])
            except EndOfText:
                break
            except _DAMAGE:
                self.repairs += 1  # Its time or phase is beyond repair, so it is left out.
        return Batch(events, b"[" + b",\n".join(whole) + b"]"), text[at:].encode(errors="surrogateescape")

    def _one_event(self, text: str, at: int) -> tuple[bytes, int]:
        if boundary := _BETWEEN_TEXT.search(text, at):
            with suppress(*_DAMAGE, UnicodeEncodeError):
                return _batch(f"[{text[at : boundary.start() + 1]}]".encode()).json, boundary.end()
        event: dict[str, Any] = {}
        mender = Mender(text)
        end = mender.members(at + 1, event)
        self.repairs += mender.repairs or bool(_UNDECODED.search(text, at, end))
        return _encode([event]), end


def _last_boundary(data: bytes) -> re.Match[bytes] | None:
    for reach in (1 << 11, len(data)):
        if found := list(_BETWEEN_BYTES.finditer(data, max(0, len(data) - reach))):
            return found[-1]
    return None
