"""Opens nsys's capture range in a Python that uses a GPU through another library than torch."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
from typing import Any

from .recorders import CAPTURE_RANGE

# From NVTX's nvtxTypes.h.
_CALLBACKS_TABLE, _CORE_MODULE, _RANGE_START, _RANGE_END = 1, 1, 5, 7
_MODULES, _SLOTS = 8, 64


class _Nvtx:
    """NVTX is only a C header: a client hands the tool's library some tables, which it fills with its functions."""

    def __init__(self, library: str) -> None:
        pointer, word = ctypes.c_void_p, ctypes.sizeof(ctypes.c_void_p)
        self.slots = [(pointer * _SLOTS)() for _ in range(_MODULES)]
        self.tables = [
            (pointer * _SLOTS)(*range(at, at + _SLOTS * word, word)) for at in map(ctypes.addressof, self.slots)
        ]

        def give_table(module: int, table: Any, size: Any) -> int:
            if not 0 < module < _MODULES:
                return 0
            if table:
                table[0] = ctypes.addressof(self.tables[module])
            if size:
                size[0] = _SLOTS - 1
            return 1

        kind = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.POINTER(pointer), ctypes.POINTER(ctypes.c_uint))
        self.give_table = kind(give_table)
        self.callbacks = (pointer * 2)(2 * word, ctypes.cast(self.give_table, pointer))
        self.give_export = ctypes.CFUNCTYPE(pointer, ctypes.c_uint32)(
            lambda which: ctypes.addressof(self.callbacks) if which == _CALLBACKS_TABLE else None
        )
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # The tool may use the tables until the process is gone.
        ctypes.CDLL(library).InitializeInjectionNvtx2(self.give_export)
        core = self.slots[_CORE_MODULE]
        start, end = core[_RANGE_START], core[_RANGE_END]
        if not (start and end):
            raise OSError("the tool offers no ranges")
        self.start = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_char_p)(start)
        self.end = ctypes.CFUNCTYPE(None, ctypes.c_uint64)(end)


class WholeCapture:
    """From the import of a GPU's library to the end. Of a command's processes, only the first to ask opens it."""

    def __init__(self, ticket: str) -> None:
        self.ticket = ticket
        self.opened: tuple[_Nvtx, int, int] | None = None

    def open(self, _: Any) -> None:
        with contextlib.suppress(Exception):
            if "torch" not in sys.modules:
                os.unlink(self.ticket)
                nvtx = _Nvtx(os.environ["NVTX_INJECTION64_PATH"])
                self.opened = nvtx, nvtx.start(CAPTURE_RANGE.encode()), os.getpid()

    def give_way(self) -> None:
        """To the windows of a process that has imported torch after all."""
        with contextlib.suppress(OSError):
            os.unlink(self.ticket)
        if self.opened is not None:
            (nvtx, number, pid), self.opened = self.opened, None
            if pid == os.getpid():
                nvtx.end(number)
