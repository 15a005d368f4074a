"""Python 3.10 and 3.11 give no line to the jump that ends a loop after an `if`. Threads and signals stop just there."""

from __future__ import annotations

import dis
from functools import lru_cache
from types import CodeType


@lru_cache(maxsize=256)
def before(code: CodeType, offset: int) -> int:
    """The line of the first branch that leads to that instruction, or else the last line before it."""
    instructions = list(dis.get_instructions(code))
    branches = (
        each.offset for each in instructions if each.opcode in dis.hasjrel + dis.hasjabs and each.argval == offset
    )
    branch = min(offset, min(branches, default=offset))
    return [code.co_firstlineno, *(line for start, line in dis.findlinestarts(code) if line and start <= branch)][-1]
